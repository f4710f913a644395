"""Reading and rewriting the text columns of a batch."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.chat_rows import CALLING_MESSAGES, rows_with_calls
from corpusmill.data.roles import ALL_ROLES, SOURCE_ROLES, TARGET_ROLES, TURN_ROLES
from corpusmill.transforms.unspaced import estimate_words
from corpusmill.vocab.words import ROLES_WITH_WORDS, Words, plain_text, regroup

Rewrite = Callable[[pa.Array], pa.Array]
_TEXT_ROLES = {"source": SOURCE_ROLES, "target": TARGET_ROLES}


def roles_in(rows: pa.Table) -> list[str]:
    return [role for role in ALL_ROLES if role in rows.column_names]


def string_roles(rows: pa.Table, side: str) -> list[str]:
    """The roles of a side that hold one string per row."""
    return [role for role in _TEXT_ROLES[side] if role in rows.column_names]


def roles_with_words(rows: pa.Table, side: str | None = None) -> list[str]:
    """The string roles plus `tokens` and `messages`, of one side or by default of both."""
    roles = (
        ROLES_WITH_WORDS[side]
        if side
        else (*ROLES_WITH_WORDS["source"], *ROLES_WITH_WORDS["target"])
    )
    return [role for role in roles if role in rows.column_names]


def word_counts(rows: pa.Table, role: str, *, upper_bound: bool = False) -> np.ndarray:
    """Each row's number of words. For scripts without spaces, a lower or upper bound on it."""
    texts = plain_text(rows, role)
    words = Words.of(texts)
    bounds = estimate_words(texts, words)
    return np.asarray(np.maximum(words.counts, bounds.most if upper_bound else bounds.fewest))


def have_calls(rows: pa.Table, role: str) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    if rows[role].type == CALLING_MESSAGES:
        found[rows_with_calls(rows[role])] = True
    return found


def to_mask(booleans: pa.Array) -> np.ndarray:
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))


def with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def rewrite_role(rows: pa.Table, role: str, rewrite: Rewrite) -> pa.Table:
    """Rewrite each string of a role. `rewrite` never sees a null, and a null stays one."""

    def rewrite_valid(texts: pa.Array) -> pa.Array:
        return rewrite_where(texts.cast(pa.string()), to_mask(texts.is_valid()), rewrite)

    column = rows[role].combine_chunks()
    if role == "tokens":
        before = column.flatten()
        after = rewrite_valid(before)
        # Keep a token that would become empty, because its tag still needs a token.
        column = regroup(column, pc.if_else(pc.equal(after, ""), before, after))
    elif role in TURN_ROLES:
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
    """Matches markers that are whole words. Its `split` puts them at the odd indices."""
    choices = "|".join(map(re.escape, markers)) or "(?!)"
    return re.compile(rf"(?<!\S)({choices})(?!\S)")


def around_markers(change: Callable[[str], str], markers: Sequence[str]) -> Callable[[str], str]:
    """Wrap `change` so that it only applies to the text between markers."""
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
    for role in roles_with_words(before):
        changed |= to_mask(pc.not_equal(plain_text(before, role), plain_text(after, role)))
    return int(changed.sum())
