"""Continuing prompts with a decoder, in batches, so that no output depends on its batch."""

from itertools import takewhile
from typing import Any, NamedTuple

from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import shared_prefix
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import generate_in_batches, inputs_for

_BATCH_TOKENS = 4096


class Continuation(NamedTuple):
    ids: list[int]
    """Without the token that ended it."""
    truncated: bool
    """Whether the prompt lost its start, or generation stopped before an end token."""


def continue_prompts(
    bundle: ModelBundle, prompts: list[list[int]], max_new_tokens: int, ends: set[int], beams: int
) -> list[Continuation]:
    """Each prompt is tried whole first. If its output runs out of room, its start is cut off."""
    max_length = bundle.max_length

    def continued(chosen: dict[int, list[int]]) -> dict[int, Continuation]:
        ids = list(chosen.values())
        limits = [min(max_new_tokens, max_length - len(prompt)) for prompt in ids]
        generator = _Generator(bundle, _shared_start(bundle, ids, max_new_tokens), ends, beams)
        budget, shared = _BATCH_TOKENS // beams, len(generator.prefix)
        outputs = generate_in_batches(ids, limits, budget, generator.generate, shared)
        return dict(zip(chosen, outputs, strict=True))

    found = continued({n: prompt for n, prompt in enumerate(prompts) if len(prompt) < max_length})
    longest = max_length - min(max_new_tokens, max(1, max_length // 4))
    cut = {
        n: prompt[-longest:]
        for n, prompt in enumerate(prompts)
        if len(prompt) > longest and (n not in found or found[n].truncated)
    }
    found |= {n: Continuation(ids, True) for n, (ids, _) in continued(cut).items()}
    return [found[n] for n in range(len(prompts))]


def _shared_start(bundle: ModelBundle, prompts: list[list[int]], new_tokens: int) -> list[int]:
    lengths = list(map(len, prompts))
    # Generation needs at least one token of each prompt.
    length = shared_prefix.common_length(prompts, min(lengths, default=0) - 1)
    if not length or not shared_prefix.can_share(bundle.model):
        return []
    # The padding stands between the prefix and the rest, where it would use up a sliding window.
    window = getattr(bundle.model.config, "sliding_window", None)
    return [] if window and max(lengths) + new_tokens > window else prompts[0][:length]


class _Generator:
    """Continues prompts that all start with `prefix`, which may be empty."""

    def __init__(self, bundle: ModelBundle, prefix: list[int], ends: set[int], beams: int) -> None:
        self.prefix = prefix
        self._model, self._tokenizer = bundle.model, bundle.tokenizer
        self._ends, self._beams = ends, beams
        if prefix:
            self._prefix_batch = inputs_for(self._model, [{"input_ids": prefix}], self._tokenizer)
            self._cache = shared_prefix.prefix_cache(self._model, self._prefix_batch["input_ids"])

    def generate(self, limit: int, examples: list[Example]) -> list[Continuation]:
        batch = self._batch([example["input_ids"][len(self.prefix) :] for example in examples])
        generated = self._model.generate(  # type: ignore[operator]
            **batch,
            max_new_tokens=limit,
            num_beams=self._beams,
            do_sample=False,
            eos_token_id=sorted(self._ends),
            pad_token_id=self._tokenizer.pad_token_id,
        )
        new = generated[:, batch["input_ids"].shape[1] :].tolist()
        kept = [list(takewhile(lambda token: token not in self._ends, row)) for row in new]
        return [Continuation(ids, len(ids) == len(row)) for ids, row in zip(kept, new, strict=True)]

    def _batch(self, rests: list[list[int]]) -> dict[str, Any]:
        import torch

        # Reversing, padding and reversing again pads on the left, as batched generation needs.
        backwards = [{"input_ids": ids[::-1]} for ids in rests]
        padded = inputs_for(self._model, backwards, self._tokenizer)
        batch = {name: rows.flip(1) for name, rows in padded.items()}
        if not self.prefix:
            return batch
        whole = {
            name: torch.cat([self._prefix_batch[name].expand(len(rests), -1), rows], 1)
            for name, rows in batch.items()
        }
        cache = shared_prefix.repeated(self._cache, len(rests) * self._beams)
        return {**whole, "cache": cache}
