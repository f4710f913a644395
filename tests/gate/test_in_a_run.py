"""The baseline, must-pass rows and custom metrics, with a real model and a real MLflow."""

import json
import re
from types import SimpleNamespace

import pytest
from in_process import train_here
from trained_models import translator_recipe
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_model
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation import gate
from corpusmill.evaluation.run_caveats import run_caveats
from corpusmill.evaluation.score_table import score_table
from corpusmill.steps import finetune
from corpusmill.steps.evaluate import EvaluateStep, read_rows
from corpusmill.steps.order import cached_steps, run_until
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_page
from corpusmill.steps.run_scores import run_scores
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id

ROWS = labelled_rows(460)
TRAIN, TEST, VALID = ROWS[:300], ROWS[300:400], ROWS[400:]
COLUMNS = ("message", "queue")


@pytest.fixture(autouse=True)
def in_one_process(private_home, module_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    monkeypatch.setattr(finetune, "train_in_child", train_here)


@pytest.fixture
def recipe(tmp_path, tiny_bert):
    """Every test's recipe gives the same model, which is therefore trained once."""
    splits = {"train": TRAIN, "valid": VALID, "test": TEST}
    data = {name: write_csv(tmp_path / f"{name}.csv", splits[name], COLUMNS) for name in splits}
    return write_recipe(
        tmp_path,
        name=tmp_path.name,
        task="text-classification",
        data={"things": {**data, "columns": {"text": "message", "label": "queue"}}},
        holdout=False,
        model={"base": tiny_bert},
        train={"steps": 80, "learning_rate": 0.005},
    )


def run(recipe, *overrides, to_the_gate=True):
    job, done, computed = job_of(recipe, *overrides), {}, []
    for step in cached_steps(job):
        done[step.name], is_new = step.run(done)
        step.check(done[step.name])
        computed += [step.name] if is_new else []
    verdict = None
    if to_the_gate:
        run_id = connect().create_run(experiment_id(job.recipe.name)).info.run_id
        verdict = register(job, done, run_id)
    scores = run_scores(job, done)
    return SimpleNamespace(job=job, done=done, computed=computed, verdict=verdict, scores=scores)


def test_a_model_that_only_equals_the_baseline_is_told_so_and_can_be_kept_out(recipe, module_home):
    strict = run(recipe, "promote.beat_baseline=true")
    assert "rejected (not above baseline)" in strict.verdict.headline
    assert "remove `promote.beat_baseline`" in strict.verdict.advice
    lenient = run(recipe)
    assert lenient.verdict.promoted and not lenient.verdict.advice
    assert lenient.scores["baseline"]["metrics"]["accuracy"] > 0.95
    assert any("does not clearly beat the baseline" in each for each in run_caveats(lenient.scores))
    assert score_table(lenient.scores, None).headers[2:5] == ["trivial", "baseline", "new"]
    assert "TF-IDF" in evaluation_page(lenient.job, lenient.done)

    fitted = sorted(module_home.glob("store/artifacts/baseline-answers/*/*"))
    assert {file.name for file in fitted} == {"answers.json", "manifest.json"}
    other = run(recipe, "train.steps=1", to_the_gate=False)
    assert other.scores["baseline"]["metrics"] == lenient.scores["baseline"]["metrics"]
    assert sorted(module_home.glob("store/artifacts/baseline-answers/*/*")) == fitted


def test_the_baseline_learns_from_every_file(recipe):
    """With a file for each class, a sample of the files would leave classes out."""
    for number in range(17):
        write_csv(recipe.with_name(f"part-{number:02}.csv"), TRAIN[number::17], COLUMNS)
    outcome = run(recipe, "data.things.train=part-*.csv", "train.steps=1", to_the_gate=False)
    assert len(PreparedData(outcome.done["transform"]).shards("train")) == 17
    assert outcome.scores["baseline"]["training_rows"] == len(TRAIN)


def test_must_pass_rows_decide_and_editing_them_trains_nothing(recipe):
    run(recipe, to_the_gate=False)
    file, rule = recipe.with_name("critical.csv"), "promote.must_pass=critical.csv"
    write_csv(file, [("my old dog", "animal"), ("dog cat horse", "tool")])
    failed = run(recipe, rule)
    assert failed.computed == ["transform", "evaluate must-pass"]
    assert failed.verdict.reason == f"It fails 1 of 2 must-pass rows: {file}, line 3."
    [failure] = failed.scores["must_pass"]["failures"]
    assert (failure["reference"], failure["prediction"]) == ("tool", "animal")
    assert "dog cat horse" in evaluation_page(failed.job, failed.done)

    file.write_text(file.read_text().replace("\ndog cat", "\n\ndog cat"))
    moved = run(recipe, rule)
    assert moved.computed == ["transform"] and moved.verdict.reason.endswith("line 4.")
    write_csv(file, [("dog cat horse", "Animal")], COLUMNS)
    assert run(recipe, rule).verdict.promoted
    write_csv(file, [("dog cat horse", "tool")])
    live = run(recipe, rule).verdict
    assert live.headline.endswith("stays the champion (fails must-pass)") and live.advice


def test_must_pass_inputs_leave_the_training_rows_and_no_other_split(recipe):
    settings = ["data.things.valid=null", "holdout={valid: 0.3}", "transforms=[lowercase_it:Lower]"]
    settings += ["checks.remove_overlap=false", "labels.map={beast: animal, junk: null}"]
    recipe.with_name("lowercase_it.py").write_text(
        "from corpusmill.transforms import TextTransform\n"
        "class Lower(TextTransform):\n"
        "    def change(self, text): return text.lower()\n"
    )
    before = run_until(job_of(recipe, *settings), "transform")["transform"]
    train, valid = (read_rows(PreparedData(before), s, "things") for s in ("train", "valid"))
    first, second = train["text"].to_pylist()[:2]
    rows = [first, second.upper(), valid["text"][0].as_py(), TEST[0][0]]
    rows = [*((text, "beast") for text in rows), ("anything", "junk")]
    write_csv(recipe.with_name("critical.csv"), rows)
    job = job_of(recipe, *settings, "promote.must_pass=critical.csv")
    after = run_until(job, "transform", check=True)["transform"]
    assert after.digest("valid", "test") == before.digest("valid", "test")
    assert read_rows(PreparedData(after), "train", "things") == train.slice(2)
    counts = after.read_json("report.json")["corpora"]["things"]["splits"]["train"]
    assert counts["must_pass"]["rows"] == 2
    kept = read_rows(PreparedData(after), "must-pass", "things")
    assert kept["label"].to_pylist() == ["animal"] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "promote.must_pass: .*critical.csv"),
        ("text,label\n", "no rows"),
        ("text,label\ndog,animal\npear,friut\n", r"line 3: .* 'friut'\. Did you mean 'fruit'"),
        ("message,queue\ndog,animal\npear,\n", "line 3.*'label' is empty"),
        ("text,label\ndog,animal\ndog,tool\n", "line 3: An earlier row has this input"),
        ("message,queue\ncaf\udce9,animal\n", r"^\S+critical.csv, line 2.*UTF-8"),
        ("text,answer\ndog,animal\n", "a header that names the roles: text, label"),
    ],
)
def test_a_faulty_must_pass_file_is_refused_before_training(recipe, content, message):
    if content:
        recipe.with_name("critical.csv").write_text(content, errors="surrogateescape")
    with pytest.raises(InputError, match=message):
        run_until(job_of(recipe, "promote.must_pass=critical.csv"), "transform", check=True)


def test_a_custom_metric_decides_and_adding_it_runs_no_model(recipe, monkeypatch):
    good = run(recipe, to_the_gate=False)
    module = recipe.with_name("gate_costs.py")
    module.write_text(
        "def cost(predictions, references):\n"
        "    return sum(p != r for p, r in zip(predictions, references)) / len(references)\n"
        "cost.lower_is_better = True\n"
    )
    settings = "evaluate={metrics: [gate_costs:cost], metric: gate_costs:cost}"
    with monkeypatch.context() as patch:
        patch.setattr(EvaluateStep, "_answer", lambda *_: pytest.fail("a model ran"))
        outcome = run(recipe, settings, to_the_gate=False)
    assert outcome.computed == ["evaluate"]
    for scores in (outcome.scores, outcome.scores["floor"], outcome.scores["baseline"]):
        assert scores["metrics"]["cost"] == pytest.approx(1 - scores["metrics"]["accuracy"])
    assert len(outcome.scores["intervals"]["cost"]) == 2
    assert outcome.done["finetune"].digest() == good.done["finetune"].digest()
    verdict = run(recipe, settings).verdict
    assert verdict.promoted and verdict.headline.startswith("cost ")

    module.write_text(module.read_text() + "# edited\n")
    with pytest.raises(InputError, match="changed after it was imported"):
        run(recipe, settings)
    export = outcome.done["finetune"].folder / "model"
    assert "gate_costs" not in (export / "corpusmill/card.json").read_text()
    assert load_model(export).predict(["my old dog"])[0]["prediction"] == "animal"


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("absent", "", "Cannot load"),
        ("unary", "def own(pairs): return 1", "a function of two lists"),
        ("raising", "def own(p, r):\n return 1 / 0", r"ZeroDivisionError.*gate_raising.py, line 2"),
        ("mapping", "def own(p, r): return {}", "returned a value of type dict"),
        (
            "upside_down",
            "def own(p, r): return sum(a != b for a, b in zip(p, r))",
            "perfect answers 0 .* Add `own.lower_is_better = True`",
        ),
    ],
)
def test_a_faulty_metric_is_refused_before_training(recipe, name, source, message):
    recipe.with_name(f"gate_{name}.py").write_text(source)
    job = job_of(recipe, f"evaluate.metrics=[gate_{name}:own]", "evaluate.metric=own")
    with pytest.raises(InputError, match=message):
        run_until(job, "transform", check=True)


def test_merging_classes_gives_no_head_start_and_loses_no_class(recipe):
    assert run(recipe).verdict.promoted
    merged = "labels.map={fruit: object, tool: object}"
    verdict = run(recipe, merged).verdict
    assert "no clear gain" in verdict.headline and "still answers 'fruit', 'tool'" in verdict.reason
    assert float(re.search(r"against ([\d.]+) for version 1", verdict.reason)[1]) > 0.95
    assert f"corpusmill promote {recipe.parent.name} 2" in verdict.advice
    assert run(recipe, merged, "promote.min_gain=-0.05").verdict.promoted


def test_adding_abstention_goes_live_and_so_does_removing_it(recipe):
    assert run(recipe).verdict.promoted
    careful = run(recipe, "evaluate.abstain={precision: 0.9}").verdict
    assert careful.promoted and "the weights of version 1" in careful.reason
    undone = run(recipe).verdict
    assert (undone.version, undone.outcome) == (1, "promoted")
    # The gate's move to an older version is no rollback, and pins nothing.
    assert run(recipe, "evaluate.abstain={precision: 0.9}").verdict.promoted


def test_coverage_may_fall_only_for_a_higher_precision(recipe, monkeypatch):
    monkeypatch.setattr(gate, "_MAX_COVERAGE_DROP", -1)  # No model answers twice as many rows.
    assert run(recipe, "evaluate.abstain={precision: 0.9}").verdict.promoted
    assert "abstains too often" in run(recipe, "evaluate.abstain={precision: 0.8}").verdict.headline
    assert run(recipe, "evaluate.abstain={precision: 0.91}").verdict.promoted


def test_a_translators_baseline_is_its_trivial_answer_and_is_shown_once(tmp_path, tiny_t5):
    write_csv(tmp_path / "critical.csv", [("cat", "katze"), ("cat", "kater")], ("source", "target"))
    recipe = translator_recipe(tmp_path, tiny_t5, train={"steps": 1}, holdout={"max_rows": 5})
    settings = "evaluate.max_new_tokens=2", "promote.must_pass=critical.csv"
    scores = run(recipe, *settings, to_the_gate=False).scores
    assert scores["baseline"]["name"] == "copying the source"
    assert "baseline" not in score_table(scores, None).headers
    [failure] = scores["must_pass"]["failures"]
    assert (failure["line"], failure["reference"]) == (2, ["katze", "kater"])


@pytest.mark.parametrize(
    ("task", "good", "bad", "message"),
    [
        (
            "token-classification",
            {"tokens": ["in", "Oslo"], "tags": ["O", "B-LOC"]},
            {"tokens": ["Ada"], "tags": ["B-PER"]},
            "line 2: The training data has no class 'PER'",
        ),
        (
            "causal-lm",
            {"source": "One and one?", "target": "It is 2."},
            {"source": "And now?", "target": "Who knows."},
            "line 2: `evaluate.answer_pattern` finds no answer",
        ),
        (
            "text-classification",
            {"text": "ab", "label": 0.5},
            {"text": "b", "label": 1.5},
            "exactly",
        ),
    ],
)
def test_other_tasks_refuse_rows_that_cannot_pass(tmp_path, tiny_bert, task, good, bad, message):
    first_role = next(iter(good))
    other = good | {first_role: good[first_role][::-1]}
    for name, rows in {"train": [other], "critical": [good, bad]}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = write_recipe(
        tmp_path,
        task=task,
        data={"rows": {"train": "train.jsonl"}},
        model={"base": tiny_bert},
        evaluate={"answer_pattern": r"\d+"} if task == "causal-lm" else {},
        promote={"must_pass": "critical.jsonl"},
    )
    with pytest.raises(InputError, match=message):
        run_until(job_of(recipe), "transform", check=True)
