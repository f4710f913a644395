"""Packed blocks need differing numbers of forward passes, which must not set the ranks apart."""

import json

import pytest
from trained_models import summary
from workshop import FILLERS, job_of, write_recipe

from corpusmill.steps.order import run_until

pytestmark = pytest.mark.servers


@pytest.fixture
def in_process():
    """Replaces the fixture of this name: here training runs in a real child process."""


def test_packing_under_fsdp_matches_one_rank(tmp_path, monkeypatch):
    # One block has a long row and short ones, in two passes. The other's rows need one.
    rows = [" ".join([FILLERS[0]] * 100)] + [f"{a} {b}" for a in FILLERS[:5] for b in FILLERS[:5]]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"text": r}) + "\n" for r in rows))
    config = {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 1, "n_positions": 128}
    config |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    recipe = write_recipe(
        tmp_path,
        name="packed",
        task="causal-lm",
        data={"rows": {"train": "rows.jsonl"}},
        holdout=False,
        model={"config": config},
        tokenizer={"mode": "replace", "type": "word"},
        train={"steps": 6, "batch_size": 2, "learning_rate": 0.01, "merge": "pack"},
    )
    losses = []
    for ranks, fsdp in ((1, False), (2, True)):
        monkeypatch.setenv("CORPUSMILL_RANKS", str(ranks))
        trained = run_until(job_of(recipe, f"train.fsdp={fsdp}"), "finetune")["finetune"]
        training = summary(trained.folder / "model")
        assert training["ranks"] == ranks
        losses.append([point["values"]["train_loss"] for point in training["curve"]])
    assert losses[0] and losses[1] == pytest.approx(losses[0], abs=1e-3)
