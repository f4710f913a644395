"""Steering transformers' `generate` for one conversation: sampling, a forced start, and the end."""

from collections.abc import Callable, Sequence

import torch
from transformers import LogitsProcessor, StoppingCriteria, TopPLogitsWarper


class Sample(LogitsProcessor):
    """Draws a token, and leaves greedy search no other.

    `do_sample` would use torch's global generator, which a version that loads meanwhile also uses.
    """

    def __init__(self, temperature: float, top_p: float, seed: int | None) -> None:
        self._temperature = temperature
        self._nucleus = TopPLogitsWarper(top_p) if top_p < 1 else None
        self._generator = torch.Generator()
        if seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(seed % 2**64)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        logits = scores.cpu().double()
        # With the best at 0, no temperature is small enough to overflow.
        logits = (logits - logits.max()) / self._temperature
        if self._nucleus:
            logits = self._nucleus(input_ids, logits)
        drawn = torch.multinomial(logits.softmax(-1), 1, generator=self._generator)
        return torch.full_like(scores, -torch.inf).scatter(1, drawn.to(scores.device), 0.0)


class StartWith(LogitsProcessor):
    """Makes the response start with one of `openings`. The model chooses among them."""

    def __init__(self, prompt_length: int, openings: Sequence[list[int]]) -> None:
        self._prompt_length, self._openings = prompt_length, openings

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores = scores.clone()
        for beam, ids in enumerate(input_ids[:, self._prompt_length :].tolist()):
            if any(ids[: len(opening)] == opening for opening in self._openings):
                continue
            allowed = [each[len(ids)] for each in self._openings if each[: len(ids)] == ids]
            forbidden = torch.ones_like(scores[beam], dtype=torch.bool)
            forbidden[allowed] = False
            scores[beam, forbidden] = -torch.inf
        return scores


class StopWhen(StoppingCriteria):
    """Asks `is_done` after each token, with the first beam's new tokens."""

    def __init__(self, prompt_length: int, is_done: Callable[[list[int]], bool]) -> None:
        self._prompt_length, self._is_done = prompt_length, is_done

    def __call__(self, input_ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        is_done = self._is_done(input_ids[0, self._prompt_length :].tolist())
        return torch.full((len(input_ids),), is_done, device=input_ids.device)
