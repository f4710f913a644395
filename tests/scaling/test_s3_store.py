import hashlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from in_process import train_here
from scaling.servers import free_ports
from workshop import classifier_recipe, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.cli.output import copy_result
from corpusmill.cli.summary import show_run
from corpusmill.flows import prefect_server, train
from corpusmill.flows.outcome import with_complete_folders
from corpusmill.flows.running import run_flow
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.store import Artifact, Key, Store, bucket, leases
from corpusmill.training import checkpoints
from corpusmill.utils.errors import RunError

pytestmark = pytest.mark.usefixtures("prefix")
KEY = Key("step", 1, {"size": 3})


def writing(text):
    def build(folder):
        (folder / "inner").mkdir()
        (folder / "inner" / "data.txt").write_text(text)
        (folder / "empty").touch()

    return build


def text_of(artifact):
    return (artifact.folder / "inner" / "data.txt").read_text()


def blob_of(prefix, text):
    return f"{prefix}/blobs/{hashlib.sha256(text.encode()).hexdigest()}"


def test_another_worker_opens_a_result_by_its_path_and_sees_it_replaced(new_worker):
    first, second = new_worker(), new_worker()
    built, computed = first.ensure(KEY, writing("one"))
    assert computed
    assert not second.ensure(KEY, writing("two"))[1]
    opened = second.open(str(built.path))
    assert not opened.path.exists()
    assert opened.folder.is_relative_to(os.environ["CORPUSMILL_HOME"])
    assert Artifact.open(opened.folder).files == built.files
    first.ensure(KEY, lambda folder: (folder / "other").touch(), force=True)
    assert sorted(os.listdir(second.find(KEY).folder)) == ["manifest.json", "other"]  # noqa: PTH208


def test_the_loser_of_a_commit_adopts_the_winner(new_worker):
    slow, quick = new_worker(), new_worker()
    with slow.attempt("slow") as folder:
        writing("loser")(folder)
        quick.ensure(KEY, writing("winner"))
        assert text_of(slow.commit(KEY, folder)) == "winner"
    assert text_of(new_worker().find(KEY)) == "winner"


def test_many_workers_at_once_build_once(new_worker):
    stores = [new_worker() for _ in range(5)]
    with ThreadPoolExecutor(5) as pool:
        outcomes = list(pool.map(lambda store: store.ensure(KEY, writing("one")), stores))
    assert sum(computed for _, computed in outcomes) == 1


def test_a_missing_file_or_a_broken_manifest_is_a_miss(new_worker, s3_server, prefix):
    new_worker().ensure(KEY, writing("one"))
    s3_server.client.delete_object(Bucket=s3_server.bucket, Key=blob_of(prefix, "one"))
    assert new_worker().ensure(KEY, writing("two"))[1]
    s3_server.put(f"{prefix}/artifacts/{KEY.name}/manifest.json", b"{")
    assert new_worker().ensure(KEY, writing("three"))[1]
    assert text_of(new_worker().find(KEY)) == "three"


def test_a_damaged_file_is_never_read_and_the_next_run_mends_it(new_worker, s3_server, prefix):
    new_worker().ensure(KEY, writing("one"))
    s3_server.put(blob_of(prefix, "one"), b"ONE")
    store = new_worker()
    with pytest.raises(RunError, match=r"is missing or damaged\. Run again"):
        text_of(store.find(KEY))
    mended, computed = store.ensure(KEY, writing("one"))
    assert computed
    (mended.folder / "inner" / "data.txt").write_text("a damaged copy")
    assert text_of(store.find(KEY)) == "one"


def test_the_cache_stays_near_its_limit_but_keeps_what_a_run_uses(new_worker, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_CACHE_GB", "0.00035")
    keys = [Key("step", 1, {"number": number}) for number in range(8)]
    store = new_worker()
    with store.in_use():
        built = [store.ensure(key, writing(key.digest * 3200))[0] for key in keys]
        assert all((artifact.path / "inner" / "data.txt").is_file() for artifact in built)
    for key in keys[::-1]:
        with store.in_use():
            assert text_of(store.find(key)) == key.digest * 3200
    store = new_worker()
    for key in keys:
        with store.in_use():
            assert text_of(store.find(key)) == key.digest * 3200
    sizes = {file.stat().st_ino: file.stat().st_size for file in store.root.rglob("*")}
    assert sum(size for size in sizes.values() if size > 100_000) <= 350_000 + 102_400
    assert (store.folder(keys[-2]) / "inner" / "data.txt").is_file()
    assert not store.folder(keys[0]).exists()


def test_a_lease_lasts_as_long_as_its_holder_and_no_longer(new_worker, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 4)
    program = (
        "import sys; from corpusmill.store import Store, leases; leases.LEASE_SECONDS = 1\n"
        "with Store.from_environment().lock('it'): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    store, taken = new_worker(), threading.Event()

    def take():
        with store.lock("it"):
            taken.set()

    with subprocess.Popen([sys.executable, "-P", "-c", program], **pipes) as holder:
        assert holder.stdout.readline()
        (taker := threading.Thread(target=take, daemon=True)).start()
        assert not taken.wait(8)
        holder.kill()
    assert taken.wait(120)
    taker.join()


def test_another_worker_gets_the_newest_whole_checkpoint(new_worker, s3_server, prefix, tmp_path):
    def save(store, step):
        (written := tmp_path / "written").mkdir()
        writing(f"weights {step}")(written)
        checkpoints.commit(written, store.checkpoints(KEY), step)

    first = new_worker()
    assert checkpoints.latest_valid(first.checkpoints(KEY)) is None
    save(first, 1)
    second = new_worker()
    save(second, 2)
    place = f"{prefix}/checkpoints/{KEY.digest}"
    assert {name.split("/")[4] for name in s3_server.names(place)} == {"step-000000002"}
    s3_server.put(f"{place}/step-000000003/inner/data.txt", b"an upload that was cut off")
    with ThreadPoolExecutor(3) as ranks:
        [(folder, step)] = set(ranks.map(checkpoints.latest_valid, [first.checkpoints(KEY)] * 3))
    assert (step, (folder / "inner" / "data.txt").read_text()) == (2, "weights 2")
    s3_server.put(f"{place}/step-000000002/inner/data.txt", b"damaged")
    assert checkpoints.latest_valid(new_worker().checkpoints(KEY)) is None
    checkpoints.discard(first.checkpoints(KEY))
    assert not s3_server.names(place)


def test_a_commit_outlasts_a_restart_of_the_server(new_worker, s3_server):
    store = new_worker()
    earlier = Key("step", 1, {"earlier": True})
    store.ensure(earlier, writing("earlier" * 1000))
    restart = threading.Timer(2, s3_server.start)

    def build(folder):
        writing("one")(folder)
        s3_server.kill()
        restart.start()

    try:
        store.ensure(KEY, build)
    finally:
        restart.join()
    assert text_of(new_worker().find(KEY)) == "one"
    assert text_of(new_worker().find(earlier)) == "earlier" * 1000


def test_steps_give_a_disk_s_digests_and_a_cached_run_fetches_no_rows(new_worker, tmp_path):
    recipe = classifier_recipe(tmp_path, transforms=["dedupe"])

    def digests():
        return {name: done.digest() for name, done in run_until(job_of(recipe), "vocab").items()}

    built = digests()
    fresh = new_worker()
    assert [step.state for step in plan(job_of(recipe))] == ["cached"] * 3 + ["compute"]
    assert digests() == built
    assert {file.suffix for file in fresh.root.glob("artifacts/**/*.*")} == {".json"}
    del os.environ["CORPUSMILL_STORE"]
    assert digests() == built


def test_corpora_in_the_bucket_are_globbed_and_their_changes_seen(s3_server, prefix, tmp_path):
    def upload(name, rows):
        s3_server.put(f"{prefix}-data/{name}", write_csv(tmp_path / "rows", rows).read_bytes())

    def state():
        job = job_of(recipe)
        first = plan(job)[0]
        run_until(job, "ingest")
        return first.reason or first.state

    rows, place = labelled_rows(30), f"s3://{s3_server.bucket}/{prefix}-data"
    data = {"things": {"train": f"{place}/*.csv"}}
    recipe = write_recipe(tmp_path, task="text-classification", data=data, holdout=False)
    with pytest.raises(InputError, match="no file matches"):
        state()
    upload("a.csv", rows[:10])
    assert state() == "it has not run yet"
    time.sleep(1)  # So that the same bytes get another time.
    upload("a.csv", rows[:10])
    upload("notes.txt", rows)
    assert state() == "cached"
    upload("b.csv", rows[20:])
    assert f"{place}/b.csv is new" in state()
    upload("a.csv", rows[:20])
    assert state() == f"{place}/a.csv changed"
    assert [(r["text"], r["label"]) for r in preview(load_recipe(recipe), "train")] == rows


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("CORPUSMILL_STORE", "s3://no-such-bucket/x", "cannot use s3://no-such-bucket/x.*exists"),
        ("CORPUSMILL_STORE", "s3://me:hunter2@mill/x", "must be a folder or s3://BUCKET/PREFIX"),
        ("CORPUSMILL_STORE", "gs://mill/x", "must be a folder or s3://BUCKET/PREFIX"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "cannot use .*AWS_SECRET_ACCESS_KEY"),
        ("CORPUSMILL_CACHE_GB", "20GB", "CORPUSMILL_CACHE_GB is '20GB'. Give a number"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=words) as caught:
        Store.from_environment().ensure(KEY, writing("one"))
    assert "hunter2" not in str(caught.value)


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(bucket, "FIRST_CONTACT_SECONDS", 0.5)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(RunError, match="does not answer"):
        Store.from_environment()


def test_a_cached_run_downloads_rows_and_weights_only_for_a_caller(
    new_worker, tmp_path, tiny_bert, monkeypatch, capsys
):
    from transformers import AutoModelForSequenceClassification

    def downloads(worker, pattern):
        return sorted(file.name for file in worker.root.glob(f"artifacts/**/{pattern}"))

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    recipe = classifier_recipe(tmp_path, tiny_bert)
    with prefect_server():
        first = train(recipe)
        worker = new_worker()
        finished = run_flow(load_recipe(recipe), origin="in a test")
    assert first["promoted"] and all(step["path"] for step in first["steps"][:-1])
    assert {step["state"] for step in finished.outcome["steps"][:-1]} == {"cached"}
    show_run(finished)
    assert "`run --output DIR` downloads it" in capsys.readouterr().out
    assert downloads(worker, "0*.parquet") == downloads(worker, "*.safetensors") == []

    outcome = finished.for_caller()
    AutoModelForSequenceClassification.from_pretrained(outcome["model"])
    assert downloads(worker, "0*.parquet") == []
    paths = {step["step"]: step["path"] for step in outcome["steps"]}
    assert paths["finetune"] and paths["ingest"] is paths["transform"] is None
    for path in filter(None, paths.values()):
        Artifact.open(Path(path))  # It raises if a file is missing.

    new_worker()
    copy_result(finished, tmp_path / "copy")
    assert Artifact.of(Path(first["model"])).files.items() <= (
        Artifact.of(tmp_path / "copy").files.items()
    )

    until_transform = {"model": None, "exports": [], "steps": finished.outcome["steps"][:2]}
    rows = Path(with_complete_folders(until_transform)["steps"][-1]["path"])
    assert Artifact.open(rows).under("train")
