"""The evaluation page and worst.json, from predictions that are written out here."""

import json
import re
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from corpusmill.evaluation.excerpts import pieces_of, with_brackets
from corpusmill.evaluation.findings import FINDINGS, findings
from corpusmill.evaluation.locations import Location
from corpusmill.evaluation.mistakes import find_mistakes
from corpusmill.evaluation.page import Decision, Rival, as_page
from corpusmill.evaluation.reports import write_reports
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.scores import class_table, summarise
from corpusmill.objectives import Objective
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.explaining import Mark
from corpusmill.objectives.common.masking import hidden_words, swap_words
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_classification import TokenClassification
from corpusmill.objectives.token_detection import TokenDetection

LIKELIHOOD = {"loss": 2.0, "tokens": 2, "bytes": 4, "unknown_bytes": 0}
TAGGER = TokenClassification(
    {"labels": {"kind": "single", "names": []}, "classes": ["O"], "prefixed": True}
)


def classifier(kind="single"):
    return TextClassification({"labels": {"kind": kind, "names": []}, "classes": []})


def results_of(*rows, corpus="all"):
    """Each row is an input, a prediction, a reference and the measures."""
    return [Result(corpus, n, f"{corpus}{n:x}", *row) for n, row in enumerate(rows)]


def lines_for(results):
    lines = [Location("/data/rows.csv", "line", n + 2) for n in range(len(results))]
    return {result.corpus: lines for result in results}


@pytest.fixture
def reported(tmp_path):
    """The page, and the rows of worst.json."""

    def reported(objective, results, **options):
        summary = summarise(objective, results)
        write_reports(objective, results, summary, lines_for(results), tmp_path)
        page = as_page("trial", summary, json.loads((tmp_path / FINDINGS).read_bytes()), **options)
        if not (file := tmp_path / "reports/worst.json").exists():
            return page, []
        worst = json.loads(file.read_bytes())
        return page, [dict(zip(worst["columns"], row, strict=True)) for row in worst["data"]]

    return reported


def text_of(page):
    body = page.partition("<body>")[2].replace("<wbr>", "")
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_the_page_has_the_verdict_the_scores_the_confusions_and_the_mistakes(reported):
    def answers(corpus, wrong):
        rows = [({"text": f"fine {n}"}, "cat", "cat", {"score": 1.0}) for n in range(20 - wrong)]
        rows += [({"text": f"bad {n}"}, "cat", "dog", {"score": n / 10}) for n in range(wrong)]
        return results_of(*rows, corpus=corpus)

    results = answers("news", 8) + answers("mail", 2)
    page, worst = reported(
        classifier(),
        results,
        metric="accuracy",
        floor={"name": "a guess", "metrics": {"accuracy": 0.25}, "metrics_by_corpus": {}},
        rival=Rival("champion", summarise(classifier(), answers("news", 10))),
        decision=Decision("rejected", "version 3 stays", "It is not better."),
    )
    text = text_of(page)
    assert "Rejected version 3 stays It is not better." in text
    assert "Rival the champion before this run Floor a guess" in text
    assert re.search(r"accuracy decides 0.750 0.6\d+ to 0.8\d+ 0.500 0.\d+ to 0.\d+ 0.250", text)
    assert "news accuracy 0.600" in text and "mail accuracy 0.900" in text
    assert "The rival cannot answer every corpus" in text
    assert "Expected Predicted Times dog cat 10 of 10" in text
    assert "dog never predicted 0.00" in text
    assert "Where bad 7 dog cat 0.700 rows.csv , line 21 corpus news" in text
    assert len(worst) == 10 and "fine" not in text


def test_a_perfect_model_has_no_worst_predictions(reported):
    page, worst = reported(classifier(), results_of(({"text": "a"}, "cat", "cat", {"score": 0.4})))
    assert "every answer is right" in page and not worst


def test_a_taggers_mistake_is_the_sentence_with_its_entities_marked(reported):
    words = ["Ann", "left", "New", "York", "for", "Rome", "with", "Bob", "today"]
    gold = ["B-PER", "O", "B-LOC", "I-LOC", "O", "B-LOC", "O", "B-PER", "O"]
    predicted = ["B-PER", "O", "O", "B-LOC", "O", "B-PER", "O", "O", "B-ORG"]
    same_entity = ({"tokens": ["Eve"]}, ["I-PER"], ["B-PER"], {})
    page, [row] = reported(
        TAGGER, results_of(({"tokens": words}, predicted, gold, {}), same_entity)
    )
    assert row["sentence"] == (
        "[Ann](right: PER) left [New York](missed: LOC “New York”; wrong: LOC “York”) for "
        "[Rome](wrong: PER, should be LOC) with [Bob](missed: PER) [today](wrong: ORG)"
    )
    assert "Rome wrong: PER, should be LOC with Bob missed: PER" in text_of(page)
    assert "PER (no entity) 1 of 3" in text_of(page)
    assert "B-PER" not in page + str(row)


def test_a_readers_mistake_shows_both_answers_in_their_context(reported):
    given = {"question": "Who won?", "context": f"Ann lost. {'So it went. ' * 500}Ann and Bob won."}
    at = given["context"].rindex("Ann")
    results = results_of(
        (given, "the Bob", ["Bob"], {"score": 0.9, "start": 0}),
        (given, "", ["Bob"], {"score": 0.1, "start": 0}),
        (given, "Ann", ["Bob"], {"score": 0.8, "start": at}),
    )
    _, [confident, silent] = reported(QuestionAnswering({}), results)
    assert confident["context"].endswith("went. [Ann](predicted) and [Bob](expected) won.")
    assert len(confident["context"]) < 250
    assert silent["prediction"] == "(no answer)"


def test_several_labels_are_marked_and_their_order_is_no_mistake(reported):
    results = results_of(
        ({"text": "a"}, ["joy", "love"], ["love", "joy"], {}),
        ({"text": "b"}, ["joy", "fear"], ["joy", "grief"], {}),
    )
    page, [row] = reported(classifier("multi"), results)
    assert (row["prediction"], row["reference"]) == ("joy, [fear](wrong)", "joy, [grief](missed)")
    assert "Times grief fear 1 of 1" in text_of(page)


def test_a_regression_lists_the_largest_errors_first(reported):
    pairs = [(float(np.float32(0.1)), 0.1), (2.0, 1.0), (1.0, 4.0), (float("nan"), 1.0)]
    results = results_of(*(({"text": "a"}, *pair, {}) for pair in pairs))
    page, worst = reported(classifier("regression"), results)
    assert [row["error"] for row in worst] == ["NaN", -3, 1]
    assert "Classes" not in page


def test_a_chat_shows_its_prompt_and_the_answers_that_the_pattern_finds(reported):
    turns = [("system", "Count."), ("user", "2+2?"), ("assistant", "It is 4.")]
    given = {"messages": [{"role": role, "content": content} for role, content in turns]}
    results = results_of(*((given, each, ["It is 4."], LIKELIHOOD) for each in ("4!", "Say 5.")))
    _, [row] = reported(CausalLM({"answering": {"answer_pattern": r"\d+"}}), results)
    assert row["prompt"] == "system: Count.\nuser: 2+2?"
    assert row["prediction"] == "Say [5](predicted)."
    _, likelihoods_only = reported(CausalLM({}), results)
    assert len(likelihoods_only) == 2 and "prediction" not in likelihoods_only[0]


def test_hidden_and_swapped_words_are_marked_in_their_text(reported):
    given = {"text": "Café Noir Étoile"}
    [word] = hidden_words(given["text"]).words
    uncased = word.lower().replace("é", "e")
    results = results_of(*((given, [guess], [word], LIKELIHOOD) for guess in (uncased, "tea")))
    _, [row] = reported(MaskedLM({}), results)
    assert row["text"] == given["text"].replace(word, f"[{word}](predicted: tea)")

    swapped, changed = swap_words(given["text"])
    losses = {"discriminator_loss": 1, "generator_loss": 1, "tokens": 1, "words": 3, "swapped": 1}
    found = losses | {"hits": 1, "flagged": [int(changed.argmax())]}
    missed = losses | {"hits": 0, "flagged": []}
    wanted = swapped.at(changed)
    results = results_of((given, wanted, wanted, found), (given, [], wanted, missed))
    _, [row] = reported(TokenDetection({}), results)
    assert f"[{wanted[0]}](missed swap)" in row["text"]


def test_a_plug_ins_own_metric_says_what_is_right(reported):
    class AnyCase(Seq2Seq):
        metrics = ("match",)

        def scorer(self, metric, cases):
            right = np.array([case.prediction.lower() in case.reference for case in cases])
            return lambda at: float(right[at].mean())

    results = results_of(*(({"source": "x"}, answer, ["yes"], {}) for answer in ("YES", "no")))
    page, [row] = reported(AnyCase({}), results)
    assert (row["prediction"], row["match"]) == ("no", 0)
    assert "lowest match come first" in page


def test_a_task_that_explains_nothing_gets_its_values_as_they_are(reported):
    class Bare(Objective):
        metrics = ("hits",)
        model_specs = encode = collate = loss = predict = cases = None

        def scorer(self, metric, cases):
            return lambda at: float(np.mean([cases[n][0] == cases[n][1] for n in at]))

    results = results_of(*(({"text": "x"}, {"a": n}, {"a": 1}, {}) for n in (1, 2)))
    page, [_] = reported(Bare({}), results)
    assert 'x {"a": 1} {"a": 2}' in text_of(page)


def test_users_text_stays_text(reported):
    hostile = '<script>x</script><img src="a">&amp; {{ 7 }} \u202e\x07 https://me:hunter2@host/a'
    words = hostile.split()
    tags = [f"B-{hostile}"] * len(words)
    for objective, row in (
        (classifier(), ({"text": hostile}, hostile, f"{hostile} b", {"score": 1.0})),
        (TAGGER, ({"tokens": words}, tags, ["O"] * len(words), {})),
        (QuestionAnswering({}), ({"question": hostile, "context": hostile}, "me:", ["host"], {})),
    ):
        results = results_of(row, corpus=hostile) + results_of(row)
        page, worst = reported(objective, results, decision=Decision("pinned", hostile, hostile))
        elements = set()
        parser = HTMLParser()
        parser.handle_starttag = lambda tag, _, seen=elements: seen.add(tag)
        parser.feed(page)
        assert "table" in elements and not elements & {"script", "img"}
        assert r"&amp; {{ 7 }} \u202e\x07 https://host/a" in text_of(page)
        assert not re.search("[\u202e\x07]", page)
        assert "hunter2" not in page + str(worst)


@settings(max_examples=60)
@given(strategies.text("ab ", min_size=1, max_size=100), strategies.data())
def test_marks_that_overlap_lose_no_text_and_no_note(text, data):
    spans = strategies.lists(strategies.integers(0, len(text)), min_size=2, max_size=2, unique=True)
    drawn = data.draw(strategies.lists(spans, max_size=5))
    pieces = pieces_of(text, [Mark(*sorted(span), "wrong", "note") for span in drawn])
    assert "".join(piece.text for piece in pieces) == text
    assert sum(len(piece.notes) for piece in pieces) == len(drawn)


def test_a_long_text_is_shortened_around_its_mistakes():
    text = "word " * 100_000
    marks = [Mark(5 * n, 5 * n + 4, "right", "right") for n in range(5000)]
    shown = with_brackets(text, [*marks, Mark(400_000, 400_004, "missed", "missed")])
    assert "[word](missed)" in shown and len(shown) < 400
    many = with_brackets(
        "word " * 40, [mark._replace(kind="wrong", note="no") for mark in marks[:40]]
    )
    assert many == "[word](no) " * 30 + "…"


def test_the_page_stays_small_with_many_rows_and_classes():
    objective, text = classifier(), {"text": "long " * 2000}
    rows = ((text, f"c{n % 3000}", f"c{n % 2999}", {"score": 0.5}) for n in range(20_000))
    results = results_of(*rows)
    mistakes = find_mistakes(objective, results, lines_for(results))
    cases = [result.case for result in results]
    by_class = [row | {"note": ""} for row in class_table(objective, results, [])]
    found = findings(objective, cases, by_class, mistakes)
    page = as_page("trial", summarise(objective, results[:1]), found)
    assert "3,000 in all" in page and len(page) < 200_000
