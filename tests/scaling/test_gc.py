"""gc, on a disk and in a bucket."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from formats.untrained import untrained_recipe
from scaling.servers import free_ports
from workshop import corpusmill, job_of, labelled_rows, wait_for, write_csv, write_recipe

from corpusmill.data import shards
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps import gc_history
from corpusmill.steps.base import Step
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.resolve import pin_model
from corpusmill.store import Key, Store, users, write_json
from corpusmill.store.sweep import sweep
from corpusmill.tracking.connection import connect
from corpusmill.tracking.version import DIGEST, KEY
from corpusmill.training import checkpoints
from corpusmill.utils.errors import RunError

ROWS = labelled_rows(900)


@pytest.fixture(scope="module", autouse=True)
def one_mlflow(tmp_path_factory):
    """Creating its database takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/db")
        yield


@pytest.fixture(params=["disk", "s3"])
def store(request, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 100)
    if request.param == "s3":
        request.getfixturevalue("prefix")
    return Store.from_environment()


def tick(store):
    """Waits until the store's clock has moved on: S3 counts whole seconds."""
    now = store.backend.now()
    wait_for(lambda: store.backend.now() > now, "the store's clock")


def gc(store, **options):
    tick(store)
    return collect_garbage(store, **options)


def held(store):
    return {item.name for item in store.backend.list_items() if item.kind == "artifacts"}


def recipe_in(folder, rows, corpus="things", **settings):
    data = {corpus: {"train": write_csv(folder / "rows.csv", rows)}}
    return write_recipe(folder, task="text-classification", data=data, holdout=False, **settings)


def run(store, recipe, last="vocab"):
    with store.in_use():
        return run_until(job_of(recipe), last)


def key(number, step="step", **inputs):
    return Key(step, 1, {"number": number}, inputs)


def put(store, key, text="text"):
    with store.in_use():
        return store.ensure(key, lambda folder: write_json(folder / "model/config.json", text))[0]


def test_the_last_two_results_stay_with_their_shards_and_older_ones_go(store, tmp_path):
    oldest = run(store, recipe_in(tmp_path, ROWS[800:]))
    of_oldest = held(store)
    for rows in (ROWS[700:800], ROWS[:200]):
        recipe = recipe_in(tmp_path, rows)
        run(store, recipe)
    everything = held(store)
    foreseen = gc(store, dry_run=True)
    assert held(store) == everything
    assert gc(store) == foreseen
    assert held(store) == everything - of_oldest
    assert oldest["vocab"].name in of_oldest
    assert foreseen.freed["ingest"].bytes > 0
    assert not gc(store).freed
    assert [step.state for step in plan(job_of(recipe))][:3] == ["cached"] * 3
    run(store, recipe_in(tmp_path, ROWS[:300]))
    new = [name.partition("/")[0] for name in held(store) - everything]
    assert [new.count(kind) for kind in ("ingest-shard", "transform-shard", "count")] == [1, 1, 1]


def test_a_format_s_last_results_stay_with_their_conversion(tmp_path, tiny_t5):
    store, results = Store.from_environment(), []
    for rows, int8 in ((10, True), (11, False), (12, False)):
        export = {"formats": "ctranslate2", "int8": int8}
        recipe = untrained_recipe(tmp_path, tiny_t5, rows, export=export)
        results.append(run(store, recipe, "export")["export ctranslate2"].name)
    conversions = {name for name in held(store) if name.startswith("converted/")}
    gc(store)
    assert [name in held(store) for name in results] == [False, True, True]
    assert sorted(name in held(store) for name in conversions) == [False, True]


def test_a_corpus_that_left_the_recipe_goes_and_another_recipe_s_stays(tmp_path):
    store = Store.from_environment()
    other = run(store, recipe_in(tmp_path, ROWS[:5], name="other"), "ingest")["ingest things"]
    left = run(store, recipe_in(tmp_path, ROWS[5:10]), "ingest")["ingest things"]
    run(store, recipe_in(tmp_path, ROWS[10:15], "renamed"), "ingest")
    gc(store)
    assert {other.name, left.name} & held(store) == {other.name}


def test_interrupted_work_stays_until_two_later_trainings_have_finished(store, tmp_path):
    class Interrupted(Step):
        kind, needs = "finetune", ()

        def key(self, inputs):
            return key(0, self.kind)

        def build(self, folder, inputs):
            self.cached(key(0, "weights"), lambda into: write_json(into / "weights", 1))
            write_json(folder / "weights", 1)
            checkpoints.commit(folder, store.checkpoints(self.key(inputs)), 7)
            raise KeyboardInterrupt

    job = job_of(recipe_in(tmp_path, ROWS[:5]))
    with store.in_use(), pytest.raises(KeyboardInterrupt):
        Interrupted(job).run({})
    folder = store.checkpoints(key(0, "finetune"))
    for later in (key(1, "finetune"), key(2, "finetune")):
        assert gc(store).kept["interrupted training"].items == 1
        assert checkpoints.latest_valid(folder)[1] == 7
        assert key(0, "weights").name in held(store)
        gc_history.record(store, gc_history.Request.of(job.recipe, "finetune", later))
        put(store, later)
    assert gc(store).freed["checkpoints"].items == 1
    assert checkpoints.latest_valid(folder) is None
    assert key(0, "weights").name not in held(store)


def test_registered_models_stay_and_so_do_the_scores_of_one_with_an_alias(store, tmp_path):
    name, client = tmp_path.name, connect()
    client.create_registered_model(name)
    exports = [put(store, key(name + text, "finetune"), name + text) for text in "abc"]
    scores = [put(store, key(0, "evaluate", **{"the model": e.digest("model")})) for e in exports]
    for export in exports[:2]:
        tags = {DIGEST: export.digest("model"), KEY: export.path.name}
        client.create_model_version(name, str(tmp_path), tags=tags)
    client.set_registered_model_alias(name, "champion", "1")
    gc(store)
    assert held(store) == {exports[0].name, exports[1].name, scores[0].name}


def test_a_registered_base_is_found_from_another_home(prefix, new_worker, tmp_path):
    store, client = new_worker(), connect()
    export = put(store, key(0, "finetune"), {"model_type": "bert"})
    client.create_registered_model("base")
    tags = {DIGEST: export.digest("model"), KEY: export.path.name}
    client.create_model_version("base", str(tmp_path), tags=tags)
    client.set_registered_model_alias("base", "champion", "1")
    sent = pin_model("base@champion", store).model_dump_json()
    elsewhere, pinned = new_worker(), PinnedBase.model_validate_json(sent)
    assert pinned.config() == {"model_type": "bert"}
    assert pinned.folder().is_relative_to(elsewhere.root)
    assert pin_model(str(pinned.folder()), elsewhere).digest == pinned.digest


def test_a_running_flow_keeps_what_any_worker_has_used_since_it_began(store):
    reused = put(store, key(1), "reused")
    put(store, key(2), "unused")
    tick(store)
    program = "import sys; from corpusmill.store import Store\n"
    program += "with Store.from_environment().in_use('nightly'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", program], **pipes) as flow:
        assert flow.stdout.readline()
        store.open(str(reused.path))
        built = put(store, key(3), "built")
        assert gc(store).users == ["nightly"]
        assert held(store) == {reused.name, built.name}
        flow.kill()
    tick(store)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(users, "GRACE_SECONDS", 0)
        assert gc(store).users == []
    assert not held(store)


def test_a_library_call_s_result_is_safe_for_the_grace_period(store, monkeypatch):
    built, _ = store.ensure(key(1), lambda folder: write_json(folder / "it", 1))
    gc(store)
    assert held(store) == {built.name}
    monkeypatch.setattr(users, "GRACE_SECONDS", 0)
    gc(store)
    assert not held(store)
    assert not store.backend.list_items()


def test_a_result_that_gc_has_just_doomed_is_not_handed_out(store):
    put(store, key(1))
    tick(store)
    with ThreadPoolExecutor(1) as other_run:
        asked = []

        def keep_nothing(items):
            asked.append(other_run.submit(put, store, key(1), "built again"))
            time.sleep(2)  # Time enough to find it, if nothing held the run back.
            return {}

        assert sweep(store.backend, keep_nothing, dry_run=False).freed["step"].items == 1
        assert asked[0].result().read_json("model/config.json") == "built again"


def test_gc_during_a_run_harms_nothing(store, tmp_path, monkeypatch):
    recipe = recipe_in(tmp_path, ROWS[:300] + ROWS[250:350], transforms=["dedupe"])
    expected = {name: done.digest() for name, done in run(store, recipe).items()}
    for record in store.backend.records("history"):
        store.backend.remove(record)  # All is garbage now, and the run may find some of it.
    # Else the results of the run would be kept as its recipe's last, and prove nothing.
    monkeypatch.setattr(gc_history, "RESULTS_KEPT", 0)
    tick(store)
    over, sweeps = threading.Event(), []

    def keep_sweeping():
        while not over.is_set():
            started = time.monotonic()
            sweeps.append(collect_garbage(store))
            over.wait(2 * (time.monotonic() - started))

    with ThreadPoolExecutor(1) as cleaner, store.in_use("the run"):
        try:
            run_until(job_of(recipe), "ingest")
            sweeping = cleaner.submit(keep_sweeping)
            wait_for(lambda: sweeps or sweeping.done(), "a sweep")
            artifacts = run_until(job_of(recipe), "vocab")
            collect_garbage(store)
        finally:
            over.set()
        sweeping.result()
        whole = {name: store.open(str(done.folder)).digest() for name, done in artifacts.items()}
    assert whole == expected
    assert "transform" in sweeps[0].freed
    assert "ingest-shard" not in sweeps[0].freed


def test_files_of_others_in_the_same_place_stay(store, monkeypatch):
    monkeypatch.setattr(users, "GRACE_SECONDS", 0)
    folders = ("artifacts/a/b", "checkpoints/best", "attempts/first", "uploads", "blobs", "users")
    for folder in folders:
        store.backend.write(f"{folder}/mine.txt", b"mine")
    assert not gc(store).freed
    assert {store.backend.read(f"{folder}/mine.txt") for folder in folders} == {b"mine"}


def test_without_mlflow_nothing_is_freed(monkeypatch):
    store = Store.from_environment()
    garbage = put(store, key(1))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(RunError, match=r"(?s)MLflow at .* is not working.*Nothing was freed"):
        gc(store)
    assert held(store) == {garbage.name}


def test_the_command_counts_linked_files_once():
    store = Store.from_environment()
    first = put(store, key(1), "x" * 100_000)
    with store.in_use():
        store.ensure(key(2), lambda folder: os.link(first.path / "model/config.json", folder / "a"))
    foreseen = json.loads(corpusmill("gc", "--dry-run", "--json").stdout)
    assert foreseen["freed"]["step"] == {"items": 2, "bytes": foreseen["freed_bytes"]}
    assert 100_000 < foreseen["freed_bytes"] < 102_000
    assert len(held(store)) == 2
    assert f" kB in {store.root}." in corpusmill("gc").stderr
    assert not held(store)
