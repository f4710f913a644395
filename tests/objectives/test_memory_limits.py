"""Losses, head fitting and scoring in pieces give what they give at once."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import letter_tokenizer

from corpusmill.objectives.causal_lm import CausalLM, chunked_logits
from corpusmill.objectives.common import linear_probe
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.batching import run_in_batches
from corpusmill.objectives.text_classification import head_fitting, label_kinds

VOCAB = 60
SHAPE = {"vocab_size": VOCAB, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GATED = {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8}
DECODERS = {
    "gpt2": {},
    "opt": {"ffn_dim": 16},
    "gemma2": GATED | {"final_logit_softcapping": 0.1},
    "cohere": GATED | {"logit_scale": 3.0},
}


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("family", DECODERS)
def test_a_loss_in_chunks_has_the_same_value_and_gradients(family, recomputed, monkeypatch):
    config = transformers.AutoConfig.for_model(family, **SHAPE, **DECODERS[family])
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    if recomputed:
        model.activation_checkpointing_enable({"use_reentrant": False})
    task, widths, passes = CausalLM({"merge": "none", "block": 16}), [], []
    rows = np.arange(5, 14), np.arange(20, 27)
    examples = [{"input_ids": ids, "labels": np.where(ids % 4, ids, IGNORED)} for ids in rows]
    batch = task.collate(examples, letter_tokenizer())
    model.lm_head.register_forward_hook(lambda _, given, logits: widths.append(logits.shape[1]))
    model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))

    def loss_and_gradients():
        torch.manual_seed(0)
        loss = task.loss(model, batch, 0.1)
        return loss, *torch.autograd.grad(loss, list(model.parameters()))

    whole = loss_and_gradients()
    monkeypatch.setattr(chunked_logits, "_LOGITS_AT_ONCE", 5 * VOCAB)
    torch.testing.assert_close(loss_and_gradients(), whole)
    # The backward pass computes the later chunks again, instead of keeping them.
    assert (widths, len(passes)) == ([12, 5, 5, 2, 2, 5], 2)


def test_a_head_fitted_in_chunks_is_the_same(monkeypatch):
    config = transformers.BertConfig(**SHAPE, intermediate_size=16, num_labels=3)
    model = transformers.BertForSequenceClassification(config)
    examples, sizes = [{"input_ids": [5 + n % 6, n], "label": n % 3} for n in range(50)], set()

    def summed_loss(logits, labels):
        sizes.add(len(logits))
        return label_kinds.summed_loss("single", logits, labels)

    def fitted():
        torch.manual_seed(0)
        head_fitting.fit_last_layer(model, letter_tokenizer(), examples, summed_loss)
        return model.classifier.weight.detach().clone()

    whole = fitted()
    monkeypatch.setattr(linear_probe, "_LOGITS_AT_ONCE", 100)
    monkeypatch.setattr(linear_probe, "_LOGITS_IN_A_CHUNK", 3 * 20)
    assert (fitted() - whole).norm() < 0.01 * whole.norm()
    assert sizes == {50, 20, 10}


def test_scoring_halves_its_batch_when_memory_runs_out():
    examples, sizes = [{"input_ids": [n] * 10} for n in range(9)], []

    def run(batch, room):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return [example["input_ids"][0] for example in batch]

    assert run_in_batches(examples, 1000, partial(run, room=3)) == list(range(9))
    assert sizes == [9, 4, 2, 2, 2, 2, 1]
    with pytest.raises(torch.OutOfMemoryError):
        run_in_batches(examples, 1000, partial(run, room=0))
