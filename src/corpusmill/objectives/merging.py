"""`train.merge`: rows of token ids become blocks. No separator is added."""

from collections.abc import Sequence
from itertools import chain


def merge(rows: Sequence[list[int]], how: str, limit: int) -> list[list[int]]:
    """No block is longer than `limit`. Only `concat` loses tokens: those after its last block."""
    if how == "concat":
        blocks = cut(list(chain.from_iterable(rows)), limit)
        return [block for block in blocks if len(block) == limit] or blocks
    parts = [part for row in rows for part in cut(row, limit)]
    if how == "none":
        return parts
    blocks = []
    for part in sorted(parts, key=len, reverse=True):
        if blocks and len(blocks[-1]) + len(part) <= limit:
            blocks[-1] += part
        else:
            blocks.append(part)
    return blocks


def cut(ids: list[int], limit: int) -> list[list[int]]:
    return [ids[start : start + limit] for start in range(0, len(ids), limit)]
