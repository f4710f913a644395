import io
import math
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece as spm
from pydantic import ValidationError
from transforms.running import S, T, draws, noised, pipe, prepared, share, table

from corpusmill.transforms.subwords.marks import CASE_MARKUP
from corpusmill.utils.errors import InputError

C, B, E = CASE_MARKUP
BPE_S, BPE_T = "H@@ ell@@ o world .", "B@@ on@@ j@@ our le mon@@ de ."
SP_S, SP_T = "▁H el lo ▁world ▁.", "▁B on j o ur ▁le ▁m on de ▁."
TIED = " ".join(f"x{letter * count}x" for letter in "0lmnst" for count in (3, 5))
ANOTHER = "Another world ."


@pytest.fixture
def entry(shared_data):
    """A subword transform on the sample models: `bpe`, `sentencepiece`, or either in pyonmttok."""

    def build(kind, **options):
        model = "sample.bpe" if kind.endswith("bpe") else "sample.sp.model"
        options = {"subword_model": str(shared_data / "fixtures" / model), **options}
        if not kind.startswith("onmt"):
            return {kind: options}
        pytest.importorskip("pyonmttok")
        marks = {
            "onmt bpe": {"mode": "space", "joiner_annotate": True},
            "onmt sentencepiece": {"mode": "none", "spacer_annotate": True},
        }
        return {
            "onmt_tokenize": {"subword_type": kind[5:], "onmttok_kwargs": marks[kind], **options}
        }

    return build


@pytest.fixture(scope="module")
def lines(shared_data):
    text = (shared_data / "opennmt-ende/tgt-train.txt").read_text(encoding="utf-8")
    return [*(" ".join(line.split()) for line in text.split("\n")[:1500]), "", "猫 猫猫x <unk> ﬁ"]


@pytest.fixture
def trained(lines, tmp_path):
    def train(**options):
        model = io.BytesIO()
        spm.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:300]), model_writer=model, minloglevel=2, **options
        )
        (tmp_path / "sp.model").write_bytes(model.getvalue())
        return str(tmp_path / "sp.model")

    return train


@pytest.mark.parametrize(
    ("kind", "source", "target"),
    [
        ("bpe", BPE_S, BPE_T),
        ("sentencepiece", SP_S, SP_T),
        ("onmt bpe", BPE_S.replace("@@", "￭"), BPE_T.replace("@@", "￭")),
        ("onmt sentencepiece", SP_S, SP_T),
    ],
)
class TestEverySubwordTransform:
    def test_splits_counts_and_joins(self, entry, kind, source, target):
        chain = pipe(entry(kind))
        chain.prepare(table(source=S))
        result = pickle.loads(pickle.dumps(chain)).prepare(table(source=[S, ""], target=[T, ""]))
        assert result.rows.to_pydict() == {"source": [source, ""], "target": [target, ""]}
        assert result.statistics == [{"words": 7, "subwords": len(f"{source} {target}".split())}]
        assert chain.undo([target, ""]) == [T, ""]
        assert chain.splits_words
        assert not chain.is_random
        assert len(chain.prepare(table(source=[S]).slice(0, 0)).rows) == 0

    def test_leaves_markers_whole(self, entry, kind, source, target):
        affixes = [{"prefix": {"tgt_prefix": "<a> ｟b｠"}}, {"suffix": {"src_suffix": ">>c<<"}}]
        assert prepared([*affixes, entry(kind)], source=S, target=T) == {
            "source": [f"{source} >>c<<"],
            "target": [f"<a> ｟b｠ {target}"],
        }
        assert pipe(*affixes, entry(kind)).undo([f"<a> ｟b｠ {target}", target]) == [T, T]

    def test_samples_by_the_seed_alone(self, entry, kind, source, target):
        sampling = entry(kind, subword_nbest=-1, subword_alpha=0.3)
        chain = pipe({"prefix": {"src_prefix": "<a>"}}, sampling)
        rows = chain.prepare(table(source=[T] * 30)).rows
        assert set(rows["source"].to_pylist()) == {f"<a> {target}"}
        seeds = np.arange(30, dtype=np.uint64)
        texts = chain.noise(rows, seeds).rows["source"].to_pylist()
        assert len(set(texts)) > 10
        assert set(chain.undo(texts)) == {f"<a> {T}"}
        script = (
            "import pickle, sys; chain, rows, seeds = pickle.load(sys.stdin.buffer);"
            "pickle.dump(chain.noise(rows, seeds).rows['source'].to_pylist(), sys.stdout.buffer)"
        )
        job = pickle.dumps((chain, rows.slice(20), seeds[:19:-1].copy()))
        other = subprocess.run([sys.executable, "-c", script], input=job, capture_output=True)
        assert pickle.loads(other.stdout) == texts[:19:-1]

    def test_emits_only_frequent_pieces(self, entry, kind, source, target, tmp_path):
        world = "▁world" if "▁" in source else "world"
        (tmp_path / "pieces").write_text(f"{world}\t5\n", encoding="utf-8")

        def split(threshold):
            options = {"subword_vocab": str(tmp_path / "pieces"), "vocab_threshold": threshold}
            return prepared([entry(kind, **options)], source="Hello world")["source"][0].split()

        assert split(0) == source.split()[:-1]
        assert split(5)[-1] == world
        assert [piece.strip("@￭") for piece in split(6) if piece != "▁"] == list("Helloworld")


def test_full_dropout_gives_characters_and_leaves_evaluation_alone(entry):
    dropout = [entry("bpe", subword_alpha=1)]
    assert prepared(dropout, source=ANOTHER) == {"source": ["A@@ no@@ ther world ."]}
    assert draws(dropout, ANOTHER, 1) == ["A@@ n@@ o@@ t@@ h@@ e@@ r w@@ o@@ r@@ l@@ d ."]
    assert prepared(dropout, source=ANOTHER) == {"source": ["A@@ no@@ ther world ."]}


def test_dropout_skips_a_merge_with_the_given_chance(entry):
    texts = draws([entry("bpe", subword_alpha=0.2)], "of")
    assert share(texts, "o@@ f") == pytest.approx(0.2, abs=0.03)


def test_bpe_agrees_with_pyonmttok_on_real_text(entry, lines):
    ours = prepared([entry("bpe")], source=lines)["source"]
    theirs = prepared([entry("onmt bpe")], source=lines)["source"]
    assert ours == [line.replace("￭", "@@") for line in theirs]


def test_bpe_keeps_white_space(entry):
    assert prepared([entry("bpe")], source="Hello\n\tworld ")["source"] == ["H@@ ell@@ o\n\tworld "]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe"},
        {"model_type": "word"},
        {"byte_fallback": True},
        {"user_defined_symbols": ["猫x"], "split_by_whitespace": False},
    ],
)
def test_sentencepiece_agrees_with_the_library(trained, lines, options):
    model = trained(vocab_size=500, **options)
    expected = spm.SentencePieceProcessor(model).encode(lines, return_type=str)
    found = prepared([{"sentencepiece": {"subword_model": model}}], source=lines)["source"]
    assert found == list(map(" ".join, expected))


@pytest.mark.parametrize(
    "options", [{"model_type": "bpe"}, {"byte_fallback": True}, {"user_defined_symbols": ["猫x"]}]
)
def test_sampled_pieces_spell_the_same_text(trained, lines, options):
    model = trained(vocab_size=500, **options)
    chain = pipe(
        {"sentencepiece": {"subword_model": model, "subword_nbest": -1, "subword_alpha": 0.1}}
    )
    rows = table(target=lines[-40:])
    best = chain.prepare(rows).rows["target"].to_pylist()
    sampled = noised(chain, rows).rows["target"].to_pylist()
    assert sampled != best
    assert chain.undo(sampled) == chain.undo(best)
    assert set(sampled[-1].split()) & {"猫x"} == set(best[-1].split()) & {"猫x"}


@pytest.mark.parametrize(("nbest", "listed"), [(4, 4), (-1, 512)])
def test_splits_are_drawn_in_proportion_to_their_probability(entry, shared_data, nbest, listed):
    sampling = [entry("sentencepiece", subword_nbest=nbest, subword_alpha=0.3)]
    assert prepared(sampling, source=ANOTHER) == {"source": ["▁An other ▁world ▁."]}
    model = spm.SentencePieceProcessor(str(shared_data / "fixtures/sample.sp.model"))
    weights = {
        " ".join(split): math.exp(0.3 * sum(model.get_score(model[piece]) for piece in split))
        for split in model.nbest_encode(ANOTHER, nbest_size=listed, return_type=str)
    }
    counts = Counter(draws(sampling, ANOTHER, 4000))
    assert counts.keys() <= weights.keys()
    for split, weight in weights.items():
        assert counts[split] / 4000 == pytest.approx(weight / sum(weights.values()), abs=0.025)


def test_a_side_without_a_model_is_left_alone(shared_data):
    one_side = {"bpe": {"src_subword_model": str(shared_data / "fixtures/sample.bpe")}}
    assert prepared([one_side], source=S, target=T) == {"source": [BPE_S], "target": [T]}
    assert pipe(one_side).undo(["a@@ b"]) == ["a@@ b"]


def test_invalid_lists_are_errors(entry):
    assert "has no model" in pipe("bpe").errors(["source"])[0]
    assert "split again" in pipe(entry("bpe"), entry("sentencepiece")).errors(["source"])[0]


@pytest.mark.parametrize(
    ("kind", "option", "content", "message"),
    [
        ("bpe", "subword_model", b"a b\n", "line 1: BPE codes start"),
        ("bpe", "subword_model", b"#version: 0.2\na b\nc\n", "line 3: A merge"),
        ("bpe", "subword_model", b"#version: 0.2\n\xe9 b\n", "line 2: This is not UTF-8"),
        ("sentencepiece", "subword_model", b"text", "not a SentencePiece model"),
        ("sentencepiece", "subword_model", b"", "not a SentencePiece model"),
        ("bpe", "subword_vocab", b"a\t1\nb\n", "line 2: Write each line"),
    ],
)
def test_a_bad_file_is_named(entry, tmp_path, kind, option, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepared([entry(kind, vocab_threshold=1, **{option: str(tmp_path / "bad")})], source=S)


def test_case_markup_is_declared_and_undone():
    pytest.importorskip("pyonmttok")
    options = "{'mode': 'aggressive', 'case_markup': True, 'joiner_annotate': True}"
    chain = pipe({"onmt_tokenize": {"onmttok_kwargs": options}})
    [split] = chain.infer(table(target="Hello, BIG world"))["target"].to_pylist()
    assert split == f"{C} hello ￭, {B} big {E} world"
    assert chain.undo([split]) == ["Hello, BIG world"]
    assert chain.specials() == {"source": [C, B, E], "target": [C, B, E]}


@pytest.mark.parametrize(
    "options",
    [
        {"onmttok_kwargs": "dict(mode='space')"},
        {"onmttok_kwargs": {"bpe_model_path": "x"}},
        {"onmttok_kwargs": {"mode": "wild"}},
        {"onmttok_kwargs": {"joiner_anotate": True}},
        {"subword_type": "bpe"},
    ],
)
def test_bad_pyonmttok_options_are_refused_with_the_recipe(options):
    with pytest.raises(ValidationError):
        pipe({"onmt_tokenize": options})


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (
            "however ￭, according to the logs ￭, she is hard ￭-￭ working ￭.",
            {},
            "A ∅ A A A B ∅ A A C ∅ C ∅",
        ),
        (
            f"{C} however ￭, according to the logs ￭, {B} she is hard ￭-￭ working {E} ￭.",
            {},
            "A A ∅ A A A B ∅ A A A C ∅ C C ∅",
        ),
        (
            f"▁how ever , ▁according ▁to ▁the {C} ▁logs , ▁she ▁is ▁ hard - working .",
            {"reversible_tokenization": "spacer"},
            "A A ∅ A A A B B ∅ A A ∅ C ∅ C ∅",
        ),
    ],
)
def test_features_spread_over_subwords(source, options, expected):
    features = [["A A A A B A A C"] * 2, None]
    found = prepared([{"inferfeats": options}], source=[source, S], features=features)
    assert found["features"] == [[expected.replace("∅", "<null>")] * 2, None]


def test_features_follow_the_tokens_as_first_read_through_sampling(entry):
    chain = pipe(entry("onmt bpe", subword_alpha=1), {"inferfeats": {"prior_tokenization": True}})
    rows = table(source="Hello , it", features=[["A B C"]])
    assert chain.infer(rows)["features"].to_pylist() == [["A A A B C"]]
    assert noised(chain, rows).rows["features"].to_pylist() == [["A A A A A B C C"]]


def test_a_marker_has_no_feature(entry):
    entries = [{"prefix": {"src_prefix": "<x>"}}, entry("bpe"), "inferfeats"]
    found = prepared(entries, source="Hello world", features=[["A B"]])
    assert found["features"] == [["<null> A A A B"]]


@pytest.mark.parametrize("name", ["filterfeats", "inferfeats"])
def test_rows_whose_features_do_not_fit_are_dropped(name):
    rows = table(source=["a b", "c d", "e f"], features=[["X Y", "X"], ["X Y", "X Y"], []])
    assert pipe(name).prepare(rows).rows["source"].to_pylist() == ["c d", "e f"]
    assert len(pipe(name).infer(rows)) == 3
    assert pipe(name).prepare(table(source=S)).rows == pa.table({"source": [S]})


def test_word_by_word_splitting_breaks_ties_as_whole_lines_do(shared_data, tmp_path):
    text = (shared_data / "opennmt-ende/tgt-train.txt").read_text(encoding="utf-8")
    real = [" ".join(line.split()) for line in text.split("\n")]
    model = io.BytesIO()
    spm.SentencePieceTrainer.train(
        sentence_iterator=iter(real[:3000]), model_writer=model, vocab_size=2000, minloglevel=2
    )
    (tmp_path / "pieces.model").write_bytes(model.getvalue())
    processor = spm.SentencePieceProcessor(model_proto=model.getvalue())
    lines = real + [f"{line} \u200b {TIED}" for line in real[:1000]]
    expected = [" ".join(pieces) for pieces in processor.encode(lines, return_type=str)]
    alone = " ".join(
        piece for word in TIED.split() for piece in processor.encode(word, return_type=str)
    )
    assert any(not line.endswith(alone) for line in expected[len(real) :])
    splitting = pipe({"sentencepiece": {"subword_model": str(tmp_path / "pieces.model")}})
    assert splitting.infer(pa.table({"source": lines}))["source"].to_pylist() == expected
