from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer
from workshop import classifier_recipe, job_of

from corpusmill.data import shards
from corpusmill.data.prepared import PreparedData
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until
from corpusmill.training import batches
from corpusmill.training.mixing import Mix, corpus_turns


def drawn(mix, start, stop):
    return Counter((draw.corpus, int(row)) for draw in mix.draw(start, stop) for row in draw.rows)


def test_weights_give_consecutive_turns_in_declared_order():
    corpora, turns = corpus_turns([2, 1], 0, 6)
    assert "".join("AB"[corpus] for corpus in corpora) == "AABAAB"
    assert turns.tolist() == [0, 1, 0, 2, 3, 1]


def test_a_weighted_corpus_restarts_with_fresh_noise_when_exhausted():
    mix = Mix([3, 100], [2, 1], seed=0)
    assert {n for (corpus, _), n in drawn(mix, 0, 90).items() if corpus == 0} == {20}
    assert {n for (corpus, _), n in drawn(mix, 0, 90).items() if corpus == 1} == {1}
    assert len({int(seed) for draw in mix.draw(0, 90) for seed in draw.seeds}) == 90


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(0, 5), st.integers(0, 9))
def test_without_weights_every_row_comes_once_an_epoch(sizes, epoch, seed):
    total = sum(sizes)
    rows = drawn(Mix(sizes, None, seed), epoch * total, (epoch + 1) * total)
    assert rows == Counter((c, row) for c, size in enumerate(sizes) for row in range(size))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=60), st.integers(1, 60))
def test_token_groups_hold_each_row_once_and_none_is_empty(lengths, count):
    count = min(count, len(lengths))
    groups = batches.group_by_tokens(np.array(lengths), count)
    assert len(groups) == count
    assert all(len(group) for group in groups)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))


def test_token_groups_are_of_near_equal_cost():
    lengths = np.random.default_rng(0).integers(5, 50, 3000)
    totals = [lengths[group].sum() for group in batches.group_by_tokens(lengths, 100)]
    assert max(totals) - min(totals) <= 2 * 50


@pytest.fixture
def batches_of(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 70)
    monkeypatch.setattr(batches, "_WINDOW_ROWS", 250)

    def build(transforms, seed=0):
        job = job_of(classifier_recipe(tmp_path, transforms=transforms, holdout=False))
        data = run_until(job, "transform")["transform"]
        shards = [shard.path for shard in PreparedData(data).shards("train")]
        objective = TextClassification(infer_config(job, data))
        encoder = batches.Encoder(objective, AutoTokenizer.from_pretrained(tiny_bert), 32)
        corpus = batches.CorpusRows(shards, job.recipe.pipe("things"), None)
        return batches.Batches([corpus], None, encoder, batch_size=16, seed=seed)

    return build


def epoch_of(source, number):
    steps = range(number * source.steps_per_epoch, (number + 1) * source.steps_per_epoch)
    return [tuple(example["input_ids"]) for step in steps for example in source[step].examples]


def test_an_epoch_covers_all_shards_and_windows_in_a_new_order(batches_of):
    source = batches_of([])
    first, second = epoch_of(source, 0), epoch_of(source, 1)
    assert len(set(first)) == len(first) == 600
    assert first != second
    assert sorted(first) == sorted(second)


def test_noise_is_fresh_each_epoch_and_follows_from_the_seed(batches_of):
    source = batches_of(["tokendrop"])
    first, second = epoch_of(source, 0), epoch_of(source, 1)
    assert sorted(first) != sorted(second)
    assert epoch_of(batches_of(["tokendrop"]), 1) == second
    assert sorted(epoch_of(batches_of(["tokendrop"], seed=1), 1)) != sorted(second)
