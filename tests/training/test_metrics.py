"""The quick scorers for bootstraps, against the libraries' own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import pearsonr, spearmanr
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from corpusmill.objectives.base import Case
from corpusmill.objectives.class_metrics import class_scorer, class_scores, regression_scorer
from corpusmill.objectives.seq2seq import Seq2Seq

NAME = st.sampled_from("abcd")
NAMES = st.lists(NAME, unique=True)


def cases_of(pairs):
    return [Case(said, true, {}) for said, true in pairs]


@given(st.lists(st.tuples(NAME, NAME), min_size=1), st.integers(0, 9))
def test_single_labels_score_as_in_scikit_learn_on_any_resample(pairs, seed):
    at = np.random.default_rng(seed).integers(len(pairs), size=len(pairs))
    said, true = np.array(pairs)[at].T
    expected = {
        "accuracy": metrics.accuracy_score(true, said),
        "f1": metrics.f1_score(true, said, average="macro"),
        "micro_f1": metrics.f1_score(true, said, average="micro"),
    }
    assert {m: class_scorer(m, cases_of(pairs))(at) for m in expected} == pytest.approx(expected)


@given(st.lists(st.tuples(NAMES, NAMES)))
def test_several_labels_score_as_in_scikit_learn(pairs):
    pairs = [*pairs, (["a"], ["b"])]
    encoder = MultiLabelBinarizer().fit(labels for pair in pairs for labels in pair)
    said, true = map(encoder.transform, zip(*pairs, strict=True))
    expected = {
        "accuracy": metrics.accuracy_score(true, said),
        "f1": metrics.f1_score(true, said, average="macro"),
        "micro_f1": metrics.f1_score(true, said, average="micro"),
    }
    cases, at = cases_of(pairs), np.arange(len(pairs))
    assert {m: class_scorer(m, cases)(at) for m in expected} == pytest.approx(expected)
    table = metrics.precision_recall_fscore_support(true, said, zero_division=0)
    ours = [list(row.values())[1:] for row in class_scores(cases)]
    assert np.allclose(ours, np.transpose(table))


def test_correlations_are_scipys():
    pairs = np.random.default_rng(0).integers(6, size=(50, 2)).astype(float)
    cases, at = cases_of(pairs.tolist()), np.arange(50)
    assert regression_scorer("pearson", cases)(at) == pytest.approx(pearsonr(*pairs.T)[0])
    assert regression_scorer("spearman", cases)(at) == pytest.approx(spearmanr(*pairs.T)[0])
    rmse = metrics.root_mean_squared_error(*pairs.T)
    assert regression_scorer("rmse", cases)(at) == pytest.approx(rmse)


def test_rouge_is_the_usual_one_in_english_and_counts_other_scripts():
    said, true = "The cat's on a mat, 2 times.", "A cat sat on the mat 2 times!"
    cases = cases_of([(said, [true, "no"]), ("আমি ভাত খাই", ["আমি ভাত খাই"])])
    usual = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(true, said).values()
    for metric, expected in zip(("rouge1", "rouge2", "rouge_l"), usual, strict=True):
        score = Seq2Seq({}).scorer(metric, cases)
        assert (score(np.array([0])), score(np.array([1]))) == (expected.fmeasure, 1)
