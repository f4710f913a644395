"""Rules of thumb for the settings that a recipe leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from corpusmill.objectives.common.base import Objective
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.limits import DEFAULT_CEILING, input_limit, tokenizer_limit

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


def epochs_for(steps: int, steps_per_epoch: int, *, most: int) -> int:
    """Three epochs, or more where so few rows would give less than `steps`."""
    return min(most, max(3, round(steps / steps_per_epoch)))


def rate_for(config: Any, usual: float) -> float:
    """`usual` suits a model as wide as BERT-base. Narrow models need far higher rates."""
    return float(np.clip(usual * (768 / config.hidden_size) ** 1.5, 1e-5, 1e-3))


def batch_for(tokens: int, mean_length: float, *, most: int) -> int:
    return min(most, max(1, round(tokens / mean_length)))


def new_tokens_for(longest_target: int, max_length: int) -> int:
    """Where generation stops, given the longest training target."""
    return min(max_length - 1, longest_target + longest_target // 2 + 8)


def default_max_length(
    task: type[Objective], tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig
) -> int:
    """Batches are padded to their longest row, so short rows pay nothing for a high limit."""
    if task.architecture == "encoder" and not task.cuts_long_rows():
        # Windows lose nothing, so they keep the length that the model was trained for.
        return length_limit(tokenizer, config, None)
    limit = input_limit(tokenizer, config)
    wanted = max(tokenizer_limit(tokenizer) or limit or 0, DEFAULT_CEILING)
    return min(wanted, limit or wanted)
