"""The loss with in-batch negatives, and its gradient however a batch is divided."""

import math
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from search import gradients
from search.gradients import RANKS, ROWS, encoded, gradients_of, runner_for, small_device, step
from toy_search import DOCUMENTS

from corpusmill import InputError
from corpusmill.training import gradient_cache
from corpusmill.training.batches import Batches, CorpusRows
from corpusmill.transforms.pipe import Pipe

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="compares on a CPU")
A, B, C, D = list(DOCUMENTS.values())[:4]


def table(*rows):
    return pa.Table.from_pylist([{"query": q, "positive": p, "negative": n} for q, p, *n in rows])


def assert_close(found, expected, tolerance=1e-5):
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.fixture
def runner(search_bert):
    return runner_for(search_bert)


@pytest.fixture
def plain(runner):
    """The loss and the gradients of one pass over one padded batch."""
    encoder = runner.feeder.encoder
    batch = encoder.objective.collate(encoded(runner, ROWS), encoder.tokenizer)
    loss = encoder.objective.loss(runner.model, batch, 0.1) / len(ROWS)
    loss.backward()
    return loss.item(), gradients_of(runner.model)


def test_the_loss_is_that_of_sentence_transformers_where_no_text_repeats(runner, search_bert):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    documents = list(DOCUMENTS.values())
    columns = [ROWS["query"].to_pylist()[:8], documents[:8], documents[8:16]]
    peer = SentenceTransformer(str(search_bert), device="cpu").eval()
    expected = MultipleNegativesRankingLoss(peer)(list(map(peer.preprocess, columns)), None)
    ours = runner.summed_loss(encoded(runner, table(*zip(*columns, strict=True)))) / 8
    assert ours == pytest.approx(expected.item(), abs=1e-5)


def test_no_repeated_text_and_no_known_positive_is_a_negative(runner, tmp_path):
    objective, tokenizer = runner.feeder.encoder.objective, runner.feeder.encoder.tokenizer
    batch = table(("puppy", A, C), ("kitten", B, A, C), ("pony", A, B.upper()), (C, D))
    pq.write_table(pa.concat_tables([batch, table(("puppy", B, D))]), tmp_path / "rows.parquet")
    objective.learn_positives([tmp_path / "rows.parquet"])
    # As noise would, this changes a text after it has been identified.
    noised = objective.identify(batch).set_column(0, "query", [["ship", "kitten", "pony", C]])
    texts, targets = objective.compare(encoded(runner, noised))
    documents = [tokenizer.decode(t["input_ids"], skip_special_tokens=True) for t in texts[4:]]
    assert sorted(documents) == sorted([A, B, C, D])
    compared = [set(np.array(documents)[~row]) for row in targets["excluded"].numpy()]
    assert compared == [{A, C, D}, {A, B, C, D}, {A, B, C, D}, {A, B, D}]
    assert [documents[n] for n in targets["positives"]] == [A, B, A, D]


def test_queries_with_equal_tokens_share_their_positives(runner, tmp_path):
    objective, rows = (
        runner.feeder.encoder.objective,
        table(("puppy", A), ("Puppy", B), ("pony", C)),
    )
    pq.write_table(rows, tmp_path / "rows.parquet")
    objective.learn_positives([tmp_path / "rows.parquet"])
    excluded = objective.compare(encoded(runner, rows)).targets["excluded"]
    assert excluded.int().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_batches_are_drawn_anew_in_each_epoch_and_not_by_length(runner, tmp_path):
    rows = table(*((" ".join(["puppy"] * n), A) for n in range(1, 25)))
    pq.write_table(rows, tmp_path / "rows.parquet")
    corpus = CorpusRows([tmp_path / "rows.parquet"], Pipe([], "things"), None)
    batches = Batches([corpus], None, runner.feeder.encoder, batch_size=8, seed=0)
    drawn = [sorted(len(each["input_ids"]) for each in batches[n].examples) for n in range(6)]
    assert len(set(map(tuple, drawn))) == 6
    assert all(len(lengths) == 8 and lengths[-1] - lengths[0] > 7 for lengths in drawn)


def test_a_batch_that_fits_is_embedded_once_with_little_padding(runner, plain, monkeypatch):
    monkeypatch.setitem(gradient_cache._PASS_IN_TOKENS, "cpu", 4)
    shapes = []
    runner.model.model.embeddings.register_forward_hook(lambda *io: shapes.append(io[2].shape))
    loss, found = step(runner)
    texts, _ = runner.feeder.encoder.objective.compare(encoded(runner, ROWS))
    assert sum(shape[0] for shape in shapes) == len(texts)
    tokens = sum(len(text["input_ids"]) for text in texts)
    assert sum(shape[:2].numel() for shape in shapes) < 1.1 * tokens
    assert loss == pytest.approx(plain[0])
    assert_close(found, plain[1])


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_running_out_of_memory_changes_neither_gradient_nor_validation_loss(runner, plain, where):
    whole = runner.summed_loss(encoded(runner, ROWS))
    with small_device(runner.model, **{where: 40}):
        assert_close(step(runner)[1], plain[1])
        assert runner.summed_loss(encoded(runner, ROWS)) == pytest.approx(whole)
    assert runner.feeder.micro_batch_tokens < 80
    with small_device(runner.model, **{where: 3}), pytest.raises(InputError, match="single row"):
        step(runner)


def test_the_second_pass_has_the_dropout_of_the_first(search_bert, plain, monkeypatch):
    monkeypatch.setitem(gradient_cache._PASS_IN_TOKENS, "cpu", 4)
    runner = runner_for(search_bert, dropout=0.3)
    kept = step(runner)[1]
    assert (kept - plain[1]).norm() > 0.1 * plain[1].norm()
    runner.feeder.micro_batch_tokens = 300  # Every micro-batch fits, but not all together.
    assert_close(step(runner)[1], kept)


def test_float16_lowers_its_loss_scale_until_the_gradient_is_finite(search_bert, plain):
    runner = runner_for(search_bert, dtype=torch.float16)
    runner.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    assert_close(step(runner)[1], plain[1], 0.02)
    assert runner.scaler.get_scale() < 2**24


def test_ranks_share_their_negatives_though_one_is_full_or_idle(
    runner, plain, search_bert, tmp_path
):
    command = [sys.executable, gradients.__file__, search_bert, tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command, env=environment, check=True, timeout=300)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(RANKS)]
    assert [each["limit"] < math.inf for each in ranks] == [False, True, False]
    for each in ranks:
        assert_close(each["step"][1], plain[1])
        assert not each["one pair"][1].any()
    assert sum(each["step"][0] for each in ranks) == pytest.approx(plain[0])
    alone = runner.summed_loss(encoded(runner, ROWS))
    assert sum(each["valid"] for each in ranks) == pytest.approx(alone)
