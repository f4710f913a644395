"""`train.hard_negatives` adds wrong documents to training rows, and reads nothing held out."""

import numpy as np
import pyarrow as pa
import pytest
from toy_search import DOCUMENTS, search_pairs, search_recipe, write_beir, write_jsonl, write_pairs
from workshop import job_of, write_csv

from corpusmill import InputError
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.preprocessing.passes import mining_sources
from corpusmill.preprocessing.passes.mining import MiningPass
from corpusmill.preprocessing.passes.vector_search import VectorSearch
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until

PLACE_OF = {text: place for (_, place), text in DOCUMENTS.items()}
PAIR = ("query", "positive")


@pytest.fixture
def recipe(tmp_path, search_bert):
    return search_recipe(tmp_path, search_bert, task="reranking")


def prepared(recipe, *changes):
    return run_until(job_of(recipe, *changes), "transform")["transform"]


def rows_of(data, split="train"):
    shards = PreparedData(data).shards(split)
    return pa.concat_tables(read_shard(shard.path) for shard in shards).to_pylist()


def negatives_of(data):
    return {row["query"]: row["negative"] for row in rows_of(data)}


def test_reranking_adds_bm25s_documents_to_the_given_negatives(recipe, tmp_path):
    write_pairs(tmp_path / "pairs.csv", negatives=True)
    data, given = prepared(recipe), {pair.query: pair.negative for pair in search_pairs(500)}
    rows = rows_of(data)
    for row in rows:
        assert row["negative"][0] == given[row["query"]]
        assert len({row["positive"], *row["negative"]}) == 6
        assert {PLACE_OF[text] for text in row["negative"]} == {PLACE_OF[row["positive"]]}
    tables = {table.title: table.rows for table in DataReport(job_of(recipe), data).overview()}
    assert tables["Hard negatives, mined with BM25"] == [["things", len(rows), 4 * len(rows), 0]]
    unmined = prepared(recipe, "train.hard_negatives=0")
    assert unmined.digest("train") != data.digest("train")
    assert unmined.digest("valid", "test", "collection") == data.digest(
        "valid", "test", "collection"
    )


@pytest.mark.parametrize("task", ["reranking", "embedding"])
def test_no_positive_of_the_query_and_no_near_copy_is_mined(recipe, tmp_path, task):
    long = "old red dog stands beside large quiet sofa behind lovely green lamp inside busy garden"
    second, third, copy = "dog inside garden", "plain garden dog", f"{long} today"
    others = [(f"seeking {thing} {place}", text) for (thing, place), text in DOCUMENTS.items()]
    extras = [("need copy", copy), ("need third", third)]
    write_csv(tmp_path / "a.csv", [("puppy garden", long), *extras, *others], PAIR)
    write_csv(tmp_path / "b.csv", [("Puppy, garden?", second)], PAIR)
    write_csv(tmp_path / "c.csv", [("puppy garden", third)], PAIR)
    data = "data={things: {train: [a.csv, b.csv]}, more: {train: c.csv}}"
    settings = data, "holdout=false", f"task={task}", "train.hard_negatives=100"
    shard = PreparedData(prepared(recipe, *settings)).shards("train", "things")[0]
    mined = read_shard(shard.path)["negative"][0].as_py()
    assert mined
    assert set(mined) <= set(DOCUMENTS.values())


def test_held_out_rows_give_no_negatives_and_their_edits_change_no_training_row(recipe, tmp_path):
    rows = [(pair.query, f"{pair.positive} {n}") for n, pair in enumerate(search_pairs(200))]
    rows = [(query, f"{positive} {query}") for query, positive in rows]
    write_csv(tmp_path / "pairs.csv", rows, PAIR)
    data = prepared(recipe)
    held_out = {row["query"] for split in ("valid", "test") for row in rows_of(data, split)}
    mined = {text for texts in negatives_of(data).values() for text in texts}
    assert mined <= {positive for query, positive in rows if query not in held_out}
    edited = [(query, query if query in held_out else positive) for query, positive in rows]
    # The second file has only rows that are held out.
    write_csv(tmp_path / "pairs.csv", edited, PAIR)
    write_csv(tmp_path / "more.csv", [(query, "garden") for query in sorted(held_out)], PAIR)
    after = prepared(recipe, "data.things.train=[pairs.csv, more.csv]")
    assert after.digest("train") == data.digest("train")


def test_a_beir_corpus_is_searched_whole_and_no_test_folder_is_read(recipe, tmp_path):
    write_beir(tmp_path / "beir", train=20)
    other = write_beir(tmp_path / "other")
    data = "data.things={format: beir, train: beir, test: other}"
    before = run_until(job_of(recipe, data), "transform")
    rows = rows_of(before["transform"])
    assert {text for row in rows for text in row["negative"]} - {row["positive"] for row in rows}
    with (other / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"_id": "new", "text": "garden kitchen harbour"}\n')
    (tmp_path / "beir/qrels/dev.tsv").write_text("query-id\tcorpus-id\tscore\nq30\td1\t1\n")
    assert run_until(job_of(recipe, data), "mine")["mine things"].name == before["mine things"].name


def test_mined_negatives_are_stored_redacted(recipe, tmp_path):
    folder = write_beir(tmp_path / "beir", train=20)
    documents = [{"_id": f"d{n}", "text": t} for n, t in enumerate(DOCUMENTS.values())]
    secret = {"_id": "x", "text": "garden kitchen harbour forest market school ann@example.com"}
    write_jsonl(folder / "corpus.jsonl", [*documents, secret])
    settings = "data.things={format: beir, train: beir}", "train.hard_negatives=20"
    done = run_until(job_of(recipe, *settings, "transforms=[redact]"), "transform")
    stored = [read_shard(done["mine things"].fetch(name)) for name in done["mine things"].files]
    for text in (str(rows_of(done["transform"])), str([each.to_pylist() for each in stored])):
        assert "forest market school" in text
        assert "ann@" not in text


def test_embedding_mines_the_best_documents_that_score_clearly_below_the_positive(
    tmp_path, search_bert, monkeypatch
):
    from sentence_transformers import SentenceTransformer

    monkeypatch.setattr(mining_sources, "_SHARD_DOCUMENTS", 7)
    recipe = search_recipe(tmp_path, search_bert, train={"hard_negatives": 3}, holdout=False)
    rows = rows_of(prepared(recipe, "model.prompts={query: 'find '}"))
    peer = SentenceTransformer(str(search_bert), device="cpu")
    documents = sorted({row["positive"] for row in rows})
    queries = peer.encode([row["query"] for row in rows], prompt="find ")
    for row, scores in zip(rows, peer.similarity(queries, peer.encode(documents)), strict=True):
        by_text = dict(zip(documents, scores.tolist(), strict=True))
        below = [score for score in by_text.values() if score < 0.95 * by_text[row["positive"]]]
        mined = sorted((by_text[text] for text in row["negative"]), reverse=True)
        np.testing.assert_allclose(mined, sorted(below, reverse=True)[:3], atol=1e-5)
    assert sum(len(row["negative"]) == 3 for row in rows) > 50


def test_an_interrupted_pass_keeps_its_chunks_and_vectors(tmp_path, search_bert, monkeypatch):
    monkeypatch.setattr(MiningPass, "chunk_rows", 200)
    recipe = search_recipe(tmp_path, search_bert, train={"hard_negatives": 3}, holdout=False)
    embed, embedded = VectorSearch._embed, []

    def fail_in_the_second_chunk(self, rows):
        embedded.append((*rows.column_names, len(rows)))
        if len(embedded) == 3:
            raise KeyboardInterrupt
        return embed(self, rows)

    monkeypatch.setattr(VectorSearch, "_embed", fail_in_the_second_chunk)
    with pytest.raises(KeyboardInterrupt):
        prepared(recipe)
    prepared(recipe)
    documents = len({pair.positive for pair in search_pairs(500)})
    assert embedded == [("positive", documents), *[("query", 200)] * 3, ("query", 100)]


def test_only_search_tasks_take_the_setting(recipe):
    with pytest.raises(InputError, match=r"train\.hard_negatives: seq2seq does not take"):
        job_of(recipe, "task=seq2seq", "train.hard_negatives=2")
