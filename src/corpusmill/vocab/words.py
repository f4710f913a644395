"""Splitting an Arrow column into words at white space, as `str.split` does, but vectorised."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.roles import ANSWER_ROLES, SOURCE_ROLES, TARGET_ROLES, TURN_ROLES

SIDES = ("source", "target")
ROLES_WITH_WORDS = {
    "source": (*SOURCE_ROLES, "tokens", "messages"),
    "target": (*TARGET_ROLES, *ANSWER_ROLES),
}
EXTRA_SPACES = "  "
"""A placeholder that represents repeated, leading and trailing spaces."""

_WIDE_SPACES = [chr(code).encode() for code in range(0x80, 0x3001) if chr(code).isspace()]
_WIDE_SPACE_CODES = {
    width: [int.from_bytes(space) for space in _WIDE_SPACES if len(space) == width]
    for width in (2, 3)
}


def plain_text(rows: pa.Table, role: str) -> pa.Array:
    """One string per row. The items of a list, or the contents of `messages`, are joined."""
    column = rows[role].combine_chunks()
    if role in ("tokens", *TURN_ROLES, "negative"):
        items = column.flatten()
        texts = pc.struct_field(items, "content") if role in TURN_ROLES else items
        column = pc.binary_join(regroup(column, texts.fill_null("").cast(pa.string())), " ")
    return column.cast(pa.string()).fill_null("")


def regroup(lists: pa.Array, items: pa.Array) -> pa.Array:
    """`items` in lists of the same sizes as `lists`."""
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pa.ListArray.from_arrays(offsets_of(sizes), items, mask=lists.is_null())


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    return np.append(0, sizes.cumsum(dtype=np.int64))


def strings(data: pa.Buffer, offsets: np.ndarray) -> pa.Array:
    """The strings between `offsets` in `data`, which is not copied."""
    return pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32, copy=False)), data
    )


def join_rows(tokens: pa.Array, counts: np.ndarray) -> pa.Array:
    """One text for each row, with a space between its tokens."""
    return pc.binary_join(pa.ListArray.from_arrays(offsets_of(counts), tokens), " ")


def byte_offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


@dataclass(frozen=True)
class Words:
    """The byte positions of the words in a string array. No Python strings are created."""

    data: pa.Buffer
    row_edges: np.ndarray
    """The byte at which each row starts, and last the end of the data."""
    spaces: np.ndarray
    """True for each byte of white space."""
    first_bytes: np.ndarray
    """True for each byte at which a word starts."""
    offsets: np.ndarray
    """Row i has the words from offsets[i] up to offsets[i + 1]."""

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        edges = byte_offsets(texts).astype(np.int64)
        data = (texts.buffers()[2] or pa.py_buffer(b"")).slice(edges[0], edges[-1] - edges[0])
        edges -= edges[0]
        spaces = _is_space(np.frombuffer(data, np.uint8))
        # Rows are stored back to back, so a row boundary separates words just as a space does.
        after_gap = np.append(True, spaces)
        after_gap[edges] = True
        first_bytes = after_gap[:-1] > spaces
        return cls(data, edges, spaces, first_bytes, _count_true_before(first_bytes, edges))

    @cached_property
    def word_edges(self) -> np.ndarray:
        """The start and the end of each word, in turn."""
        at_gap = np.append(self.spaces, True)
        at_gap[self.row_edges] = True
        edges = np.empty(2 * self.offsets[-1], np.int32)
        edges[::2] = np.flatnonzero(self.first_bytes)
        edges[1::2] = np.flatnonzero(at_gap[1:] > self.spaces) + 1
        return edges

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each word."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @cached_property
    def flat(self) -> pa.Array:
        """All words, row after row."""
        words_and_gaps = strings(self.data, np.append(self.word_edges, np.int32(self.data.size)))
        return words_and_gaps.take(2 * np.arange(self.offsets[-1], dtype=np.int32))

    def spaced(self) -> pa.Array:
        """The texts with one space between words, and no other white space."""
        if self._only_single_spaces():
            return strings(self.data, self.row_edges)
        return join_rows(self.flat, self.counts)

    def white_space(self) -> set[str]:
        """The white-space characters other than " " that occur, and EXTRA_SPACES if any do."""
        if self._only_single_spaces():
            return set()
        data = np.frombuffer(self.data, np.uint8)
        found = set(data[self.spaces & (data != ord(" "))].tobytes().decode())
        extra = pc.match_substring_regex(strings(self.data, self.row_edges), "^ | $|  ")
        return found | {EXTRA_SPACES} if extra.true_count else found

    def _only_single_spaces(self) -> bool:
        return bool(
            np.count_nonzero(self.spaces)
            == np.count_nonzero(np.frombuffer(self.data, np.uint8) == ord(" "))
            == (self.offsets[-1] - np.count_nonzero(self.counts))
        )


def _count_true_before(flags: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """How many flags are true before each position."""
    # A popcount over 64-bit blocks is much faster than listing the indices of the true flags.
    packed = np.packbits(flags, bitorder="little")
    blocks = np.append(packed, np.zeros(8 - len(packed) % 8, np.uint8)).view("<u8")
    block, bit = np.divmod(positions, 64)
    partial = blocks[block] & ((np.uint64(1) << bit.astype(np.uint64)) - np.uint64(1))
    return np.asarray(offsets_of(np.bitwise_count(blocks))[block] + np.bitwise_count(partial))


def _is_space(data: np.ndarray) -> np.ndarray:
    # Unsigned subtraction wraps round, which tests a range with one comparison.
    space: np.ndarray = data == ord(" ")
    if data.min(initial=255) < ord(" "):
        space |= (data - np.uint8(9) < 5) | (data - np.uint8(28) < 4)
    # Non-ASCII spaces take two or three bytes in UTF-8, and start with one of these bytes.
    two = np.flatnonzero(data == 0xC2)
    three = np.flatnonzero(data - np.uint8(0xE1) < 3)
    seconds = data[three + 1]
    for width, starts in ((2, two), (3, three[(seconds < 0x82) | (seconds == 0x9A)])):
        if len(starts):
            spans = starts[:, None] + np.arange(width)
            codes = data[spans] @ (256 ** np.arange(width)[::-1])
            space[spans[np.isin(codes, _WIDE_SPACE_CODES[width])]] = True
    return space
