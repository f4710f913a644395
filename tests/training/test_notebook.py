"""`corpusmill.finetune`, with the pretrained BERT-tiny and t5-small."""

import subprocess
import sys

import datasets
import pandas as pd
import polars as pl
import pytest
import torch
import transformers
from trained_models import hub
from workshop import labelled_rows

from corpusmill import InputError, finetune

PETS = [
    {"text": t, "label": n} for t, n in [("Dogs", 0), ("dog", 0), ("Cats", 1), ("cat", 1)]
] * 100
SHORT = {"epochs": 3}


@pytest.fixture(scope="module")
def bert():
    return hub("google/bert_uncased_L-2_H-128_A-2")


def answer(trained, text):
    return trained.predict([text])[0]["prediction"]


@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame, datasets.Dataset.from_list])
def test_rows_frames_and_datasets_train_alike(bert, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = finetune(bert, form(PETS), train=SHORT)
    (first, high), (second, low) = trained.predict(["cat"])[0]["ranking"]
    assert (first, second) == ("1", "0")
    assert high > low
    model, tokenizer = trained
    assert not model.training
    assert model(**tokenizer("cat", return_tensors="pt").to(model.device)).logits.argmax() == 1
    assert not list(tmp_path.iterdir())


def test_a_loaded_pair_with_validation_metrics_and_an_output_folder(bert, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert)
    pair, before = (
        (model, transformers.AutoTokenizer.from_pretrained(bert)),
        model.classifier.weight.clone(),
    )
    trained = finetune(
        pair,
        PETS,
        valid=PETS[:8],
        metrics=lambda predicted, gold: {"cats": predicted.count("1") / len(gold)},
        output=tmp_path / "out",
        train=SHORT,
    )
    assert (trained.metrics["accuracy"], trained.metrics["cats"]) == (1, 0.5)
    assert torch.equal(model.classifier.weight, before)
    assert transformers.pipeline("text-classification", tmp_path / "out")("cat")[0]["label"] == "1"
    with pytest.raises(InputError, match="not empty"):
        finetune(bert, PETS, output=tmp_path / "out")


def test_one_hot_labels_mean_several_labels(bert):
    rows = [{**row, "label": [1.0 - row["label"], row["label"]]} for row in PETS]
    assert answer(finetune(bert, rows, train=SHORT), "cat") == ["1"]


def test_fractional_labels_mean_raw_values(bert):
    trained = finetune(bert, [{**row, "label": row["label"] + 0.1} for row in PETS], train=SHORT)
    assert answer(trained, "cat") > 0.5 > answer(trained, "dog")


def test_any_label_column_with_gaps_and_a_student(bert):
    rows = [{"words": row["text"], "kind": 7 * row["label"] + 3} for row in PETS]
    options = {"columns": {"text": "words", "label": "kind"}, "train": SHORT}
    teacher = finetune(bert, rows, **options)
    assert teacher.model.config.id2label == {0: "3", 1: "10"}
    assert answer(finetune(bert, rows, model={"teacher": teacher}, **options), "cat") == "10"


def test_t5_learns_a_rewrite_behind_a_prefix():
    pairs = [("Running again", "Sleeping again"), ("Run", "Sleep"), ("running", "sleeping")]
    trained = finetune(
        hub("google-t5/t5-small"),
        [{"source": source, "target": target} for source, target in pairs],
        task="seq2seq",
        transforms=[{"prefix": {"src_prefix": "translate Run to Sleep:"}}],
        train={"epochs": 3, "learning_rate": 1e-3, "warmup": 0},
    )
    assert answer(trained, "run").lower() == "sleep"


def test_a_repeated_call_with_a_cache_resumes(tiny_bert, tmp_path, in_process):
    from corpusmill.training.spec import StoppedError

    rows = [{"text": text, "label": label} for text, label in labelled_rows(100)]
    in_process.stop_at = 7
    with pytest.raises(StoppedError):
        finetune(tiny_bert, rows, cache=tmp_path, train={"steps": 12})
    finetune(tiny_bert, rows, cache=tmp_path, train={"steps": 12})
    assert [event["done"] for event in in_process.events if event["event"] == "start"] == [0, 7]


def test_faults_name_the_cause(tiny_bert):
    with pytest.raises(InputError, match="Did you mean 'text-classification'"):
        finetune(tiny_bert, PETS, task="text-clasification")
    with pytest.raises(InputError, match="must be dicts by column"):
        finetune(tiny_bert, ["a dog", "a cat"])
    with pytest.raises(InputError, match="line 2"):
        finetune(tiny_bert, [PETS[0], {"text": {"a": 1}, "label": 1}])


def test_it_needs_neither_prefect_nor_mlflow(tiny_bert):
    program = f"""
import sys
sys.modules.update(prefect=None, mlflow=None)
import corpusmill
trained = corpusmill.finetune({str(tiny_bert)!r}, {PETS[1::2][:20]}, train={{"steps": 30}})
print(trained.predict(["cat"])[0]["prediction"])
"""
    done = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "1", done.stderr
