"""Nothing is cut unseen: long targets are dropped and counted, and cut answers are flagged."""

import json
import logging
import shutil

import pyarrow as pa
import pytest
import transformers
from trained_models import translator_recipe
from workshop import (
    classifier_recipe,
    corpusmill,
    job_of,
    labelled_rows,
    translated_rows,
    write_csv,
    write_recipe,
)

from corpusmill import InputError, load_model
from corpusmill.evaluation.results import read_results
from corpusmill.inference.predictor import Predictor
from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.report import DataReport
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.steps.tokenizer import TokenizerStep
from corpusmill.tokenizer.building import Builder

PAIR = ("source", "target")
SHORT = [row for row in translated_rows(200) if "big" not in row[0]][:60]
TINY_BERT = {"model_type": "bert", "hidden_size": 8, "intermediate_size": 8}
TINY_BERT |= {"num_hidden_layers": 1, "num_attention_heads": 1}
BY_WORD = {"mode": "replace", "type": "word"}


def words(count, word="dog"):
    """With the tiny models' tokenizers, each word is one token."""
    return " ".join([word] * count)


def long_targets(count, length):
    return [(words(5 + n, "cat"), words(length, "hund")) for n in range(count)]


def translator(folder, base, rows, **settings):
    data = {"pairs": {"train": write_csv(folder / "long.csv", rows, PAIR)}}
    usual = {"data": data, "transforms": [], "tokenizer": {"mode": "keep"}, "holdout": False}
    return translator_recipe(folder, base, **usual | {"train": {"epochs": 1}} | settings)


def checked(recipe, *overrides):
    """The steps before training, with the checks that a run makes on the last one."""
    job = job_of(recipe, *overrides)
    done = run_until(job, "tokenizer")
    TokenizerStep(job).check(done["tokenizer"])
    return DataReport(job, done["transform"], done["vocab"], done["tokenizer"])


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


def new_tokens(export):
    return json.loads((export / "generation_config.json").read_text())["max_new_tokens"]


@pytest.fixture
def learnt(monkeypatch):
    """The labels of every example that a translator takes a gradient on."""
    seen, loss = [], Seq2Seq.loss

    def watched(self, model, batch, smoothing):
        if model.training:
            seen.extend([n for n in row if n >= 0] for row in batch["labels"].tolist())
        return loss(self, model, batch, smoothing)

    monkeypatch.setattr(Seq2Seq, "loss", watched)
    return seen


def test_a_target_that_does_not_fit_is_dropped_and_counted(tmp_path, tiny_t5, learnt, caplog):
    rows = [*SHORT, *long_targets(3, 16), ("dog dog", words(15, "katze"))]
    recipe = translator(tmp_path, tiny_t5, rows, model={"base": tiny_t5, "max_length": 16})
    with caplog.at_level(logging.WARNING):
        report = checked(recipe)
    export = export_of(recipe)
    assert sorted(map(len, learnt))[-2:] == [5, 16] and len(learnt) == 61
    predicted = (
        "3 of the 64 training rows of 'pairs' (4.7%) are dropped because their target is longer"
    )
    assert predicted in caplog.text and any(predicted in warning for warning in report.warnings())
    assert new_tokens(export) == 16
    assert report.overview()[0].rows == [["pairs", 64, 61, 0, 0, ["3 target too long"]]]


def test_noise_never_makes_a_target_too_long(tmp_path, tiny_t5, learnt):
    (tmp_path / "codes.bpe").write_text("#version: 0.2\nr o\nro t</w>\n")
    rows = [(f"red {number}", words(5, "rot") + " .") for number in range(27)]
    bpe = {"subword_model": "codes.bpe", "tgt_subword_alpha": 0.3}
    model = {"base": tiny_t5, "max_length": 10}
    recipe = translator(tmp_path, tiny_t5, rows, transforms=[{"bpe": bpe}], model=model)
    export = export_of(recipe, "train.epochs=2", "tokenizer={mode: replace, type: word}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    assert [tokenizer.decode(ids[-2]) for ids in learnt] == ["."] * 54
    assert len(set(map(len, learnt))) > 1


def test_losing_most_rows_stops_the_run_before_training(tmp_path, tiny_t5):
    model = {"base": tiny_t5, "max_length": 16}
    recipe = translator(tmp_path, tiny_t5, [*SHORT[:4], *long_targets(6, 20)], model=model)
    with pytest.raises(InputError, match=r"6 of the 10 .*\nRaise `model.max_length`.*max_dropped"):
        checked(recipe)
    checked(recipe, "checks.max_dropped=0.6")
    recipe = translator(tmp_path, tiny_t5, long_targets(6, 20), model=model)
    with pytest.raises(InputError, match="6 of the 6 "):
        checked(recipe, "checks.max_dropped=null")


def test_early_stopping_needs_a_validation_row_that_fits(tmp_path, tiny_t5):
    recipe = translator(tmp_path, tiny_t5, SHORT, model={"base": tiny_t5, "max_length": 16})
    valid = write_csv(tmp_path / "valid.csv", long_targets(2, 20), PAIR)
    (warning,) = checked(recipe, f"data.pairs.valid={valid}").warnings()
    assert warning.startswith("2 of the 2 validation rows of 'pairs' (100.0%) are dropped")
    with pytest.raises(InputError, match="No validation row is left"):
        export_of(recipe, f"data.pairs.valid={valid}", "train.early_stopping=1")


@pytest.mark.parametrize("task", ["seq2seq", "causal-lm"])
def test_new_tokens_follow_the_longest_target_of_all_rows(tmp_path, tiny_t5, task):
    rows = [(f"dog {number}", "hund") for number in range(2100)]
    # The sample takes every second row. The most bytes are not the most tokens.
    rows[1], rows[3] = ("cat", words(40, "alt")), ("old", words(35, "katze"))
    recipe = translator(tmp_path, tiny_t5, rows, task=task, train={"steps": 1}, tokenizer=BY_WORD)
    gpt2 = "model={config: {model_type: gpt2, n_embd: 8, n_layer: 1, n_head: 1}}"
    assert 69 <= new_tokens(export_of(recipe, *[gpt2] * (task == "causal-lm"))) <= 72


def test_a_model_without_a_limit_takes_long_rows_whole(tmp_path, tiny_t5, learnt):
    base = tmp_path / "base"
    transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_t5).save_pretrained(base)
    transformers.AutoTokenizer.from_pretrained(tiny_t5, model_max_length=512).save_pretrained(base)
    recipe = translator(tmp_path, base, [*SHORT[:3], *long_targets(1, 600)])
    export = export_of(recipe)
    assert max(map(len, learnt)) == 601 and new_tokens(export) > 601
    assert transformers.AutoTokenizer.from_pretrained(export).model_max_length == 2048
    untuned = Predictor(export, untuned=base)
    untuned.loaded()[0].generation_config.update(max_new_tokens=1, eos_token_id=list(range(99)))
    assert "truncated" not in untuned.predict([words(600)])[0]


def test_a_new_model_gets_the_positions_that_its_rows_need(tmp_path):
    recipe = classifier_recipe(tmp_path, model={"config": TINY_BERT}, tokenizer=BY_WORD)
    write_csv(tmp_path / "rows.csv", [*labelled_rows(9), (words(600), "animal")])
    settings = "holdout=false", "train.steps=1"
    export = export_of(recipe, *settings)
    assert json.loads((export / "config.json").read_text())["max_position_embeddings"] == 1024
    # Windows reach 16 times as far, start and end tokens included.
    answers = load_model(export).predict([words(16 * 1024 - 2), words(16 * 1024 - 1)])
    assert ["truncated" in answer for answer in answers] == [False, True]
    config = export_of(recipe, *settings, "model.max_length=700") / "config.json"
    assert json.loads(config.read_text())["max_position_embeddings"] == 700


def test_a_cpu_takes_long_rows_a_few_at_a_time(tmp_path, monkeypatch):
    shapes, loss = [], TextClassification.loss

    def watched(self, model, batch, smoothing):
        shapes.extend([tuple(batch["input_ids"].shape)] * model.training)
        return loss(self, model, batch, smoothing)

    monkeypatch.setattr(TextClassification, "loss", watched)
    monkeypatch.setenv("CORPUSMILL_DEVICE", "cpu")
    model = {"config": TINY_BERT | {"max_position_embeddings": 2048}}
    recipe = classifier_recipe(tmp_path, model=model, tokenizer=BY_WORD, holdout=False)
    write_csv(tmp_path / "rows.csv", [(words(1500 + n), "ab"[n % 2]) for n in range(4)])
    export_of(recipe, "train.steps=1")
    assert shapes == [(2, 1503), (2, 1505)]


ONE_ROW = {
    "text-classification": {"text": "a dog", "label": "animal"},
    "masked-lm": {"text": "a dog"},
    "token-detection": {"text": "a dog"},
    "token-classification": {"tokens": ["a", "dog"], "tags": ["O", "B-X"]},
    "question-answering": {"question": "a", "context": "a dog", "answers": ["dog"]},
}


@pytest.mark.parametrize("task", ONE_ROW)
def test_a_length_beyond_the_models_positions_is_refused(tmp_path, tiny_bert, task):
    (tmp_path / "rows.jsonl").write_text(json.dumps(ONE_ROW[task]))
    data = {"rows": {"train": "rows.jsonl"}}
    recipe = write_recipe(tmp_path, task=task, data=data, model=tiny_bert, holdout=False)
    checked(recipe, f"model={{base: {tiny_bert}, max_length: 32}}")
    with pytest.raises(InputError, match=r"model.max_length: 33 is more than the 32 tokens"):
        checked(recipe, f"model={{base: {tiny_bert}, max_length: 33}}")


@pytest.mark.parametrize(
    ("task", "config", "most"),
    [
        ("seq2seq", {"model_type": "bart", "max_position_embeddings": 96}, 96),
        ("causal-lm", {"model_type": "gpt2", "n_positions": 96}, 95),
    ],
)
def test_more_new_tokens_than_the_model_can_write_are_refused(tmp_path, task, config, most):
    recipe = translator(tmp_path, None, SHORT, task=task, model={"config": config})
    checked(recipe, "tokenizer.mode=replace", f"evaluate.max_new_tokens={most}")
    with pytest.raises(InputError, match=f"max_new_tokens: {most + 1} is more than the {most} "):
        checked(recipe, "tokenizer.mode=replace", f"evaluate.max_new_tokens={most + 1}")
    with pytest.raises(InputError, match="max_length: 97 is more than the 96 "):
        checked(recipe, "tokenizer.mode=replace", "model.max_length=97")


def test_a_translation_is_flagged_if_its_input_or_output_was_cut(tmp_path, tiny_t5, caplog):
    rows = [(words(n, "cat"), "katze") for n in range(1, 16)] + [("dog", words(6, "hund"))] * 15
    model, train = {"base": tiny_t5, "max_length": 16}, {"steps": 40, "learning_rate": 0.01}
    recipe = translator(tmp_path, tiny_t5, rows, model=model, train=train)
    texts = [words(15, "cat"), words(16, "cat"), "dog"]
    for beams in (1, 2):
        settings = f"evaluate.beams={beams}", "evaluate.max_new_tokens=2"
        assert load_model(export_of(recipe, *settings)).predict(texts) == [
            {"prediction": "katze"},
            {"prediction": "katze", "truncated": True},
            {"prediction": "hund hund", "truncated": True},
        ]
    assert "Rows whose input or output was cut at the token limit: 2." in caplog.messages

    caplog.clear()
    untuned = Predictor(export_of(recipe, *settings), untuned=tiny_t5)
    assert untuned.predict(texts)[1]["truncated"] and "cut" not in caplog.text


def test_an_end_token_that_the_limit_forced_is_no_end(tiny_t5):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_t5)
    model.generation_config.update(forced_eos_token_id=tokenizer.eos_token_id, max_new_tokens=2)
    (answer,) = Seq2Seq({}).predict(
        ModelBundle(TorchRuntime(model), tokenizer, None, 16), pa.table({"source": ["dog"]})
    )
    assert answer.get("truncated")


def test_a_long_source_does_not_raise_the_token_limit_of_its_batch(tiny_t5):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_t5)
    [dog] = tokenizer.encode("dog", add_special_tokens=False)
    # It writes "dog" until the limit stops it.
    model.generation_config.suppress_tokens = [
        n for n in range(model.config.vocab_size) if n != dog
    ]
    bundle, sources = ModelBundle(TorchRuntime(model), tokenizer, None, 512), ["dog", words(180)]
    short, long = Seq2Seq({}).predict(bundle, pa.table({"source": sources}))
    assert len(short["prediction"].split()) == 256 < len(long["prediction"].split())


@pytest.mark.parametrize("kind", ["single", "multi", "regression"])
def test_a_classifier_flags_a_pair_that_is_too_long_together(tmp_path, tiny_bert, kind):
    header = ("text", "text_pair", "label")
    test = [(words(14), words(495), 1), (words(14), words(496), 0)]
    data = {"train": "rows.csv", "test": write_csv(tmp_path / "test.csv", test, header)}
    recipe = classifier_recipe(tmp_path, tiny_bert, data={"things": data}, labels={"kind": kind})
    rows = [(text, "a", n % 2) for n, (text, _) in enumerate(labelled_rows(20))]
    write_csv(tmp_path / "rows.csv", rows, header)
    done = run_until(job_of(recipe, "train.steps=1"), "evaluate")
    pairs = [{"text": text, "text_pair": pair} for text, pair, _ in test]
    answers = load_model(done["finetune"].folder / "model").predict(pairs)
    assert [answer.get("truncated", "absent") for answer in answers] == ["absent", True]
    results = read_results(done["evaluate"].folder)
    assert ["truncated" in result.case.measures for result in results] == [False, True]


def test_the_command_names_the_lines_that_were_cut(tmp_path, tiny_bert):
    export = export_of(classifier_recipe(tmp_path, tiny_bert), "train.steps=1")
    process = corpusmill("predict", export, stdin=f"a dog\n\n{words(600)}\n")
    assert len(process.stdout.splitlines()) == 3
    assert "Truncated: line 3." in process.stderr


def test_held_out_rows_are_measured_as_the_model_gets_them(tmp_path, tiny_t5):
    held_out = [(words(n), "hund") for n in (13, 14, 15, 16)]
    valid = write_csv(tmp_path / "valid.csv", held_out[:2], PAIR)
    test = write_csv(tmp_path / "test.csv", held_out, PAIR)
    prefix = [{"prefix": {"src_prefix": "old red"}}]
    model = {"base": tiny_t5, "max_length": 16}
    recipe = translator(tmp_path, tiny_t5, SHORT, model=model, transforms=prefix)
    report = checked(recipe, f"data.pairs.valid={valid}", f"data.pairs.test={test}")
    assert [warning.partition(", and")[0] for warning in report.warnings()] == [
        "50.0% of the source texts of 'pairs' are longer than 16 tokens in valid (1 of 2)",
        "75.0% of the source texts of 'pairs' are longer than 16 tokens in test (3 of 4)",
    ]
    assert report.overview()[-1].rows == [
        ["pairs", "Rows cut", "0 (0.0%)", "1 (50.0%)", "3 (75.0%)"]
    ]
    assert "3 (75.0%)" in report.html()


def test_editing_test_rows_changes_the_count_and_trains_nothing(tmp_path, tiny_bert, monkeypatch):
    data = {"things": {"train": "rows.csv", "test": "test.csv"}}
    recipe = classifier_recipe(tmp_path, tiny_bert, data=data, holdout=False)

    def training_key(length):
        write_csv(tmp_path / "test.csv", [(words(length), "animal")])
        job = job_of(recipe)
        return FinetuneStep(job).key(run_until(job, "tokenizer")).digest

    before = training_key(510)
    assert checked(recipe).warnings() == []
    monkeypatch.setattr(Builder, "train", lambda *_: pytest.fail("the tokenizer was trained again"))
    assert training_key(511) == before
    (warning,) = checked(recipe).warnings()
    assert warning.startswith("100.0% of the inputs of 'things' are longer than 512 tokens in test")


def test_answers_that_fit_no_window_and_cut_questions_are_counted(tmp_path, tiny_bert):
    rows = [{"question": "a", "context": f"{words(n)} saw", "answers": "saw"} for n in range(1, 10)]
    rows.append({"question": "a", "context": words(20), "answers": words(13)})
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "test.jsonl").write_text(json.dumps(rows[0] | {"question": words(7)}))
    data = {"rows": {"train": "train.jsonl", "test": "test.jsonl"}}
    model = {"base": tiny_bert, "max_length": 12}
    recipe = write_recipe(tmp_path, task="question-answering", data=data, model=model)
    dropped, cut = checked(recipe, "holdout=false").warnings()
    assert dropped.startswith("1 of the 10 training rows of 'rows' (10.0%) are dropped")
    assert cut.startswith("100.0% of the questions of 'rows' are longer than 6 tokens in test")


def test_an_export_that_recorded_an_impossible_length_stays_usable(tmp_path, tiny_bert):
    trained = export_of(classifier_recipe(tmp_path, tiny_bert), "train.steps=1")
    card = shutil.copytree(trained, tmp_path / "old") / "corpusmill" / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"max_length": 2048}))
    recipe = classifier_recipe(tmp_path, tmp_path / "old")
    for setting in ("train=false", "train.steps=1"):
        assert load_model(export_of(recipe, setting)).predict([words(600)])[0]["truncated"]
