"""The maximum sequence lengths that a model and its tokenizer support."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

MAX_AUTO_LENGTH = 2048
"""The upper limit for an automatic `max_length`, since attention's memory grows quadratically."""

_FILE = "lengths.json"
# transformers writes "no limit" as a huge number.
_NO_LIMIT = 10**9
# These number their positions from the pad id plus one, which leaves two unused.
_OFFSET_POSITIONS = re.compile(r"roberta|camembert|mpnet|longformer|data2vec-text|xmod|luke")
_OFFSET = 2
_POSITIONS = "max_position_embeddings"


class Lengths(BaseModel, frozen=True):
    """The lengths that the tokenizer step chose for training, saved beside the tokenizer."""

    max_length: int
    config: dict[str, int] = {}
    """Overrides for `model.config` that give a new model enough positions."""
    longest_target: tuple[str, int] | None = None
    """The corpus and row number of the longest target that is trained on."""

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())


def tokenizer_limit(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The length that the model was trained for. It may accept longer inputs."""
    return _as_limit(tokenizer.model_max_length)


def position_limit(config: PreTrainedConfig, stack: str = "encoder") -> int | None:
    """The maximum length of the "encoder" or "decoder"; None with relative positions."""
    sections = getattr(config, "sub_configs", ())  # A converted export's config has none.
    if stack in sections:
        config = getattr(config, stack)
    elif "text_config" in sections:
        config = config.get_text_config()
    for name in (f"max_{stack}_position_embeddings", _POSITIONS, "max_seq_len"):
        if positions := _as_limit(getattr(config, name, None)):
            return positions - _unused_positions(config)
    return None


def input_limit(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> int | None:
    """The length beyond which the model fails."""
    positions, stated = position_limit(config), tokenizer_limit(tokenizer)
    # If the tokenizer's limit is just below the model's, the model leaves some positions unused.
    if positions and stated and positions - _OFFSET <= stated < positions:
        return stated
    return positions


def can_add_positions(given: dict[str, Any] | None, config: PreTrainedConfig) -> bool:
    """Whether this is a new model whose `model.config` (`given`) does not fix its positions."""
    names = {_POSITIONS, config.attribute_map.get(_POSITIONS)}
    has_positions = _as_limit(getattr(config, _POSITIONS, None)) is not None
    return given is not None and has_positions and not names & given.keys()


def positions_for(max_length: int, config: PreTrainedConfig) -> dict[str, int]:
    name = config.attribute_map.get(_POSITIONS, _POSITIONS)
    return {name: max_length + _unused_positions(config)}


def _unused_positions(config: PreTrainedConfig) -> int:
    return _OFFSET if _OFFSET_POSITIONS.search(config.model_type) else 0


def _as_limit(value: Any) -> int | None:
    return int(value) if value and 0 < value < _NO_LIMIT else None
