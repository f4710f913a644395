"""Merging, windows, masks and the projection, which several objectives share."""

from itertools import chain

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from objectives.toys import letter_tokenizer

from corpusmill.models.projection import logits_at
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.masking import hidden_words, mask_tokens, swap_words
from corpusmill.objectives.common.merging import merge
from corpusmill.objectives.common.windows import labelled_windows

LENGTHS = st.lists(st.integers(0, 25), max_size=12)


def numbered(lengths):
    """Rows in which no id occurs twice."""
    ids = iter(range(sum(lengths)))
    return [[next(ids) for _ in range(length)] for length in lengths]


@pytest.mark.parametrize(
    ("how", "lengths", "blocks"),
    [
        ("concat", [6, 5, 3, 2], [10]),
        ("concat", [3, 2], [5]),
        ("pack", [6, 5, 3, 2], [6, 10]),
        ("pack", [2, 13], [10, 5]),
        ("none", [6, 5, 3, 2], [6, 5, 3, 2]),
    ],
)
def test_rows_merge_into_blocks_of_ten(how, lengths, blocks):
    assert list(map(len, merge(numbered(lengths), how, 10))) == blocks


@given(LENGTHS, st.integers(1, 12))
def test_concat_keeps_the_order_and_drops_only_a_remainder(lengths, limit):
    total = sum(lengths)
    kept = total - total % limit or total
    assert list(chain(*merge(numbered(lengths), "concat", limit))) == list(range(kept))


@given(LENGTHS, st.integers(1, 12), st.sampled_from(["pack", "none"]))
def test_packing_loses_nothing_and_splits_no_row_that_fits(lengths, limit, how):
    rows = numbered(lengths)
    blocks = merge(rows, how, limit)
    assert rows == numbered(lengths)
    assert sorted(chain(*blocks)) == list(range(sum(lengths)))
    assert all(0 < len(block) <= limit for block in blocks)
    for row in rows:
        assert not 0 < len(row) <= limit or any(set(row) <= set(block) for block in blocks)


@given(st.lists(st.booleans(), max_size=70), st.integers(3, 20), st.integers(0, 19), st.booleans())
def test_windows_hold_each_label_once_and_on_its_own_token(scored, limit, stride, causal):
    ids = np.arange(len(scored)) + 10
    labels = np.where(scored, ids, IGNORED)
    options = {"frame": ([1], [2]), "stride": min(stride, limit - 1), "causal": causal}
    found = []
    for example in labelled_windows(ids, labels, limit, **options):
        seen, own = example["input_ids"], example["labels"] != IGNORED
        assert len(seen) <= limit and (seen[0], seen[-1]) == (1, 2)
        assert (np.diff(seen[1:-1]) == 1).all()
        assert (seen[own] == example["labels"][own]).all()
        found += seen[own].tolist()
    assert found == labels[labels != IGNORED].tolist()


def test_masking_has_berts_shares_and_spares_special_tokens():
    tokenizer, random = letter_tokenizer(), np.random.default_rng(0)
    clean = [[2, *random.integers(5, len(tokenizer), 50), 1, 3] for _ in range(2000)]
    masked = mask_tokens([{"input_ids": ids} for ids in [*clean, [2, 3]]], tokenizer, random)
    before, after = np.array(clean), np.array([example["input_ids"] for example in masked])
    labels = np.array([example["labels"] for example in masked])
    scored = labels != IGNORED
    assert (labels[scored] == before[scored]).all() and (after[~scored] == before[~scored]).all()
    assert not scored[:, [0, -2, -1]].any()
    assert scored[:, 1:-2].mean() == pytest.approx(0.15, abs=0.003)
    assert (after[scored] == tokenizer.mask_token_id).mean() == pytest.approx(0.8, abs=0.01)
    assert (after[scored] == before[scored]).mean() == pytest.approx(0.1, abs=0.01)
    assert after[scored].min() == tokenizer.mask_token_id


@given(st.text("abcXYZ 中文,\n", max_size=80))
def test_the_scored_words_depend_on_the_text_alone(text):
    hidden = hidden_words(text)
    assert hidden.spans == hidden_words(text.lower()).spans
    assert bool(hidden.spans) == bool(text.strip())
    swapped, changed = swap_words(text)
    before = type(hidden).of(text).words
    assert [a != b for a, b in zip(before, swapped.words, strict=True)] == changed.tolist()
    assert changed.any() == (len({word.lower() for word in before}) > 1)


BERT_LIKE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL = BERT_LIKE | {"intermediate_size": 16}
FAMILIES = {
    "bert": SMALL,
    "roberta": SMALL,
    "electra": SMALL,
    "albert": SMALL,
    "deberta-v2": SMALL,
    "mpnet": SMALL,
    "modernbert": SMALL,
    "distilbert": BERT_LIKE | {"hidden_dim": 16},
    "mobilebert": SMALL | {"embedding_size": 8, "intra_bottleneck_size": 8, "true_hidden_size": 8},
    "gpt2": BERT_LIKE,
    "llama": SMALL,
    "opt": BERT_LIKE | {"ffn_dim": 16, "dropout": 0.0},
    "gemma2": SMALL | {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 0.1},
}


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_projecting_few_positions_gives_the_full_models_logits_and_gradients(family, recomputed):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=30, pad_token_id=0, **FAMILIES[family]
    )
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    kind = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    if recomputed and model.supports_gradient_checkpointing:
        model.activation_checkpointing_enable({"use_reentrant": False})
        for module in model.modules():  # Training mode, which checkpointing needs, without dropout.
            module.training = module is model or hasattr(module, "gradient_checkpointing")
    inputs = {"input_ids": torch.randint(3, 30, (3, 7)), "attention_mask": torch.ones(3, 7).long()}
    inputs["attention_mask"][1, 4:] = 0
    positions, widths = torch.tensor([1, 2, 8, 20]), []

    def with_gradient(logits):
        return logits, *torch.autograd.grad(
            logits.square().sum(), model.get_input_embeddings().weight
        )

    model.register_forward_hook(lambda _, given, output: widths.append(output.logits.shape[:2]))
    few = with_gradient(logits_at(model, positions, **inputs))
    full = with_gradient(model(**inputs).logits.flatten(0, 1)[positions])
    torch.testing.assert_close(few, full, rtol=1e-3, atol=1e-5)
    assert widths == [(1, 4), (3, 7)]
