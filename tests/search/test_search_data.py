"""What the data steps make of queries and documents."""

import json

import numpy as np
import pyarrow as pa
import pytest
from byte_search import files_with
from toy_search import DOCUMENTS, search_pairs, write_beir, write_jsonl, write_pairs
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.data.prepared import COLLECTION, PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.flows.forgetting import Erasure
from corpusmill.report import DataReport
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.store import Store

BEIR = {"format": "beir", "train": "beir"}
TRIPLE = ("query", "positive", "negative")


def recipe_for(folder, corpus, **settings):
    return write_recipe(folder, task="embedding", data={"c": corpus}, **settings)


def prepare(recipe):
    return run_until(job_of(recipe), "transform", check=True)["transform"]


def column(data, split, role):
    shards = PreparedData(data).shards(split)
    return [cell for shard in shards for cell in read_shard(shard.path)[role].to_pylist()]


def append(path, record):
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def test_a_query_is_held_out_with_all_its_positives(tmp_path):
    pairs = search_pairs(100)
    records = [{"query": query, "pos": documents} for query, *documents in pairs]
    write_jsonl(tmp_path / "a.jsonl", records)
    recipe = recipe_for(tmp_path, {"train": "a.jsonl"})
    data = prepare(recipe)
    splits = [column(data, split, "query") for split in ("train", "valid", "test")]
    assert all(queries and len(queries) == 2 * len(set(queries)) for queries in splits)
    assert sum(len(set(queries)) for queries in splits) == 100
    assert set(column(data, "train", "positive")) & set(column(data, "test", "positive"))
    report = DataReport(job_of(recipe), data)
    documents = len({document for _, *own in pairs for document in own})
    row = ["c", "test", len(set(splits[2])), "2.00 (at most 2)", 0, documents]
    assert row in report.overview()[1].rows
    assert report.warnings() == []
    assert "Conflicting" not in report.markdown()


def test_a_query_in_the_files_of_several_splits_stays_in_one(tmp_path):
    files = {"train": "abcd", "valid": "cde", "test": "d"}
    for split, queries in files.items():
        write_csv(tmp_path / f"{split}.csv", [(q, f"for {split}") for q in queries], TRIPLE[:2])
    data = prepare(recipe_for(tmp_path, {split: f"{split}.csv" for split in files}))
    assert ["".join(column(data, split, "query")) for split in files] == ["ab", "ce", "d"]


def test_the_collection_has_each_document_once_whatever_the_files_look_like(tmp_path):
    write_beir(tmp_path / "beir", train=20, dev=0, test=10)
    append(tmp_path / "beir/corpus.jsonl", {"_id": "empty", "text": " "})
    append(tmp_path / "beir/corpus.jsonl", {"_id": "again", "text": DOCUMENTS["dog", "garden"]})
    recipe = recipe_for(tmp_path, BEIR, transforms=[{"filtertoolong": {"tgt_seq_length": 7}}])
    from_beir = prepare(recipe)
    assert sorted(column(from_beir, COLLECTION, "positive")) == sorted(DOCUMENTS.values())
    warnings = DataReport(job_of(recipe), from_beir).warnings()
    assert "The collection of 'c' leaves out 1 empty document." in warnings
    first, *others = reversed(DOCUMENTS.values())
    write_jsonl(tmp_path / "train.jsonl", [{"query": "q", "pos": first}])
    write_jsonl(tmp_path / "test.jsonl", [{"query": "r", "pos": first, "neg": others}])
    from_tables = prepare(recipe_for(tmp_path, {"train": "train.jsonl", "test": "test.jsonl"}))
    assert from_tables.digest(COLLECTION) == from_beir.digest(COLLECTION)


@pytest.mark.parametrize("name", ["corpus.jsonl", "queries.jsonl", "qrels/test.tsv"])
def test_plan_sees_a_change_in_any_file_of_a_folder(tmp_path, name):
    write_beir(tmp_path / "beir", train=20, dev=0, test=10)
    recipe = recipe_for(tmp_path, BEIR)
    before = prepare(recipe)
    assert plan(job_of(recipe))[0].state == "cached"
    with (tmp_path / "beir" / name).open("a") as file:
        file.write("q29\td0\t2\n" if "qrels" in name else '{"_id": "new", "text": "new"}\n')
    step = plan(job_of(recipe))[0]
    assert step.state != "cached"
    assert name.rpartition("/")[2] in str(step)
    assert prepare(recipe).digest("train") == before.digest("train")


def test_negatives_are_transformed_like_positives_and_drop_no_row(tmp_path):
    rows = [("Q", "P", "N  is very long"), ("Q", "p", "n is very long"), ("Q", "P", "M")]
    write_csv(tmp_path / "a.csv", [*rows, ("R", "P is very long", "")], TRIPLE)
    transforms = [
        *("normalize", "lowercase", "dedupe"),
        {"filtertoolong": {"tgt_seq_length": 2}},
        {"prefix": {"src_prefix": "ask:", "tgt_prefix": "doc:"}},
    ]
    recipe = recipe_for(tmp_path, {"train": "a.csv"}, holdout=False, transforms=transforms)
    assert list(preview(load_recipe(recipe), "train")) == [
        {"query": "ask: q", "positive": "doc: p", "negative": ["doc: n is very long"]},
        {"query": "ask: q", "positive": "doc: p", "negative": ["doc: m"]},
    ]


def test_negatives_get_the_noise_of_their_rows_positive(tmp_path):
    transforms = [{"tokendrop": {"tokendrop_temperature": 0.1}}]
    transforms += [{"uppercase": {"upper_corpus_ratio": 0.5}}]
    pipe = load_recipe(recipe_for(tmp_path, {"train": "a.csv"}, transforms=transforms)).pipe("c")
    texts = list(DOCUMENTS.values())
    negatives = [[text] * (number % 3) for number, text in enumerate(texts)]
    rows = pipe.prepare(pa.table({"query": texts, "positive": texts, "negative": negatives})).rows
    assert rows["negative"].to_pylist() == negatives
    noised = pipe.noise(rows, np.arange(len(texts))).rows.to_pylist()
    assert sum(row["positive"] not in texts for row in noised) > 30
    for number, row in enumerate(noised):
        assert row["negative"] == [row["positive"]] * (number % 3)


def test_only_the_ingested_copy_has_what_redact_replaces(tmp_path, private_home):
    address = "zqxcustomer@example.org"
    write_beir(tmp_path / "beir", train=20, dev=0, test=0)
    append(tmp_path / "beir/corpus.jsonl", {"_id": "mail", "text": f"unjudged {address}"})
    rows = [(query, f"right {address}", f"wrong {address}") for query, *_ in search_pairs(60, 1)]
    write_csv(tmp_path / "a.csv", rows, TRIPLE)
    data = {"c": BEIR, "d": {"train": "a.csv"}}
    recipe = write_recipe(tmp_path, task="embedding", data=data, transforms=["redact"])
    prepared = run_until(job_of(recipe), "vocab")["transform"]
    holders = [str(file) for file in files_with(private_home, "zqxcustomer")]
    assert holders
    assert all("artifacts/ingest" in file for file in holders)
    documents = set(column(prepared, COLLECTION, "positive"))
    assert set(column(prepared, "test", "positive")) <= documents
    assert len(documents) == len(DOCUMENTS) + 3


@pytest.mark.parametrize("collected", [False, True])
def test_a_document_that_left_the_corpus_file_is_erased(tmp_path, private_home, collected):
    corpus = write_beir(tmp_path / "beir", train=20, dev=0, test=10) / "corpus.jsonl"
    clean = corpus.read_text()
    append(corpus, {"_id": "secret", "text": "about zqxcustomer"})
    recipe = recipe_for(tmp_path, BEIR)
    prepare(recipe)
    collect_garbage(Store.from_environment())
    assert [step.state for step in plan(job_of(recipe))[:2]] == ["cached", "cached"]
    assert not Erasure(load_recipe(recipe)).has_work
    corpus.write_text(clean)
    for number in range(2 if collected else 0):
        append(corpus, {"_id": f"new{number}", "text": f"new {number}"})
        prepare(recipe)
        collect_garbage(Store.from_environment())
    erasure = Erasure(load_recipe(recipe))
    assert erasure.plan.rows == 1
    erasure.carry_out()
    assert files_with(private_home, "zqxcustomer") == []


def test_a_model_is_erased_with_a_document_that_it_learnt(tmp_path, search_bert, in_process):
    def erases_the_model(pairs):
        write_csv(tmp_path / "a.csv", pairs, TRIPLE)
        return any("/weights/" in path for path in Erasure(load_recipe(recipe)).plan.stored)

    pairs = search_pairs(20)
    second_positive = (pairs[0].query, "old dog", "")
    write_csv(tmp_path / "a.csv", [*pairs, second_positive], TRIPLE)
    write_csv(tmp_path / "test.csv", search_pairs(20, seed=1), TRIPLE)
    corpus = {"train": "a.csv", "test": "test.csv"}
    recipe = recipe_for(tmp_path, corpus, model=str(search_bert), train={"steps": 1}, holdout=False)
    run_until(job_of(recipe), "finetune")
    write_csv(tmp_path / "test.csv", search_pairs(19, seed=1), TRIPLE)
    assert not erases_the_model([*pairs, second_positive])
    assert erases_the_model(pairs)
    assert erases_the_model([pairs[0]._replace(negative=""), *pairs[1:], second_positive])


def test_words_of_negatives_are_counted_and_long_documents_reported(tmp_path, search_bert):
    write_csv(tmp_path / "train.csv", [("puppy", "dog", "cat")], TRIPLE)
    write_csv(tmp_path / "test.csv", [("kitten", "cat", "old " * 40)], TRIPLE)
    corpus = {"train": "train.csv", "test": "test.csv"}
    job = job_of(recipe_for(tmp_path, corpus, model=str(search_bert)))
    made = run_until(job, "tokenizer")
    assert made["vocab"].read_json("report.json")["target"]["distinct_words"] == 2
    warnings = DataReport(job, made["transform"], made["vocab"], made["tokenizer"]).warnings()
    assert any("documents of 'c'" in each and "(1 of 3)" in each for each in warnings)


@pytest.mark.parametrize("transform", ["docify", {"similarity": {"model": "m", "min": 0.5}}])
def test_a_transform_for_translations_is_refused(tmp_path, transform):
    write_pairs(tmp_path / "a.csv", 5)
    with pytest.raises(InputError, match="transforms"):
        load_recipe(recipe_for(tmp_path, {"train": "a.csv"}, transforms=[transform]))
