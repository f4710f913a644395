import json
import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from objectives.toys import (
    BERT_TINY,
    falls,
    from_hub,
    letter_tokenizer,
    questions,
    recipe_for,
    table,
    trained,
)
from workshop import job_of

from corpusmill import InputError, load_model
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.question_answering import QuestionAnswering, squad
from corpusmill.steps.order import run_until
from corpusmill.steps.tokenizer import TokenizerStep

pytestmark = pytest.mark.usefixtures("in_process")

TASK = "question-answering"
TOKENIZER = letter_tokenizer()
INGREDIENTS = {
    "1 can whole tomatoes": "tomatoes",
    "Crush 1 tomato": "tomato",
    "1 yellow onion": "onion",
    "Unwrap 2 red onions": "onions",
    "1 red pepper": "pepper",
    "Clean 3 red peppers": "peppers",
    "1 clove garlic": "garlic",
    "Unwrap 3 cloves of garlic": "garlic",
    "3 pieces of ginger": "ginger",
    "Peel 1 orange": "orange",
    "1/2 lb beef": "beef",
    "Roast 3 lbs of beef": "beef",
    "1 pack of chicken": "chicken",
    "Forest through the trees": None,
}


def encode(context, answers, question="q", stride=None, max_length=12):
    rows = table({"question": question, "context": context, "answers": answers})
    return QuestionAnswering({"stride": stride}).encode(rows, TOKENIZER, None, max_length)


def marked(example):
    start, end = example["target"]
    return TOKENIZER.decode(example["input_ids"][start : end + 1])


@given(st.lists(st.text("abc", min_size=1, max_size=4), min_size=1), st.integers(0, 6), st.data())
def test_a_window_marks_the_whole_answer_or_cls(words, stride, data):
    at = data.draw(st.integers(0, len(words) - 1))
    words[at] = "xyz"
    context = " ".join(words)
    examples = encode(context, [{"text": "xyz", "start": context.index("xyz")}], stride=stride)
    for example in examples:
        text = TOKENIZER.decode(example["input_ids"])
        assert len(example["input_ids"]) == len(example["token_type_ids"]) <= 12
        assert text.startswith("[CLS] q [SEP]") and text.endswith("[SEP]")
        assert marked(example) == ("xyz" if "xyz" in text else "[CLS]")
    assert "xyz" in map(marked, examples)


def test_the_first_answer_is_learnt_and_none_is_cls():
    answers = [{"text": "c d", "start": 4}, {"text": "a", "start": 0}]
    assert list(map(marked, encode("a b c d", answers, question="  q"))) == ["c d"]
    assert list(map(marked, encode("a b c d", []))) == ["[CLS]"]


def test_an_answer_between_two_windows_is_learnt_and_one_that_fits_none_is_left_out():
    context = " ".join("abcdefghijklmnop")
    between = encode(context, [{"text": "g h i j", "start": 12}], stride=0)
    assert list(map(marked, between)) == ["[CLS]", "[CLS]", "g h i j"]
    assert encode(context, [{"text": context[:17], "start": 0}]) == []


@given(st.integers(1, 9), st.integers(1, 30), st.data())
def test_the_rows_counted_as_too_long_are_those_left_out(question, context, data):
    from corpusmill.objectives.question_answering.passages import cut_questions_and_lost_answers

    start = data.draw(st.integers(0, context - 1))
    length = data.draw(st.integers(1, context - start))
    answers = [{"text": " ".join("a" * length), "start": 2 * start}]
    row = {"question": "q " * question, "context": "a " * context, "answers": answers}
    [cut], [lost] = cut_questions_and_lost_answers(table(row), TOKENIZER, 12)
    assert (cut, lost) == (question > 6, length > 9 - min(question, 6))
    assert lost == (not encode(**row))


def test_a_stride_as_long_as_the_window_is_refused():
    with pytest.raises(InputError, match=r"model\.stride: Windows of 12 tokens cannot share 12"):
        encode("a", [], stride=12)


def test_the_loss_is_transformers_own_and_ignores_padding():
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(TOKENIZER), intermediate_size=8, **shape)
    model, task = transformers.BertForQuestionAnswering(config).eval(), QuestionAnswering({})
    examples = [*encode("a b c d", [{"text": "b c", "start": 2}]), *encode("a", [])]
    alone = []
    for example in examples:
        batch = task.collate([example], TOKENIZER)
        start, end = batch.pop("targets").T
        alone.append(model(**batch, start_positions=start, end_positions=end).loss)
    torch.testing.assert_close(task.loss(model, task.collate(examples, TOKENIZER), 0), sum(alone))
    assert task.loss(model, task.collate(examples, TOKENIZER), 0.1).isfinite()


@pytest.mark.parametrize(
    ("prediction", "references", "exact", "f1"),
    [
        ("The  Denver Broncos!", ["Carolina", "denver broncos"], 1, 1),
        ("Broncos of Denver", ["a Denver team"], 0, 0.4),
        ("", [], 1, 1),
        ("", ["Denver"], 0, 0),
        ("Denver", [], 0, 0),
    ],
)
def test_answers_are_scored_as_in_squad(prediction, references, exact, f1):
    assert squad.exact_match(prediction, references) == exact
    assert squad.f1(prediction, references) == pytest.approx(f1)


def test_fourteen_recipes_teach_a_pretrained_bert_the_ingredient(tmp_path):
    rows = [
        {"question": "What ingredient?", "context": c, "answers": a} for c, a in INGREDIENTS.items()
    ]
    train = {"epochs": 40, "batch_size": 8}
    run = trained(
        recipe_for(tmp_path, TASK, rows, from_hub(BERT_TINY), 0, train=train, holdout=False)
    )
    assert falls(run.losses)
    assert "onion" in run.answer({"question": "What ingredient?", "context": "Peel 1 onion"})


def test_it_learns_under_lora_and_abstains_only_if_its_data_did(tmp_path, tiny_bert):
    settings = "model.lora=true", "model.max_length=12"
    nothing = {"question": "is there a", "context": "the big old"}
    far = {"question": "is there a", "context": "the big old " * 30 + " plum here"}
    run = trained(recipe_for(tmp_path, TASK, questions(500, 0.2), tiny_bert, 200, 0.02), *settings)
    assert falls(run.losses) and run.metrics["exact_match"] > 0.9
    assert run.answer(nothing) == ""
    [answer] = run.predictor.predict([far])
    assert answer["prediction"] == far["context"][answer["start"] : answer["end"]] == "plum"

    # Windows without the answer teach this model CLS too, which it must not take for abstaining.
    run = trained(recipe_for(tmp_path, TASK, questions(), tiny_bert, 100), "model.max_length=9")
    assert json.loads((run.export / "config.json").read_text())["answer_may_be_empty"] is False
    assert run.answer(nothing)
    assert run.answer({"question": "a", "context": ""}) == ""
    assert run.predictor.predict([{"question": "a " * 50, "context": "dog"}])[0]["truncated"]


def test_a_model_from_elsewhere_abstains_in_scoring_and_in_predict(tmp_path, tiny_bert):
    rows = questions(560, 0.3)
    own = trained(recipe_for(tmp_path, TASK, rows[:500], tiny_bert, 150))
    foreign = shutil.copytree(own.export, tmp_path / "foreign")
    shutil.rmtree(foreign / "corpusmill")
    config = json.loads((foreign / "config.json").read_text())
    for ours in ("answer_may_be_empty", "max_answer_tokens", "min_no_answer_score"):
        config.pop(ours, None)
    (foreign / "config.json").write_text(json.dumps(config))

    data = {"rows": {"test": "rows.jsonl"}}
    run = trained(recipe_for(tmp_path, TASK, rows[500:], foreign, 0, data=data, train=False))
    scored = [result.prediction for result in run.results]
    assert run.metrics["exact_match"] > 0.9 and "" in scored
    assert [run.answer(result.input) for result in run.results] == scored
    assert json.loads((run.export / "config.json").read_text())["answer_may_be_empty"] is True

    # As the first release exported it. A row's score does not depend on its neighbours' answers.
    shutil.copytree(run.export / "corpusmill", foreign / "corpusmill")
    row = {"question": "is there a", "context": "the big old"}
    answerable = table(row | {"answers": [{"text": "old", "start": 8}]})
    assert load_model(foreign).predict([row])[0]["prediction"] == ""
    assert Predictor(foreign).evaluate_rows(answerable, "rows")[0]["prediction"] == ""


def test_one_unanswerable_row_among_thousands_lets_a_model_abstain(tmp_path, tiny_bert):
    rows = questions(2100)
    rows[1] |= {"answers": ""}
    run = trained(recipe_for(tmp_path, TASK, rows, tiny_bert, 1, holdout=False))
    assert json.loads((run.export / "config.json").read_text())["answer_may_be_empty"] is True


def test_answers_that_fit_no_window_are_counted_before_training(tmp_path, tiny_bert, caplog):
    long = {"question": "a", "context": "the dog " * 9, "answers": "the dog " * 6 + "the"}
    recipe = recipe_for(tmp_path, TASK, [*questions(30), long], tiny_bert, 1, holdout=False)
    job = job_of(recipe, "model.max_length=12")
    TokenizerStep(job).check(run_until(job, "tokenizer")["tokenizer"])
    assert "1 of the 31 training rows of 'rows'" in caplog.text
