"""What Prefect shows of a run: its name, final message, summary, log and task runs."""

import uuid

import pytest
from in_process import train_here
from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker
from prefect.states import Crashed, Pending, Running
from workshop import classifier_recipe, labelled_rows, wait_for, write_csv

from corpusmill import InputError, load_recipe, tasks
from corpusmill.flows import train
from corpusmill.flows.mill import mill
from corpusmill.steps import finetune
from corpusmill.steps.data_changes import changed_files


@pytest.fixture
def client(servers, private_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(servers))
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    with get_client(sync_client=True) as client:
        yield client


def newest_run(client):
    return client.read_flow_runs(sort="START_TIME_DESC", limit=1)[0]


def artifacts(client, run):
    return client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))


def summary(client, run):
    (found,) = [each for each in artifacts(client, run) if (each.key or "").endswith("-summary")]
    return found


def log(client, run):
    APILogWorker.drain_all()
    lines = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    return "\n".join(line.message for line in lines)


def test_a_run_ends_with_its_outcome_and_a_summary(client, first_run, tmp_path, tiny_bert):
    (first,) = client.read_flow_runs(sort="START_TIME_ASC", limit=1)
    assert first.name == f"trial from the command line · {first.state.message}"
    assert first.state.message == first_run.outcome["headline"]
    assert first.state.message.endswith("version 1 is the champion")

    data = {"things": {"train": "*.csv"}}
    warm = {"steps": 120, "learning_rate": 0.005, "warm_start": "champion"}
    recipe = classifier_recipe(tmp_path, tiny_bert, data=data, train=warm)
    write_csv(tmp_path / "<b>|new.csv", labelled_rows(200, seed=1))
    outcome = train(recipe)
    run = newest_run(client)
    assert run.state.message == outcome["headline"]
    assert run.name == f"trial from Python · {outcome['headline']}"
    shown = summary(client, run)
    assert "version 2 is rejected" in " ".join(shown.description.split())
    assert outcome["mlflow_run_id"] in shown.description
    low, high = outcome["intervals"]["accuracy"]
    others = outcome["floor"], outcome["baseline"], outcome["rival"]
    scores = [each["metrics"]["accuracy"] for each in (*others, outcome)]
    cells = " | ".join(f"{score:.3f}" for score in scores)
    assert "| trivial | baseline | champion | new | 95% interval |" in shown.data
    assert f"| accuracy | {cells} | {low:.3f} to {high:.3f} |" in shown.data
    # The first run read the same rows.csv from another folder.
    assert "The model comes from a warm start from version 1, with" in shown.data
    assert "Since version 1, 1 file changed." in shown.data
    assert r"/\<b\>\|new\.csv | new | 200 |" in shown.data


def test_changed_new_and_removed_files_are_told_apart():
    def card(**files):
        listed = [{"file": name, "digest": rows, "rows": rows} for name, rows in files.items()]
        return {"things": {"train": listed}}

    changes = changed_files(card(a=1, b=2, c=3, d=4), card(a=1, b=5, moved=3, e=6))
    assert [change[2:] for change in changes] == [("b", 2, 5), ("e", None, 6), ("d", 4, None)]


def test_a_mistake_in_the_data_is_its_message_alone(client, tmp_path):
    recipe = classifier_recipe(tmp_path, name="faulty")
    write_csv(tmp_path / "rows.csv", labelled_rows(20), header=("text", "[x](y)"))
    with pytest.raises(InputError, match="label") as raised:
        train(recipe)
    run = newest_run(client)
    assert (run.state_name, run.state.message) == ("Failed", str(raised.value))
    logged = log(client, run)
    assert logged.count("[x](y)") == str(raised.value).count("[x](y)") > 0
    assert "Traceback" not in logged
    card = summary(client, run).description
    assert r"\[x\](y\)" in card
    assert "MLflow run" in card


def test_a_bug_keeps_its_traceback_and_shows_no_password(client, tmp_path, monkeypatch):
    def broken(*_):
        raise KeyError(f"ftp://me:{password}@host/rows.csv")

    password = uuid.uuid4().hex
    monkeypatch.setattr(tasks, "ingest", broken)
    with pytest.raises(KeyError):
        train(classifier_recipe(tmp_path, name="buggy"))
    run = newest_run(client)
    assert run.state.message == "KeyError: 'ftp://host/rows.csv'"
    logged = log(client, run)
    assert logged.count("Traceback") == 1
    assert "in broken" in logged
    assert password not in logged


def test_another_attempt_closes_the_last_one_and_says_why(client, tmp_path):
    recipe = load_recipe(classifier_recipe(tmp_path, name="again"))
    run = client.create_flow_run(mill, state=Running())
    killed = client.create_task_run(tasks.finetune, run.id, "killed", state=Running())
    client.create_artifact(ArtifactCreate(type="progress", data=40, flow_run_id=run.id))
    client.set_flow_run_state(run.id, Crashed(message="Its heartbeats stopped."))

    for _ in range(2):
        client.set_flow_run_state(run.id, Pending(), force=True)
        run_flow(mill, client.read_flow_run(run.id), {"recipe": recipe, "until": "transform"})
        ours = FlowRunFilter(id={"any_": [run.id]})
        wait_for(
            lambda ours=ours: all(
                task.state.is_final() for task in client.read_task_runs(flow_run_filter=ours)
            ),
            "the end of every task",
            60,
        )

    assert client.read_task_run(killed.id).state_name == "Crashed"
    logged = log(client, run)
    assert "This is attempt 2. The last one crashed: Its heartbeats stopped." in logged
    assert "This is attempt 3. The last one ended as Completed, and the run was retried." in logged
    assert sorted(each.key for each in artifacts(client, run)) == ["again-data", "again-summary"]
