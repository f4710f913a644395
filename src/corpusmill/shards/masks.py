"""The corpus-wide passes. They read only row hashes, and mark the rows to leave out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.shards.files import count_rows, input_hashes, read_shard
from corpusmill.store import Artifact

KEPT, OVERLAP, OVER_CAP = -1, -2, -3
"""A row's fate is one of these, or the position of the `dedupe` that dropped it."""


@dataclass
class Piece:
    """The rows that one ingested shard gives to one split."""

    corpus: str
    split: str
    origin: tuple[str, int]
    """The split that the recipe lists its file under, and the file's position there."""
    shard: Artifact
    account: dict[str, Any]

    def __post_init__(self) -> None:
        self.file = f"{self.split}.parquet"
        self._marks = self.shard.folder / f"{self.split}-marks.parquet"
        self.fates = np.full(count_rows(self._marks), KEPT, dtype=np.int16)

    def marks(self, name: str) -> np.ndarray:
        return np.asarray(read_shard(self._marks, [name])[name])

    def rows(self) -> pa.Table:
        return read_shard(self.shard.folder / self.file)


def mark_duplicates(pieces: Sequence[tuple[Piece, int]]) -> None:
    """Keep each row's first occurrence. A piece comes with the position of its `dedupe`."""
    if not pieces:
        return
    hashes = np.concatenate(
        [piece.marks(f"_dedupe_{position}")[piece.fates == KEPT] for piece, position in pieces]
    )
    repeated = np.ones(len(hashes), dtype=bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    start = 0
    for piece, position in pieces:
        alive = np.flatnonzero(piece.fates == KEPT)
        piece.fates[alive[repeated[start : start + len(alive)]]] = position
        start += len(alive)


def mark_overlap(pieces: Sequence[Piece]) -> None:
    """Mark training rows whose input is held out, as it was read or as the model would see it."""
    held_out = [piece for piece in pieces if piece.split != "train"]
    for hashes_of in (_inputs_as_read, _inputs_as_seen) if held_out else ():
        known = np.unique(np.concatenate([hashes_of(piece)[0] for piece in held_out]))
        for piece in pieces:
            if piece.split == "train" and len(known):
                hashes, rows = hashes_of(piece)
                nearest = known[np.minimum(np.searchsorted(known, hashes), len(known) - 1)]
                piece.fates[rows[(nearest == hashes) & (piece.fates[rows] == KEPT)]] = OVERLAP


def _inputs_as_read(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    return input_hashes(piece.shard.folder / piece.file)


def _inputs_as_seen(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    return piece.marks("_seen"), np.arange(len(piece.fates))


def mark_over_cap(pieces: Sequence[Piece], cap: int) -> None:
    """Keep the `cap` held-out rows of lowest rank, and the rest of the last one's group."""
    if sum(len(piece.fates) for piece in pieces) <= cap:
        return
    ranks = [piece.marks("_rank") for piece in pieces]
    last = np.partition(np.concatenate(ranks), cap - 1)[cap - 1]
    for piece, rank in zip(pieces, ranks, strict=True):
        piece.fates[(rank > last) & (piece.fates == KEPT)] = OVER_CAP
