import numpy as np
import pyarrow as pa
import pytest
import sacrebleu

from corpusmill.config.sections import Promote
from corpusmill.evaluation.gate import ScoredModel, judge
from corpusmill.evaluation.results import Result, propagate_trained_on
from corpusmill.evaluation.scores import summarise
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})


def answered(number, right, corpus="large", **more):
    return Result(
        corpus, number, f"{number:x}", {}, "right" if right else "wrong", "right", {}, **more
    )


def model(correct, trained_on=()):
    """200 test rows, the last 20 from a small corpus; `correct` are those that it gets right."""
    return [
        answered(n, n in correct, "small" if n >= 180 else "large", trained_on=n in trained_on)
        for n in range(200)
    ]


def verdict_on(ours, theirs, objective=CLASSIFIER, metric="accuracy", floor=None, **rules):
    rival = None if theirs is None else ScoredModel("the rival", theirs)
    floor = floor and ScoredModel("a guess", floor)
    return judge(objective, metric, Promote(**rules), ours, floor=floor, rival=rival)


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
    verdict = verdict_on(model(ours), model(theirs), **rules)
    assert verdict.passed == passed
    assert reason in verdict.reason


def test_rows_that_the_rival_trained_on_do_not_count():
    rival = model(range(150), trained_on=range(150))
    verdict = verdict_on(model(range(100, 200)), rival)
    assert verdict.passed
    assert "on 50 test inputs" in verdict.reason


def test_without_test_rows_nothing_passes():
    assert not verdict_on([], None).passed


def test_a_model_must_beat_the_trivial_answer_even_if_it_beats_its_rival():
    ours, rival = model(range(80, 200)), model(range(190, 200))
    verdict = verdict_on(ours, rival, floor=model(range(81, 200)))
    assert not verdict.passed and "the trivial answer (a guess)" in verdict.reason
    assert verdict_on(ours, rival, floor=model(range(150, 200))).passed


def test_copies_of_a_row_are_one_piece_of_evidence():
    def with_copies(right, others):
        return [answered(n, True) for n in range(1, others + 1)] + [answered(0, right)] * 40

    assert not verdict_on(with_copies(True, 60), with_copies(False, 60)).passed
    assert "only 4 test inputs" in verdict_on(with_copies(True, 3), with_copies(False, 3)).reason
    summary = summarise(CLASSIFIER, with_copies(False, 3))
    assert (summary["metrics"]["accuracy"], summary["intervals"]["accuracy"]) == (0.75, None)
    assert (summary["test_rows"]["scored"], summary["test_rows"]["copies"]) == (4, 39)


def test_a_group_is_one_piece_of_evidence():
    def grouped(right, groups):
        """Only the first group's 40 rows tell the two models apart."""
        return [answered(n, right or n >= 40, group=f"{n // 40:x}") for n in range(40 * groups)]

    verdict = verdict_on(grouped(True, 12), grouped(False, 12))
    assert not verdict.passed and "on 12 test groups" in verdict.reason
    assert "only 5 test groups" in verdict_on(grouped(True, 5), grouped(False, 5)).reason


def test_a_model_that_trained_on_one_row_of_a_group_is_scored_on_none_of_it():
    rows = [answered(n, True, group=f"{n // 2}", trained_on=n == 0) for n in range(4)]
    assert [row.trained_on for row in propagate_trained_on(rows)] == [True, True, False, False]


def promotions(challengers, inputs, gain, layout):
    """Both models are right on 80% of the inputs, plus `gain`, and disagree on about 6%."""
    random, promoted = np.random.default_rng(0), 0
    for _ in range(challengers):
        draw = random.random(inputs)
        champion, challenger = draw < 0.8, (draw > 0.03 - gain / 2) & (draw < 0.83 + gain / 2)
        sizes = np.ones(inputs, int)
        if layout != "distinct":
            sizes = np.minimum(random.zipf(2, inputs), 40)
        ours, theirs = [], []
        for n, size in enumerate(sizes.tolist()):
            for results, right in ((ours, challenger[n]), (theirs, champion[n])):
                if layout == "groups":
                    results += [answered(n * 40 + k, right, group=f"{n:x}") for k in range(size)]
                else:
                    results += [answered(n, right)] * size
        promoted += verdict_on(ours, theirs).passed
    return promoted


@pytest.mark.parametrize("layout", ["distinct", "copies", "groups"])
def test_of_200_challengers_that_are_no_better_about_one_in_twenty_is_promoted(layout):
    # 10 are expected at 95% confidence, with a standard deviation of 3.
    assert promotions(200, 300, 0, layout) <= 13


@pytest.mark.parametrize("layout", ["distinct", "copies"])
def test_a_gain_of_three_points_on_2000_inputs_is_nearly_always_promoted(layout):
    assert promotions(40, 2000, 0.03, layout) >= 38


def test_for_an_error_metric_lower_is_better():
    objective = TextClassification({"labels": {"kind": "regression", "names": []}, "classes": []})

    def off_by(error):
        return [Result("all", n, f"{n:x}", {}, n + error, n, {}) for n in range(30)]

    assert verdict_on(off_by(1), off_by(3), objective, "rmse", min=2).passed
    assert not verdict_on(off_by(3), off_by(1), objective, "rmse").passed


@pytest.mark.parametrize("rules", [{}, {"min": 2}])
def test_a_diverged_model_stays_out_even_without_a_floor_or_a_rival(rules):
    objective = TextClassification({"labels": {"kind": "regression", "names": []}, "classes": []})
    diverged = [Result("all", n, f"{n:x}", {}, float("nan"), n, {}) for n in range(30)]
    verdict = verdict_on(diverged, None, objective, "rmse", **rules)
    assert not verdict.passed and "Its rmse is nan" in verdict.reason


def test_references_are_pooled_and_scored_as_sacrebleu_does():
    one, other, third = "the cat sat on the mat", "a cat was on a mat", "it is raining hard today"
    rows = pa.table({"source": ["x", "y", "x"], "target": [one, third, other]})
    cases = Seq2Seq({}).cases(rows)
    assert cases == [(0, [one, other]), (1, [third])]
    predicted, streams = (
        ["a cat was on the mat", "it is raining hard"],
        [[one, third], [other, None]],
    )
    for metric, library in [("chrf", sacrebleu.corpus_chrf), ("bleu", sacrebleu.corpus_bleu)]:
        score = Seq2Seq({}).scorer(
            metric, [Case(text, pool, {}) for text, (_, pool) in zip(predicted, cases, strict=True)]
        )
        assert score(np.arange(2)) == pytest.approx(library(predicted, streams).score)
