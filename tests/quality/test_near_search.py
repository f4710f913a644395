"""Near-duplicate search against brute force."""

import random
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from corpusmill.data.near import NearIndex, comparable, index, pairs_within, similarities, spilled
from corpusmill.data.near.minhash import sketch
from corpusmill.objectives.causal_lm.objective import CausalLM

ALPHABETS = {
    "latin": "abcdefghijklmnop   ",
    "chinese": "的一是不了人我在有他这中大来上国个到说们",
    "thai": "กขคงจฉชซญดตถทนบปิีุู่้",
    "bengali": "কখগঘচছজঝটঠডতথদনািীুে্ ",
}


def texts_of(*columns):
    return comparable(pa.table({f"part {number}": each for number, each in enumerate(columns)}))


def jaccard(first, second):
    sets = ({text[at : at + 5] for at in range(max(len(text) - 4, 1))} for text in (first, second))
    one, other = sets
    return len(one & other) / len(one | other)


def edited(draw, text, alphabet):
    at = draw.randrange(len(text))
    return text[:at] + "".join(draw.choices(alphabet, k=draw.randint(0, 3))) + text[at + 1 :]


def families(alphabet, seed, count=240):
    """Texts of which most are an edit of an earlier one."""
    draw, texts = random.Random(seed), []
    while len(texts) < count:
        if texts and draw.random() < 0.8:
            texts.append(edited(draw, draw.choice(texts[-12:]), alphabet) or "x")
        else:
            texts.append("".join(draw.choices(alphabet, k=draw.randint(3, 110))))
    return texts_of(texts)


def templated(count, own_characters):
    draw = random.Random(0)
    template = "dear customer we have received your ticket and will answer it within two days "
    return [template + "".join(draw.choices("abcdefghij", k=own_characters)) for _ in range(count)]


class InMemory:
    def __init__(self, texts, threshold):
        self._texts, self._sketches = texts, sketch(texts, threshold)

    def __len__(self):
        return len(self._texts)

    def band(self, number):
        return self._sketches.bands[number]

    def bits(self):
        return self._sketches.bits

    def texts(self, rows):
        return [self._texts[row] for row in rows]


def dropped_for(texts, folder, shard_rows=1000):
    cuts = range(0, len(texts), shard_rows)
    shards = [InMemory(texts[at : at + shard_rows], 0.8) for at in cuts]
    found = spilled.near_duplicates(shards, 0.8, folder)
    return {row: twin for pairs in found for row, twin, _ in zip(*pairs, strict=True)}


@pytest.mark.parametrize(
    ("script", "threshold"), [("latin", 0.8), ("chinese", 0.6), ("thai", 0.9), ("bengali", 0.8)]
)
def test_it_finds_what_brute_force_finds_and_nothing_else(script, threshold):
    texts = families(ALPHABETS[script], seed=1)
    close_by = (pair for pair in combinations(range(len(texts)), 2) if pair[1] - pair[0] < 60)
    exact = {(a, b) for a, b in close_by if jaccard(texts[a], texts[b]) >= threshold}
    found = {(a, b): score for a, b, score in zip(*pairs_within(texts, threshold), strict=True)}
    assert len(exact) > 30
    assert len(exact & set(found)) >= 0.98 * len(exact)
    assert all(score == jaccard(texts[a], texts[b]) >= threshold for (a, b), score in found.items())


def test_dropping_matches_brute_force_however_the_rows_are_cut_and_spilled(tmp_path, monkeypatch):
    texts, kept = families(ALPHABETS["latin"], seed=2), []
    for row, text in enumerate(texts):
        if all(jaccard(text, texts[earlier]) < 0.8 for earlier in kept):
            kept.append(row)
    whole = dropped_for(texts, tmp_path)
    assert sorted(set(range(len(texts))) - set(whole)) == kept
    assert set(whole.values()) <= set(kept)
    monkeypatch.setattr(spilled, "ROWS_IN_MEMORY", 64)
    monkeypatch.setattr(spilled, "_PAIRS_AT_ONCE", 50)
    assert dropped_for(texts, tmp_path, shard_rows=37) == whole
    assert dropped_for(texts[:150], tmp_path) == {r: twin for r, twin in whole.items() if r < 150}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("first", "second", "similarity"),
    [
        ("Where is  my CARD?", "where is my card", 1),
        ("Cafe\u0301 in der Straße", "CAFÉ in der STRASSE", 1),
        ("ｈｅｌｌｏ\u3000world", "hello\nworld", 1),
        ("สวัสดี\u200bครับ", "สวัสดีครับ", 1),
        ("你好。", "你好", 1),
        ("你好", "你们", 0),
        ("কাল", "কলা", 0),
        (":)", ":(", 0),
        ('[["a", "1"]]', '[["b", "1"]]', 0),
        ('[["user", "\\ud800"]]', "user ud800", 1),
        ("", None, 1),
        ("", "a", 0),
    ],
)
def test_only_form_case_punctuation_and_spacing_are_ignored(first, second, similarity):
    texts = texts_of([first, second])
    assert similarities(texts[:1], texts[1:]) == [similarity]
    assert len(pairs_within(texts, 0.8).first) == similarity


def test_a_shared_context_or_system_prompt_makes_no_twins():
    shared = " ".join(families(ALPHABETS["latin"], seed=3, count=30))
    questions = ["when was the bridge built", "who designed it", "When was the bridge built then?"]
    turns = [[("system", shared), ("user", each), ("assistant", "a")] for each in questions]
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in turns]
    as_chats = comparable(CausalLM.input_key(pa.table({"messages": chats})))
    for texts in (texts_of(questions, [shared] * 3), as_chats):
        pairs = pairs_within(texts, 0.8)
        assert (list(pairs.first), list(pairs.second)) == ([0], [2])


def test_words_and_a_pair_without_its_second_text_equal_the_plain_text():
    assert texts_of([["Good", "day", "!"]]) == texts_of(["good day"], [""]) == ["good day"]


@pytest.mark.parametrize("own_characters", [4, 16], ids=["all near", "all nearly near"])
def test_a_template_costs_each_row_a_few_comparisons(tmp_path, monkeypatch, own_characters):
    verified = []

    def counting(first, second):
        verified.append(len(first))
        return similarities(first, second)

    monkeypatch.setattr(spilled, "similarities", counting)
    monkeypatch.setattr(index, "similarities", counting)
    texts = templated(1500, own_characters)
    texts += [text + "x" for text in texts[-100:]]
    assert set(range(1500, 1600)) <= set(dropped_for(texts, tmp_path))
    found = NearIndex(texts[1000:1500], 0.8).twins_in([texts[:1000], texts[1500:]])
    assert set(range(400, 500)) <= set(found.first)
    assert sum(verified) < 100 * len(texts)


def test_the_twins_in_a_stream_do_not_depend_on_its_batches():
    texts = templated(400, 10)
    tested = NearIndex(texts[:200], 0.8)
    whole = tested.twins_in([texts[200:]])
    in_batches = tested.twins_in(texts[at : at + 30] for at in range(200, 400, 30))
    assert len(whole.first)
    np.testing.assert_array_equal(whole, in_batches)
