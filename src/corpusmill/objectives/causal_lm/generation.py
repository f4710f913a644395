"""Continuing prompts with a decoder, in batches, so that no output depends on its batch."""

from itertools import takewhile
from typing import NamedTuple

from corpusmill.models.types import ModelBundle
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
    model, tokenizer, max_length = bundle.model, bundle.tokenizer, bundle.max_length

    def generate(limit: int, examples: list[Example]) -> list[Continuation]:
        # Reversing, padding and reversing again pads on the left, as batched generation needs.
        backwards = [{"input_ids": example["input_ids"][::-1]} for example in examples]
        batch = {k: v.flip(1) for k, v in inputs_for(model, backwards, tokenizer).items()}
        generated = model.generate(  # type: ignore[operator]
            **batch,
            max_new_tokens=limit,
            num_beams=beams,
            do_sample=False,
            eos_token_id=sorted(ends),
            pad_token_id=tokenizer.pad_token_id,
        )
        new = generated[:, batch["input_ids"].shape[1] :].tolist()
        kept = [list(takewhile(lambda token: token not in ends, row)) for row in new]
        return [Continuation(ids, len(ids) == len(row)) for ids, row in zip(kept, new, strict=True)]

    def continued(chosen: dict[int, list[int]]) -> dict[int, Continuation]:
        ids = list(chosen.values())
        limits = [min(max_new_tokens, max_length - len(prompt)) for prompt in ids]
        outputs = generate_in_batches(ids, limits, _BATCH_TOKENS // beams, generate)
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
