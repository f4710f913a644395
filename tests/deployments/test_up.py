"""Starting and stopping `corpusmill up`."""

import json
import signal
import socket

from local_stack import alive, local_stack
from workshop import corpusmill, wait_for

from corpusmill.utils.loopback import running_stack


def test_up_shows_earlier_runs_leaves_nothing_behind_and_goes_on_later(private_home, held_recipe):
    recipe = held_recipe("interrupted")
    held = recipe.with_name("held")
    earlier = json.loads(corpusmill("run", recipe, "--until", "ingest", "--json").stdout)

    with local_stack(private_home) as stack:
        tags = stack.mlflow.get_run(earlier["mlflow_run_id"]).data.tags
        embedded = stack.prefect.fresh({"id": tags["prefect.flow_run_id"]})
        assert stack.prefect.tasks(embedded, "publish")["ingest things"] == "Completed"
        family = stack.process.children(recursive=True)
        sockets = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

        stack.corpusmill("deploy", recipe)
        run = stack.prefect.start("interrupted")
        wait_for(held.exists, "training")
        family = stack.process.children(recursive=True)
        assert len(family) == 7  # Two servers, two workers, two flows and the trainer.
        stack.process.send_signal(signal.SIGINT)
        assert stack.process.wait(120) == 0
        wait_for(lambda: not alive(family), "all processes to end", 5)
        assert running_stack() is None
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", stack.prefect.http.base_url.port)) != 0
        assert "go on at the next `corpusmill up`: 1." in (private_home / "up.err").read_text()

    held.unlink()
    with local_stack(private_home) as stack:
        wait_for(held.exists, "training to go on")
        gpu_run = stack.prefect.runs("interrupted", "corpusmill-gpu")[-1]
        wait_for(lambda: "Resuming from" in stack.prefect.log(gpu_run), "the log", 60)
        wait_for(lambda: stack.prefect.fresh(run)["run_count"] == 2, "the run to go on")
        family = stack.process.children(recursive=True)
        stack.process.kill()
        wait_for(lambda: not alive(family), "all processes to die with `up`", 20)
        assert running_stack() is None


def test_up_refuses_to_hide_a_configured_server(monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    process = corpusmill("up")
    assert process.returncode == 2
    assert "PREFECT_API_URL names another server" in process.stderr
