"""The gate's optional rules, on results that no model had to compute."""

import re
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from corpusmill import InputError
from corpusmill.cli import summary
from corpusmill.config.sections import Promote
from corpusmill.evaluation.custom_metrics import CustomMetric
from corpusmill.evaluation.gate import Fault, ScoredModel, judge
from corpusmill.evaluation.must_pass import check_answers
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.scores import resamples
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_classification import TokenClassification
from corpusmill.recipe import parse_recipe

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})


def results_of(pairs, **measures):
    return [Result("all", n, f"{n:x}", {}, *pair, measures) for n, pair in enumerate(pairs)]


def wrong_on(rows, **measures):
    return results_of([("b" if n in rows else "a", "a") for n in range(200)], **measures)


def verdict_on(results, rules=None, metric="accuracy", objective=CLASSIFIER, **others):
    for name in ("floor", "rival", "baseline"):
        others[name] = others.get(name) and ScoredModel(name, others[name])
    return judge(objective, metric, Promote(**rules or {}), results, **others)


def test_the_baseline_decides_only_if_the_recipe_says_so():
    ours, close, poor = wrong_on(range(20)), wrong_on(range(21)), wrong_on(range(60))
    assert verdict_on(ours, baseline=close, rival=poor).passed
    verdict = verdict_on(ours, {"beat_baseline": True}, baseline=close, rival=poor)
    assert verdict.fault == Fault.BELOW_BASELINE and "0.9 against 0.895" in verdict.reason
    assert verdict_on(ours, {"beat_baseline": True}, baseline=poor).passed


@pytest.mark.parametrize(("mistakes", "fault"), [(20, None), (22, None), (30, Fault.MAY_BE_WORSE)])
def test_a_negative_min_gain_allows_that_much_loss(mistakes, fault):
    verdict = verdict_on(wrong_on(range(mistakes)), {"min_gain": -0.03}, rival=wrong_on(range(20)))
    assert (verdict.passed, verdict.fault) == (fault is None, fault)
    assert "at most 0.03 worse in" in verdict.reason


def test_a_rejection_names_the_loss_that_min_gain_would_have_to_allow():
    ours, rival = wrong_on(range(10, 30)), wrong_on(range(20))
    reason = verdict_on(ours, {"min_gain": -0.01}, rival=rival).reason
    loss = float(re.search(r"may be up to ([\d.]+) worse", reason)[1])
    assert verdict_on(ours, {"min_gain": -loss}, rival=rival).passed
    assert not verdict_on(ours, {"min_gain": 0.001 - loss}, rival=rival).passed


@pytest.mark.parametrize(("error", "passed"), [(0.5, True), (1.05, True), (1.2, False)])
def test_where_lower_is_better_a_negative_min_gain_allows_a_larger_error(error, passed):
    regression = TextClassification({"labels": {"kind": "regression", "names": []}, "classes": []})
    ours, rival = (results_of([(n + off, n) for n in range(30)]) for off in (error, 1))
    assert verdict_on(ours, {"min_gain": -0.1}, "rmse", regression, rival=rival).passed == passed


@pytest.mark.parametrize(
    ("mistakes", "min_gain", "passed"),
    [(19, 0.01, True), (20, 0.01, True), (21, 0, False), (22, -0.01, True), (23, -0.01, False)],
)
def test_the_champions_weights_with_other_settings_must_only_not_be_worse(
    mistakes, min_gain, passed
):
    ours, rival = wrong_on(range(mistakes)), wrong_on(range(20))
    assert verdict_on(ours, {"min_gain": min_gain}, rival=rival, same_weights=True).passed == passed
    assert not verdict_on(ours, rival=rival).passed


def test_a_model_that_always_abstains_stays_out():
    verdict = verdict_on(wrong_on([], abstain=True), rival=wrong_on([]), same_weights=True)
    assert verdict.fault == Fault.NEVER_ANSWERS


@pytest.mark.parametrize(("answered", "fault"), [(90, None), (89, Fault.ANSWERS_FEWER)])
def test_a_model_that_answers_less_than_half_as_often_as_the_champion_stays_out(answered, fault):
    def answering(rows, results):
        return [replace(each, measures={"abstain": each.row >= rows}) for each in results]

    ours, rival = answering(answered, wrong_on([])), answering(180, wrong_on(range(20)))
    assert verdict_on(ours, rival=rival, keep_coverage=True).fault == fault
    assert verdict_on(ours, rival=rival).passed


def test_abstaining_finds_a_class_only_if_it_has_no_training_rows():
    objective = TextClassification({"labels": {"kind": "single", "names": []}, "classes": [*"ab"]})

    def passes(gold, abstain):
        results = results_of([("a", "a")] * 10 + [("a", gold)] * 10)
        results[10:] = [replace(each, measures={"abstain": abstain}) for each in results[10:]]
        return verdict_on(results, {"min_class_recall": 0.5}, objective=objective).passed

    assert passes("unknown", abstain=True)
    assert not passes("unknown", abstain=False) and not passes("b", abstain=True)


def test_recall_is_checked_for_each_class_with_enough_rows():
    common, rule = [("a", "a")] * 100, {"min_class_recall": 0.5}
    verdict = verdict_on(results_of(common + [("a", "b")] * 6 + [("b", "b")] * 4), rule)
    assert verdict.fault == Fault.LOW_RECALL and "'b' (4 of 10 found)" in verdict.reason
    assert verdict_on(results_of(common + [("a", "b"), ("b", "b")] * 5), rule).passed
    verdict = verdict_on(results_of(common + [("a", "b")] * 9), rule)
    assert verdict.passed and "checked 1 of 2 classes" in verdict.reason


def test_recall_is_checked_for_entity_types():
    config = {"labels": {"kind": "single", "names": []}, "classes": ["O"], "prefixed": True}
    results = results_of([(["B-PER", "O"], ["B-PER", "B-LOC"])] * 10)
    verdict = verdict_on(results, {"min_class_recall": 0.1}, "f1", TokenClassification(config))
    assert "'LOC' (0 of 10 found)" in verdict.reason and "PER" not in verdict.reason


def test_an_abstained_answer_does_not_pass():
    results = results_of([("a", "a")], abstain=True)
    places = {"unit": "line", "lines": [7], "ids": ["T-1"]}
    [failure] = check_answers(CLASSIFIER, results, "rows.csv", places)["failures"]
    assert (failure["line"], failure["id"], failure["abstain"]) == (7, "T-1", True)


def test_where_a_metric_is_undefined_for_the_trivial_answer_the_tasks_own_decides():
    def precision_of_a(predictions, references):
        return 1.0 if "a" in predictions else float("nan")

    custom = {"own": CustomMetric("m:own", precision_of_a, "")}
    verdict = verdict_on(wrong_on([]), metric="own", floor=wrong_on(range(200)), custom=custom)
    assert verdict.passed and verdict.reason.startswith("Its f1 is 1 against 0")


def test_a_loss_in_a_custom_metrics_units_is_not_allowed_in_the_tasks_own():
    def cost(predictions, references):
        return 100.0 if "b" in predictions else float("nan")

    custom, rules = {"cost": CustomMetric("m:cost", cost, "")}, {"min_gain": -5}
    verdict = verdict_on(wrong_on(range(150)), rules, "cost", rival=wrong_on([]), custom=custom)
    assert verdict.fault == Fault.NO_GAIN


def test_resamples_without_a_score_count_against_the_model_and_are_named():
    def recall_of_b(predictions, references):
        found = [p == r for p, r in zip(predictions, references, strict=True) if r == "b"]
        return sum(found) / len(found) if found else float("nan")

    ours, rival = (results_of([(answer, "b")] + [("a", "a")] * 20) for answer in "ba")
    custom = {"own": CustomMetric("m:own", recall_of_b, "")}
    verdict = verdict_on(ours, metric="own", rival=rival, custom=custom)
    assert not verdict.passed and "the metric is NaN" in verdict.reason


def test_a_custom_metric_gets_fewer_resamples_of_many_rows():
    def count(rows, **options):
        return sum(1 for _ in resamples(np.arange(rows), **options))

    assert (count(20, is_custom=True), count(20_000, is_custom=True)) == (1000, 200)
    assert count(4000) == 1000


def test_every_fault_fits_the_column_of_mlflows_list():
    assert max(map(len, Fault)) <= 19


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("causal-lm", {"promote": {"beat_baseline": True}}, "has no baseline"),
        ("masked-lm", {"promote": {"must_pass": "a.csv"}}, "no right or wrong answers"),
        ("masked-lm", {"evaluate": {"metrics": ["a:cost"]}}, "no right or wrong answers"),
        ("seq2seq", {"promote": {"min_class_recall": 0.5}}, "has no classes"),
        ("seq2seq", {"evaluate": {"metrics": ["mine:bleu"]}}, "has a metric 'bleu' already"),
        ("seq2seq", {"evaluate": {"metrics": ["cost"]}}, "as module:function"),
        ("seq2seq", {"evaluate": {"metrics": ["a:cost", "b:cost"]}}, "names must differ"),
        ("seq2seq", {"evaluate": {"metrics": ["a:cost"], "metric": "cots"}}, "mean 'cost'"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused_with_the_recipe(task, settings, message):
    recipe = {"name": "x", "task": task, "data": {"a": {"train": "a.csv"}}, "model": "some/model"}
    with pytest.raises(InputError, match=message):
        parse_recipe(recipe | settings)


def test_the_scores_of_four_models_fit_80_columns(monkeypatch, capsys):
    scores = dict.fromkeys(("accuracy", "selective_accuracy"), 0.5)
    intervals = dict.fromkeys(scores, (0.4, 0.6))
    counts = ("trained_on", "scored_though_trained_on", "copies", "truncated")
    model = {"metrics": scores, "metrics_by_corpus": {"tickets": scores}, "intervals": intervals}
    model |= {"intervals_by_corpus": {"tickets": intervals}, "test_rows": dict.fromkeys(counts, 0)}
    model |= {"untested_classes": [], "unpredicted_classes": [], "training_rows": 9}
    others = {name: model | {"name": name} for name in ("floor", "baseline")}
    monkeypatch.setattr(summary, "results", Console(width=80))
    summary.show_scores(model | others, ("champion", model))
    assert re.search(r"selective_accuracy( +0.500){4} +0.400 to 0.600", capsys.readouterr().out)
