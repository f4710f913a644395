"""Under `merge: pack`, a block teaches exactly what its rows teach alone."""

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import letter_tokenizer, table

from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.objectives.token_detection import TokenDetection

LIMIT = 128
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL = SHAPE | {"intermediate_size": 16}
FAMILIES = [
    (CausalLM, "gpt2", SHAPE),
    (CausalLM, "llama", SMALL),
    (CausalLM, "mistral", SMALL | {"num_key_value_heads": 2, "sliding_window": 4}),
    (CausalLM, "bloom", SHAPE),  # It takes no position ids.
    (CausalLM, "mamba", {"hidden_size": 16, "num_hidden_layers": 1}),  # It has no attention.
    (MaskedLM, "bert", SMALL),
    (MaskedLM, "roberta", SMALL),
    (MaskedLM, "distilbert", SHAPE | {"hidden_dim": 16}),
    (TokenDetection, "electra", SMALL),
    (TokenDetection, "roberta", SMALL),
]


def rows_of(*lengths):
    letters = np.random.default_rng(0).choice(list("abcdefgh"), (len(lengths), max(lengths)))
    return table(*({"text": " ".join(row[:n])} for row, n in zip(letters, lengths, strict=True)))


@pytest.fixture
def tokenizer():
    tokenizer = letter_tokenizer()
    tokenizer.eos_token = "[SEP]"
    return tokenizer


def model_for(task, family, shape, tokenizer):
    torch.manual_seed(0)
    settings = shape | {"vocab_size": len(tokenizer), "pad_token_id": 0, "initializer_range": 0.3}
    parts = {
        name: part.auto_class.from_config(
            transformers.AutoConfig.for_model(family, **settings, **part.options)
        )
        for name, part in task.model_specs(family).items()
    }
    return task.assemble(parts, tokenizer).eval()


def alone(block, tokenizer):
    """The block's rows, found by their start tokens, with the masks that the block drew."""
    ids, labels = np.array(block["input_ids"]), block["labels"]
    draws = np.zeros(len(ids), np.float32)
    draws[labels != IGNORED] = block.get("draws", 0)
    for at in np.split(np.arange(len(ids)), np.flatnonzero(ids == tokenizer.cls_token_id)[1:]):
        if (scored := labels[at] != IGNORED).any():
            yield {"input_ids": ids[at], "labels": labels[at], "draws": draws[at][scored]}


@pytest.mark.parametrize(("kind", "family", "shape"), FAMILIES)
def test_packed_blocks_have_the_loss_and_gradient_of_their_rows_alone(
    kind, family, shape, tokenizer
):
    task = kind({"merge": "pack", "block": LIMIT})
    model = model_for(task, family, shape, tokenizer)
    blocks = task.encode(rows_of(126, 100, 20, 14, 9, 9, 5, 3, 2, 1), tokenizer, None, LIMIT)
    assert [len(block["input_ids"]) for block in blocks] == [128, 124, 57]
    blocks = task.corrupt(blocks, tokenizer, np.random.default_rng(0))

    def with_gradient(batches):
        loss = sum(task.loss(model, task.collate(batch, tokenizer), 0.1) for batch in batches)
        return loss, *torch.autograd.grad(loss, next(model.parameters()))

    rows = [[row] for block in blocks for row in alone(block, tokenizer)]
    torch.testing.assert_close(with_gradient([blocks]), with_gradient(rows), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("start_token", [True, False])
def test_no_row_is_taught_to_predict_the_next(start_token, tokenizer, tiny_gpt2):
    if not start_token:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_gpt2, pad_token="<|endoftext|>")
    rows, taught = rows_of(70, 12, 7, 3, 1), []
    for how in ("pack", "none"):
        task = CausalLM({"merge": how, "block": 32})
        model = model_for(task, "gpt2", SHAPE, tokenizer)
        examples = task.encode(rows, tokenizer, None, 32)
        loss = task.loss(model, task.collate(examples, tokenizer), 0).item()
        taught.append((loss, sum(map(task.loss_terms, examples))))
    assert taught[0] == pytest.approx(taught[1], rel=1e-5)


def test_short_rows_are_not_padded_to_a_long_one(tokenizer):
    task = CausalLM({"merge": "pack", "block": 512})
    model, computed = model_for(task, "gpt2", SHAPE, tokenizer), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: computed.append(given[0].numel())
    )
    [block] = task.encode(rows_of(254, *[2] * 64), tokenizer, None, 512)
    task.loss(model, task.collate([block], tokenizer), 0)
    assert sum(computed) == 512
