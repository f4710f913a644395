"""A converted export's way from a run through the registry to where it is used, and its erasure."""

import json
import shutil
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import train_here
from trained_models import translator_recipe
from typer.testing import CliRunner
from workshop import job_of, translated_rows, write_csv

from corpusmill import InputError, load_model, load_recipe
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.cli.commands import app
from corpusmill.cli.output import copy_result, export_model
from corpusmill.evaluation.user_file import UserFile
from corpusmill.flows.forgetting import Erasure
from corpusmill.flows.outcome import Finished
from corpusmill.models.formats import FormatConfig
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps import finetune
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.steps.run_scores import run_scores
from corpusmill.store import Artifact, Store, users
from corpusmill.tracking.alias import Alias
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect
from corpusmill.tracking.fetching import fetch_model, fetch_version, look_up
from corpusmill.tracking.format_files import FormatFiles
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.version import DIGEST, KEY, Version
from corpusmill.tracking.version_files import VersionFiles
from corpusmill.tracking.version_list import list_versions
from corpusmill.utils.errors import RunError

CT2 = "ctranslate2"
FLOAT = "export={formats: [ctranslate2], max_loss: 1}"
INT8 = "export={formats: [ctranslate2], int8: true, max_loss: 1}"
HEADER = ("english", "german")
ROWS = translated_rows(500)
TRAIN, TEST = ROWS[:-30], ROWS[-20:]


class KilledError(BaseException):
    pass


def run(*overrides):
    job = job_of(Path("recipe.yaml").absolute(), *overrides)
    artifacts = run_until(job, "export")
    publisher = Publisher(job, str(uuid.uuid4()), "a night", artifacts)
    registration = register(job, artifacts, publisher.run_id)
    publisher.publish(artifacts)
    publisher.tag({"version": registration.version})
    publisher.set_status("FINISHED")
    return SimpleNamespace(**registration._asdict(), job=job, artifacts=artifacts)


@pytest.fixture(scope="module")
def converted(tmp_path_factory, tiny_t5):
    """A recipe without formats, a store that has both conversions, and an empty registry."""
    folder = tmp_path_factory.mktemp("converted")
    write_csv(folder / "train.csv", TRAIN, HEADER)
    write_csv(folder / "test.csv", TEST, HEADER)
    columns = {"source": "english", "target": "german"}
    data = {"pairs": {"train": "train.csv", "test": "test.csv", "columns": columns}}
    train = {"steps": 200, "learning_rate": 0.003, "batch_size": 16}
    recipe = translator_recipe(folder, tiny_t5, data=data, train=train)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        for export in (FLOAT, INT8):
            run_until(job_of(recipe, export), "export")
        connect()
    return folder


@pytest.fixture
def home(converted, tmp_path, private_home, monkeypatch):
    shutil.copytree(converted / "home", private_home, dirs_exist_ok=True)
    for name in ("recipe.yaml", "train.csv", "test.csv"):
        shutil.copy(converted / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(users, "GRACE_SECONDS", -1)
    return private_home


def champion():
    return look_up("trial@champion", Store.from_environment())


def weights_in(folder):
    return sorted(folder.glob("**/model.bin"))


def command(*arguments, stdin=None):
    result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
    return result.stdout


def test_formats_are_added_replaced_and_withdrawn_on_the_same_version(home, tmp_path):
    assert run().promoted and champion().formats == {}
    assert vars(champion()) == vars(Version.of(connect().get_model_version("trial", "1")))
    added = run(FLOAT)
    assert (added.version, added.outcome) == (1, "unchanged")
    assert added.headline.endswith("ctranslate2 added") and "ctranslate2 added" in added.reason
    assert champion().formats == {CT2: added.artifacts[f"export {CT2}"].digest("model")}
    assert list_versions("trial")[0]["formats"] == [CT2] and CT2 in command("versions", "trial")
    assert "formats" not in run(FLOAT).reason
    assert "formats" not in run().reason and CT2 in champion().formats

    before = champion()
    assert "ctranslate2 replaced" in run(INT8).reason
    # A server that looked the version up just before can still download what it saw.
    elsewhere = Store(tmp_path / "server")
    assert not FormatConfig.read(fetch_version("trial", before, elsewhere, CT2)).int8
    assert FormatConfig.read(fetch_model("trial@1", elsewhere, CT2)).int8
    assert not list(elsewhere.root.glob("**/*.safetensors"))
    own_model = connect().get_model_version_download_uri("trial", "1").removeprefix("file://")
    assert Path(own_model, "MLmodel").is_file() and not weights_in(Path(own_model))

    store = Store.from_environment()
    assert collect_garbage(store, dry_run=True).freed["unused formats in MLflow"].items == 1
    assert len(weights_in(home / "mlflow")) == 2
    collect_garbage(store)
    assert (
        len(weights_in(home / "mlflow"))
        == len(weights_in(store.root / "artifacts/registered"))
        == 1
    )

    assert "ctranslate2 withdrawn" in run("export.formats=[]").reason
    with pytest.raises(InputError, match="did not ship for ctranslate2"):
        load_model("trial@champion", runtime=CT2)
    assert [version["version"] for version in list_versions("trial")] == [1]


def test_a_format_that_no_longer_ships_is_withdrawn(home):
    scored = run(FLOAT).artifacts[f"export {CT2}"]
    summary = scored.read_json("metrics.json")
    summary["metrics"] = {name: score / 2 for name, score in summary["metrics"].items()}
    key = scored.read_json("manifest.json")["key"]
    for name in ("manifest.json", "metrics.json"):
        (scored.path / name).unlink()
    (scored.path / "metrics.json").write_text(json.dumps(summary))
    Artifact.seal(scored.path, key)
    assert "ctranslate2 withdrawn" in run(f"export={CT2}").reason
    assert champion().runtimes == ["torch"]


def test_the_alias_moves_only_to_a_version_with_its_formats_whatever_is_killed(home, monkeypatch):
    upload, move, at_move = FormatFiles.upload, Alias.move, []

    def half_upload(*arguments):
        upload(*arguments)
        weights_in(home / "mlflow")[0].write_bytes(b"half")
        raise KilledError

    def watched_move(*arguments, **options):
        at_move.append(look_up("trial@v1", Store.from_environment()).runtimes)
        move(*arguments, **options)

    monkeypatch.setattr(Alias, "move", watched_move)
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(FormatFiles, "upload", half_upload)
        run(FLOAT)
    [version] = list_versions("trial")
    assert (version["aliases"], version["formats"]) == ([], [])
    assert run(FLOAT).promoted and at_move == [["torch", CT2]]
    assert fetch_model("trial@champion", Store(home / "server"), CT2)


def test_a_promotion_restores_a_damaged_format_or_withdraws_it(home):
    run(FLOAT)
    [weights], elsewhere = weights_in(home / "mlflow"), Store(home / "server")
    weights.write_bytes(b"damaged")
    with pytest.raises(InputError, match="ctranslate2 files for version 1 of trial are not those"):
        fetch_model("trial@1", elsewhere, CT2)
    promote_by_hand("trial", 1, "champion", None)
    assert fetch_model("trial@1", elsewhere, CT2)

    weights.unlink()
    shutil.rmtree(home / "store/artifacts/registered")
    promote_by_hand("trial", 1, "champion", None)
    assert champion().formats == {}


@pytest.mark.parametrize("tidied", ["nothing", "the version", "all that mlflow gc knows"])
def test_forget_erases_the_formats_with_their_model(home, tidied):
    run(FLOAT)
    run(INT8)
    client = connect()
    client.delete_registered_model_alias("trial", "champion")
    own_model = client.get_model_version_download_uri("trial", "1").removeprefix("file://")
    if tidied != "nothing":
        client.delete_model_version("trial", "1")
    if tidied == "all that mlflow gc knows":
        shutil.rmtree(own_model)
        for each in client.search_runs([client.get_experiment_by_name("trial").experiment_id]):
            client.delete_run(each.info.run_id)
            client._tracking_client.store._hard_delete_run(each.info.run_id)
    write_csv(Path("train.csv"), TRAIN[:-40], HEADER)
    assert len(weights_in(home / "mlflow")) == 2
    Erasure(load_recipe("recipe.yaml")).carry_out()
    assert weights_in(home) == [] and not list(home.glob("**/runtime.json"))


def register_in_the_runs_folder():
    """As release 0.1.0 did, which had no logged models."""
    job = job_of(Path("recipe.yaml").absolute())
    artifacts = run_until(job, "evaluate")
    publisher, client = Publisher(job, str(uuid.uuid4()), "long ago", artifacts), connect()
    files = VersionFiles(f"{client.get_run(publisher.run_id).info.artifact_uri}/model", job.store)
    files.upload(export := artifacts["finetune"], None)
    client.create_registered_model("trial")
    tags = {DIGEST: export.digest("model"), KEY: export.path.name}
    client.create_model_version("trial", files.uri, publisher.run_id, tags)
    publisher.set_status("FINISHED")


@pytest.mark.parametrize("is_old_version", [False, True])
def test_forgetting_a_test_row_erases_the_formats_answers_and_keeps_the_format(
    home, is_old_version
):
    if is_old_version:
        register_in_the_runs_folder()
    assert run(FLOAT).version == 1
    unique = next(row for row in TEST if ROWS.count(row) == 1)
    write_csv(Path("test.csv"), [row for row in TEST if row != unique], HEADER)

    def answers():
        files = home.glob("**/predictions.jsonl")
        return {file.parts[-3] for file in files if f'"{unique[0]}"' in file.read_text()}

    assert {"export", "evaluate"} <= answers()
    Erasure(load_recipe("recipe.yaml")).carry_out()
    assert answers() == set()
    assert load_model(fetch_model("trial@champion", Store(home / "server")))
    assert fetch_model("trial@champion", Store(home / "server"), CT2)


def test_an_export_has_its_formats_and_no_stale_one(home):
    out = Path("out").absolute()
    run()
    export_model("trial@champion", out)
    as_base = PinnedBase.in_folder(out)

    night = run(INT8)
    assert export_model("trial@champion", out)["formats"] == [CT2]
    assert PinnedBase.in_folder(out) == as_base
    scores = run_scores(night.job, night.artifacts)
    [record] = scores["exports"]
    [row] = [line for line in (out / "README.md").read_text().splitlines() if "| int8 |" in line]
    assert f"| {record['metrics'][record['metric']]:.4g} |" in row.replace("\\", "")
    steps = [{"name": name, "path": str(each.path)} for name, each in night.artifacts.items()]
    copy_result(
        Finished(night.job, {**scores, "model": "m", "version": 1, "steps": steps}), Path("run")
    )
    assert row in Path("run/README.md").read_text()
    assert Artifact.of(Path("run", CT2)).files == Artifact.of(out / CT2).files
    assert export_model(str(out), Path("copy"))["formats"] == [CT2] and weights_in(Path("copy"))

    with pytest.raises(InputError, match="a base or a teacher needs torch's weights"):
        job_of(Path("recipe.yaml").absolute(), f"model.base={out / CT2}")
    export_model(str(out / CT2), Path("alone"))
    assert "import torch" not in Path("alone/README.md").read_text()

    (out / CT2 / "notes.txt").write_text("mine")
    run("export.formats=[]")
    export_model("trial@champion", out)
    assert [file.name for file in (out / CT2).iterdir()] == ["notes.txt"]


def test_predict_and_evaluate_take_a_runtime(home):
    run(FLOAT)
    export_model("trial@champion", Path("out"))
    sources = [source for source, _ in TEST]
    expected = [answer["prediction"] for answer in load_model("trial@champion").predict(sources)]
    # Without torch's weights, only the format can answer.
    Path("out/model.safetensors").unlink()
    lines = command("predict", "out", "-", "--runtime", CT2, stdin="\n".join(sources))
    assert lines.splitlines() == expected

    # Rows that it trained on are left out, although the format does not have their hashes.
    write_csv(Path("both.csv"), TRAIN[:50] + TEST, HEADER)
    scored = [evaluate_file("trial@1", UserFile("both.csv"), each) for each in (None, CT2)]
    assert [each["runtime"] for each in scored] == ["torch", CT2]
    assert scored[0]["test_rows"] == scored[1]["test_rows"] and scored[1]["test_rows"]["trained_on"]
    shutil.copytree(f"out/{CT2}", "alone")
    with pytest.raises(InputError, match="does not know the rows that it trained on"):
        evaluate_file("alone", UserFile("both.csv"))

    # The column is found by the registered recipe, and neither torch nor Prefect is imported.
    program = (
        "import sys; from corpusmill.cli.commands import app; app(standalone_mode=False); "
        "assert not {'torch', 'prefect'} & set(sys.modules)"
    )
    arguments = ["predict", "trial@champion", "test.csv", "--json", "--runtime", CT2]
    printed = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [(row["english"], row["prediction"]) for row in rows] == [
        *zip(sources, expected, strict=True)
    ]


def test_a_look_up_asks_a_failing_server_only_once(monkeypatch):
    requests = []

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(RunError, match="does not answer"):
            champion()
        server.shutdown()
    assert len(requests) == 1
