"""Rules of thumb for the settings that a recipe leaves out."""

from typing import NamedTuple

import numpy as np

from corpusmill.models import hf
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.limits import MAX_AUTO_LENGTH, input_limit, tokenizer_limit


class TrainingDefaults(NamedTuple):
    steps: int
    """The number of steps to aim for, within the bounds on epochs."""
    max_epochs: int
    min_epochs: int = 3
    batch_tokens: int | None = None
    """If set, long examples make a batch smaller than `max_batch_size`."""
    max_batch_size: int = 32
    learning_rate: float = 5e-5
    """For a model as wide as BERT-base. Narrow models need far higher rates."""
    width_exponent: float = 1.5
    short_run: int = 0
    """A run of fewer steps would end before it had learnt much, so it gets a higher rate."""
    max_short_run_factor: float = 1

    def epochs(self, steps_per_epoch: int) -> int:
        return min(self.max_epochs, max(self.min_epochs, round(self.steps / steps_per_epoch)))

    def batch_size(self, mean_length: float) -> int:
        if self.batch_tokens is None:
            return self.max_batch_size
        return min(self.max_batch_size, max(1, round(self.batch_tokens / mean_length)))

    def rate_factor(self, steps: int) -> float:
        """Within its limit, it keeps the rate times the steps at that of `short_run` steps."""
        return min(self.max_short_run_factor, max(1, self.short_run / steps))

    def rate_for_width(self, width: int) -> float:
        return float(np.clip(self.learning_rate * (768 / width) ** self.width_exponent, 1e-5, 1e-3))


def new_tokens_for(longest_target: int, max_length: int) -> int:
    """The default `max_new_tokens`, given the longest training target."""
    return min(max_length - 1, longest_target + longest_target // 2 + 8)


def default_max_length(tokenizer: hf.Tokenizer, config: hf.Config, *, in_windows: bool) -> int:
    """A high limit, which costs short rows nothing: batches are padded to their longest row."""
    if in_windows:
        # Windows lose nothing, so they keep the length that the model was trained for.
        return length_limit(tokenizer, config, None)
    limit = input_limit(tokenizer, config)
    wanted = max(tokenizer_limit(tokenizer) or limit or 0, MAX_AUTO_LENGTH)
    return min(wanted, limit or wanted)
