"""The gradients of one batch. As a script, it saves those that several ranks compute."""

import math
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import torch
from toy_search import search_pairs
from transformers import AutoTokenizer, BertModel

from corpusmill.objectives.embedding import Embedding
from corpusmill.training.batches import Encoder
from corpusmill.training.feeding import Feeder, LocalBatch
from corpusmill.training.gradient_cache import CachedLossRunner
from corpusmill.training.launching import RENDEZVOUS_FILE
from corpusmill.training.ranks import Ranks

ROWS = pa.Table.from_pylist(
    [{**pair._asdict(), "negative": [pair.negative]} for pair in search_pairs(24)]
)
ONE_PAIR = ROWS.slice(0, 1).drop_columns("negative")
RANKS = 3


def runner_for(base, dropout=0.0, dtype=torch.float32):
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    objective, tokenizer, ranks = Embedding({}), AutoTokenizer.from_pretrained(base), Ranks()
    model = objective.assemble({"": BertModel.from_pretrained(base, **rates)}, tokenizer)
    feeder = Feeder(SimpleNamespace(), Encoder(objective, tokenizer, 32), ranks)
    return CachedLossRunner(model.to(ranks.device), feeder, ranks, lambda *_, **__: None, dtype)


def encoded(runner, rows):
    encoder = runner.feeder.encoder
    return encoder.objective.encode(rows, encoder.tokenizer, None, encoder.max_length)


def gradients_of(model):
    named = model.named_parameters()
    return torch.cat([p.grad.flatten() for name, p in named if "pooler" not in name]).cpu()


def step(runner, rows=ROWS):
    """This rank's loss, and the gradients."""
    runner.model.zero_grad()
    loss = runner.backward(LocalBatch(encoded(runner, rows), [], len(rows)), 0.1, seed=1)
    return float(loss), gradients_of(runner.model)


@contextmanager
def small_device(model, forward=math.inf, backward=math.inf):
    """The model runs out of memory on more tokens than these in one pass."""

    def check(tokens, limit):
        if tokens > limit:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def watch(_module, _inputs, output):
        tokens = output.shape[:2].numel()
        check(tokens, forward)
        if output.requires_grad:
            output.register_hook(lambda _: check(tokens, backward))

    # The embeddings come last in a backward pass, so a failed one leaves gradients behind.
    with model.model.embeddings.register_forward_hook(watch):
        yield


def as_rank(rank, base, folder):
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(RANKS), "GLOO_SOCKET_IFNAME": "lo"}
    os.environ |= {RENDEZVOUS_FILE: str(folder / "rendezvous"), "CORPUSMILL_DEVICE": "cpu"}
    runner = runner_for(base)
    with ExitStack() as stack:
        if rank == 1:
            stack.enter_context(small_device(runner.model, forward=60, backward=25))
        found = {"step": step(runner), "valid": runner.local_loss(encoded(runner, ROWS))}
    found["limit"] = runner.feeder.micro_batch_tokens
    found["one pair"] = step(runner, ONE_PAIR)  # Its two texts leave the last rank without one.
    torch.save(found, folder / f"{rank}.pt")


if __name__ == "__main__":
    arguments = sys.argv[1], Path(sys.argv[2])
    torch.multiprocessing.start_processes(as_rank, arguments, RANKS, start_method="fork")
