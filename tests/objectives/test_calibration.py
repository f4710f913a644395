"""The statistics behind a classifier's scores, thresholds and abstention, on simulated logits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import f1_score

from corpusmill.evaluation.scores import interval
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.text_classification import TextClassification, confidence_metrics
from corpusmill.objectives.text_classification.abstention import choose_threshold, inputs_needed
from corpusmill.objectives.text_classification.answers import Classifier
from corpusmill.objectives.text_classification.calibration import Abstention, Calibration
from corpusmill.objectives.text_classification.calibration_fitting import fit_calibration


def single_label(rows, seed=0):
    """Logits that are calibrated, and labels drawn from them."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (rows, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return logits, np.eye(5, dtype=bool)[labels]


def multi_label(rows, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal([0, -2, -3, -4], 1.3, (rows, 4))
    return logits, random.random(logits.shape) < expit(logits)


def fitted(logits, gold, is_multi=False, precision=None):
    calibration = fit_calibration(logits, gold, is_multi=is_multi, precision=precision)
    return Classifier(is_multi, list("abcde"[: logits.shape[1]]), calibration)


@pytest.mark.parametrize("factor", [0.4, 1, 3])
def test_the_temperature_undoes_a_wrong_scale(factor):
    logits, gold = single_label(4000)
    assert fitted(factor * logits, gold).calibration.temperature == pytest.approx(factor, rel=0.06)


def test_multi_label_scores_are_calibrated_for_each_class():
    logits, gold = multi_label(8000)
    distorted = 2 * logits + [2, 0, -1, 3]
    scaled = fitted(distorted, gold, is_multi=True).calibration.scaled(distorted)
    assert np.abs(expit(scaled) - expit(logits)).mean(0).max() < 0.01


@pytest.mark.parametrize("is_multi", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 19])
def test_a_few_rows_change_nothing(rows, is_multi):
    logits, gold = single_label(rows)
    assert fitted(9 * logits, gold, is_multi).calibration == Calibration()
    answers = fitted(logits, gold, is_multi, precision=0.9).answers(single_label(9)[0])
    assert all(answer["abstain"] for answer in answers)


@pytest.mark.parametrize("is_multi", [False, True])
def test_a_model_without_a_mistake_does_not_claim_certainty(is_multi):
    gold = np.eye(3, dtype=bool)[np.arange(60) % 3]
    logits = np.where(gold, 4.0, -4.0)
    classifier = fitted(logits, gold, is_multi, precision=0.9)
    for answer, name in zip(classifier.answers(logits[:3]), "abc", strict=True):
        assert answer["prediction"] == ([name] if is_multi else name)
        assert 0.95 < answer["score"] < 0.999
    assert classifier.calibration.abstention.answered > 40


def test_a_diverged_model_abstains():
    logits, gold = single_label(100)
    with np.errstate(invalid="ignore"):
        [answer] = fitted(logits * np.nan, gold, precision=0.5).answers(logits[:1] * np.nan)
    assert answer["abstain"]


@pytest.mark.parametrize("rows", [100, 400, 2000])
@pytest.mark.parametrize("slope", [0.0, 0.3])
def test_the_precision_holds_on_new_rows_in_95_of_100_samples(rows, slope):
    # With no slope every threshold just misses the target, which tempts a search the most.
    best, target = (0.99 if slope else 0.899), 0.9
    random, misses, coverages = np.random.default_rng(0), 0, []
    for _ in range(400):
        confidence = random.random(rows)
        is_right = random.random(rows) < best - slope * (1 - confidence)
        chosen = choose_threshold(confidence, is_right, target)
        coverages.append(chosen.answered / rows)
        if chosen.threshold is not None:
            misses += best - slope * (1 - chosen.threshold) / 2 < target
    assert misses / 400 < 0.07
    # The best threshold answers 60% of the rows.
    if slope and rows == 2000:
        assert np.mean(coverages) > 0.4


def test_the_precision_holds_where_the_rows_of_a_group_fail_together():
    random, groups = np.random.default_rng(0), np.arange(1500) // 15
    passed = {"by input": 0, "by group": 0}
    for _ in range(200):
        # Every threshold just misses the target.
        confidence, is_right = random.random(1500), (random.random(100) < 0.899)[groups]
        passed["by input"] += choose_threshold(confidence, is_right, 0.9).answered > 0
        passed["by group"] += choose_threshold(confidence, is_right, 0.9, groups).answered > 0
    assert passed["by group"] / 200 < 0.07 and passed["by input"] / 200 > 0.2
    independent = random.random(1500) < 0.95
    assert choose_threshold(confidence, independent, 0.9, groups).answered == 1500


@pytest.mark.parametrize("precision", [0.8, 0.95, 0.99])
def test_the_number_of_inputs_that_is_named_is_exactly_enough(precision):
    needed = inputs_needed(precision)
    for rows, answered in [(needed - 1, 0), (needed, needed), (9 * needed, 9 * needed)]:
        chosen = choose_threshold(np.arange(rows, dtype=float), np.ones(rows, bool), precision)
        assert chosen.answered == answered


def test_a_few_hundred_inputs_allow_for_a_mistake():
    is_right = np.arange(300) != 50
    assert choose_threshold(-np.arange(300.0), is_right, 0.97).answered == 300


def test_one_confident_mistake_does_not_silence_the_model():
    is_right = np.arange(600) >= 3
    assert choose_threshold(-np.arange(600.0), is_right, 0.97).answered == 600


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=80))
def test_the_counts_are_those_of_the_threshold_even_with_ties(rows):
    confidence, draws = np.array(rows, float).reshape(-1, 2).T
    chosen = choose_threshold(confidence, draws > 0, 0.6)
    answered = confidence >= (np.inf if chosen.threshold is None else chosen.threshold)
    assert (chosen.answered, chosen.right) == (answered.sum(), (draws[answered] > 0).sum())
    assert chosen.right >= 0.6 * chosen.answered


def test_thresholds_by_class_raise_macro_f1_on_new_rows():
    logits, gold = multi_label(20_000, seed=1)
    chosen = fitted(*multi_label(2000), is_multi=True).chosen(logits)
    tuned, plain = (f1_score(gold, each, average="macro") for each in (chosen, logits > 0))
    assert tuned > plain + 0.08


def test_one_row_of_a_rare_class_does_not_set_its_threshold():
    logits, gold = multi_label(2000)
    gold[:, 3] = np.arange(2000) == np.argsort(logits[:, 3])[1000]
    assert fitted(logits, gold, is_multi=True).chosen(logits)[:, 3].mean() < 0.05


def test_a_row_without_a_class_has_a_score():
    classifier = Classifier(True, ["a", "b"], Calibration())
    [answer] = classifier.answers(np.array([[-2.0, -1.0]]), probabilities=True)
    assert (answer["prediction"], answer["scores"]) == ([], [])
    assert answer["score"] == answer["ranking"][0][1] == pytest.approx(expit(-1))
    assert answer["probabilities"] == pytest.approx({"a": expit(-2), "b": expit(-1)})


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=5, max_size=5).filter(any))
def test_merged_classes_answer_with_their_summed_probability(outputs):
    logits, _ = single_label(8)
    answers = Classifier(False, outputs, Calibration()).answers(logits, probabilities=True)
    for answer, row in zip(answers, softmax(logits, axis=1), strict=True):
        sums = {name: row[[each == name for each in outputs]].sum() for name in outputs if name}
        assert answer["prediction"] == max(sums, key=sums.get)
        total = sum(sums.values())
        assert answer["probabilities"] == pytest.approx({n: p / total for n, p in sums.items()})


def test_a_split_vote_between_merged_classes_is_no_reason_to_abstain():
    abstention = Abstention(precision=0.9, threshold=1.0, answered=50, right=50)
    logits, calibration = np.array([[5.0, 5.0, 0.0]]), Calibration(abstention=abstention)
    assert Classifier(False, ["a", "b", "c"], calibration).answers(logits)[0]["abstain"]
    for outputs in (["a", "a", "c"], ["a", None, "c"]):
        assert not Classifier(False, outputs, calibration).answers(logits)[0]["abstain"]


def test_a_merged_multi_label_class_is_predicted_by_its_sum():
    logits = np.log([[0.3 / 0.7, 0.3 / 0.7, 9]])
    [answer] = Classifier(True, ["ab", "ab", None], Calibration()).answers(logits)
    assert (answer["prediction"], answer["scores"]) == (["ab"], [pytest.approx(0.6)])


def test_merging_costs_a_model_with_low_thresholds_no_f1():
    random = np.random.default_rng(0)
    logits = random.normal(-4, 1.5, (8000, 10))
    gold = random.random(logits.shape) < expit(logits)
    calibration = fit_calibration(logits[:3000], gold[:3000], is_multi=True, precision=None)
    as_shipped = Classifier(True, list("abcdefghij"), calibration).chosen(logits).any(1)
    merged = Classifier(True, ["any"] * 10, calibration).chosen(logits)[:, 0]
    assert merged[as_shipped].all() and merged.mean() < as_shipped.mean() + 0.1
    assert f1_score(gold.any(1), merged) >= f1_score(gold.any(1), as_shipped)


def test_the_trivial_answer_is_a_class_that_a_model_can_learn():
    config = {"labels": {"kind": "single", "names": ["a", "b"]}, "classes": ["a", "b"]}
    cases = [Case(None, gold, {}) for gold in ["new", "new", "new", "b", "b", "a"]]
    trivial = TextClassification(config).trivial_answer(cases, None)
    assert {case.prediction for case in trivial.cases} == {"b"}


def test_the_metrics_by_hand():
    rows = [("a", 0.9, False), ("a", 0.9, False), ("b", 0.9, False), ("a", 0.4, True)]
    rows += [("new", 0.4, True), ("new", 0.9, False)]
    cases = [Case("a", gold, {"score": s, "abstain": abstain}) for gold, s, abstain in rows]
    right = [case.reference == "a" for case in cases]

    def score(metric, rows=6):
        return confidence_metrics.scorer(metric, cases, right, ["a", "b"])(np.arange(rows))

    assert score("calibration_error") == pytest.approx(3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.6)
    assert score("coverage") == 4 / 6
    assert score("selective_accuracy") == score("out_of_scope_recall") == 0.5
    assert score("in_scope_selective_accuracy") == 2 / 3
    assert np.isnan(score("out_of_scope_recall", rows=4))
    assert np.isnan(score("in_scope_selective_accuracy", rows=4))


@pytest.mark.parametrize("true_error", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_the_interval_of_the_calibration_error_has_the_measured_and_the_true_one(true_error, seed):
    random, rows = np.random.default_rng(seed), np.arange(400)
    scores = random.uniform(0.3, 1, len(rows))
    right = random.random(len(rows)) < scores - true_error
    cases = [Case("a", "a" if r else "b", {"score": s}) for s, r in zip(scores, right, strict=True)]
    error = confidence_metrics.scorer("calibration_error", cases, right, ["a", "b"])
    low, high = interval(error, rows, rows)
    assert low <= true_error <= high and low < error(rows) < high and high - low < 0.2
