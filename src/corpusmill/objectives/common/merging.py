"""`train.merge`: rows of token ids become blocks. No separator is added."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from corpusmill.objectives.common.base import Example

ROW_LENGTHS = "row_lengths"
"""In the example of a block of several rows, the key of their lengths."""


class Block(list[int]):
    """Token ids, and the lengths of the rows packed in them, which must not see each other."""

    def __init__(self, ids: list[int]) -> None:
        super().__init__(ids)
        self.row_lengths = [len(ids)]

    def add_row(self, ids: list[int]) -> None:
        self.extend(ids)
        self.row_lengths.append(len(ids))

    def example(self) -> Example:
        rows = {ROW_LENGTHS: self.row_lengths} if len(self.row_lengths) > 1 else {}
        return {"input_ids": np.array(self), **rows}


def merge(rows: Sequence[list[int]], how: str, limit: int) -> list[Block]:
    """No block is longer than `limit`. Only `concat` loses tokens: those after its last block."""
    if how == "concat":
        blocks = list(map(Block, cut(list(chain.from_iterable(rows)), limit)))
        return [block for block in blocks if len(block) == limit] or blocks
    chunks = [chunk for row in rows for chunk in cut(row, limit)]
    if how == "none":
        return list(map(Block, chunks))
    blocks = []
    for chunk in sorted(chunks, key=len, reverse=True):
        if blocks and len(blocks[-1]) + len(chunk) <= limit:
            blocks[-1].add_row(chunk)
        else:
            blocks.append(Block(chunk))
    return blocks


def cut(ids: list[int], limit: int) -> list[list[int]]:
    return [ids[start : start + limit] for start in range(0, len(ids), limit)]
