"""An erasure in a store in S3, and in this machine's cache of it."""

from byte_search import files_with
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import load_recipe
from corpusmill.flows.forgetting import Erasure
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.store.bucket import Bucket

WORD = "zqxcustomer"


def test_the_text_leaves_the_bucket_and_the_cache(s3_server, prefix, tmp_path, private_home):
    def objects_with_word(name):
        bucket, copy = Bucket(f"s3://{s3_server.bucket}/{prefix}"), tmp_path / name
        copy.mkdir()
        for blob in bucket.list("blobs"):
            bucket.download(blob, copy / blob.removeprefix("blobs/"))
        return files_with(copy, WORD)

    rows = labelled_rows(60)
    data = {"things": {"train": "rows.csv"}}
    recipe = write_recipe(tmp_path, task="text-classification", data=data, holdout=None)
    for now in ([*rows, (f"my dog {WORD}", "animal")], rows):
        write_csv(tmp_path / "rows.csv", now)
        run_until(job_of(recipe), "tokenizer")
    assert objects_with_word("before")
    assert files_with(private_home, WORD)
    erasure = Erasure(load_recipe(recipe))
    erasure.carry_out()
    assert objects_with_word("after") == []
    assert files_with(private_home, WORD) == []
    assert "older object versions" in " ".join(erasure.out_of_reach)
    assert {step.state for step in plan(job_of(recipe))} == {"cached"}
    assert not Erasure(load_recipe(recipe)).has_work
