"""The statistics of `drift`, and its sample of a log. No model runs here."""

import numpy as np
import pytest
from scipy.stats import fisher_exact

from corpusmill.api.drift import checks, shifts
from corpusmill.api.drift.clusters import new_clusters
from corpusmill.api.drift.sampling import sample_log
from corpusmill.api.tables.rows import Rows
from corpusmill.evaluation.input_summary.building import MIN_CLUSTER, fit_centres
from corpusmill.evaluation.input_summary.stored import Distribution, Reference, unit_length

CLASSES = [f"class {number}" for number in range(40)]


def draw(random, size, *, classes=CLASSES, longer=0.0, novel=0.0, less_sure=0.0):
    distances = random.random(size) + (random.random(size) < novel)
    answers = [
        {"prediction": name, "score": round(score, 5)}
        for name, score in zip(
            random.choice(classes, size).tolist(),
            (random.random(size) - less_sure).tolist(),
            strict=True,
        )
    ]
    return checks.Measured(np.round(random.normal(60 + longer, 10, size)), distances, answers)


def reference_of(drawn):
    predicted = [answer["prediction"] for answer in drawn.answers]
    return Reference(
        split="valid",
        inputs=len(predicted),
        length=Distribution.of(drawn.lengths),
        distance=Distribution.of(drawn.distances),
        confidence=Distribution.of(np.array([answer["score"] for answer in drawn.answers])),
        classes={name: predicted.count(name) for name in CLASSES},
    )


def alarms(reference, log):
    return {name for name, each in checks.run_checks(reference, log).items() if each["drifted"]}


@pytest.mark.parametrize(("held_out", "logged"), [(30, 1000), (1000, 50), (100, 100)])
def test_chance_seldom_raises_an_alarm_whichever_sample_is_small(held_out, logged):
    random = np.random.default_rng(0)
    trials = (alarms(reference_of(draw(random, held_out)), draw(random, logged)) for _ in range(30))
    assert sum(map(bool, trials)) <= 1


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"novel": 0.15}, {"novelty"}),
        ({"longer": 6}, {"length"}),
        ({"longer": -6}, {"length"}),
        ({"less_sure": 0.15}, {"confidence"}),
        ({"less_sure": -0.15}, set()),
        ({"classes": [*CLASSES, *CLASSES[:1] * 8]}, {"classes"}),
        # No class changes by five points here.
        ({"classes": CLASSES[:24]}, {"classes"}),
    ],
)
def test_each_kind_of_change_raises_its_own_alarm(change, expected):
    random = np.random.default_rng(1)
    assert alarms(reference_of(draw(random, 1000)), draw(random, 500, **change)) == expected


def test_a_significant_but_small_change_raises_none():
    random = np.random.default_rng(2)
    reference, log = reference_of(draw(random, 20_000)), draw(random, 20_000, novel=0.02, longer=1)
    results = checks.run_checks(reference, log)
    assert results["novelty"]["p_value"] < 1e-6 and results["length"]["p_value"] < 1e-6
    assert checks.verdict(results) is False


def test_a_tiny_log_has_no_verdict():
    random = np.random.default_rng(3)
    reference = reference_of(draw(random, 1000))
    assert checks.verdict(checks.run_checks(reference, draw(random, 49, novel=1))) is None
    assert checks.verdict(checks.run_checks(reference, draw(random, 50, novel=1))) is True


def test_the_p_value_is_fishers():
    for hits, side in ((40, "greater"), (2, "less")):
        expected = fisher_exact([[hits, 200 - hits], [9, 91]], alternative=side).pvalue
        assert shifts.fraction_shift("", (9, 100), (hits, 200)).p_value == pytest.approx(expected)


def test_the_sample_is_of_distinct_inputs_whatever_their_order():
    def sample(texts, limit):
        inputs = [{"text": text} if text else None for text in texts]
        return sample_log([Rows("log", range(1, len(texts) + 1), {}, inputs)], limit)

    texts = [f"text {number}" for number in range(1000)]
    once, repeated = sample(texts, 100), sample(["", *texts[::-1], *texts], 100)
    assert [each.record for each in once.inputs] == [each.record for each in repeated.inputs]
    assert (len(once.inputs), once.is_whole, repeated.rows) == (100, False, 2000)
    assert all(each.record["text"] == texts[1001 - each.line] for each in repeated.inputs)
    assert 30 < sum(each.line <= 500 for each in once.inputs) < 70
    assert sample(texts, 1000).is_whole


def test_rows_of_single_words_are_joined_into_sentences():
    words = [{"tokens": [word]} for word in ("New", "York", "Hi")]
    found = sample_log([Rows("log", [2, 3, 5], {}, words, sentences=[1, 1, 2])]).inputs
    assert {each.line: each.record["tokens"] for each in found} == {2: ["New", "York"], 5: ["Hi"]}


def test_no_centre_stands_for_fewer_than_five_inputs():
    random = np.random.default_rng(4)
    topics = np.eye(64)
    sizes = [*[40] * 5, 1, MIN_CLUSTER - 1]
    vectors = np.repeat(topics[: len(sizes)], sizes, axis=0) + random.normal(0, 0.01, (205, 64))
    distances = fit_centres(vectors).distances(vectors)
    assert distances[:200].max() < 0.05 and distances[200:].min() > 0.5


def test_clusters_leave_out_scattered_inputs():
    random = np.random.default_rng(5)
    vectors = np.repeat(np.eye(64)[:12], [6, 20, *[1] * 10], axis=0)
    found = new_clusters(unit_length(vectors + random.normal(0, 0.03, vectors.shape)), 500)
    assert [sorted(each) for each in found] == [list(range(6, 26)), list(range(6))]
