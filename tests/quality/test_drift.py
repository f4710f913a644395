"""The summary that an export keeps of its inputs, and `corpusmill drift` on it."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from in_process import train_here
from trained_models import translator_recipe
from typer.testing import CliRunner
from workshop import FILLERS, classifier_recipe, job_of, labelled_rows, translated_rows, write_csv

from corpusmill.cli.commands import app
from corpusmill.models.formats import FormatConfig
from corpusmill.models.layout import INPUT_SUMMARY
from corpusmill.recipe.champion import Champion
from corpusmill.steps.order import run_until
from corpusmill.utils.errors import InputError

ROWS = labelled_rows(1000)
TRAIN, VALID, TEST, USUAL = ROWS[:500], ROWS[500:700], ROWS[700:750], ROWS[750:]
# These have no word of any topic.
STRANGE = [f"{a} {b} {c} zebra" for a in FILLERS[:4] for b in FILLERS[4:9] for c in FILLERS[8:]]
SHORT = "train={steps: 2}"


def recipe_in(folder, base, *, train=TRAIN, valid=VALID, test=TEST):
    splits = {"train": train, "valid": valid, "test": test}
    files = {name: write_csv(folder / f"{name}.csv", rows) for name, rows in splits.items() if rows}
    return classifier_recipe(folder, base, data={"things": files}, holdout=False)


def exported(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"]


def drift(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["drift", *map(str, arguments)], stdin, catch_exceptions=False)
    assert result.exit_code == 0
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def log_of(folder, texts):
    return write_csv(folder / "log.csv", enumerate(texts), ("id", "text"))


def texts(rows):
    return [text for text, _ in rows]


@pytest.fixture(autouse=True)
def one_store(private_home, module_home, monkeypatch):
    """So that the tests train their common model once."""
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))


@pytest.fixture
def trainings(monkeypatch):
    specs = []

    def train(spec, on_curve=None):
        specs.append(spec)
        train_here(spec, on_curve)

    monkeypatch.setattr("corpusmill.steps.finetune.train_in_child", train)
    return specs


@pytest.fixture
def export(tmp_path, tiny_bert, trainings):
    found = exported(recipe_in(tmp_path, tiny_bert))
    trainings.clear()
    return found


@pytest.fixture
def model(export):
    return export.folder / "model"


def test_inputs_like_the_training_rows_raise_no_alarm(model, tmp_path):
    outcome = drift(model, log_of(tmp_path, [*texts(USUAL), *STRANGE[:1] * 500]), "--json")
    assert (outcome["drifted"], outcome["rows"], outcome["inputs"]) == (False, 750, 251)
    assert list(outcome["checks"]) == ["novelty", "classes", "confidence", "length"]
    assert outcome["reference"] == {"split": "valid", "inputs": 200}


def test_a_new_topic_is_found_with_its_file_and_lines(model, tmp_path):
    log = write_csv(tmp_path / "log.csv", enumerate([*texts(USUAL), *STRANGE]), ("id", "body"))
    outcome = drift(model, log, "--column", "text=body", "--json")
    assert outcome["drifted"] and outcome["checks"]["novelty"]["drifted"]
    lines = log.read_text().splitlines()
    for example in outcome["clusters"][0]["examples"]:
        assert example["input"]["text"] in STRANGE and example["file"] == str(log)
        assert lines[example["line"] - 1].endswith(example["input"]["text"])
    shown = drift(model, "-", stdin="\n".join([*texts(USUAL), *STRANGE]))
    assert "New clusters" in shown and "zebra" in shown and "Drifted: novelty" in shown
    # The tokenizer ignores spaces, so only the length changes, and no example would explain that.
    shown = drift(model, "-", stdin="\n".join(text.replace(" ", "   ") for text in texts(USUAL)))
    assert "Drifted: length." in shown and "Least like" not in shown


def test_lines_may_end_in_a_carriage_return(model, tmp_path):
    (tmp_path / "log.txt").write_bytes("\r".join(STRANGE).encode())
    assert drift(model, tmp_path / "log.txt", "--json")["rows"] == len(STRANGE)


def test_suggest_passes_over_what_the_summary_shows_to_be_new(model, tmp_path):
    # The pool is too small to be judged by itself.
    log = log_of(tmp_path, [*texts(USUAL[:60]), *STRANGE[:30]])
    chosen = CliRunner().invoke(app, ["suggest", str(model), str(log), "--rows", "20"]).stdout
    assert len(chosen.splitlines()) == 21 and "zebra" not in chosen


def test_a_url_is_shown_without_its_secret(model, tmp_path):
    log_of(tmp_path, STRANGE)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/log.csv"
        outcome = drift(model, f"{url}?token=zqxsecret", "--json")
        server.shutdown()
    assert outcome["file"] == url and "zqxsecret" not in str(outcome)


@pytest.mark.parametrize("rows", [0, 10])
def test_a_tiny_log_cannot_tell(model, tmp_path, rows):
    log = tmp_path / "log.txt"
    log.write_text("".join(f"{text}\n" for text in ["", *STRANGE[:rows]]))
    assert drift(model, log, "--json")["drifted"] is None
    assert f"Cannot tell: the log has {rows} distinct inputs" in drift(model, log)


def test_the_summary_has_no_text_and_ignores_test_rows(export, tmp_path, tiny_bert, trainings):
    stored = export.fetch(f"model/{INPUT_SUMMARY}").read_text()
    assert not any(text in stored for text in texts(ROWS))
    again = exported(recipe_in(tmp_path, tiny_bert, test=USUAL))
    assert again.name == export.name
    job = job_of(recipe_in(tmp_path, tiny_bert), "evaluate.abstain={precision: 0.8}")
    other = run_until(job, "finetune")["finetune"]
    assert other.name != export.name and not trainings
    assert other.fetch(f"model/{INPUT_SUMMARY}").read_text() == stored


def test_kept_weights_keep_their_summary_when_rows_are_deleted(export, tmp_path, tiny_bert):
    job = job_of(recipe_in(tmp_path, tiny_bert, train=TRAIN[20:]), "train.warm_start=champion")
    champion = Champion(version=1, digest=export.digest("model"), stored=export.name)
    kept = run_until(job.model_copy(update={"champion": champion}), "finetune")["finetune"]
    assert kept.name != export.name and kept.digest("model") == export.digest("model")


def test_without_validation_rows_only_lengths_are_compared(tmp_path, tiny_bert, trainings):
    model = exported(recipe_in(tmp_path, tiny_bert, valid=None), SHORT).folder / "model"
    outcome = drift(model, log_of(tmp_path, [f"{t} {t}" for t in texts(USUAL)]), "--json")
    assert outcome["drifted"] and list(outcome["checks"]) == ["length"]
    assert "Only lengths were compared" in outcome["warnings"][0]


def test_an_untrained_model_is_summarised_from_valid_alone(model, tmp_path):
    untrained = exported(recipe_in(tmp_path, model, train=USUAL[:60]), "train=false")
    outcome = drift(untrained.folder / "model", log_of(tmp_path, STRANGE), "--json")
    assert outcome["reference"]["inputs"] == 100 and outcome["checks"]["novelty"]["drifted"]


@pytest.mark.parametrize(
    ("kind", "label", "checks"),
    [
        ("regression", len, ["novelty", "prediction", "length"]),
        ("multi", lambda name: f"{name},thing", ["novelty", "classes", "confidence", "length"]),
    ],
)
def test_other_kinds_of_label(tmp_path, tiny_bert, trainings, kind, label, checks):
    train, valid = ([(text, label(name)) for text, name in rows] for rows in (TRAIN, VALID))
    recipe = recipe_in(tmp_path, tiny_bert, train=train, valid=valid, test=None)
    model = exported(recipe, SHORT, f"labels.kind={kind}").folder / "model"
    outcome = drift(model, log_of(tmp_path, texts(USUAL)), "--json")
    assert list(outcome["checks"]) == checks and outcome["drifted"] is False


def test_a_translator_gets_novelty_and_lengths_after_its_transforms(tmp_path, tiny_t5, trainings):
    model = (
        exported(translator_recipe(tmp_path, tiny_t5), SHORT, "holdout.valid=0.3").folder / "model"
    )
    log = tmp_path / "log.txt"
    log.write_text("\n".join(texts(translated_rows(500)[::5])))
    outcome = drift(model, log, "--json")
    assert list(outcome["checks"]) == ["novelty", "length"] and outcome["drifted"] is False
    log.write_text("\n".join(STRANGE))
    assert "Drifted: novelty" in drift(model, log)


def test_a_failed_summary_costs_no_training(tmp_path, tiny_bert, trainings, monkeypatch, caplog):
    monkeypatch.setattr("corpusmill.evaluation.input_summary.building.fit_centres", lambda _: 1 / 0)
    model = exported(recipe_in(tmp_path, tiny_bert), SHORT).folder / "model"
    assert "could not be summarised (ZeroDivisionError" in caplog.text
    with pytest.raises(InputError, match="has no summary of its training inputs"):
        drift(model, log_of(tmp_path, STRANGE))


def test_exports_that_cannot_be_compared_say_why(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    log = log_of(tmp_path, STRANGE)
    for content, message in (('{"format": 2}', "newer release"), ('{"format": 1', "damaged")):
        (copy / INPUT_SUMMARY).write_text(content)
        with pytest.raises(InputError, match=message):
            drift(copy, log)
    FormatConfig(runtime="onnx", int8=False).write(copy)
    with pytest.raises(InputError, match="is a model in onnx, which does not know the rows"):
        drift(copy, log)


def test_a_converted_model_stands_for_the_export_that_it_is_in(model, tmp_path):
    whole = shutil.copytree(model, tmp_path / "whole", copy_function=shutil.copyfile)
    converted = shutil.copytree(model, whole / "onnx", copy_function=shutil.copyfile)
    FormatConfig(runtime="onnx", int8=False).write(converted)
    (converted / INPUT_SUMMARY).unlink()
    assert drift(converted, log_of(tmp_path, STRANGE), "--json")["drifted"]
