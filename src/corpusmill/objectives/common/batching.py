"""Padding examples into arrays, and running a model on them in batches."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from corpusmill.models import hf
from corpusmill.models.memory import free_unused_memory, is_out_of_memory
from corpusmill.models.runtimes import PROMPT_MASK, Arrays
from corpusmill.models.types import Tensor, Tensors
from corpusmill.objectives.common.base import Example

T = TypeVar("T")


def pad_array(sequences: Sequence[Sequence[int]], filler: int) -> np.ndarray:
    """The sequences as one array, padded on the right."""
    padded = np.full((len(sequences), max(map(len, sequences))), filler, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded


def input_arrays(examples: Sequence[Example], tokenizer: hf.Tokenizer) -> dict[str, np.ndarray]:
    """The batch that a runtime takes."""
    ids = [example["input_ids"] for example in examples]
    batch = {
        "input_ids": pad_array(ids, tokenizer.pad_token_id),
        # The mask comes from the lengths, because the pad token may also be the end token.
        "attention_mask": pad_array([[1] * len(sequence) for sequence in ids], 0),
    }
    for name in ("token_type_ids", PROMPT_MASK):
        if name in examples[0]:
            batch[name] = pad_array([each[name] for each in examples], 0)
    return batch


def as_tensors(arrays: Arrays) -> Tensors:
    import torch

    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def pad(sequences: Sequence[Sequence[int]], filler: int) -> Tensor:
    """`pad_array`, as a tensor."""
    import torch

    return torch.from_numpy(pad_array(sequences, filler))


def pad_inputs(examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
    """`input_arrays`, as tensors."""
    return as_tensors(input_arrays(examples, tokenizer))


def inputs_for(model: hf.Model, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
    """`pad_inputs`, on the model's device."""
    return {name: ids.to(model.device) for name, ids in pad_inputs(examples, tokenizer).items()}


def effective_length(length: int, shared: int) -> int:
    """A row's tokens for a memory budget. Of a shared prefix it holds only keys and values."""
    return length - shared * 3 // 4


def run_in_batches(
    examples: Sequence[Example],
    max_tokens: int,
    run: Callable[[list[Example]], Sequence[T]],
    shared: int = 0,
) -> list[T]:
    """Call `run` on batches of similar length. The results are in the order of `examples`.

    If the device runs out of memory, the batches are halved from then on. `shared` is the length
    of a prefix that `run` computes once for a batch.
    """
    order = sorted(range(len(examples)), key=lambda i: -len(examples[i]["input_ids"]))
    results: dict[int, T] = {}
    while (start := len(results)) < len(order):
        longest = max(8, effective_length(len(examples[order[start]]["input_ids"]), shared))
        batch = order[start : start + max(1, max_tokens // longest)]
        try:
            results.update(zip(batch, run([examples[i] for i in batch]), strict=True))
            continue
        except RuntimeError as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
        # This runs outside the handler, whose traceback keeps the failed pass's tensors alive.
        max_tokens = len(batch) // 2 * longest
        free_unused_memory()
    return [results[i] for i in range(len(examples))]


def generate_in_batches(
    prompts: Sequence[list[int]],
    limits: Sequence[int],
    max_tokens: int,
    generate: Callable[[int, list[Example]], Sequence[T]],
    shared: int = 0,
) -> list[T]:
    """Batch only prompts with equal limits on new tokens, so no output depends on its batch."""
    by_limit = defaultdict(list)
    for position, limit in enumerate(limits):
        by_limit[limit].append(position)
    results: dict[int, T] = {}
    for limit, positions in by_limit.items():
        examples = [{"input_ids": prompts[position]} for position in positions]
        outputs = run_in_batches(examples, max_tokens, partial(generate, limit), shared)
        results.update(zip(positions, outputs, strict=True))
    return [results[i] for i in range(len(prompts))]
