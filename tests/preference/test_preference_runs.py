"""The task from a recipe to a judged model: its cache, its chain, and what it refuses."""

import json
import math
import threading
import uuid

import numpy as np
import pytest
import torch
from byte_search import files_with
from objectives import toys
from preference.toy_pairs import as_chats, pairs, recipe_for, user, write_rows
from trained_models import summary, weights
from transformers import AutoConfig
from workshop import job_of

from corpusmill import InputError, load_model, load_recipe
from corpusmill.evaluation.results import read_results
from corpusmill.flows.forgetting import Erasure
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.preference import Preference, metrics
from corpusmill.steps import finetune, reference
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview, preview_tokens
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_page
from corpusmill.steps.run_scores import run_scores
from corpusmill.tracking.publisher import Publisher
from corpusmill.training.fitting import fit
from corpusmill.training.spec import StoppedError

pytestmark = pytest.mark.usefixtures("in_process")
ROWS = pairs(200)


@pytest.fixture(autouse=True)
def shared_store(private_home, module_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


def first_loss(export):
    return summary(export)["curve"][0]["values"]["train_loss"]


def judged(recipe, *overrides):
    job = job_of(recipe, *overrides)
    artifacts = run_until(job, "evaluate", check=True)
    run_id = Publisher(job, uuid.uuid4().hex, "a run", artifacts).run_id
    return job, artifacts, register(job, artifacts, run_id)


def test_a_model_learns_and_is_judged_beside_the_longer_answer(tmp_path, tiny_llama):
    recipe = recipe_for(tmp_path, ROWS, tiny_llama, promote={"beat_baseline": True})
    job, artifacts, verdict = judged(recipe)
    assert verdict.promoted and "the untuned base" in verdict.reason
    scores = run_scores(job, artifacts)
    assert scores["metrics"]["preference_accuracy"] > 0.9
    assert scores["metrics"]["bits_per_byte"] > 0
    assert scores["floor"]["metrics"]["preference_accuracy"] == 0.5
    baseline = scores["baseline"]
    assert (baseline["name"], baseline["beaten"]) == ("the longer answer", True)
    assert baseline["metrics"]["preference_accuracy"] == 0.5
    assert baseline["metrics"]["unweighted_accuracy"] > 0.6
    assert "the longer answer" in evaluation_page(job, artifacts, scores)
    model = load_model(artifacts["finetune"].folder / "model")
    answers = model.predict(["my dog", {"prompt": "my dog"}, {"messages": [user("my dog")]}])
    assert len({answer["prediction"] for answer in answers}) == 1


def test_only_what_changes_its_margins_runs_the_reference_again(tmp_path, tiny_llama):
    recipe = recipe_for(tmp_path, ROWS, tiny_llama)
    export_of(recipe)

    def states(*overrides):
        found = {step.step: step.state for step in plan(job_of(recipe, *overrides))}
        return found["reference"], found["finetune"]

    assert states() == ("cached", "cached")
    for setting in ("train.beta=0.3", "train.learning_rate=0.1", "model.lora=true", "seed=1"):
        assert states(setting) == ("cached", "compute")
    for setting in ("model.quantize=true", "train.precision=bf16"):
        assert states(setting) == ("compute", "waits")


def test_new_rows_run_the_reference_on_few_others(tmp_path, tiny_llama, monkeypatch):
    monkeypatch.setattr(reference, "_MEAN_CHUNK_PAIRS", 16)

    def chunks(rows):
        job = job_of(recipe_for(tmp_path, rows, tiny_llama, holdout=False))
        stored = run_until(job, "reference")["reference"].read_json("manifest.json")
        return {name for name in json.dumps(stored).split('"') if name.startswith("reference-c")}

    before, after = chunks(ROWS[:190]), chunks([ROWS[190], *ROWS[:190], ROWS[191]])
    assert len(before) > 5 and 0 < len(after - before) <= 3


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["model.quantize=true"],
        ["tokenizer={mode: replace, size: 300}", "model.lora=true"],
        ["train.gradient_checkpointing=true", "model.max_length=22"],
    ],
    ids=["plain", "quantized", "new tokens", "long rows"],
)
def test_the_reference_is_the_model_that_training_starts_from(tmp_path, tiny_llama, settings):
    if "model.quantize=true" in settings:
        pytest.importorskip("bitsandbytes")
    recipe = recipe_for(tmp_path, ROWS, tiny_llama)
    # One batch of all rows. The base has an attention dropout of 0.5, which must be off.
    export = export_of(
        recipe, "train={steps: 1, batch_size: 999, learning_rate: 1.0e-9}", *settings
    )
    assert first_loss(export) == pytest.approx(math.log(2), abs=1e-4)
    assert summary(export)["curve"][-1]["values"]["valid_loss"] == pytest.approx(math.log(2), 1e-3)


def test_long_pairs_are_dropped_and_counted_but_still_scored(tmp_path, tiny_llama):
    long = [{**row, "rejected": "saw " * 40} for row in ROWS[:30]]
    test = write_rows(tmp_path / "test.jsonl", [*long[:3], *ROWS[100:120]])
    data = {"rows": {"train": "rows.jsonl", "test": test}}
    recipe = recipe_for(tmp_path, long[3:] + ROWS[30:100], tiny_llama, data=data, holdout=False)
    artifacts = run_until(job_of(recipe, "model.max_length=40", "train.steps=1"), "evaluate")
    counts = artifacts["tokenizer"].read_json("report.json")["lengths"]["splits"]
    assert [(each["long_targets"], each["rows"]) for each in counts] == [(27, 97), (3, 23)]
    assert artifacts["evaluate"].read_json("metrics.json")["test_rows"]["truncated"] == 3
    assert len(read_results(artifacts["evaluate"].folder)) == 23


def test_a_stopped_run_ends_with_the_same_weights(tmp_path, tiny_llama, monkeypatch):
    recipe = recipe_for(tmp_path, ROWS, tiny_llama)
    expected, stop = weights(export_of(recipe, "model.lora=true")), threading.Event()

    def train_to_step_5(spec, on_curve):
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        stop.clear()
        fit(spec, stop, lambda event, step=0, **_: step == 5 and stop.set())

    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(finetune, "train_in_child", train_to_step_5)
    with pytest.raises(StoppedError):
        export_of(recipe, "model.lora=true")
    export = export_of(recipe, "model.lora=true")
    assert summary(export)["resumed_from_step"] == 5
    assert all(torch.equal(value, expected[name]) for name, value in weights(export).items())


def test_it_goes_on_from_a_tuned_model_with_its_transforms_tools_and_rows(tmp_path, tiny_llama):
    tools = [{"name": "feed", "parameters": {"type": "object"}}]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    chats = [{"messages": row["prompt"] + row["chosen"]} for row in as_chats(ROWS[:30])]
    settings = {"data": {"rows": {"train": "rows.jsonl", "tools": "tools.json"}}, "holdout": False}
    tuning = toys.recipe_for(
        tmp_path, "causal-lm", chats, tiny_llama, 1, transforms=["lowercase"], **settings
    )
    tuned = export_of(tuning, "evaluate.max_new_tokens=3")
    call = {"role": "assistant", "tool_calls": [{"name": "feed", "arguments": {}}]}
    rows = as_chats([{**row, "chosen": row["chosen"].upper()} for row in ROWS[20:60]])
    rows[-1]["chosen"] = [call]
    data = {"rows": {"train": "rows.jsonl", "test": write_rows(tmp_path / "t.jsonl", rows[:25])}}
    recipe = recipe_for(tmp_path / "next", rows[25:], tuned, name="next", data=data, holdout=False)

    shown = next(preview(load_recipe(recipe), "train"))
    assert shown["chosen"][0]["content"] == ROWS[45]["chosen"]
    assert shown["tools"][0]["function"]["name"] == "feed"
    sequences = next(preview_tokens(load_recipe(recipe), "train"))["sequences"]
    assert [each["title"] for each in sequences] == ["chosen", "rejected"]
    artifacts = run_until(job_of(recipe, "train={steps: 1, batch_size: 99}"), "evaluate")
    export = artifacts["finetune"].folder / "model"
    assert first_loss(export) == pytest.approx(math.log(2), abs=1e-4)
    counts = artifacts["evaluate"].read_json("metrics.json")["test_rows"]
    assert (counts["trained_on"], counts["scored"]) == (10, 15)
    assert "tool_calls" in load_model(export).predict(["my dog"])[0]


def test_forget_removes_a_pair_whose_prompt_stays(tmp_path, tiny_llama, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(home := tmp_path / "home"))
    secret = {**ROWS[0], "rejected": "zqxcustomer"}
    run_until(
        job_of(recipe_for(tmp_path, [*ROWS[:40], secret], tiny_llama, holdout=False)), "reference"
    )
    assert files_with(home, "zqxcustomer") and list(home.glob("**/reference*/*/margins.parquet"))
    erasure = Erasure(load_recipe(recipe_for(tmp_path, ROWS[:40], tiny_llama, holdout=False)))
    assert erasure.plan.rows == 1
    erasure.carry_out()
    assert not files_with(home, "zqxcustomer")
    assert not list(home.glob("**/reference*/*/margins.parquet"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.warm_start=champion", "train.warm_start: preference"),
        ("train.arguments={neftune_noise_alpha: 5}", "neftune_noise_alpha: The reference"),
        ("model={config: {model_type: gpt2}}", "model.config: preference"),
        ("transforms=[tokendrop]", "'tokendrop' changes the rows in every epoch"),
        ("evaluate.answer_pattern=a", "preference does not take"),
        ("task=causal-lm", "train.beta: causal-lm does not take"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, tiny_llama, setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe(recipe_for(tmp_path, ROWS[:1], tiny_llama), ["train.beta=0.2", setting])


@pytest.mark.parametrize(("longer", "shorter", "expected"), [(70, 10, 0.5), (71, 9, 0.81)])
def test_length_alone_gains_nothing_where_both_kinds_of_pair_occur(longer, shorter, expected):
    texts = [("aaa", "b")] * longer + [("a", "bbb")] * shorter + [("é", "bb")] * 20
    cases = [Case(None, {"chosen": one, "rejected": other}, {}) for one, other in texts]
    by_length = [metrics.answered(case, metrics.extra_bytes(case)) for case in cases]
    score = Preference({}).scorer("preference_accuracy", by_length)
    assert score(np.arange(100)) == pytest.approx(expected)


def test_a_short_run_gets_a_higher_default_rate(tmp_path, tiny_llama):
    def rate(steps, *overrides):
        recipe = recipe_for(tmp_path, ROWS, tiny_llama, train={"steps": steps, "batch_size": 1})
        return summary(export_of(recipe, *overrides))["learning_rate"]

    full = Preference({}).default_learning_rate(AutoConfig.from_pretrained(tiny_llama))
    assert rate(2) == pytest.approx(10 * full)
    assert rate(60) == pytest.approx(5 * full)
    assert rate(2, "train.learning_rate=1.0e-6") == 1e-6
    assert Preference.defaults.rate_factor(10_000) == 1
