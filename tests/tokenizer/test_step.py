import logging
import os
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from corpusmill.recipe import parse_recipe
from corpusmill.steps.ingest import IngestStep
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.tokenizer import TokenizerStep
from corpusmill.steps.transform import TransformStep
from corpusmill.steps.vocab import VocabStep
from corpusmill.utils.errors import InputError


def run(data, **sections):
    job = resolve_job(parse_recipe({"name": "test", "task": "seq2seq", "data": data, **sections}))
    done = {}
    ingests = [IngestStep(job, name) for name in data]
    for step in [*ingests, TransformStep(job), VocabStep(job), TokenizerStep(job)]:
        done[step.name], _ = step.run({name: done[name] for name in step.needs})
    return step, done["tokenizer"]


def fit(output, side, tokenizer):
    rows = output.read_json("report.json")["fit"]
    (row,) = [row for row in rows if (row["side"], row["tokenizer"]) == (side, tokenizer)]
    return row


@pytest.fixture
def bengali(shared_data):
    options = {"format": "tsv", "header": False, "columns": {"source": 0, "target": 1}}
    return {"tatoeba": {"train": str(shared_data / "tatoeba-eng-ben" / "ben.txt"), **options}}


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "pairs.csv").write_text("source,target\nRun,Sleep\nrunning again,sleeping again\n")
    return {"tiny": {"train": str(tmp_path / "pairs.csv")}}


def test_keep_stops_on_bengali_and_extend_cures_it(bengali, base_folder):
    model = str(base_folder("t5"))
    step, kept = run(bengali, model=model)
    with pytest.raises(InputError, match=r"target tokens of 'tatoeba'.*া.*\n.*mode: extend"):
        step.check(kept)
    assert fit(kept, "target", "base")["round_trip_loss"] > 0.9
    assert fit(kept, "target", "trained")["unknown_rate"] == 0
    assert fit(kept, "source", "model")["unknown_rate"] == 0

    step, same = run(bengali, model=model, checks={"max_unknown": None})
    step.check(same)
    assert same.folder == kept.folder

    step, extended = run(bengali, model=model, tokenizer={"mode": "extend"})
    step.check(extended)
    report = extended.read_json("report.json")
    assert report["added"] == report["size"]["model"] - report["size"]["base"] > 100
    assert fit(extended, "target", "model")["rows_with_unknown"] == 0
    assert fit(extended, "target", "model")["round_trip_loss"] < 0.001


def test_with_keep_the_models_tokenizer_ignores_the_trained_one(tiny, base_folder):
    model = {"base": str(base_folder("t5")), "max_length": 4}
    tiny["tiny"]["transforms"] = [{"prefix": {"src_prefix": "<to_sleep> please:"}}]
    step, first = run(tiny, model=model)
    step.check(first)
    _, second = run(tiny, model=model, tokenizer={"type": "bpe", "size": 1})
    assert first.digest("trained") != second.digest("trained")
    assert first.digest("tokenizer") == second.digest("tokenizer")
    report = first.read_json("report.json")
    assert (report["added"], report["notes"]) == (1, [])
    assert [fit(first, side, "model")["truncated"] for side in ("source", "target")] == [2, 0]


def test_without_a_model_the_product_is_the_trained_tokenizer(tiny, caplog):
    step, output = run(tiny)
    with caplog.at_level(logging.WARNING):
        step.check(output)
    tokenizer = AutoTokenizer.from_pretrained(output.folder / "trained")
    assert "of the 8,000 pieces" in caplog.text
    assert "trained/sentencepiece.model" in output.files
    assert not output.under("tokenizer")
    pieces = (output.folder / "trained" / "pieces.txt").read_text().splitlines()
    assert tokenizer.convert_tokens_to_ids(pieces) == list(range(len(tokenizer)))


def test_your_own_model_is_used_as_it_is(tiny, shared_data, tmp_path):
    toy = shared_data / "fixtures" / "toy.model"
    _, output = run(tiny, tokenizer={"model": str(toy)})
    assert (output.folder / "trained" / "sentencepiece.model").read_bytes() == toy.read_bytes()
    with pytest.raises(InputError, match=r"pairs\.csv: This is not a SentencePiece model"):
        run(tiny, tokenizer={"model": str(tmp_path / "pairs.csv")})


def test_words_outside_the_vocabulary_are_reported(tiny):
    model = {"config": {"model_type": "t5"}}
    by_word = {"mode": "replace", "type": "word"}
    step, output = run(tiny, model=model, tokenizer=by_word, vocab={"min_freq": 2})
    tokenizer = AutoTokenizer.from_pretrained(output.folder / "tokenizer")
    assert tokenizer("Run again")["input_ids"] == [3, 4, 2]
    with pytest.raises(InputError, match=r"66\.7% of the source tokens(.|\n)*vocab.min_freq"):
        step.check(output)


def test_a_base_without_tokenizer_files_is_refused(tiny, base_folder, tmp_path):
    (tmp_path / "config.json").write_bytes((base_folder("t5") / "config.json").read_bytes())
    with pytest.raises(InputError, match="has no tokenizer"):
        run(tiny, model=str(tmp_path))


def test_another_process_and_place_give_the_same_bytes(bengali, base_folder, tmp_path):
    bengali["tatoeba"]["languages"] = {"source": "en_XX", "target": "bn_IN"}
    cases = [
        {"model": str(base_folder("bert")), "tokenizer": {"mode": "extend"}},
        {"model": str(base_folder("gpt2")), "tokenizer": {"mode": "extend"}},
        {"model": {"config": {"model_type": "mbart"}}, "tokenizer": {"mode": "replace"}},
    ]
    script = (
        f"import runpy; run = runpy.run_path({__file__!r})['run']\n"
        f"for case in {cases!r}: print(run({bengali!r}, **case)[1].digest())"
    )
    environment = {**os.environ, "CORPUSMILL_HOME": str(tmp_path), "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    outputs = [run(bengali, **case)[1] for case in cases]
    assert printed.split() == [output.digest() for output in outputs]
    for output in outputs:
        for name in output.files:
            assert str(base_folder("bert").parents[2]).encode() not in (
                (output.folder / name).read_bytes()
            )


def test_the_step_imports_nothing_slow():
    script = "import sys, corpusmill.steps.tokenizer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers", "sentencepiece"} & set(loaded)
