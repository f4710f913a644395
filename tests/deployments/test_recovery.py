"""Killing and cancelling deployed runs. Nothing here restarts anything: the stack does."""

import sqlite3
import threading
import time
from contextlib import closing

from local_stack import FINAL, alive
from workshop import classifier_recipe, job_of, wait_for

from corpusmill.steps.order import run_until
from corpusmill.store import Store

TRAINER = "corpusmill.training"
STEPS_IN_AN_EPOCH = 6  # At the least: over half of 600 rows are trained on, 64 at a time.


def weights(export):
    return (export.folder / "model" / "model.safetensors").read_bytes()


class Victim:
    """A deployed run whose trainers stand still after two epochs each, until it is released."""

    def __init__(self, stack, recipe):
        self.stack, self.recipe, self.name = stack, recipe, job_of(recipe).recipe.name
        stack.corpusmill("deploy", recipe)
        self.run = stack.prefect.start(self.name)
        self.older = set(stack.home.glob("store/checkpoints/*"))
        self.killed_at = []

    def wait_for(self, condition, what):
        def checked():
            assert len(self.stack.processes(TRAINER)) <= 1, "a second trainer"
            unfinished, result = self.is_unfinished(), condition()
            assert result or unfinished, self.log()
            return result

        return wait_for(checked, what)

    def held_trainer(self):
        held = self.recipe.with_name("held")
        held.unlink(missing_ok=True)
        self.wait_for(held.exists, "a trainer's progress")
        (trainer,) = self.stack.processes(TRAINER)
        return trainer

    def is_unfinished(self):
        return self.stack.prefect.fresh(self.run)["state_type"] not in FINAL

    def log(self):
        return self.stack.prefect.log(self.run)

    def gpu_runs(self):
        return self.stack.prefect.runs(self.name, "corpusmill-gpu")

    def unfinished_tasks(self):
        runs = {"id": {"any_": [run["id"] for run in (self.run, *self.gpu_runs())]}}
        tasks = self.stack.prefect.post("/task_runs/filter", flow_runs=runs)
        return [task for task in tasks if task["state_type"] not in {*FINAL, "CRASHED"}]

    def kill(self, *processes):
        doomed = [*processes, *self.stack.processes(TRAINER)]
        for process in alive(processes):
            process.kill()
        wait_for(lambda: not alive(doomed), "the trainer to die with its flow", 30)
        # The next trainer takes seconds to start, so these are still the dead one's.
        written = self.stack.home.glob("store/checkpoints/*/step-*")
        steps = [int(path.name[5:]) for path in written if path.parent not in self.older]
        self.killed_at.append(max(steps))

    def assert_ends_undisturbed(self):
        self.recipe.with_name("hold").unlink()
        # In the test's own home, which is not the stack's.
        expected = run_until(job_of(self.recipe), "finetune")["finetune"]
        self.wait_for(
            lambda: self.stack.prefect.fresh(self.run)["state_type"] == "COMPLETED", "the end"
        )
        (tracked,) = self.stack.mlflow_runs(self.name)
        assert tracked.info.status == "FINISHED"
        curve = self.stack.mlflow.get_metric_history(tracked.info.run_id, "train_loss")
        assert sorted(point.step for point in curve) == list(range(1, 101))
        export = Store(self.stack.home / "store").open(str(expected.folder))
        assert weights(export) == weights(expected)
        assert export.read_json("training.json")["resumed_from_step"] == self.killed_at[-1]
        resumed = f"Resuming from the checkpoint at step {self.killed_at[-1]} of 100"
        assert resumed in self.stack.prefect.log(self.gpu_runs()[-1])
        assert "This is attempt 2. The last one crashed: " in self.log()
        wait_for(lambda: not self.unfinished_tasks(), "the end of every task", 60)
        shown = [each for run in self.gpu_runs() for each in self.stack.prefect.artifacts(run)]
        bars = [each for each in shown if each["type"] == "progress"]
        assert [bar["data"] for bar in bars if "Training" in bar["description"]] == [100]


def test_a_killed_trainer_gpu_flow_and_parent_flow(stack, held_recipe):
    victim = Victim(stack, held_recipe("killed-flows"))
    trainer = victim.held_trainer()
    assert "gpu-worker-0" in trainer.parent().parent().cmdline()
    victim.kill(trainer)

    victim.kill(victim.held_trainer().parent())

    trainer = victim.held_trainer()
    (cpu_worker,) = stack.processes("cpu-worker")
    (parent_flow,) = cpu_worker.children()
    parent_flow.kill()
    victim.wait_for(lambda: "Waiting for the GPU run" in victim.log(), "the next attempt")
    assert stack.processes(TRAINER) == [trainer]

    victim.assert_ends_undisturbed()
    # Each trainer is held after two epochs, so one that began anew would get no further.
    first, second = victim.killed_at
    assert second >= first + STEPS_IN_AN_EPOCH >= 2 * STEPS_IN_AN_EPOCH
    assert [run["state_name"] for run in victim.gpu_runs()] == ["Crashed", "Completed"]
    assert stack.prefect.fresh(victim.run)["run_count"] == 2


def test_workers_killed_with_their_children(stack, webhook, held_recipe):
    victim = Victim(stack, held_recipe("killed-workers", seed=1))
    victim.held_trainer()
    workers = stack.processes("corpusmill.deployments.worker")
    assert len(workers) == 2
    victim.kill(*workers, *(child for worker in workers for child in worker.children(True)))

    victim.assert_ends_undisturbed()
    assert victim.killed_at[0] >= STEPS_IN_AN_EPOCH
    history = stack.prefect.history(victim.run)
    assert history.index("Crashed") < history.index("Resubmitted")
    lost, _ = victim.gpu_runs()
    assert (lost["state_name"], lost["state"]["message"]) == ("Crashed", "Its heartbeats stopped.")

    def crashes():
        found = [each for each in webhook.about(victim.name) if each["event"] == "crashed"]
        return len(found) >= 2 and {each["text"]: each["reason"] for each in found}

    pages = f"{stack.prefect.url}/v2/runs/flow-run"
    assert wait_for(crashes, "the webhook", 60) == {
        f"killed-workers: The run crashed. {pages}/{victim.run['id']}": "Its heartbeats stopped.",
        f"killed-workers: The GPU run crashed. {pages}/{lost['id']}": "Its heartbeats stopped.",
    }


def test_cancelling_the_parent_stops_the_gpu_work(stack, tmp_path, tiny_bert):
    recipe = classifier_recipe(tmp_path, tiny_bert, name="cancelled", train={"steps": 1_000_000})
    victim, prefect = Victim(stack, recipe), stack.prefect
    (gpu_run,) = victim.wait_for(victim.gpu_runs, "the GPU run")
    victim.wait_for(lambda: prefect.artifacts(gpu_run), "a progress bar")
    (trainer,) = stack.processes(TRAINER)

    prefect.post(f"/flow_runs/{victim.run['id']}/set_state", state={"type": "CANCELLING"})
    assert prefect.finished(victim.run)["state_name"] == "Cancelled"
    assert prefect.finished(gpu_run)["state_name"] == "Cancelled"
    wait_for(lambda: not alive([trainer]), "the trainer to stop", 30)
    assert [run.info.status for run in stack.mlflow_runs("cancelled")] == ["KILLED"]
    # Within a minute of its start, so only SIGTERM can have asked for it.
    assert list(stack.home.glob("store/checkpoints/*/step-*"))


def test_a_run_that_keeps_crashing_is_given_up(stack, webhook, tmp_path):
    stack.corpusmill("deploy", classifier_recipe(tmp_path, name="hopeless"))
    prefect = stack.prefect
    path = f"/deployments/{prefect.deployment('hopeless')['id']}/create_flow_run"
    run = prefect.post(path, state={"type": "PENDING"})
    for _ in range(4):
        time.sleep(2)
        assert prefect.fresh(run)["state_type"] != "FAILED"
        for state in ("RUNNING", "CRASHED"):
            prefect.post(f"/flow_runs/{run['id']}/set_state", state={"type": state})
    assert prefect.finished(run)["state"]["message"] == "It crashed too many times."
    (message,) = wait_for(lambda: webhook.about("hopeless"), "the webhook", 60)
    assert (message["event"], message["reason"]) == ("failed", "It crashed too many times.")


def test_a_request_that_meets_a_busy_database_is_repeated(stack, tmp_path):
    """Prefect's pages send a request once, so it must succeed as if from one of them."""
    stack.corpusmill("deploy", classifier_recipe(tmp_path, name="busy"))
    path = f"/deployments/{stack.prefect.deployment('busy')['id']}/create_flow_run"
    file = stack.home / "prefect" / "prefect.db"
    with closing(sqlite3.connect(file, timeout=60, check_same_thread=False)) as database:
        database.execute("BEGIN IMMEDIATE")
        release = threading.Timer(2, database.rollback)
        release.start()
        answer = stack.prefect.http.post(path, json={"state": {"type": "CANCELLED"}})
        release.join()
    assert answer.status_code == 201, answer.text
    assert len(stack.prefect.runs("busy")) == 1
