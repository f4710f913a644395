"""Pairs of a chosen and a rejected answer, as TRL, LLaMA-Factory and plain tables write them.

Every layout becomes `messages`, which is the prompt alone, and a list of one turn for each answer.
All three have the type that can hold calls, so that any two files can be in one corpus.
"""

from collections import Counter
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.conversations import (
    check_calls,
    is_conversation,
    join_turns,
    turns_of,
)
from corpusmill.corpora.converting.text_lists import parsed_where
from corpusmill.corpora.converting.values import RowError, as_list, as_text, converted, is_blank
from corpusmill.corpora.reader import Values
from corpusmill.data.chat_rows import CALLING_MESSAGES, Message
from corpusmill.data.roles import ANSWER_ROLES

EQUAL_ANSWERS = "equal chosen and rejected"
_SPEAKERS = {"prompt": "user", **dict.fromkeys(ANSWER_ROLES, "assistant")}


def turns_in(
    role: str, values: Values, changed: Counter[str], tools: Values | None, *, are_printed: bool
) -> pa.Array:
    """A text is one turn. With `are_printed`, a cell may spell out its turns as JSON."""
    converted(role, pa.null(), _refuse_several_texts, values)
    if not (isinstance(values, pa.Array) and pa.types.is_nested(values.type)):
        cells = parsed_where(_has_turns, values, role) if are_printed else as_list(values)
        values = list(map(partial(_as_turns, _SPEAKERS[role]), cells))
    try:
        return turns_of("messages", values, changed, tools)
    except RowError as error:
        raise RowError(
            error.index, str(error).replace("'messages'", f"'{role}'", 1), role
        ) from None


def _has_turns(value: Any) -> bool:
    return is_conversation(value) or is_conversation([parse_cell(value)])


def _refuse_several_texts(cell: Any) -> None:
    if isinstance(cell, list) and any(isinstance(each, str) for each in map(parse_cell, cell)):
        raise ValueError(f"holds {cell!r:.120}, and takes one text. Give each pair a row.")


def _as_turns(speaker: str, cell: Any) -> Any:
    if isinstance(cell, list | dict):
        return cell
    return [{"role": speaker, "content": text}] if (text := as_text(cell)).strip() else []


def separate_prompts(columns: dict[str, pa.Array]) -> None:
    """Move the turns that both answers start with to the prompt. An empty answer gets no turn."""
    name = "messages" if "messages" in columns else "prompt"
    size = len(columns["chosen"])
    given = columns[name].to_pylist() if name in columns else [None] * size
    answers = (columns[role].to_pylist() for role in ANSWER_ROLES)
    rows = []
    for index, row in enumerate(zip(given, *answers, strict=True)):
        try:
            rows.append(_separated(*row))
        except ValueError as error:
            raise RowError(index, str(error), "chosen") from None
    for role, turns in zip((name, *ANSWER_ROLES), zip(*rows, strict=True), strict=True):
        columns[role] = pa.array(turns, CALLING_MESSAGES)


def _separated(
    given: list[Message] | None, chosen: list[Message], rejected: list[Message]
) -> tuple[list[Message], list[Message], list[Message]]:
    if not (chosen and rejected):
        return given or [], chosen[-1:], rejected[-1:]
    shared = chosen[:-1]
    if list(map(_said, shared)) != list(map(_said, rejected[:-1])):
        raise ValueError(
            "'chosen' and 'rejected' differ before their last turns, and an answer is one turn. "
            "End both with the first turn in which they differ, or remove the row."
        )
    prompt = _prompt(given, chosen)
    if prompt and prompt[-1]["role"] == "assistant":
        raise ValueError("the prompt ends with the assistant's turn. Move that to the answers.")
    return prompt, _answer("chosen", chosen[-1]), _answer("rejected", rejected[-1])


def _prompt(given: list[Message] | None, chosen: list[Message]) -> list[Message]:
    shared = chosen[:-1]
    if given is None and not shared:
        raise ValueError(
            "there is no prompt: 'chosen' and 'rejected' are not conversations that start with "
            "the same turns. Name its column with `columns: {prompt: NAME}`."
        )
    if not given or not shared or shared[0]["role"] not in ("system", "user"):
        return [*(given or ()), *shared]
    # UltraFeedback and others have whole conversations, and the prompt again in a column.
    said = list(map(_said, chosen))
    if not all(_said(turn) in said for turn in given):
        raise ValueError(
            "'chosen' and 'rejected' start with a prompt, and the prompt's column has another. "
            "Remove one, or set `columns: {prompt: [], messages: []}` to leave the column out."
        )
    return shared


def _said(turn: Message) -> tuple[str, str, str | None]:
    return turn["role"], turn["content"].strip(), turn.get("tool_calls")


def _answer(role: str, turn: Message) -> list[Message]:
    if turn["role"] != "assistant":
        raise ValueError(
            f"'{role}' ends with a turn by {turn['role']!r:.40}. End it with the assistant's."
        )
    if turn.get("weight") == 0:
        raise ValueError(f"'{role}' has the weight 0, and so cannot be learnt. Remove the row.")
    return [turn] if turn["content"].strip() or turn.get("tool_calls") else []


def complete(columns: dict[str, pa.Array], kept: pa.Array, skipped: Counter[str]) -> pa.Array:
    """Give the columns their final form. Returns `kept`, without the pairs that teach nothing."""
    # Under `empty: keep`, an empty text is a turn too.
    for role, speaker in (("messages", "user"), *((role, "assistant") for role in ANSWER_ROLES)):
        empty = pa.scalar([{"role": speaker, "content": ""}], columns[role].type)
        columns[role] = pc.if_else(is_blank(columns[role]), empty, columns[role])
    join_turns(columns)
    tools = columns.setdefault("tools", pa.repeat("", len(kept)))
    check_calls("prompt", columns["messages"])
    # A rejected answer may call a tool that does not exist.
    check_calls("chosen", columns["chosen"], tools)
    answers = zip(*(columns[role].to_pylist() for role in ANSWER_ROLES), strict=True)
    equal = pc.and_(kept, pa.array([_said(one) == _said(other) for [one], [other] in answers]))
    if equal.true_count:
        skipped[EQUAL_ANSWERS] += equal.true_count
    return pc.and_not(kept, equal)
