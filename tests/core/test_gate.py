import numpy as np
import pyarrow as pa
import pytest
import sacrebleu

from corpusmill.evaluation.gate import Contender, judge
from corpusmill.evaluation.scores import Result
from corpusmill.objectives.base import Case
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.recipe.sections import Promote

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})


def model(correct, trained_on=()):
    """200 test rows, the last 20 from a small corpus; `correct` are those that it gets right."""
    results = [
        Result("small" if n >= 180 else "large", n, f"{n:x}", {}, answer, "right", {})
        for n in range(200)
        for answer in ["right" if n in correct else "wrong"]
    ]
    return Contender("the rival", results, np.array(trained_on, np.uint64))


@pytest.mark.parametrize(
    ("ours", "theirs", "rules", "passed", "reason"),
    [
        (range(40, 200), range(80, 200), {}, True, "0.8 against 0.6"),
        (range(80, 200), range(40, 200), {}, False, "0.6 against 0.8"),
        (range(80, 200), range(80, 200), {}, False, "better in 0.0%"),
        (range(79, 200), range(80, 200), {}, False, "where 95% are needed"),
        (range(40, 200), range(80, 200), {"min_gain": 0.3}, False, "by more than 0.3"),
        (range(40, 200), range(80, 200), {"min": 0.9}, False, "misses promote.min"),
        (range(180), range(100, 200), {}, False, "On small its accuracy is 0 against 1"),
        (range(180), range(100, 200), {"max_corpus_drop": 1}, True, "0.9 against 0.5"),
    ],
)
def test_only_a_measurable_gain_passes(ours, theirs, rules, passed, reason):
    verdict = judge(CLASSIFIER, "accuracy", Promote(**rules), model(ours), model(theirs))
    assert verdict.passed == passed
    assert reason in verdict.reason


def test_rows_that_the_rival_trained_on_do_not_count():
    rival = model(range(150), trained_on=range(150))
    verdict = judge(CLASSIFIER, "accuracy", Promote(), model(range(100, 200)), rival)
    assert verdict.passed
    assert "on 50 test inputs" in verdict.reason


def test_without_test_rows_nothing_passes():
    unscored = Contender("it", [], np.empty(0, np.uint64))
    assert not judge(CLASSIFIER, "accuracy", Promote(), unscored, None).passed


def test_for_an_error_metric_lower_is_better():
    objective = TextClassification({"labels": {"kind": "regression", "names": []}, "classes": []})

    def off_by(error):
        results = [Result("all", n, f"{n:x}", {}, n + error, n, {}) for n in range(30)]
        return Contender("the rival", results, np.empty(0, np.uint64))

    assert judge(objective, "rmse", Promote(min=2), off_by(1), off_by(3)).passed
    assert not judge(objective, "rmse", Promote(), off_by(3), off_by(1)).passed


def test_references_are_pooled_and_scored_as_sacrebleu_does():
    one, other, third = "the cat sat on the mat", "a cat was on a mat", "it is raining hard today"
    rows = pa.table({"source": ["x", "y", "x"], "target": [one, third, other]})
    cases = Seq2Seq({}).cases(rows)
    assert cases == [(0, [one, other]), (1, [third])]
    said, streams = ["a cat was on the mat", "it is raining hard"], [[one, third], [other, None]]
    for metric, library in [("chrf", sacrebleu.corpus_chrf), ("bleu", sacrebleu.corpus_bleu)]:
        score = Seq2Seq({}).scorer(
            metric, [Case(text, pool, {}) for text, (_, pool) in zip(said, cases, strict=True)]
        )
        assert score(np.arange(2)) == pytest.approx(library(said, streams).score)
