"""Computing a batch's common prefix once changes no loss, gradient or answer."""

import random
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers

from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import CausalLM, chunked_logits, shared_prefix
from corpusmill.objectives.causal_lm.generation import continue_prompts
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.per_token import PREFIX_IDS

TOKENIZER = SimpleNamespace(pad_token_id=0)
OBJECTIVE = CausalLM({"merge": "concat", "block": 1024})
PREFIX = 70


def tiny(model_type, **settings):
    shape = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
    shape |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "initializer_range": 0.3}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **shape | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def rows(count=4):
    draw = random.Random(0)
    prefix = draw.choices(range(2, 50), k=PREFIX)
    return [[*prefix, 2 + n, *draw.choices(range(2, 50), k=4 + 3 * n)] for n in range(count)]


def examples():
    def example(ids):
        labels = np.array(ids[1:])
        labels[: PREFIX + 2] = IGNORED
        return {"input_ids": np.array(ids[:-1]), "labels": labels}

    return list(map(example, rows()))


def loss_and_gradients(model, batch):
    tokens = []
    hook = model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: tokens.append(args[0].numel())
    )
    model.zero_grad()
    loss = OBJECTIVE.loss(model, batch, 0.0)
    hook.remove()
    loss.backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return loss.item(), torch.cat(gradients), sum(tokens)


def assert_equal_with_less_work(model, *, shares=True):
    batch = OBJECTIVE.collate(examples(), TOKENIZER)
    whole = {name: tensor for name, tensor in batch.items() if name != PREFIX_IDS}
    loss, gradients, tokens = loss_and_gradients(model, batch)
    expected_loss, expected_gradients, all_tokens = loss_and_gradients(model, whole)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert (gradients - expected_gradients).norm() < 1e-4 * expected_gradients.norm()
    assert tokens == all_tokens - (3 * PREFIX if shares else 0)


@pytest.mark.parametrize("model_type", shared_prefix.MODEL_TYPES)
def test_loss_and_gradients_are_those_of_whole_rows(model_type):
    assert_equal_with_less_work(tiny(model_type))


@pytest.mark.parametrize("model_type", ["mistral", "gemma2", "gemma3_text"])
def test_so_they_are_under_a_sliding_window(model_type):
    assert_equal_with_less_work(tiny(model_type, sliding_window=16))


def test_so_they_are_with_adapters_and_chunked_logits(monkeypatch):
    monkeypatch.setattr(chunked_logits, "_LOGITS_AT_ONCE", 50 * 4)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    assert_equal_with_less_work(peft.get_peft_model(tiny("llama"), config).eval())


def test_a_model_that_cannot_share_reads_whole_rows():
    checkpointed = tiny("llama").train()
    checkpointed.activation_checkpointing_enable({"use_reentrant": False})
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    for model in (checkpointed, tiny("llama", rope_parameters=rope), tiny("bloom")):
        assert_equal_with_less_work(model, shares=False)


def test_the_prefix_ends_before_the_first_learnt_token():
    twice = [examples()[0]] * 2
    assert OBJECTIVE.shared_length(twice) == PREFIX + 2


def assert_batched_equals_alone(model, beams):
    bundle = ModelBundle(TorchRuntime(model), TOKENIZER, None, 200)
    with torch.inference_mode():
        together = continue_prompts(bundle, rows(), 8, {1}, beams)
        alone = [continue_prompts(bundle, [prompt], 8, {1}, beams)[0] for prompt in rows()]
    assert together == alone


@pytest.mark.parametrize("model_type", shared_prefix.MODEL_TYPES)
def test_an_answer_is_that_of_its_prompt_alone(model_type):
    assert_batched_equals_alone(tiny(model_type), beams=1)


def test_so_it_is_with_beams_and_under_a_sliding_window():
    assert_batched_equals_alone(tiny("llama"), beams=3)
    assert_batched_equals_alone(tiny("mistral", sliding_window=16), beams=1)
