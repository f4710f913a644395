import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from transforms.running import VOCAB, S, T, draws, noised, pipe, prepared, share, table

from corpusmill.transforms.subwords.marks import word_starts
from corpusmill.vocab import Vocab

NOISES = ["switchout", "tokendrop", "tokenmask"]
FIVE = "a b c d e"
ALL_OF_BART = {
    "permute_sent_ratio": 0.7,
    "mask_ratio": 0.4,
    "mask_length": "span-poisson",
    "poisson_lambda": 0.7,
    "random_ratio": 0.3,
    "insert_ratio": 0.2,
    "rotate_ratio": 0.5,
}
TEXTS = st.lists(st.text("ab.￭▁@é \n\xa0", max_size=30), min_size=1, max_size=6)


def at(name, temperature):
    return {name: {f"{name}_temperature": temperature}}


def bart(source, times=300, **options):
    return [text.split() for text in draws([{"bart": options}], source, times)]


@pytest.mark.parametrize("entry", [*(at(name, 0.1) for name in NOISES), {"bart": ALL_OF_BART}])
def test_evaluation_has_no_noise(entry):
    assert prepared([entry], source=S, target=T) == {"source": [S], "target": [T]}
    assert pipe(entry).infer(table(source=S))["source"].to_pylist() == [S]


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("temperature", [0, 0.1, 1])
def test_the_number_of_tokens_hit_falls_off_exponentially(name, temperature):
    texts = draws([at(name, temperature)], "a b c d", 8000)
    hits = [len(set("abcd") - set(text.split())) for text in texts]
    weights = [math.exp(-temperature * k) for k in range(4)]
    for k, weight in enumerate(weights):
        assert share(hits, k) == pytest.approx(weight / sum(weights), abs=0.02)
    assert max(hits) == 3
    missing = Counter(word for text in texts for word in set("abcd") - set(text.split()))
    assert max(missing.values()) < 1.15 * min(missing.values())


@pytest.mark.parametrize(
    ("name", "target_intact", "counted"),
    [
        ("switchout", 0.289, "tokens_changed"),
        ("tokendrop", 0.289, "tokens_dropped"),
        ("tokenmask", 1, "tokens_masked"),
    ],
)
def test_sides_are_hit_independently_and_counted(name, target_intact, counted):
    result = noised(pipe(at(name, 0.1)), table(source=[T] * 6000, target=[T] * 6000))
    sources, targets = (result.rows[role].to_pylist() for role in ("source", "target"))
    assert share(targets, T) == pytest.approx(target_intact, abs=0.02)
    both = share(list(zip(sources, targets, strict=True)), (T, T))
    assert both == pytest.approx(0.289 * target_intact, abs=0.02)
    hits = sum(len(set(T.split()) - set(text.split())) for text in sources + targets)
    assert result.statistics[0].keys() == {"tokens", counted}
    assert result.statistics[0][counted] == hits


def test_switchout_draws_another_word_uniformly_and_never_a_special():
    words = Counter(" ".join(draws([at("switchout", 0)], "v1 v1", 6000)).split())
    assert words.keys() == {"v0", "v1", "v2", "v3"}
    assert [words[word] for word in ("v0", "v2", "v3")] == pytest.approx([1000] * 3, rel=0.1)


def test_switchout_ends_on_a_vocabulary_of_one_word():
    texts = draws([at("switchout", 0)], "x x", 50, Vocab.from_list(["x"], specials=["<s>"]))
    assert set(texts) == {"x x"}


def test_each_side_draws_from_its_own_vocabulary():
    vocab = Vocab.from_list(["en", "de"])
    vocab.sides = {"source": Vocab.from_list(["en"]), "target": Vocab.from_list(["de"])}
    rows = table(source=["a a"] * 50, target=["a a"] * 50)
    rows = noised(pipe(at("switchout", 0), vocab=vocab), rows).rows
    assert set(" ".join(rows["source"].to_pylist()).split()) == {"a", "en"}
    assert set(" ".join(rows["target"].to_pylist()).split()) == {"a", "de"}


@pytest.mark.parametrize("name", ["switchout", "bart"])
def test_training_without_a_vocabulary_is_refused_but_counting_is_not(name):
    chain = pipe(name, vocab=None)
    rows = chain.prepare(table(source=S)).rows
    with pytest.raises(ValueError, match="needs a vocabulary"):
        chain.noise(rows, np.zeros(1, np.uint64))


@pytest.mark.parametrize("name", ["tokenmask", "bart"])
def test_the_mask_is_a_source_special(name):
    assert pipe(name).specials() == {"source": ["<mask>"], "target": []}


def test_white_space_that_noise_does_not_touch_stays():
    assert set(draws([at("tokenmask", 0)], " a\n\nb\t", 50)) == {
        " a\n\nb\t",
        " <mask>\n\nb\t",
        " a\n\n<mask>\t",
    }


@pytest.mark.parametrize("entry", [*(at(name, 0) for name in NOISES), {"bart": ALL_OF_BART}])
class TestEveryNoise:
    def test_empty_texts_pass(self, entry):
        assert set(draws([entry], "", 20)) == {""}
        assert len(noised(pipe(entry), table(source=pa.array([], pa.string()))).rows) == 0

    def test_markers_at_the_ends_are_spared(self, entry):
        affixes = [{"prefix": {"src_prefix": "<a> <b>"}}, {"suffix": {"src_suffix": "<z>"}}]
        texts = draws([*affixes, entry], FIVE, 200)
        assert len(set(texts)) > 5
        assert all(text.startswith("<a> <b> ") and text.endswith(" <z>") for text in texts)

    @given(texts=TEXTS)
    def test_a_row_does_not_depend_on_its_batch(self, entry, texts):
        chain = pipe(entry)
        rows = chain.prepare(table(source=texts)).rows
        seeds = np.arange(len(texts), dtype=np.uint64)
        alone = [chain.noise(rows.slice(i, 1), seeds[i : i + 1]).rows for i in range(len(texts))]
        assert chain.noise(rows, seeds).rows.equals(pa.concat_tables(alone))


@given(TEXTS)
def test_bart_with_no_ratios_changes_nothing(texts):
    assert noised(pipe("bart"), table(source=texts)).rows["source"].to_pylist() == texts


@pytest.mark.parametrize("stop", [".", "▁.", "￭.", "? !"])
def test_bart_swaps_two_of_four_sentences_half_the_time(stop):
    mark = "▁" if "▁" in stop else ""
    sentences = [f"{mark}s{n} {mark}x {stop}".split() for n in range(4)]
    size, moved = len(sentences[0]), []
    for tokens in bart(" ".join(map(" ".join, sentences)), 2000, permute_sent_ratio=0.5):
        found = [tokens[start : start + size] for start in range(0, 4 * size, size)]
        assert sorted(found) == sentences
        moved.append(sum(a != b for a, b in zip(found, sentences, strict=True)))
    assert set(moved) == {0, 2}
    assert share(moved, 0) == pytest.approx(0.5, abs=0.04)


def test_bart_finds_sentences_in_raw_text_and_at_the_end_of_input():
    texts = draws([{"bart": {"permute_sent_ratio": 1}}], "It is 3.5 m. No stop", 50)
    assert set(texts) == {"It is 3.5 m. No stop", "No stop It is 3.5 m."}


def test_bart_rotates_by_any_offset_but_none():
    assert set(map("".join, bart(FIVE, rotate_ratio=1))) == {"bcdea", "cdeab", "deabc", "eabcd"}
    assert share(bart(FIVE, 2000, rotate_ratio=0.3), FIVE.split()) == pytest.approx(0.7, abs=0.04)


def test_bart_inserts_masks_and_words_anywhere():
    results = bart(FIVE, insert_ratio=0.5, random_ratio=0.3)
    for tokens in results:
        assert len(tokens) == 8
        assert tokens.count("<mask>") == 2
        assert sum(token in VOCAB.words.to_pylist() for token in tokens) == 1
        assert [token for token in tokens if len(token) == 1] == FIVE.split()
    assert {n for tokens in results for n, t in enumerate(tokens) if t[0] == "v"} == set(range(8))


@pytest.mark.parametrize(("replace_length", "size", "masks"), [(0, 2, 0), (1, 5, 3)])
def test_bart_masks_subwords(replace_length, size, masks):
    results = bart(FIVE, mask_ratio=0.5, replace_length=replace_length)
    assert {(len(tokens), tokens.count("<mask>")) for tokens in results} == {(size, masks)}
    assert len(set(map(tuple, results))) == 10


def test_bart_takes_an_exact_ceiling():
    assert {tokens.count("<mask>") for tokens in bart("w " * 100, 5, mask_ratio=0.07)} == {7}


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        ("H￭ ell￭ o wor￭ ld .", [0, 3, 5]),
        ("H￭ ell￭ o world . An￭ other !", [0, 3, 4, 5, 7]),
        ("H@@ ell@@ o wor@@ ld", [0, 3]),
        ("H ello ▁wor ld ▁.", [0, 2, 4]),
        ("￭a b ￭c d￭", [0, 1, 3]),
    ],
)
def test_word_starts(text, starts):
    tokens = text.split()
    found = word_starts(pa.array(tokens * 2), np.array([len(tokens)] * 2))
    assert np.flatnonzero(found).tolist() == starts + [start + len(tokens) for start in starts]


def test_bart_masks_whole_words():
    options = {"mask_ratio": 0.5, "mask_length": "word"}
    assert set(map(" ".join, bart("H￭ ell￭ o wor￭ ld .", **options))) == {
        "<mask> <mask> .",
        "<mask> wor￭ ld <mask>",
        "H￭ ell￭ o <mask> <mask>",
    }
    each = bart("H￭ ell￭ o wor￭ ld .", replace_length=-1, **options)
    assert {(len(tokens), tokens.count("<mask>")) for tokens in each} == {(6, 3), (6, 4), (6, 5)}
    last = bart("a wor@@ ld", replace_length=-1, **options)
    assert set(map(" ".join, last)) == {"<mask> wor@@ ld", "a <mask> <mask>"}


def test_bart_makes_a_whole_unit_random_words_at_the_given_rate():
    options = {"mask_ratio": 1, "mask_length": "word", "replace_length": -1, "random_ratio": 0.3}
    masks = [tokens.count("<mask>") for tokens in bart("a￭ b￭ c", 2000, **options)]
    assert set(masks) == {0, 3}
    assert share(masks, 0) == pytest.approx(0.3, abs=0.04)


def test_bart_spans_match_a_plain_simulation():
    random, expected = np.random.default_rng(0), []
    for _ in range(3000):
        lengths = []
        while sum(lengths) < 12:
            lengths.append(min(random.poisson(1.5), 12 - sum(lengths)))
        spans = [length for length in lengths if length]
        starts = random.choice(40, len(spans), replace=False)
        covered = {n for s, k in zip(starts, spans, strict=True) for n in range(s, min(s + k, 40))}
        expected.append((len(lengths), len(covered)))
    options = {"mask_ratio": 0.3, "mask_length": "span-poisson", "poisson_lambda": 1.5}
    results = bart("w " * 40, 3000, **options)
    found = [(tokens.count("<mask>"), 40 - tokens.count("w")) for tokens in results]
    assert np.mean(found, axis=0) == pytest.approx(np.mean(expected, axis=0), rel=0.025)
    assert np.std(found, axis=0) == pytest.approx(np.std(expected, axis=0), rel=0.1)
    assert max(covered for _, covered in found) == 12


@pytest.mark.parametrize(
    "options",
    [{"replace_length": 2}, {"mask_length": "line"}, {"replace_length": -1}, {"mask_ratio": 1.1}],
)
def test_bart_refuses_bad_options(options):
    with pytest.raises(ValidationError):
        pipe({"bart": options})


def test_uppercase_takes_both_sides_of_a_few_rows_in_training_only():
    rows = table(source=["déjà <x>"] * 4000, target=["Straße й"] * 4000, _n=list(range(4000)))
    chain = pipe({"suffix": {"src_suffix": "<x>"}}, "uppercase")
    result = noised(chain, rows).rows
    pairs = list(zip(result["source"].to_pylist(), result["target"].to_pylist(), strict=True))
    assert set(pairs) == {("déjà <x> <x>", "Straße й"), ("DEJA <x> <x>", "STRASSE Й")}
    assert share(pairs, ("DEJA <x> <x>", "STRASSE Й")) == pytest.approx(0.01, abs=0.005)
    assert result["_n"].equals(rows["_n"])
    assert prepared([{"uppercase": {"upper_corpus_ratio": 1}}], source="a") == {"source": ["a"]}
