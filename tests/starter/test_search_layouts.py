"""What `init` makes of queries with documents."""

import pytest
from toy_search import search_pairs, write_beir, write_jsonl
from workshop import write_csv

from corpusmill import InputError

PAIRS = search_pairs(30)
TRIPLES = {pair.query: pair._asdict() | {"negative": [pair.negative]} for pair in PAIRS}


def as_records(text):
    return [{"docid": "7", "title": "", "text": text}]


@pytest.mark.parametrize("task", [None, "reranking"])
@pytest.mark.parametrize(
    "record",
    [
        lambda q, p, n: {"anchor": q, "positive": p, "negative": n},
        lambda q, p, n: {"query": q, "positive": p, "negative_1": n, "negative_2": n},
        lambda q, p, n: {"query": q, "pos": [p], "neg": [n], "prompt": "Find the passage: "},
        lambda q, p, n: {
            "query": q,
            "positive_passages": as_records(p),
            "negative_passages": as_records(n),
        },
    ],
    ids=["triples", "numbered", "flag-embedding", "tevatron"],
)
def test_triples_give_a_search_model(start, tmp_path, record, task):
    started = start(write_jsonl(tmp_path / "a.jsonl", [record(*pair) for pair in PAIRS]), task=task)
    assert started.recipe.task == (task or "embedding")
    assert started.recipe.model.base.startswith("cross-encoder/" if task else "sentence-")
    assert started.rows == list(TRIPLES.values())


@pytest.mark.parametrize(
    ("header", "unasked"),
    [
        (("query", "passage"), "embedding"),
        (("question", "answer"), "causal-lm"),
        (("query", "passage", "label"), "text-classification"),
    ],
)
def test_pairs_that_suit_another_task_too_are_searched_on_request(start, tmp_path, header, unasked):
    rows = [(pair.query, pair.positive, 1) for pair in PAIRS]
    if "label" in header:
        rows += [(pair.query, pair.negative, 0) for pair in PAIRS]
    path = write_csv(tmp_path / "a.csv", [row[: len(header)] for row in rows], header)
    assert start(path).recipe.task == unasked
    pairs = [{"query": pair.query, "positive": pair.positive} for pair in PAIRS]
    assert start(path, task="embedding").rows == pairs


def test_a_beir_folder_gives_the_splits_that_it_has(start, tmp_path):
    started = start(write_beir(tmp_path / "all", 20, 10, 10))
    assert (started.recipe.task, started.corpus.format) == ("embedding", "beir")
    assert list(started.corpus.splits) == ["train", "valid", "test"]
    assert len(started.preview()) == 20
    started = start(write_beir(tmp_path / "one", 0, 0, 40), task="reranking")
    assert (started.recipe.task, list(started.corpus.splits)) == ("reranking", ["train"])
    assert "`train` is test.tsv" in started.comments
    assert len(start(tmp_path / "all/qrels/dev.tsv", settings=["format=beir"]).rows) == 10
    with pytest.raises(InputError, match="only the tasks embedding and reranking"):
        start(tmp_path / "all", task="seq2seq")
