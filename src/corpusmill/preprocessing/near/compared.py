"""What is compared of a prepared row: its input, or for `dedupe` all of it."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.chat_rows import Message
from corpusmill.data.hashing import table_hashes
from corpusmill.data.near import comparable
from corpusmill.data.near.texts import normalise
from corpusmill.data.roles import ANSWER_ROLES
from corpusmill.objectives import Objective
from corpusmill.transforms.base import PLAIN_ROLES
from corpusmill.transforms.columns import roles_with_words, with_column
from corpusmill.transforms.pipe import Pipe

Affixes = dict[str, tuple[str, str]]
"""For each role, the text that transforms put before and after every row's own."""


def affixes_of(pipe: Pipe, roles: Sequence[str]) -> Affixes:
    """What `prefix` and `suffix` add, as it reads after the other transforms, such as subwords.

    It is left out of the comparison, because a long prefix would make all short rows alike.
    """
    roles = [role for role in roles if role in PLAIN_ROLES]
    if not roles or {"prefix", "suffix"}.isdisjoint(pipe.names):
        return {}
    probes = pipe.infer(pa.table({role: ["a", "7"] for role in roles}))
    affixes = {}
    for role in roles:
        one, other = (text.split(" ") for text in probes[role].to_pylist())
        before, after = _common_start(one, other), _common_start(one[::-1], other[::-1])[::-1]
        affixes[role] = " ".join(before), " ".join(after)
    return affixes


def _common_start(one: list[str], other: list[str]) -> list[str]:
    pairs = zip(one, other, strict=False)
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def input_texts(rows: pa.Table, task: type[Objective], affixes: Affixes) -> list[str]:
    """The comparable text of each transformed row's input."""
    return comparable(task.input_key(_without(affixes, rows)))


def whole_rows(rows: pa.Table, affixes: Affixes) -> tuple[list[str], np.ndarray]:
    """The comparable text of all roles with words, and a hash of what must be exactly equal.

    That is the label, the answers or the entities, the affixes, and of a chat who speaks,
    what is learnt, the calls and the tools.
    """
    exact = {"affixes": pa.repeat(repr(affixes), len(rows))}
    if "label" in rows.column_names:
        exact["label"] = rows["label"]
    if "answers" in rows.column_names:
        exact["answers"] = _field_of_each(rows["answers"], "text")
    if "messages" in rows.column_names:
        exact["speakers"] = pa.array(map(_outline, rows["messages"].to_pylist()), pa.string())
        exact["tools"] = rows["tools"] if "tools" in rows.column_names else [""] * len(rows)
    # Two pairs may differ in one word of an answer, and that word is what they teach.
    exact |= {role: rows[role] for role in ANSWER_ROLES if role in rows.column_names}
    if "tags" in rows.column_names:
        entities = map(_entities, rows["tokens"].to_pylist(), rows["tags"].to_pylist())
        exact["entities"] = pa.array(entities, pa.list_(pa.string()))
    texts = comparable(_without(affixes, rows).select(roles_with_words(rows)))
    return texts, table_hashes(pa.table(exact))


def _field_of_each(lists: pa.ChunkedArray, name: str) -> pa.Array:
    values = ([item[name] for item in items or ()] for items in lists.to_pylist())
    return pa.array(values, pa.list_(pa.string()))


def _outline(messages: list[Message]) -> str:
    return repr([(turn["role"], turn.get("weight"), turn.get("tool_calls")) for turn in messages])


def _entities(tokens: list[str], tags: list[str]) -> list[str]:
    tagged = zip(tokens, tags, strict=True)
    return [f"{tag} {normalise(token)}" for token, tag in tagged if str(tag) not in ("O", "0")]


def _without(affixes: Affixes, rows: pa.Table) -> pa.Table:
    for role, (before, after) in affixes.items():
        texts = rows[role]
        if before:
            cut = pc.utf8_slice_codeunits(texts, len(before))
            texts = pc.if_else(pc.starts_with(texts, before), cut, texts)
        if after:
            cut = pc.utf8_slice_codeunits(texts, 0, -len(after))
            texts = pc.if_else(pc.ends_with(texts, after), cut, texts)
        rows = with_column(rows, role, texts)
    return rows
