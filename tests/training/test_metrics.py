"""The quick scorers for bootstraps, against the libraries' own."""

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import pearsonr, spearmanr
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from corpusmill.objectives.common.class_metrics import class_scorer, class_scores, regression_scorer
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.question_answering import squad
from corpusmill.objectives.seq2seq import Seq2Seq

NAME = st.sampled_from("abcd")
NAMES = st.lists(NAME, unique=True)


def cases_of(pairs):
    return [Case(predicted, gold, {}) for predicted, gold in pairs]


@given(st.lists(st.tuples(NAME, NAME), min_size=1), st.integers(0, 9))
def test_single_labels_score_as_in_scikit_learn_on_any_resample(pairs, seed):
    at = np.random.default_rng(seed).integers(len(pairs), size=len(pairs))
    predicted, gold = np.array(pairs)[at].T
    expected = {
        "accuracy": metrics.accuracy_score(gold, predicted),
        "f1": metrics.f1_score(gold, predicted, average="macro"),
        "micro_f1": metrics.f1_score(gold, predicted, average="micro"),
    }
    assert {m: class_scorer(m, cases_of(pairs))(at) for m in expected} == pytest.approx(expected)


@given(st.lists(st.tuples(NAMES, NAMES)))
def test_several_labels_score_as_in_scikit_learn(pairs):
    pairs = [*pairs, (["a"], ["b"])]
    encoder = MultiLabelBinarizer().fit(labels for pair in pairs for labels in pair)
    predicted, gold = map(encoder.transform, zip(*pairs, strict=True))
    expected = {
        "accuracy": metrics.accuracy_score(gold, predicted),
        "f1": metrics.f1_score(gold, predicted, average="macro"),
        "micro_f1": metrics.f1_score(gold, predicted, average="micro"),
    }
    cases, at = cases_of(pairs), np.arange(len(pairs))
    assert {m: class_scorer(m, cases)(at) for m in expected} == pytest.approx(expected)
    table = metrics.precision_recall_fscore_support(gold, predicted, zero_division=0)
    ours = [
        [row[name] for name in ("precision", "recall", "f1", "support")]
        for row in class_scores(cases)
    ]
    assert np.allclose(ours, np.transpose(table))


def test_correlations_are_scipys():
    pairs = np.random.default_rng(0).integers(6, size=(50, 2)).astype(float)
    cases, at = cases_of(pairs.tolist()), np.arange(50)
    assert regression_scorer("pearson", cases)(at) == pytest.approx(pearsonr(*pairs.T)[0])
    assert regression_scorer("spearman", cases)(at) == pytest.approx(spearmanr(*pairs.T)[0])
    rmse = metrics.root_mean_squared_error(*pairs.T)
    assert regression_scorer("rmse", cases)(at) == pytest.approx(rmse)


def test_rouge_is_the_usual_one_in_english_and_counts_other_scripts():
    predicted, gold = "The cat's on a mat, 2 times.", "A cat sat on the mat 2 times!"
    cases = cases_of([(predicted, [gold, "no"]), ("আমি ভাত খাই", ["আমি ভাত খাই"])])
    usual = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(gold, predicted).values()
    for metric, expected in zip(("rouge1", "rouge2", "rouge_l"), usual, strict=True):
        score = Seq2Seq({}).scorer(metric, cases)
        assert (score(np.array([0])), score(np.array([1]))) == (expected.fmeasure, 1)


UNSPACED = {
    "zh": ("猫在沙发上睡觉", "猫在沙发上休息"),
    "ja": ("猫がソファで寝ています", "猫がソファで遊んでいます"),
    "th": ("แมวนอนอยู่บนโซฟา", "แมวนอนอยู่บนเตียง"),
    "km": ("ឆ្មាកំពុងដេកលើសាឡុង", "ឆ្មាកំពុងដេកលើគ្រែ"),
    "my": ("ကြောင်သည်ဆိုဖာပေါ်တွင်အိပ်နေသည်", "ကြောင်သည်ဆိုဖာပေါ်တွင်ထိုင်နေသည်"),
}


@pytest.mark.parametrize("named", [True, False], ids=["by language", "by script"])
@pytest.mark.parametrize("language", UNSPACED)
def test_text_without_spaces_is_scored_by_its_characters(language, named):
    gold, near = UNSPACED[language]
    about = {"language": f"{language}_XX"} if named else {}
    cases, task = [Case(gold, [gold], about), Case(near, [gold], about)], Seq2Seq({})
    same, similar = np.array([0]), np.array([1])
    tokenizer = "zh" if language == "zh" else "char"
    assert f"tok:{tokenizer}|" in task.signatures(cases)["bleu"]
    bleu = task.scorer("bleu", cases)
    assert bleu(same) == pytest.approx(100)
    assert bleu(similar) == pytest.approx(
        sacrebleu.corpus_bleu([near], [[gold]], tokenize=tokenizer).score
    )
    for metric in ("rouge1", "rouge2", "rouge_l"):
        score = task.scorer(metric, cases)
        assert score(same) == 1 and 0.4 < score(similar) < 1
    assert 0.5 < squad.f1(near, [gold]) < 1


def test_each_corpus_is_split_into_words_in_its_own_way():
    german = ("Die Katze schläft auf dem Sofa.", "Die Katze schläft auf dem Bett.")
    pairs = {"de": german, "th": UNSPACED["th"]}
    cases = [Case(near, [gold], {"corpus": name}) for name, (gold, near) in pairs.items()]
    score = Seq2Seq({}).scorer("bleu", cases)
    for position, ((gold, near), name) in enumerate(
        zip(pairs.values(), ["13a", "char"], strict=True)
    ):
        expected = sacrebleu.corpus_bleu([near], [[gold]], tokenize=name).score
        assert score(np.array([position])) == pytest.approx(expected)
    assert "tok:13a+char|" in Seq2Seq({}).signatures(cases)["bleu"]


@pytest.mark.parametrize(
    ("prediction", "gold", "language", "equal"),
    [
        ("北京。", "北京", None, True),
        ("„Faust“", "Faust", None, True),
        ("المدينة", "مدينة", None, True),
        ("der Rhein", "Rhein", "de_DE", True),
        ("l’eau", "eau", "fr", True),
        ("an Bord", "Bord", "de", False),
        ("the Rhine", "Rhine.", None, True),
    ],
)
def test_an_answer_is_normalised_in_its_own_language(prediction, gold, language, equal):
    cases = [Case(prediction, [gold], {"language": language})]
    assert squad.scorer("exact_match", cases)(np.array([0])) == equal
