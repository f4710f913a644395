from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpusmill.utils.errors import InputError
from corpusmill.vocab import Lookup, Vocab, VocabSettings, counting, summing
from corpusmill.vocab.words import Words

QUERY = ["home", "is", "behind", "the", "world", "ahead"]
L = ["home", "IS", "behind", "the", "world", "ahead", "!"]
DATA = pa.table({"text": QUERY})
SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())
TEXTS = st.lists(st.text(SPACES + "ab¡▁猫\u200b\u3001😀\0" * 4))


def from_data(rows=DATA, **settings):
    return Vocab.from_data(rows, VocabSettings(**settings))


@pytest.mark.parametrize("unknown", ["<unk>", ""])
def test_from_a_list(unknown):
    lookup = Lookup(Vocab.from_list(L, specials=["<pad>", unknown]), unknown)
    assert lookup(QUERY).tolist() == [2, 1, 4, 5, 6, 7]


def test_from_data_with_specials():
    lookup = Lookup(from_data(specials=["<pad>", "<unk>"]), "<unk>")
    assert lookup(QUERY).tolist() == [4, 5, 3, 6, 7, 2]


@pytest.mark.parametrize(("asked", "dtype"), [({}, np.int32), ({"dtype": "int64"}, np.int64)])
def test_lookup_keeps_the_shape_and_gives_the_type_asked_for(asked, dtype):
    lookup = Lookup(from_data(), "home", **asked)
    ids = lookup([QUERY[:3], QUERY[3:]])
    assert (ids.tolist(), ids.dtype) == ([[2, 3, 1], [4, 5, 0]], dtype)
    assert lookup("absent").shape == ()


def test_range_then_order_then_top_k_then_specials():
    rows = pa.table({"a": ["x x x x é é Z Z", "b b b once"], "b": ["a a", ""]})
    assert from_data(rows).tokens == ["x", "b", "Z", "a", "é", "once"]
    assert from_data(rows, columns=["b"]).tokens == ["a"]
    vocab = from_data(
        rows, min_freq=2, max_freq=3, top_k=3, specials=["x", "<s>"], special_first=False
    )
    assert vocab.ids == {"b": 0, "Z": 1, "a": 2, "x": 3, "<s>": 4}


def test_an_empty_range_only_warns(caplog):
    assert from_data(min_freq=5, specials=["<s>"]).tokens == ["<s>"]
    assert "min_freq" in caplog.text


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: from_data(top_k=-2), "greater than 0"),
        (lambda: from_data(top_k=0), "greater than 0"),
        (lambda: from_data(min_freq=4, max_freq=1), "above max_freq"),
        (lambda: from_data(min_freq=-1), "greater than or equal"),
        (lambda: from_data(columns=["txt"]), "Did you mean 'text'"),
        (lambda: from_data(pa.table({"n": [1]})), "not text"),
        (lambda: from_data(pa.table({"text": [" "]})), "no words"),
        (lambda: from_data(specials=["world"], top_k=1), "also a word"),
        (lambda: Vocab.from_list(["a", "b", "a"]), "'a' is in the vocabulary twice"),
        (lambda: Vocab.from_list(["a"], specials=["a"]), "twice"),
        (lambda: Vocab({"a": -1}), "from 0"),
        (lambda: Lookup(Vocab.from_list(L), "<unk>"), "not in the vocabulary"),
        (lambda: Lookup(Vocab.from_list(L))(QUERY), "'is' is not in the vocabulary"),
        (lambda: Lookup(Vocab({"a": 300}), dtype=np.int8), "wider"),
        (lambda: Lookup(None), "needs a Vocab"),
    ],
)
def test_errors(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_from_a_mapping():
    assert Lookup(Vocab({"home": 3, "<unk>": 40}), "<unk>")(QUERY[:2]).tolist() == [3, 40]


def test_from_a_file(shared_data, tmp_path):
    assert Vocab.from_file(shared_data / "fixtures/testVocab/words.txt").tokens == QUERY
    path = tmp_path / "words.csv"
    path.write_bytes("\ufeffb,7\r\n\r\na,x\r\nb,1\r\n".encode())
    assert Vocab.from_file(path, delimiter=",", size=2, specials=["<s>"]).tokens == [
        "<s>",
        "b",
        "a",
    ]
    with pytest.raises(InputError, match="line 4: 'b' is in the vocabulary already"):
        Vocab.from_file(path, delimiter=",")


def test_saved_as_token_and_count(tmp_path):
    vocab = from_data(pa.table({"text": ["\ufeff \ufeff \ufeff b a b"]}), specials=["<s>"])
    vocab.save(tmp_path / "v")
    assert (tmp_path / "v").read_bytes().endswith(b"\t3\nb\t2\na\t1\n")
    loaded = Vocab.from_file(tmp_path / "v", specials=["<s>"])
    assert (loaded.ids, loaded.counts) == (vocab.ids, vocab.counts)


@given(TEXTS, st.integers(0, 2))
def test_words_are_those_of_str_split(texts, skipped):
    words = Words.of(pa.array(texts, pa.string())[skipped:])
    assert words.counts.tolist() == [len(text.split()) for text in texts[skipped:]]
    assert words.flat.to_pylist() == " ".join(texts[skipped:]).split()
    assert words.spaced().to_pylist() == [" ".join(text.split()) for text in texts[skipped:]]


@given(st.lists(st.text("abcé\U0001f600\uffff  ", max_size=30), max_size=12), st.integers(1, 9))
def test_counts_add_up_in_order_however_few_fit_in_memory(tmp_path_factory, texts, room):
    scratch = tmp_path_factory.mktemp("scratch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summing, "WORDS_IN_MEMORY", room)
        patch.setattr(summing, "_GROUPS_IN_A_RUN", 3)
        patch.setattr(summing, "_FREQUENT", 3)
        batches = (counting.count_tokens([Words.of(pa.array([text]))]) for text in texts)
        pieces = list(summing.sum_counts(batches, scratch))
    expected = sorted(Counter(" ".join(texts).split()).items(), key=lambda w: (-w[1], w[0]))
    assert [tuple(row.values()) for piece in pieces for row in piece.to_pylist()] == expected
    assert not any(scratch.iterdir())
