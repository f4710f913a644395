"""Reading and rewriting the text in a batch, side by side."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.roles import ALL_ROLES, SOURCE_ROLES, TARGET_ROLES
from corpusmill.transforms.unspaced import estimate_words
from corpusmill.vocab.words import WORDED_ROLES, Words, plain_text, regroup

Rewrite = Callable[[pa.Array], pa.Array]
_TEXT_ROLES = {"source": SOURCE_ROLES, "target": TARGET_ROLES}


def roles_in(rows: pa.Table) -> list[str]:
    return [role for role in ALL_ROLES if role in rows.column_names]


def text_roles(rows: pa.Table, side: str) -> list[str]:
    """The roles of a side that hold one string a row."""
    return [role for role in _TEXT_ROLES[side] if role in rows.column_names]


def worded_roles(rows: pa.Table, side: str) -> list[str]:
    """Those, and `tokens` and `messages`."""
    return [role for role in WORDED_ROLES[side] if role in rows.column_names]


def word_counts(rows: pa.Table, role: str, *, at_most: bool = False) -> np.ndarray:
    """Tokens between white space, or the words of a script without spaces if those are more.

    Such words are estimated, by default at the fewest that the text may hold.
    """
    texts = plain_text(rows, role)
    words = Words.of(texts)
    bounds = estimate_words(texts, words)
    counts: np.ndarray = np.maximum(words.counts, bounds.most if at_most else bounds.fewest)
    return counts


def flags(booleans: pa.Array) -> np.ndarray:
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))


def with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def rewrite_role(rows: pa.Table, role: str, rewrite: Rewrite) -> pa.Table:
    """Rewrite each string of a role. `rewrite` never sees a null, and a null stays one."""

    def rewrite_valid(texts: pa.Array) -> pa.Array:
        return rewrite_where(texts.cast(pa.string()), flags(texts.is_valid()), rewrite)

    column = rows[role].combine_chunks()
    if role == "tokens":
        before = column.flatten()
        after = rewrite_valid(before)
        # A token that vanished would leave its tag with nothing to stand on.
        column = regroup(column, pc.if_else(pc.equal(after, ""), before, after))
    elif role == "messages":
        messages = column.flatten()
        fields = dict(zip(messages.type.names, messages.flatten(), strict=True))
        fields["content"] = rewrite_valid(fields["content"])
        column = regroup(column, pa.StructArray.from_arrays(fields.values(), list(fields)))
    else:
        column = rewrite_valid(column)
    return with_column(rows, role, column)


def rewrite_where(texts: pa.Array, chosen: np.ndarray, rewrite: Rewrite) -> pa.Array:
    if not chosen.any():
        return texts
    if chosen.all():
        return rewrite(texts)
    return pc.replace_with_mask(texts, pa.array(chosen), rewrite(texts.filter(chosen)))


def each_text(change: Callable[[str], str]) -> Rewrite:
    return lambda texts: pa.array(map(change, texts.to_pylist()), pa.string(), size=len(texts))


def marker_pattern(markers: Sequence[str]) -> re.Pattern[str]:
    """Splits a text so that the markers that stand as words of their own come at odd places."""
    choices = "|".join(map(re.escape, markers)) or "(?!)"
    return re.compile(rf"(?<!\S)({choices})(?!\S)")


def around_markers(change: Callable[[str], str], markers: Sequence[str]) -> Callable[[str], str]:
    """`change` for the text between markers only."""
    if not markers:
        return change
    pattern = marker_pattern(markers)

    def change_between(text: str) -> str:
        parts = pattern.split(text)
        parts[::2] = map(change, parts[::2])
        return "".join(parts)

    return change_between


def count_changed(before: pa.Table, after: pa.Table) -> int:
    """How many rows differ in their text."""
    changed = np.zeros(before.num_rows, bool)
    for role in (*worded_roles(before, "source"), *worded_roles(before, "target")):
        changed |= flags(pc.not_equal(plain_text(before, role), plain_text(after, role)))
    return int(changed.sum())
