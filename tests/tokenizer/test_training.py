import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from corpusmill.tokenizer.export import export_sentencepiece, save_trained
from corpusmill.tokenizer.settings import TokenizerSettings
from corpusmill.tokenizer.training import train_sentencepiece
from corpusmill.tokenizer.words import read_words
from corpusmill.utils.errors import InputError

kinds = pytest.mark.parametrize("kind", ["unigram", "bpe"])


def train(words, specials=(), **settings):
    return train_sentencepiece(words, TokenizerSettings(**settings), specials)


def exported(processor, folder, specials=()):
    save_trained(folder, export_sentencepiece(processor, specials), processor)
    return AutoTokenizer.from_pretrained(folder)


def write_counts(folder, **corpora):
    rows = [
        {"corpus": corpus, "side": "source", "token": token, "count": count}
        for corpus, words in corpora.items()
        for token, count in words.items()
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "counts.parquet")
    return folder / "counts.parquet"


@kinds
@pytest.mark.parametrize("languages", [("en", "de", "fr", "cs"), ("bn",)])
def test_the_export_gives_sentencepieces_ids(kind, languages, corpora, count, tmp_path):
    lines = [line for language in languages for line in corpora[language]]
    spaces = {character for character in "".join(lines) if character.isspace()} - {" "}
    processor = train_sentencepiece(count(lines), TokenizerSettings(type=kind), spaces=spaces)
    reference = sentencepiece.SentencePieceProcessor(model_proto=processor.to_bytes())
    ours = exported(processor, tmp_path)(lines)["input_ids"]
    differing = [(a, b) for a, b in zip(ours, reference.encode(lines), strict=True) if a != b]
    assert len(differing) < len(lines) / 1000
    for a, b in differing:
        assert reference.decode(a) == reference.decode(b)
        assert sum(map(reference.get_score, a)) == sum(map(reference.get_score, b))


@kinds
def test_byte_fallback_writes_any_text(kind, corpora, count, tmp_path):
    options = {"byte_fallback": True, "normalization": "identity"}
    processor = train(count(corpora["en"][:500]), type=kind, size=600, **options)
    tokenizer = exported(processor, tmp_path)
    word = st.text(st.characters(categories=["L", "M", "N", "P"]), min_size=1)

    @given(st.lists(word | st.sampled_from(" \t\n")).map("".join))
    def round_trips(text):
        ids = tokenizer(text)["input_ids"]
        assert tokenizer.decode(ids) == processor.decode_ids(ids) == text

    round_trips()


def test_options_reach_the_model(tmp_path):
    words = {"Year": 500, "2020": 500, "2020s": 50, "ﬁ": 20, "é": 1}
    assert train(words, type="bpe").encode_as_pieces("2020") == ["▁2020"]
    assert train(words, type="bpe", split_digits=True).encode_as_pieces("2020") == [*"▁2020"]
    for rule, expected in [("nmt_nfkc", "Yfi"), ("nmt_nfkc_cf", "yfi"), ("identity", "Yﬁ")]:
        tokenizer = exported(train(words, normalization=rule), tmp_path / rule)
        assert tokenizer.decode(tokenizer("Yﬁ")["input_ids"]) == expected
    assert 0 not in train(words).encode_as_ids("é")
    assert 0 in train(words, character_coverage=0.99).encode_as_ids("é")


def test_specials_are_reserved_in_order(tmp_path):
    specials = ["｟newline｠", "<unk>", "<mask>"]
    processor = train({"one": 3, "two": 2}, specials)
    assert [processor.id_to_piece(n) for n in (3, 4)] == ["｟newline｠", "<mask>"]
    assert 3 in processor.encode_as_ids("one ｟newline｠ two")
    assert 3 in exported(processor, tmp_path, specials)("one ｟newline｠ two")["input_ids"]


@kinds
def test_a_size_out_of_reach(kind):
    assert len(train({"one": 3, "two": 2}, type=kind)) < 30
    with pytest.raises(InputError, match="alone take 9 pieces"):
        train({"one": 3, "two": 2}, type=kind, size=5)
    with pytest.raises(InputError, match="no text"):
        train({}, type=kind)


def test_temperature_gives_a_small_language_its_share(corpora, count, tmp_path):
    small = corpora["bn"][::10]
    counts = write_counts(tmp_path, large=count(corpora["en"]), small=count(small))
    plain, tempered = (
        len(train(read_words(counts, temperature), size=600).encode_as_ids(" ".join(small)))
        for temperature in (1, 5)
    )
    assert tempered < 0.7 * plain


def test_text_without_spaces_trains_within_the_cap_and_loses_no_character(tmp_path):
    draw = random.Random(0)
    alphabet = [chr(0x4E00 + n) for n in range(300)]
    phrases = ["".join(draw.choices(alphabet, k=3)) for _ in range(100)]
    lines = ["".join(draw.choices(phrases, k=10)) + chr(0x6000 + n // 100) for n in range(5000)]
    lines.append("".join(draw.choices(phrases, k=2000)) + "龍")
    words = read_words(write_counts(tmp_path, zh=dict.fromkeys(lines, 1)), max_characters=20_000)
    assert sum(map(len, words)) < 21_000
    ids = train(words, size=500).encode_as_ids("".join(lines))
    assert 0 not in ids
    assert len(ids) < 0.5 * len("".join(lines))
