import os

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.data import shards
from corpusmill.preprocessing import masks
from corpusmill.steps.ingest import IngestStep
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.utils.errors import RunError
from corpusmill.vocab import summing

SPLITS = ("train", "valid", "test")


def recipe_for(folder, rows, *, test=None, header=("text", "label"), **settings):
    corpus = {"train": write_csv(folder / "rows.csv", rows, header)}
    if test:
        corpus["test"] = write_csv(folder / "test.csv", test)
    return write_recipe(folder, task="text-classification", data={"things": corpus}, **settings)


def texts(recipe, split, *overrides):
    return [row["text"] for row in preview(load_recipe(recipe, overrides), split)]


def splits_of(recipe, *overrides):
    return {text: split for split in SPLITS for text in texts(recipe, split, *overrides)}


def report_of(recipe):
    return run_until(job_of(recipe), "transform")["transform"].read_json("report.json")


def test_a_group_stays_in_one_split(tmp_path):
    rows = [
        (f"{text} {n % 200}", label, n % 200) for n, (text, label) in enumerate(labelled_rows(900))
    ]
    header = ("text", "label", "customer")
    placed = splits_of(recipe_for(tmp_path, rows, header=header, holdout={"group_by": "customer"}))
    assert len({(text.split()[-1], split) for text, split in placed.items()}) == 200
    assert set(placed.values()) == set(SPLITS)


def test_overlap_goes_as_read_and_as_transformed_and_test_rows_stay(tmp_path):
    train = [("same", "a"), ("LOUD", "a"), ("kept", "b"), ("kept", "b"), ("far too long", "b")]
    test = [("same", "b"), ("loud", "a"), ("also far too long", "a"), ("loud", "a")]
    transforms = ["lowercase", "dedupe", {"filtertoolong": {"src_seq_length": 2}}]
    recipe = recipe_for(tmp_path, train, test=test, transforms=transforms, holdout=False)
    assert texts(recipe, "train") == ["kept"]
    assert texts(recipe, "test") == [text for text, _ in test]
    assert texts(recipe, "train", "checks.remove_overlap=false") == ["same", "loud", "kept"]
    account = report_of(recipe)["corpora"]["things"]["splits"]["train"]
    assert [step["dropped"] for step in account["transforms"]] == [0, 1, 1]
    assert [sample["line"] for sample in account["overlap"]["samples"]] == [2, 3]
    assert account["transforms"][1]["samples"][0]["line"] == 5


@pytest.mark.parametrize(("shared", "expected"), [(True, ["x", "y"]), (False, ["x", "x", "y"])])
def test_a_shared_dedupe_looks_across_corpora_and_an_own_one_within(tmp_path, shared, expected):
    own = {} if shared else {"transforms": ["dedupe"]}
    data = {
        name: {"train": write_csv(tmp_path / f"{name}.csv", [(t, "l") for t in name]), **own}
        for name in ("xx", "xyy")
    }
    recipe = write_recipe(
        tmp_path,
        task="text-classification",
        data=data,
        transforms=["dedupe"] * shared,
        holdout=False,
    )
    assert texts(recipe, "train") == expected


def test_nothing_left_says_where_the_rows_went(tmp_path):
    limit = [{"filtertoolong": {"src_seq_length": 1}}]
    recipe = recipe_for(tmp_path, labelled_rows(20), transforms=limit, holdout=False)
    with pytest.raises(InputError, match=r"rows.csv: .*20 were dropped by filtertoolong. Loosen"):
        texts(recipe, "train")


def test_appended_rows_and_a_new_file_cost_only_their_own_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 100)
    rows = labelled_rows(1100)
    recipe = write_recipe(
        tmp_path, task="text-classification", data={"things": {"train": "*.csv"}}, holdout=False
    )

    def shards_after_a_run():
        job = job_of(recipe)
        run_until(job, "vocab")
        kinds = ("ingest-shard", "transform-shard", "count")
        return {len(list((job.store.root / "artifacts" / kind).iterdir())) for kind in kinds}

    write_csv(tmp_path / "b.csv", rows[:1000])
    assert shards_after_a_run() == {10}
    write_csv(tmp_path / "b.csv", rows[:1010])
    assert shards_after_a_run() == {11}
    write_csv(tmp_path / "a.csv", rows[1010:])
    assert shards_after_a_run() == {12}
    assert texts(recipe, "train") == [text for text, _ in rows[1010:] + rows[:1010]]


def test_a_file_that_changes_after_its_key_is_taken_is_not_stored_under_it(tmp_path):
    job = job_of(recipe_for(tmp_path, labelled_rows(5)))
    step = IngestStep(job, "things")
    key = step.key({})
    write_csv(tmp_path / "rows.csv", labelled_rows(6))
    with pytest.raises(RunError, match="changed while it was being read"):
        job.store.ensure(key, lambda folder: step.build(folder, {}))
    assert not os.listdir(job.store.root / "attempts")  # noqa: PTH208
    assert step.run({})[0].read_json("report.json")["train"][0]["rows"] == 6


def test_no_artifact_holds_a_path(tmp_path):
    recipe = recipe_for(tmp_path, labelled_rows(300) * 2, transforms=["dedupe"])
    for artifact in run_until(job_of(recipe), "tokenizer").values():
        for file in artifact.folder.rglob("*.*"):
            assert str(tmp_path.parent).encode() not in file.read_bytes(), file


@given(st.lists(st.integers(0, 25), max_size=8))
def test_shard_bounds_do_not_depend_on_how_a_reader_batches(sizes):
    rows = pa.table({"text": pa.array(map(str, range(sum(sizes))), pa.string())})
    batches = [rows.slice(sum(sizes[:n]), size) for n, size in enumerate(sizes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_ROWS", 10)
        found = list(shards.cut(batches))
    expected = [rows.slice(start, 10) for start in range(0, len(rows), 10)]
    assert found == expected
    assert list(map(shards.digest_rows, found)) == list(map(shards.digest_rows, expected))


def test_a_test_sentence_joined_into_a_document_still_overlaps(tmp_path):
    header = ("source", "target")
    train = write_csv(tmp_path / "train.csv", [(f"s{n}", f"t{n}") for n in range(4)], header)
    test = write_csv(tmp_path / "test.csv", [("s1", "t1")], header)
    data = {"pairs": {"train": train, "test": test}}
    recipe = write_recipe(tmp_path, task="seq2seq", data=data, transforms=["docify"], holdout=False)
    assert [row["source"] for row in preview(load_recipe(recipe), "train")] == ["s2 ｟newline｠ s3"]


def test_a_plug_in_edited_after_its_import_is_refused(tmp_path):
    source = "from corpusmill.transforms import Transform\nclass Same(Transform):\n"
    source += "    def apply(self, rows, context): return rows\n"
    (tmp_path / "edited_later.py").write_text(source)
    recipe = recipe_for(tmp_path, labelled_rows(5), transforms=["edited_later:Same"], holdout=False)
    assert len(texts(recipe, "train")) == 5
    (tmp_path / "edited_later.py").write_text(source + "# now different\n")
    with pytest.raises(InputError, match="changed after it was imported"):
        texts(recipe, "train")


def test_spilling_to_disk_changes_no_row_and_no_word(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 100)
    rows = [(f"{text} w{n % 300}", label) for n, (text, label) in enumerate(labelled_rows(500))]
    rows += rows[::-2]
    recipe = recipe_for(tmp_path, rows, transforms=["dedupe"], holdout=False, vocab={"top_k": 200})
    roomy = run_until(job_of(recipe), "vocab")
    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "cramped"))
    monkeypatch.setattr(masks, "HASHES_IN_MEMORY", 70)
    monkeypatch.setattr(summing, "WORDS_IN_MEMORY", 40)
    cramped = run_until(job_of(recipe), "vocab")
    assert texts(recipe, "train") == [text for text, _ in rows[:500]]
    assert cramped["transform"].digest() == roomy["transform"].digest()
    words = ("source.vocab", "shared.vocab", "report.json")
    assert cramped["vocab"].under(*words) == roomy["vocab"].under(*words)
    assert cramped["vocab"].read_json("report.json")["shared"]["vocabulary"] == 200
