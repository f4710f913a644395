"""Every flow run ends as an MLflow run, and the next run closes what was left running."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest
from flow_runs import FlowRun
from mlflow_serving import free_port, mlflow_serving
from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Running, Scheduled
from workshop import labelled_rows, write_csv

from corpusmill import InputError, load_recipe
from corpusmill.flows import train
from corpusmill.flows.mill import mill
from corpusmill.tasks import abandoned
from corpusmill.tracking import reachability, run_page
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.experiments import experiment_id

UI = {"server.ui.enabled": True, "ui_url": "http://127.0.0.1:4200"}
WAITING_FLOW = """
import sys
from prefect import flow, runtime
from corpusmill.tasks.liveness import mark_alive

@flow
def waiting():
    mark_alive()
    print(runtime.flow_run.id, flush=True)
    sys.stdin.read()

waiting()
"""


def runs_in(experiment):
    return connect().search_runs([experiment_id(experiment)])


def flow_run(identifier):
    with get_client(sync_client=True) as client:
        return client.read_flow_run(identifier)


def running_in_mlflow(experiment, flow_run_id):
    tags = {"prefect.flow_run_id": str(flow_run_id)}
    return connect().create_run(experiment_id(experiment), tags=tags).info.run_id


def status(run_id):
    return connect().get_run(run_id).info.status


def test_a_run_that_fails_before_it_has_a_job_shows_its_cause_and_its_link(project):
    form = load_recipe(project.recipe).model_dump(mode="json")
    project.rows.unlink()
    for recipe, experiment, cause in [
        (form, project.name, "there is no such file"),
        (form | {"seed": -1}, project.name, "seed"),
        (form | {"name": "it's"}, "corpusmill failures", "name"),
    ]:
        with temporary_settings(UI), pytest.raises(InputError, match=cause) as failure:
            mill(recipe)
        run = runs_in(experiment)[0]
        assert (run.info.status, run.data.tags["cause"]) == ("FAILED", str(failure.value))
        assert run.info.run_name.startswith("failed: ")
        link = f"{UI['ui_url']}/runs/flow-run/{run.data.tags['prefect.flow_run_id']}"
        top, _, text = run.data.tags["mlflow.note.content"].partition("\n\n")
        assert top == f"**Failed.** [Open in Prefect]({link})"
        assert all(line.startswith("    ") for line in text.splitlines())
        assert text.split() == str(failure.value).split()
    assert len(runs_in(project.name)) == 2

    write_csv(project.rows, labelled_rows(600))
    connect().delete_experiment(experiment_id(project.name))
    with pytest.raises(InputError, match="was deleted"):
        mill(form)
    assert "was deleted" in runs_in("corpusmill failures")[0].data.tags["cause"]


def test_a_failure_while_mlflow_is_down_arrives_later_and_up_links_it(
    project, monkeypatch, tmp_path, request
):
    project.rows.unlink()
    port, database = free_port(), tracking_uri()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with pytest.raises(InputError) as failure:
        train(project.recipe)
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        abandoned.close_abandoned()  # As somebody else's run would, who has another MLflow.
        assert not runs_in(project.name)

    command = ["server", "--backend-store-uri", database]
    server = ExitStack()
    request.addfinalizer(server.close)
    server.enter_context(mlflow_serving(*command, port=port, folder=tmp_path))
    abandoned.close_abandoned()
    (run,) = runs_in(project.name)
    assert (run.info.status, run.data.tags["cause"]) == ("FAILED", str(failure.value))
    failed = flow_run(run.data.tags["prefect.flow_run_id"])
    assert run.info.end_time == int(failed.state.timestamp.timestamp() * 1000)

    with temporary_settings(UI):
        for _ in range(2):
            abandoned.close_for_stack()
    (linked,) = runs_in(project.name)
    link = f"[Open in Prefect]({UI['ui_url']}/runs/flow-run/{failed.id})"
    description = run.data.tags["mlflow.note.content"]
    assert linked.data.tags["mlflow.note.content"] == f"{link}\n\n{description}"


def test_a_retry_with_other_data_leaves_the_failed_run_its_cause(project):
    run, strict = FlowRun(project), "transforms=[{filtertoolong: {src_seq_length: 3}}]"
    for rows in (600, 650):
        write_csv(project.rows, labelled_rows(rows))
        with pytest.raises(InputError, match="max_dropped"):
            run.attempt(strict)
    assert [each.info.status for each in run.mlflow_runs()] == ["FAILED", "FAILED"]
    assert all("max_dropped" in each.data.tags["cause"] for each in run.mlflow_runs())


def test_only_runs_that_are_known_to_be_dead_are_closed(project, monkeypatch):
    api = get_current_settings().api
    server = {
        "PREFECT_API_URL": api.url,
        "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value(),
    }
    with get_client(sync_client=True) as client:
        elsewhere = client.create_flow_run(mill, state=Running()).id
        client.update_flow_run_labels(elsewhere, {"corpusmill.host": "another machine"})
        unmarked = client.create_flow_run(
            mill, parameters={"recipe": {"name": project.name}}, state=Running()
        ).id
    abandoned.close_for_stack()
    assert flow_run(unmarked).state_name == "Running"  # It may be about to take its lock.
    monkeypatch.setattr(abandoned, "_TIME_TO_MARK", timedelta(0))
    with subprocess.Popen(
        [sys.executable, "-P", "-c", WAITING_FLOW],
        env=os.environ | server,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        here = process.stdout.readline().strip()
        owners = (here, elsewhere, uuid.uuid4(), "no flow run's id")
        own, *others = [running_in_mlflow(project.name, owner) for owner in owners]
        abandoned.close_for_stack()
        assert (flow_run(here).state_name, status(own)) == ("Running", "RUNNING")
        assert flow_run(unmarked).state_name == "Crashed"
        process.kill()
    abandoned.close_for_stack()
    assert (flow_run(here).state_name, status(own)) == ("Crashed", "KILLED")
    assert flow_run(elsewhere).state_name == "Running"
    assert [status(run_id) for run_id in others] == ["RUNNING"] * 3


def test_a_deployed_run_is_left_to_its_worker_and_resumes_after_a_killed_stack(project):
    with get_client(sync_client=True) as client:
        deployment = client.create_deployment(client.create_flow(mill), name=project.name)
        deployed = client.create_flow_run_from_deployment(deployment, state=Scheduled()).id
        client.set_flow_run_state(deployed, Running(), force=True)
    tracked = running_in_mlflow(project.name, deployed)
    abandoned.close_abandoned()
    assert (flow_run(deployed).state_name, status(tracked)) == ("Running", "RUNNING")

    abandoned.close_for_embedded_server()
    abandoned.close_abandoned()
    state = flow_run(deployed).state
    assert (state.type, state.name, status(tracked)) == (
        StateType.SCHEDULED,
        "Resubmitted",
        "KILLED",
    )


def test_runs_that_repeat_one_are_nested_under_it_and_the_others_say_what_changed(project):
    def tags_of_run():
        run_id = train(project.recipe, until="transform")["mlflow_run_id"]
        tags = connect().get_run(run_id).data.tags
        return run_id, tags.get("mlflow.parentRunId"), tags["mlflow.source.name"]

    first, *shown = tags_of_run()
    assert shown == [None, "first run"]
    assert [tags_of_run()[1:] for _ in range(2)] == [(first, "no change")] * 2
    write_csv(project.rows, labelled_rows(700))
    assert tags_of_run()[1:] == (None, "+100 rows")


def test_a_name_and_notes_that_a_person_typed_outlast_the_runs_end(project):
    run_id = train(project.recipe, until="ingest")["mlflow_run_id"]
    client = connect()
    before = client.get_run(run_id).data.tags["mlflow.note.content"]
    client.set_tag(run_id, "mlflow.note.content", f"Mine.\n\n{before}\n\n    my code")
    run_page.set_status(run_id, "FAILED", "First cause.")
    assert client.get_run(run_id).info.run_name == "failed: First cause."
    client.update_run(run_id, name="my name")
    run_page.set_status(run_id, "KILLED", "Second cause.")
    run = client.get_run(run_id)
    top, text, *notes = run.data.tags["mlflow.note.content"].split("\n\n")
    assert (run.info.run_name, top, notes) == ("my name", "**Killed.**", ["Mine.", "    my code"])
    assert "Second cause." in text and "First cause." not in text


def test_a_run_sends_nothing_but_health_checks_to_an_mlflow_that_hangs(project, monkeypatch):
    """Any other request would wait for minutes."""
    monkeypatch.setattr(reachability, "_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project.rows.unlink()
    with socket.create_server(("127.0.0.1", 0), backlog=50) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match="no such file"):
            train(project.recipe)
        silent.setblocking(False)
        paths = set()
        with suppress(BlockingIOError):
            while True:
                with silent.accept()[0] as request:
                    paths.add(request.recv(1000).split()[1])
    assert paths == {b"/health"}
