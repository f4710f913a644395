import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from transforms.running import S, T, draws, noised, pipe, prepared, table
from xxhash import xxh3_64_intdigest

from corpusmill.data.hashing import row_hashes
from corpusmill.transforms import TextTransform
from corpusmill.transforms.base import REGISTRY, parse_transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

PLUGINS = """
from corpusmill.transforms import RowTransform, TextTransform, Transform

class Shout(TextTransform):
    mark: str = "!"

    def change(self, text):
        return text + self.mark

    def undo(self, texts, markers):
        return [text.removesuffix(self.mark) for text in texts]

class Coin(RowTransform):
    is_random = True

    def change(self, row, random):
        if row["source"] == "spam":
            return None
        return {"source": random.choice("ht")} if random else row

class Lossy(Transform):
    def apply(self, rows, context):
        return rows.slice(1)

class Unfinished(TextTransform):
    pass
"""
SHORT = {"filtertoolong": {"src_seq_length": 4, "tgt_seq_length": 4}}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    folder = tmp_path / "plugins"
    folder.mkdir()
    (folder / "mine.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(folder)
    yield folder / "mine.py"
    sys.modules.pop("mine", None)


def test_a_drop_is_counted_with_the_row_as_it_stood():
    chain = pipe({"prefix": {"src_prefix": "｟p｠"}}, SHORT, "lowercase")
    rows = table(source=["Hello , world ."] * 5 + ["Hi"], target=[T] * 6, _row=range(6))
    result = chain.prepare(rows)
    assert result.rows.to_pylist() == [{"source": "｟p｠ hi", "target": T.lower(), "_row": 5}]
    assert result.statistics == [{}, {"dropped": 5}, {"changed": 1}]
    assert [len(dropped) for dropped in result.dropped] == [0, 3, 0]
    assert result.dropped[1]["source"][0].as_py() == "｟p｠ Hello , world ."
    assert chain.prepare(rows.slice(5)).statistics[1] == {}
    assert len(chain.infer(rows)) == 6


def test_noise_starts_from_the_text_before_the_first_random_transform():
    entries = [
        "lowercase",
        {"tokenmask": {"tokenmask_temperature": 0}},
        {"suffix": {"src_suffix": "Z"}},
    ]
    assert prepared(entries, source="A B") == {"source": ["a b Z"]}
    assert set(draws(entries, "A B", 50)) == {"a b Z", "<mask> b Z", "a <mask> Z"}


def test_a_filter_after_noise_judges_the_noised_row():
    result = noised(pipe({"bart": {"insert_ratio": 1}}, SHORT), table(source=["a b", "a b c"]))
    assert result.rows["_clean_source"].to_pylist() == ["a b"]
    assert result.statistics[1] == {"dropped": 1}


def test_noise_without_a_random_transform_is_the_identity():
    rows = table(source=S)
    assert pipe("lowercase").noise(rows, np.zeros(1, np.uint64)).rows == rows
    assert pipe("lowercase").fingerprint("noise") == []


@pytest.mark.parametrize("name", REGISTRY.names())
def test_every_transform_pickles_round_trips_and_takes_any_batch(name, request, tmp_path):
    entry = name
    if model := {"bpe": "sample.bpe", "sentencepiece": "sample.sp.model"}.get(name):
        fixtures = request.getfixturevalue("shared_data") / "fixtures"
        entry = {name: {"subword_model": str(fixtures / model)}}
    pair_files = {
        "fuzzymatch": "tm_path",
        "terminology": "termbase_path",
        "inlinetags": "tags_dictionary_path",
    }
    if name in pair_files:
        (tmp_path / "pairs").write_text("world\tmonde\nHello world now\tSalut\n")
        entry = {name: {pair_files[name]: str(tmp_path / "pairs")}}
    if name == "onmt_tokenize":
        pytest.importorskip("pyonmttok")
    transform = parse_transform(entry, Path())
    assert pickle.loads(pickle.dumps(transform)) == transform
    assert transform.entry() == entry
    rows = pa.concat_tables([table(source=[S, " a  b"], target=[T, T])] * 2)
    chain = pipe(entry)
    assert len(noised(chain, rows.slice(0, 0)).rows) == 0
    whole = rows.take([1, 2, 3]).combine_chunks()
    assert noised(chain, rows.slice(1)).rows == noised(chain, whole).rows
    assert len(chain.infer(rows.select(["source"]))) == 4


def test_files_count_by_content_and_entries_hold_absolute_paths(tmp_path):
    for name, merges in {"a": "a b", "moved": "a b", "edited": "b c"}.items():
        (tmp_path / name).write_text(f"#version: 0.2\n{merges}\n")
    a, moved, edited = (
        pipe({"bpe": {"subword_model": name}}, folder=tmp_path) for name in ("a", "moved", "edited")
    )
    assert a.fingerprint("fixed") == moved.fingerprint("fixed") != edited.fingerprint("fixed")
    entry = json.loads(json.dumps(a.transforms[0].entry()))
    assert parse_transform(entry, Path("/elsewhere")) == a.transforms[0]


def test_a_noise_setting_does_not_redo_the_fixed_work():
    low, high = (pipe("normalize", {"bart": {"mask_ratio": ratio}}) for ratio in (0.1, 0.2))
    assert low.fingerprint("fixed") == high.fingerprint("fixed")
    assert low.fingerprint("noise") != high.fingerprint("noise")


@pytest.mark.parametrize(
    ("entries", "roles", "error"),
    [
        (["lowercase"], ["question", "context", "answers"], "answer offsets"),
        (["tokendrop"], ["tokens", "tags"], "the tags"),
        (["prefix"], ["messages"], "needs plain text"),
        (["inferfeats"], ["text"], "needs source"),
        (["docify"], ["text", "label"], "have label"),
        (["dedupe", "docify"], ["text"], "before 'dedupe'"),
        (["tokendrop", "docify"], ["text"], "before 'tokendrop'"),
    ],
)
def test_an_unfit_list_says_why(entries, roles, error):
    [found] = pipe(*entries).errors(roles)
    assert f"'{entries[-1]}'" in found
    assert error in found


@pytest.mark.parametrize("name", ["prefix", "docify"])
def test_a_role_that_the_task_merely_allows_is_judged_on_the_rows(name):
    assert pipe(name).errors(["text", "source", "target", "messages"]) == []
    with pytest.raises(InputError, match="have messages"):
        prepared([name], messages=[[{"role": "user", "content": "Hi"}]])


def test_valid_lists_have_no_errors():
    assert pipe("dedupe", "prefix", "clean").errors(["question", "context", "answers"]) == []
    assert pipe("normalize", "lowercase", "filtertoolong").errors(["tokens", "tags"]) == []


@pytest.mark.parametrize(
    ("entry", "error", "message"),
    [
        ("normalise", InputError, "Did you mean 'normalize'"),
        ("pathlib:Path", InputError, "is not a transform"),
        ("mine:Unfinished", InputError, "lacks the method change"),
        ({"prefix": None, "src_prefix": "x"}, InputError, "not one transform"),
        ({"prefix": {"src_prefx": "x"}}, ValidationError, "Did you mean 'src_prefix'"),
        ({"bpe": {"subword_model": "absent"}}, ValidationError, "There is no file"),
    ],
)
def test_bad_entries(plugins, entry, error, message):
    with pytest.raises(error, match=message):
        pipe(entry)


def test_a_row_plugin_drops_and_draws(plugins):
    assert prepared(["mine:Coin"], source=["spam", "ham"]) == {"source": ["ham"]}
    assert len(pipe("mine:Coin").infer(table(source=["spam"]))) == 1
    assert set(draws(["mine:Coin"], "x", 30)) == {"h", "t"}
    assert draws(["mine:Coin"], "x", 30) == draws(["mine:Coin"], "x", 30)


def test_a_plugin_cannot_lose_rows_uncounted(plugins):
    with pytest.raises(InputError, match=r"context\.keep"):
        prepared(["mine:Lossy"], source=["a", "b"])


def test_editing_a_plugin_changes_the_fingerprint(plugins):
    before = pipe("mine:Shout").fingerprint("fixed")
    plugins.write_text(PLUGINS + "# edited")
    del sys.modules["mine"]
    assert pipe("mine:Shout").fingerprint("fixed") != before


def test_a_saved_pipe_works_without_its_original_files(plugins, tmp_path):
    (plugins.parent / "codes").write_text("#version: 0.2\na b\n")
    entries = [{"mine:Shout": {"mark": "?"}}, SHORT, {"bpe": {"subword_model": "codes"}}, "bart"]
    saved = json.dumps(pipe(*entries, folder=plugins.parent).save(tmp_path / "model"))
    assert str(tmp_path) not in saved
    shutil.rmtree(plugins.parent)
    del sys.modules["mine"]
    moved = (tmp_path / "model").rename(tmp_path / "moved")

    loaded = Pipe.load(json.loads(saved), moved, "corpus")
    assert loaded.names == ["mine:Shout", "bpe"]
    assert loaded.infer(table(source="abc")).to_pydict() == {"source": ["ab@@ c@@ ?"]}
    assert loaded.undo(["x@@ y@@ ?"]) == ["xy"]
    assert len(list(moved.iterdir())) == 2


def test_row_hashes_never_change():
    rows = table(text="é", tokens=[["a", ""]], answers=[[{"text": "x", "start": 7}]], label=[0.5])
    spelled = "2:é2[1:a0:1[7;1:x4602678819172646912."
    assert row_hashes(rows, rows.column_names).tolist() == [xxh3_64_intdigest(spelled.encode())]


TEXT = st.none() | st.text("1:[~", max_size=3)


@given(st.lists(st.tuples(TEXT, st.none() | st.lists(TEXT, max_size=2).map(tuple), TEXT)))
def test_rows_hash_alike_only_when_they_are_alike(values):
    schema = pa.schema({"a": pa.string(), "b": pa.list_(pa.string()), "c": pa.large_string()})
    rows = pa.Table.from_pylist([dict(zip("abc", row, strict=True)) for row in values], schema)
    hashes = row_hashes(rows, "abc").tolist()
    assert len(set(hashes)) == len(set(values))
    assert row_hashes(rows.slice(1), "abc").tolist() == hashes[1:]


def test_an_option_may_be_called_errors():
    class Ascii(TextTransform):
        errors: str = "ignore"

        def change(self, text):
            return text.encode("ascii", self.errors).decode()

    prepared = Pipe([Ascii()], "rows").prepare(pa.table({"text": ["café"]}))
    assert prepared.rows["text"].to_pylist() == ["caf"]
