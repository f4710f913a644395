"""The loss is TRL's, and packing a batch's rows changes no log-probability."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from preference.toy_pairs import SHAPE, TEMPLATE, as_chats, assistant, pairs, table_of, user

from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import chunked_logits
from corpusmill.objectives.causal_lm.turns import Turn
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.batching import as_tensors
from corpusmill.objectives.preference import Preference
from corpusmill.objectives.preference.log_probs import PACKING_FAMILIES, answer_log_probs, margins
from corpusmill.objectives.preference.packing import pair_arrays
from corpusmill.objectives.preference.pairs import example_of
from corpusmill.objectives.preference.reference import (
    MARGINS,
    ReferenceMargins,
    token_hashes,
    write_margins,
)
from corpusmill.utils.errors import RunError

SYSTEM = {"role": "system", "content": "the big old dog was here"}
CHATS = as_chats(pairs(5), SYSTEM) + as_chats(pairs(3, 1), SYSTEM, user("a"), assistant("plum"))


@pytest.fixture(scope="module")
def tokenizer(tiny_llama):
    return transformers.AutoTokenizer.from_pretrained(tiny_llama)


@pytest.fixture(scope="module")
def model(tiny_llama):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_llama).eval()


def trl_trainer(folder, base, tokenizer, **settings):
    datasets, trl = pytest.importorskip("datasets"), pytest.importorskip("trl")
    policy, reference = (transformers.AutoModelForCausalLM.from_pretrained(base) for _ in "ab")
    torch.manual_seed(1)
    for weights in policy.parameters():
        weights.data += 0.03 * torch.randn_like(weights)
    settings |= {"use_cpu": True, "bf16": False, "activation_checkpointing": False}
    return trl.DPOTrainer(
        policy,
        reference,
        trl.DPOConfig(folder, report_to="none", **settings),
        train_dataset=datasets.Dataset.from_list(CHATS),
        processing_class=tokenizer,
    )


def sequences_of(batch):
    """The ids and the loss mask of each row of TRL's batch, without padding."""
    rows = zip(batch["input_ids"], batch["completion_mask"], batch["attention_mask"], strict=True)
    return [(ids[real == 1].tolist(), mask[real == 1].bool().tolist()) for ids, mask, real in rows]


def our_sequences(examples):
    shown = [Preference({}).shown_sequences(example) for example in examples]
    return [pair[side][1:] for side in (0, 1) for pair in shown]


@pytest.mark.parametrize("beta", [None, 0.5])
def test_the_masks_the_loss_and_its_gradient_are_trls(tmp_path, tiny_llama, tokenizer, model, beta):
    trainer = trl_trainer(tmp_path, tiny_llama, tokenizer, beta=beta or 0.1)
    policy, batch = trainer.model, trainer.data_collator(list(trainer.train_dataset))
    theirs = trainer.compute_loss(policy, batch)

    objective = Preference({})
    examples = objective.encode(table_of(CHATS), tokenizer, None, 512)
    assert our_sequences(examples) == sequences_of(batch)
    with torch.no_grad():
        reference = objective.reference_margins(model, tokenizer, examples)
    write_margins(tmp_path, token_hashes(examples), reference)
    objective.use_reference(ReferenceMargins(tmp_path / MARGINS), beta)
    tensors = objective.collate(examples, tokenizer)
    assert tensors["packed_ids"].numel() < tensors["attention_mask"].sum() / 2
    ours = objective.loss(policy, tensors, 0.0) / len(examples)

    assert abs(theirs.item() - np.log(2)) > 0.005
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    gradients = (torch.autograd.grad(loss, list(policy.parameters())) for loss in (ours, theirs))
    for one, other in zip(*gradients, strict=True):
        assert torch.allclose(one, other, atol=1e-5)

    with pytest.raises(RunError, match="did not see"):
        objective.collate(
            objective.encode(table_of(as_chats(pairs(1))), tokenizer, None, 99), tokenizer
        )


def test_only_trl_learns_the_line_break_after_the_end_token(tmp_path, tiny_llama):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    tokenizer.chat_template = TEMPLATE.replace("<|endoftext|>", "<|endoftext|>{{ '\n' }}")
    trainer = trl_trainer(tmp_path, tiny_llama, tokenizer)
    theirs = sequences_of(trainer.data_collator(list(trainer.train_dataset)))
    assert {tokenizer.decode(ids[-1]) for ids, _ in theirs} == {"\n"}
    ours = our_sequences(Preference({}).encode(table_of(CHATS), tokenizer, None, 512))
    assert ours == [(ids[:-1], mask[:-1]) for ids, mask in theirs]


@torch.no_grad()
def one_by_one(model, examples):
    def log_prob(side):
        logits = model(torch.tensor(side["input_ids"])[None], use_cache=False).logits[0]
        labels = torch.tensor(side["labels"])
        return -torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()

    return np.array([list(map(log_prob, example["sides"])) for example in examples])


def packed_batch(examples, tokenizer, only_differences=False):
    return as_tensors(pair_arrays(examples, tokenizer, only_differences=only_differences))


_IDS = st.lists(st.integers(1, 3), min_size=1, max_size=5)


@given(st.lists(st.tuples(_IDS, _IDS, _IDS), min_size=1, max_size=5), st.integers(0, 6))
@torch.no_grad()
def test_packing_changes_no_log_probability(tokenizer, model, rows, shared):
    """With three tokens to choose from, answers are often equal, or one starts the other."""
    examples = [
        example_of([Turn([7] * shared + prompt, ids, np.ones(len(ids), bool), 0) for ids in sides])
        for prompt, *sides in rows
    ]
    expected = one_by_one(model, examples)
    assert np.allclose(
        answer_log_probs(model, packed_batch(examples, tokenizer)), expected, atol=1e-4
    )
    found = margins(model, packed_batch(examples, tokenizer, only_differences=True))
    assert np.allclose(found, expected[:, 0] - expected[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings", "is_packed"),
    [
        *((family, {}, True) for family in PACKING_FAMILIES),
        ("llama", {"attn_implementation": "eager"}, True),
        ("mistral", {"sliding_window": 4}, False),
        ("bloom", {}, False),
    ],
)
@torch.no_grad()
def test_a_model_gets_packed_rows_only_if_it_reads_them(
    tokenizer, monkeypatch, family, settings, is_packed
):
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    settings = SHAPE | ends | settings | {"vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    examples = Preference({}).encode(table_of(CHATS), tokenizer, None, 512)
    expected, batch, shapes = one_by_one(model, examples), packed_batch(examples, tokenizer), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: shapes.append(ids[0].shape)
    )
    monkeypatch.setattr(chunked_logits, "_LOGITS_AT_ONCE", 20 * len(tokenizer))
    assert np.allclose(answer_log_probs(model, batch), expected, atol=1e-3)
    assert shapes == [batch["packed_ids" if is_packed else "input_ids"].shape]


def test_a_pair_is_decided_by_its_bits_per_byte(tokenizer, model):
    objective, rows = Preference({}), table_of(CHATS)
    nats = -one_by_one(model, objective.encode(rows, tokenizer, None, 512))
    sizes = [[len(chat[role][0]["content"]) for role in ("chosen", "rejected")] for chat in CHATS]
    expected = nats / np.log(2) / sizes
    with torch.no_grad():
        answers = objective.evaluate(ModelBundle(TorchRuntime(model), tokenizer, None, 512), rows)
    found = [[each["chosen_bits_per_byte"], each["rejected_bits_per_byte"]] for each in answers]
    assert np.allclose(found, expected, atol=1e-4)
    preferred = [("chosen", "rejected")[side] for side in expected.argmin(1)]
    assert [each["prediction"] for each in answers] == preferred
    assert len(set(preferred)) == 2


def test_a_common_start_is_not_projected(tokenizer):
    chats = as_chats([{"prompt": "a", "chosen": "the big dog", "rejected": "the big saw"}])
    [example] = Preference({}).encode(table_of(chats), tokenizer, None, 512)
    assert [np.count_nonzero(side["labels"] != IGNORED) for side in example["sides"]] == [4, 4]
    targets = pair_arrays([example], tokenizer, only_differences=True)["targets"]
    assert tokenizer.decode(targets) == " dog<|endoftext|> saw<|endoftext|>"
