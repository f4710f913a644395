"""The reference model's margins, as the reference step stores them and training reads them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import read_shard, write_shard
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.preference.pairs import token_hash
from corpusmill.utils.errors import RunError

MARGINS = "margins.parquet"


def token_hashes(examples: Sequence[Example]) -> np.ndarray:
    return np.array([token_hash(example) for example in examples], np.uint64)


def write_margins(folder: Path, hashes: np.ndarray, margins: np.ndarray) -> None:
    distinct, first = np.unique(hashes, return_index=True)
    table = pa.table({"hash": distinct, "margin": margins[first].astype(np.float32)})
    write_shard(table, folder / MARGINS)


class ReferenceMargins:
    """A pair is found by its tokens, so it cannot get a margin that was computed for other ones."""

    def __init__(self, file: Path) -> None:
        table = read_shard(file)
        self.hashes, self.margins = (np.asarray(table[name]) for name in ("hash", "margin"))

    def of(self, examples: Sequence[Example]) -> np.ndarray:
        wanted = token_hashes(examples)
        places = np.searchsorted(self.hashes, wanted)
        if places.max() >= len(self.hashes) or (self.hashes[places] != wanted).any():
            raise RunError(
                "Training has met a pair whose tokens the reference model did not see. "
                "Run again with `--force reference`."
            )
        return np.asarray(self.margins[places])
