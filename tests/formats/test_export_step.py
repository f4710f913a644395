"""The export step, on a tiny translator, because CTranslate2 converts one in under a second."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import train_here
from safetensors.torch import load_file, save_file
from trained_models import translator_recipe
from workshop import job_of, translated_rows, write_csv

import corpusmill
from corpusmill import InputError, load_model
from corpusmill.evaluation import formats
from corpusmill.evaluation.results import read_results
from corpusmill.evaluation.run_caveats import run_caveats
from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import runtime_of
from corpusmill.steps import finetune
from corpusmill.steps.export import export_records, shipped_formats
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.run_scores import run_scores
from corpusmill.tracking.model_card import origin_digest

STEP = "export ctranslate2"
EXPORT = "export=ctranslate2"
HEADER = ("source", "target")
ROWS = translated_rows(500)
TEST_ROWS = ROWS[-20:]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_t5):
    """A folder with a recipe that has no formats, and a home in which it has been scored."""
    folder = tmp_path_factory.mktemp("translator")
    write_csv(folder / "train.csv", ROWS[:-30], HEADER)
    write_csv(folder / "test.csv", TEST_ROWS, HEADER)
    data = {"pairs": {"train": "train.csv", "test": "test.csv"}}
    train = {"steps": 250, "learning_rate": 0.003, "batch_size": 16}
    recipe = translator_recipe(folder, tiny_t5, data=data, train=train)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        run_until(job_of(recipe), "evaluate")
    return folder


@pytest.fixture
def project(trained, tmp_path, private_home, monkeypatch):
    """A copy of both. `work` lists each training, each conversion and each runtime that answers."""
    shutil.copytree(trained / "home", private_home, dirs_exist_ok=True)
    for name in ("recipe.yaml", "train.csv", "test.csv"):
        shutil.copy(trained / name, tmp_path)
    work = []

    def counted(owner, name, label):
        function = getattr(owner, name)

        def call(*arguments, **options):
            work.append(label(arguments[0]))
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    monkeypatch.setattr(finetune, "train_in_child", train_here)
    counted(finetune, "train_in_child", lambda _: "train")
    counted(formats, "convert", lambda _: "convert")
    counted(Predictor, "evaluate_rows", lambda predictor: runtime_of(predictor.export))

    def run(*overrides, force=()):
        work.clear()
        job = job_of(tmp_path / "recipe.yaml", EXPORT, *overrides)
        job = job.model_copy(update={"force": force})
        done = run_until(job, "export")
        (record,) = export_records(job, done)
        return SimpleNamespace(job=job, done=done, record=record, work=list(work))

    return SimpleNamespace(recipe=tmp_path / "recipe.yaml", run=run, work=work)


@pytest.fixture
def lossy_conversion(project, tmp_path, monkeypatch):
    """A conversion that really changes the answers: it leaves out the decoder's attention."""
    convert = formats.convert

    def damaging(export, folder, name, *, int8):
        damaged = shutil.copytree(export, tmp_path / "damaged", dirs_exist_ok=True)
        weights = load_file(export / "model.safetensors")
        weights |= {key: 0 * value for key, value in weights.items() if "EncDecAttention.o" in key}
        save_file(weights, damaged / "model.safetensors", {"format": "pt"})
        convert(damaged, folder, name, int8=int8)

    monkeypatch.setattr(formats, "convert", damaging)


def planned(recipe, *overrides):
    steps = plan(job_of(recipe, EXPORT, *overrides))[:-1]
    return {step.name: step.reason for step in steps if step.state != "cached"}


def test_a_new_format_is_converted_and_scored_and_nothing_else_is_computed(project):
    assert planned(project.recipe) == {
        STEP: "it has not run yet; the run first checks that the model can be converted"
    }
    run = project.run()
    assert run.work == ["convert", "ctranslate2"]
    assert origin_digest(run.job, run.done) == origin_digest(job_of(project.recipe), run.done)

    record, folder = run.record, Path(run.record["path"])
    assert record["metrics"] == run.done["evaluate"].read_json("metrics.json")["metrics"]
    assert record["metrics"]["chrf"] > 50
    assert (record["shipped"], record["agreement"]) == (True, 1)
    assert record["bytes"] == sum(f.stat().st_size for f in folder.rglob("*") if f.is_file())
    assert shipped_formats(run.job, run.done) == {"ctranslate2": run.done[STEP]}
    answers = load_model(folder).predict([source for source, _ in TEST_ROWS])
    results = read_results(run.done[STEP].folder)
    assert [answer["prediction"] for answer in answers] == [each.prediction for each in results]


def test_each_change_redoes_only_its_own_part(project, tmp_path):
    project.run()
    assert planned(project.recipe, "export.max_loss=0.3") == {}
    assert project.run("export.max_loss=0.3").work == []

    assert planned(project.recipe, "export.int8=true")[STEP].startswith(
        "export.int8 went from false to true"
    )
    assert project.run("export.int8=true").work == ["convert", "ctranslate2"]
    assert project.run(force=("export",)).work == ["convert", "ctranslate2"]

    write_csv(tmp_path / "test.csv", ROWS[-30:], HEADER)
    run_until(job_of(project.recipe), "evaluate")
    assert planned(project.recipe) == {
        STEP: "the test rows changed; the torch model's output changed; the conversion is cached"
    }
    assert project.run().work == ["ctranslate2"]


def test_rows_that_the_model_trained_on_are_left_out_as_for_torch(project, tmp_path):
    write_csv(tmp_path / "test.csv", [*TEST_ROWS, *ROWS[:10]], HEADER)
    run = project.run("checks.remove_overlap=false")
    torch, ours = (run.done[step].read_json("metrics.json") for step in ("evaluate", STEP))
    assert ours["test_rows"] == torch["test_rows"]
    assert ours["test_rows"]["trained_on"] > 0


@pytest.mark.usefixtures("lossy_conversion")
def test_a_format_that_loses_too_much_does_not_ship(project, tmp_path):
    run = project.run("export.int8=true")
    assert not run.record["shipped"] and run.record["agreement"] < 0.5
    assert shipped_formats(run.job, run.done) == {}
    (warning,) = [each for each in run_caveats(run_scores(run.job, run.done)) if "ship" in each]
    assert f"Its chrf is {run.record['metrics']['chrf']:.4g} and" in warning
    assert warning.endswith("set `export.int8: false` or raise `export.max_loss`.")
    assert project.run("export.int8=true", "export.max_loss=1").record["shipped"]

    (tmp_path / "format_metrics.py").write_text(
        "def wrong(predictions, references):\n"
        "    return sum(p not in r for p, r in zip(predictions, references)) / len(references)\n"
        "wrong.lower_is_better = True\n"
    )
    own = ["evaluate.metrics=['format_metrics:wrong']", "evaluate.metric=wrong"]
    run = project.run("export.int8=true", *own)
    assert run.work == []
    assert not run.record["shipped"] and run.record["reason"].startswith("Its wrong is ")


@pytest.mark.usefixtures("lossy_conversion")
def test_only_a_must_pass_row_that_torch_passes_keeps_a_format_back(project, tmp_path):
    lenient = ["export.max_loss=1", "promote.must_pass=critical.csv"]
    run = project.run(lenient[0])
    pairs = zip(*(read_results(run.done[step].folder) for step in ("evaluate", STEP)), strict=True)
    only_torch = next(a for a, b in pairs if [a.prediction] == a.reference != [b.prediction])
    both_fail = ("cat cat", "hund")

    write_csv(tmp_path / "critical.csv", [both_fail], HEADER)
    run = project.run(*lenient)
    assert run.record["shipped"] and run.work == ["torch", "ctranslate2"]

    write_csv(tmp_path / "critical.csv", [both_fail, TEST_ROWS[only_torch.row]], HEADER)
    record = project.run(*lenient).record
    assert not record["shipped"]
    assert "fails 1 of 2 must-pass rows" in record["reason"] and "line 3." in record["reason"]


def test_an_architecture_that_cannot_be_converted_is_refused_before_training(project):
    other = ["model={config: {model_type: longt5}}", "tokenizer={mode: replace, size: 300}"]
    for _ in range(2):
        with pytest.raises(InputError, match="longt5 model cannot be converted"):
            project.run(*other)
    assert project.work == []
    assert "longt5 model cannot be converted" in planned(project.recipe, *other)[STEP]


def test_a_missing_extra_is_named_by_plan(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(InputError, match=r"pip install \"\.\[ctranslate2\]\""):
        planned(project.recipe)


def test_a_cached_run_and_its_plan_import_no_runtime(project):
    project.run()
    script = f"""
import json, sys
from corpusmill import load_recipe
from corpusmill.steps import export, order, plan, resolve

def job(*overrides):
    return resolve.resolve_job(load_recipe({str(project.recipe)!r}, [{EXPORT!r}, *overrides]))

assert export.shipped_formats(job(), order.run_until(job(), "export", check=True))
plan.plan(job("export.int8=true"))
print(json.dumps(list(sys.modules)))
"""
    imported = json.loads(subprocess.check_output([sys.executable, "-P", "-c", script]))
    assert not {"torch", "ctranslate2"} & set(imported)


def test_finetune_writes_the_format_beside_the_model(project, trained, tmp_path):
    (base,) = trained.glob("home/store/artifacts/finetune/*/model")
    rows = [dict(zip(HEADER, row, strict=True)) for row in TEST_ROWS]
    settings = {"task": "seq2seq", "train": False, "export": "ctranslate2"}
    model = corpusmill.finetune(base, None, test=rows, output=tmp_path / "out", **settings)
    (record,) = model.exports
    assert record["shipped"] and record["path"] == str(tmp_path / "out" / "ctranslate2")
    assert runtime_of(Path(record["path"])) == "ctranslate2"
