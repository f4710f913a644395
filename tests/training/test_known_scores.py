"""With `train: false`, published models get the scores that others have measured for them."""

import gzip
import json
from itertools import islice
from pathlib import Path

import pytest
from trained_models import hub, trained
from workshop import write_recipe

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_distilbert_on_sst2(shared_data):
    hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    _, scores, _ = trained(EXAMPLES / "sst2-baseline.yaml")
    assert scores["metrics"]["accuracy"] == 794 / 872


def test_t5_small_on_multi30k(shared_data, tmp_path):
    for language in ("en", "de"):
        with gzip.open(shared_data / "multi30k" / f"test_2016_flickr.{language}.gz") as file:
            (tmp_path / f"{language}.txt").write_bytes(b"".join(islice(file, 200)))
    recipe = write_recipe(
        tmp_path,
        task="seq2seq",
        data={"captions": {"test": {"source": "en.txt", "target": "de.txt"}}},
        transforms=[{"prefix": {"src_prefix": "translate English to German:"}}],
        model=hub("google-t5/t5-small"),
        train=False,
    )
    _, scores, _ = trained(recipe)
    print(scores["metrics"])
    assert scores["metrics"]["bleu"] == pytest.approx(28.1, abs=0.2)
    assert scores["metrics"]["chrf"] == pytest.approx(58.5, abs=0.2)
    assert scores["signatures"]["bleu"].startswith("nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp")


def test_distilbert_answers_the_xquad_question_that_it_doubts_most(shared_data, tmp_path):
    """On all 1,190, which take minutes, this is the only one where "no answer" ranks first."""
    squad = json.loads((shared_data / "xquad" / "xquad.en.json").read_text())
    rows = [
        {"question": each["question"], "context": paragraph["context"], "answers": each["answers"]}
        for article in squad["data"]
        for paragraph in article["paragraphs"]
        for each in paragraph["qas"]
    ]
    (tmp_path / "rows.jsonl").write_text(json.dumps(rows[530]))
    recipe = write_recipe(
        tmp_path,
        task="question-answering",
        data={"xquad": {"test": "rows.jsonl"}},
        model=hub("distilbert/distilbert-base-cased-distilled-squad"),
        train=False,
    )
    assert trained(recipe)[1]["metrics"]["f1"] == pytest.approx(18 / 23)
