"""Continuing prompts with a decoder, in batches, without a batch changing any answer."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from corpusmill.objectives.common.base import Example, answer_by_length, inputs_for

_BATCH_TOKENS = 4096


class Continuation(NamedTuple):
    ids: list[int]
    """Without the token that ended it."""
    truncated: bool
    """Whether the prompt lost its start, or generation stopped before an end token."""


def continue_prompts(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[list[int]],
    *,
    max_length: int,
    max_new_tokens: int,
    ends: Collection[int],
    beams: int,
) -> list[Continuation]:
    """A prompt is read whole, as in training. Only if that leaves its answer too little room
    does it lose its start."""

    def generate(room: int, examples: list[Example]) -> list[Continuation]:
        # Reversed twice, which pads on the left: every row must go on from the last column.
        backwards = [{"input_ids": example["input_ids"][::-1]} for example in examples]
        batch = {k: v.flip(1) for k, v in inputs_for(model, backwards, tokenizer).items()}
        generated = model.generate(
            **batch,
            max_new_tokens=room,
            num_beams=beams,
            do_sample=False,
            eos_token_id=sorted(ends),
            pad_token_id=tokenizer.pad_token_id,
        )
        new = generated[:, batch["input_ids"].shape[1] :].tolist()
        kept = [list(takewhile(lambda token: token not in ends, row)) for row in new]
        return [Continuation(ids, len(ids) == len(row)) for ids, row in zip(kept, new, strict=True)]

    def continued(chosen: dict[int, list[int]]) -> dict[int, Continuation]:
        by_room = defaultdict(list)
        for position, prompt in chosen.items():
            by_room[min(max_new_tokens, max_length - len(prompt))].append(position)
        found: dict[int, Continuation] = {}
        for room, positions in by_room.items():
            examples = [{"input_ids": chosen[position]} for position in positions]
            answers = answer_by_length(examples, _BATCH_TOKENS // beams, partial(generate, room))
            found.update(zip(positions, answers, strict=True))
        return found

    found = continued({n: prompt for n, prompt in enumerate(prompts) if len(prompt) < max_length})
    longest = max_length - min(max_new_tokens, max(1, max_length // 4))
    cut = {
        n: prompt[-longest:]
        for n, prompt in enumerate(prompts)
        if len(prompt) > longest and (n not in found or found[n].truncated)
    }
    found |= {n: Continuation(ids, True) for n, (ids, _) in continued(cut).items()}
    return [found[n] for n in range(len(prompts))]


def end_ids(model: Any) -> set[int]:
    """The tokens at which the model's own settings stop."""
    ends = model.generation_config.eos_token_id
    return {ends} if isinstance(ends, int) else set(ends or ())
