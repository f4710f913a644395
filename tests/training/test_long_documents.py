"""A classifier reads a long row in windows. The tiny model takes 32 tokens, one for each word."""

import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from workshop import FILLERS, TOPICS, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_model
from corpusmill.evaluation.formats import convert
from corpusmill.evaluation.input_summary.measuring import run_model
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.text_classification import long_rows
from corpusmill.objectives.text_classification.telling_windows import TellingWindows
from corpusmill.recipe.champion import Champion
from corpusmill.steps.order import run_until
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.training.teacher import Teacher


def documents(count, seed=0):
    """Only one word tells the class. It is past the first 32 tokens, and before the last 32."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        words, label = draw.choices(FILLERS, k=draw.randint(180, 200)), draw.choice(list(TOPICS))
        words.insert(draw.randint(100, 145), draw.choice(TOPICS[label]))
        rows.append((" ".join(words), label))
    return rows


TEXTS, LABELS = map(list, zip(*documents(30, seed=1), strict=True))
SHORT_WINDOWS = "model.max_length=12", "train.steps=150", "train.learning_rate=0.005"
# Without a softmax, the untrained base takes longer to find the one word.
LONGER = *SHORT_WINDOWS, "train.steps=400"


def trained(folder, base, *overrides, rows=None, header=("text", "label")):
    recipe = write_recipe(
        folder,
        task="text-classification",
        data={"things": {"train": write_csv(folder / "rows.csv", rows or documents(200), header)}},
        model={"base": base},
        train={"steps": 300, "learning_rate": 0.002, "batch_size": 16},
    )
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


def predictions(export, inputs=TEXTS):
    return [answer["prediction"] for answer in load_model(export).predict(inputs)]


def accuracy(export, inputs=TEXTS, labels=LABELS):
    return np.mean([a == b for a, b in zip(predictions(export, inputs), labels, strict=True)])


def without_windows(export, folder):
    """As a release before windows stored it."""
    card = shutil.copytree(export, folder) / "corpusmill" / "card.json"
    content = json.loads(card.read_text())
    del content["facts"]["stride"]
    card.write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def tokenizer(tiny_bert):
    return transformers.AutoTokenizer.from_pretrained(tiny_bert)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("kept") / "export"


@pytest.fixture
def export(kept, tmp_path, tiny_bert):
    return kept if kept.exists() else shutil.copytree(trained(tmp_path, tiny_bert), kept)


def test_a_class_that_shows_only_in_the_middle_is_learnt(export):
    assert accuracy(export) > 0.9
    assert not any("truncated" in answer for answer in load_model(export).predict(TEXTS))


def test_several_labels_are_learnt_from_long_and_short_rows(tmp_path, tiny_bert):
    rows = [*documents(200), *labelled_rows(60)]
    export = trained(tmp_path, tiny_bert, "labels.kind=multi", *LONGER, rows=rows)
    assert accuracy(export, labels=[[label] for label in LABELS]) > 0.8


def test_adapters_learn_new_names_for_the_classes(export, tmp_path):
    rows = [(text, label[::-1]) for text, label in documents(200)]
    tuned = trained(tmp_path, export, "model.lora=true", "train.steps=10", rows=rows)
    assert accuracy(tuned, labels=[label[::-1] for label in LABELS]) > 0.9


def test_a_number_is_learnt_from_the_longer_text_of_a_pair(tmp_path, tiny_bert):
    value = {"animal": 0.5, "fruit": 1.5, "tool": 2.5}
    rows = [("my big", text, value[label]) for text, label in documents(200)]
    header = "text", "text_pair", "label"
    export = trained(
        tmp_path, tiny_bert, "labels.kind=regression", *LONGER, rows=rows, header=header
    )
    found = predictions(export, [{"text": "my big", "text_pair": text} for text in TEXTS])
    assert np.abs(np.subtract(found, [value[label] for label in LABELS])).mean() < 0.3


def test_training_onnx_and_drift_pool_as_predict_does(export, tmp_path):
    predictor, texts = Predictor(export), ["a dog", *TEXTS[:3], "my old saw"]
    bundle, objective = predictor.bundle(), predictor.objective
    logits = objective.logits(bundle, pa.table({"text": texts}))
    examples = long_rows.encode([texts], bundle.tokenizer, 32, objective.task_config["stride"])
    with torch.no_grad():
        batch = long_rows.collate(examples, bundle.tokenizer)
        for kind in ("single", "multi", "regression"):
            expected = long_rows.logits_of(bundle, examples, kind)
            assert np.allclose(long_rows.row_logits(bundle.model, batch, kind), expected, atol=1e-4)
        plain = bundle.model(**bundle.tokenizer(texts[0], return_tensors="pt")).logits
        assert np.allclose(plain, logits[:1], atol=1e-4)
    convert(export, tmp_path / "onnx", "onnx", int8=False)
    onnx = Predictor(tmp_path / "onnx").bundle()
    assert np.allclose(objective.logits(onnx, pa.table({"text": texts})), logits, atol=1e-3)
    measured = run_model(predictor, [{"text": text} for text in TEXTS], "").answers
    assert [answer["prediction"] for answer in measured] == predictions(export)


def test_an_older_export_still_cuts_as_plain_transformers_does(export, tmp_path):
    older = without_windows(export, tmp_path / "older")
    answers = load_model(older).predict(TEXTS)
    assert all(answer["truncated"] for answer in answers)
    plain = transformers.pipeline("text-classification", str(older))(TEXTS, truncation=True)
    assert [answer["prediction"] for answer in answers] == [each["label"] for each in plain]


def test_a_model_that_is_kept_reads_as_it_did_unless_a_stride_is_set(export, tmp_path):
    older = without_windows(export, tmp_path / "older")
    assert accuracy(trained(tmp_path, export, "train=false")) > 0.9
    assert accuracy(trained(tmp_path, older, "train=false")) < 0.7
    assert accuracy(trained(tmp_path, older, "train=false", "model.stride=8")) > 0.9
    with pytest.raises(InputError, match="Windows of 16 tokens cannot share 16"):
        trained(tmp_path, older, "model.max_length=16", "model.stride=16")


def test_a_teacher_reads_as_it_did_when_it_was_scored(export, tmp_path):
    student, rows = ExportConfig.read(export).objective(), pa.table({"text": TEXTS})
    for folder in (export, without_windows(export, tmp_path / "older")):
        logits = Teacher(folder, student, torch.device("cpu"), tmp_path).outputs(rows)
        assert [student.classes()[n] for n in logits.argmax(1)] == predictions(folder)


@settings(max_examples=150, deadline=None)
@given(
    sizes=st.lists(st.integers(0, 12) | st.integers(0, 300), min_size=1, max_size=2),
    max_length=st.integers(4, 20) | st.just(100),
    stride=st.integers(0, 40),
)
def test_windows_fit_and_lose_no_token_unless_the_row_is_flagged(
    tokenizer, sizes, max_length, stride
):
    texts = [[" ".join([word] * size)] for word, size in zip(("dog", "cat"), sizes, strict=False)]
    whole = tokenizer(*texts)["input_ids"][0]
    [example] = long_rows.encode(texts, tokenizer, max_length, stride)
    windows = long_rows.sequences(example)
    assert sum(len(each["input_ids"]) for each in windows) == long_rows.length(example)
    for window in windows:
        tokens = tokenizer.convert_ids_to_tokens(list(map(int, window["input_ids"])))
        assert len(tokens) <= max_length and tokens.count("[SEP]") == len(sizes)
        sides = set(zip(tokens, window["token_type_ids"], strict=True))
        assert not sides & {("dog", 1), ("cat", 0)}
    is_cut = long_rows.CUT in example
    assert is_cut == (list(example["input_ids"]) != whole)
    counted = long_rows.find_overflow(
        list(map(pa.array, texts)), TokenCounter(tokenizer), max_length
    )
    assert counted.cut_inputs.tolist() == [is_cut]
    assert (long_rows.WINDOWS in example) == (len(whole) > max_length)
    if long_rows.WINDOWS in example:
        text, size, _, starts = example[long_rows.WINDOWS]
        assert {at + n for at in starts for n in range(size)} == set(range(text.stop - text.start))


def test_an_epoch_trains_on_few_windows_and_one_has_the_telling_word(tokenizer):
    texts, labels = zip(*documents(200), strict=True)
    examples = long_rows.encode([list(texts)], tokenizer, 32, 8)
    examples = [e | {"label": list(TOPICS).index(y)} for e, y in zip(examples, labels, strict=True)]
    telling, draw = TellingWindows(examples, len(tokenizer)), np.random.default_rng(0)
    for example, label in zip(examples, labels, strict=True):
        wanted = set(tokenizer.convert_tokens_to_ids(TOPICS[label]))
        assert wanted & set(telling.best_and_other(example, draw)[0]["input_ids"])
        windows = long_rows.sequences(telling.draw(example, draw))
        assert len(windows) <= 5 and any(wanted & set(each["input_ids"]) for each in windows)


def test_a_warm_start_learns_a_new_class_and_keeps_the_others(tmp_path, tiny_bert):
    rows = documents(200)
    trained(tmp_path, tiny_bert, *SHORT_WINDOWS, rows=[row for row in rows if row[1] != "tool"])
    champion = run_until(job_of(tmp_path / "recipe.yaml", *SHORT_WINDOWS), "finetune")["finetune"]
    write_csv(tmp_path / "rows.csv", rows)
    job = job_of(tmp_path / "recipe.yaml", *SHORT_WINDOWS, "train.warm_start=champion")
    pinned = Champion(version=1, digest=champion.digest("model"), stored=champion.name)
    warm = run_until(job.model_copy(update={"champion": pinned}), "finetune")["finetune"]
    assert warm.read_json("training.json")["warm_start_version"] == 1
    assert accuracy(warm.folder / "model") > 0.9


def test_a_model_that_trained_on_whole_rows_reads_windows_of_their_length(tokenizer):
    def examples(*lengths):
        return long_rows.encode([[" ".join(["dog"] * n) for n in lengths]], tokenizer, 256, 24)

    assert long_rows.min_stride(examples(*[198] * 19, 1000)) == 100
    assert long_rows.min_stride(examples(*[198] * 17, *[1000] * 3)) == 0


def test_the_export_keeps_and_follows_that_length(tmp_path, tiny_bert, in_process):
    rows = [(" ".join(text.split()[:28]), label) for text, label in documents(60)]
    predictor = Predictor(
        trained(tmp_path, tiny_bert, "model.stride=2", "train.steps=2", rows=rows)
    )
    [example] = predictor.objective._encode_to_answer(
        predictor.bundle(), pa.table({"text": TEXTS[:1]})
    )
    windows = example[long_rows.WINDOWS]
    assert windows.size - windows.step == 15
