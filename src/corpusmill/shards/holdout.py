"""Which rows are held out. A row's split depends on its own text alone, so it never moves."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from corpusmill.hashing import row_hashes
from corpusmill.objectives import Objective

# A split that would hold fewer keys than this says nothing about a model.
FEWEST_HELD_OUT_KEYS = 5


def draws(rows: pa.Table, task: type[Objective]) -> np.ndarray:
    """A uniform 64-bit number for each row, equal within a group."""
    if "_group" in rows.column_names:
        return row_hashes(rows, ["_group"])
    return row_hashes(rows, task.split_by or task.inputs_in(rows))


def too_small(
    shares: dict[str, float], shards: Iterable[pa.Table], task: type[Objective]
) -> list[str]:
    """The splits that would get too few distinct keys. Reads only as many shards as it must."""
    keys, small = np.empty(0, dtype=np.uint64), list(shares)
    for rows in shards if small else ():
        keys = np.union1d(keys, draws(rows, task))
        small = [split for split in small if len(keys) * shares[split] < FEWEST_HELD_OUT_KEYS]
        if not small:
            break
    return small


def divide(rows: pa.Table, task: type[Objective], shares: dict[str, float]) -> dict[str, pa.Table]:
    """Training rows by split. Held-out rows get a `_rank`: a capped split uses its lowest.

    Test takes from the bottom of the range and valid from the top, so that changing one share
    never moves a row between the two.
    """
    if not shares:
        return {"train": rows}
    drawn = draws(rows, task)
    ranks = {"valid": ~drawn, "test": drawn}
    remaining = np.ones(len(rows), dtype=bool)
    held = {}
    for split, share in shares.items():
        chosen = ranks[split] < np.uint64(share * 2**64)
        held[split] = rows.append_column("_rank", pa.array(ranks[split])).filter(chosen)
        remaining &= ~chosen
    return {"train": rows.filter(remaining), **held}
