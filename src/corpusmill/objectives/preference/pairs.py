"""A prompt with its two answers, as token ids."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from corpusmill.data.chat_rows import CALLING_MESSAGES, Message
from corpusmill.data.roles import ANSWER_ROLES
from corpusmill.models import hf
from corpusmill.objectives.causal_lm.next_tokens import RowEncoder
from corpusmill.objectives.causal_lm.turns import Turn
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.overflow import Overflow
from corpusmill.tokenizer.encoding import decode

TurnPair = tuple[Turn, Turn]
"""The chosen answer and the rejected one, each after the prompt."""
_ROWS_AT_ONCE = 500


def conversations(rows: pa.Table, role: str) -> pa.Table:
    """The rows as chats that end with the answer in `role`, their only turn that is learnt."""
    pairs = zip(rows["messages"].to_pylist(), rows[role].to_pylist(), strict=True)
    chats = [[*map(_as_context, prompt), *answer] for prompt, answer in pairs]
    tools = {"tools": rows["tools"]} if "tools" in rows.column_names else {}
    return pa.table({"messages": pa.array(chats, CALLING_MESSAGES), **tools})


def _as_context(turn: Message) -> Message:
    return {**turn, "weight": 0} if turn["role"] == "assistant" else turn


def turn_pairs(rows: pa.Table, tokenizer: hf.Tokenizer) -> list[TurnPair]:
    encoder = RowEncoder(tokenizer)
    chosen, rejected = (encoder.turns(conversations(rows, role)) for role in ANSWER_ROLES)
    return [(one, other) for [one], [other] in zip(chosen, rejected, strict=True)]


def fits(pair: TurnPair, limit: int) -> bool:
    return all(turn.length <= limit for turn in pair)


def example_of(pair: TurnPair, *, scored_only: bool = False) -> Example:
    """Its `sides` are two examples of next-token prediction. `input_ids` has both, for batching."""
    sides = [_labelled(turn, scored_only) for turn in pair]
    return {
        "input_ids": np.concatenate([side["input_ids"] for side in sides]),
        "sides": sides,
        "longest_response": len(pair[0].response),
        "end_id": pair[0].response[-1],
    }


def _labelled(turn: Turn, scored_only: bool) -> Example:
    ids = np.array(turn.prompt + turn.response, np.int64)
    labels = np.full(len(ids), IGNORED, np.int64)
    labels[len(turn.prompt) :] = np.where(turn.scored | (not scored_only), turn.response, IGNORED)
    return {"input_ids": ids[:-1], "labels": labels[1:]}


def token_hash(example: Example) -> int:
    """Equal only for pairs that give a model the same tokens, and learn the same ones."""
    digest = xxh3_64()
    for side in example["sides"]:
        for part in ([len(side["labels"])], side["input_ids"], side["labels"]):
            digest.update(np.asarray(part, "<i8").tobytes())
    return digest.intdigest()


def long_pairs(rows: pa.Table, tokenizer: hf.Tokenizer, limit: int) -> Overflow:
    """Encodes as training does, so a conversation that the chat template refuses fails here."""
    too_long, example, longest = [], "", (0, 0)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        for row, pair in enumerate(turn_pairs(rows.slice(start, _ROWS_AT_ONCE), tokenizer), start):
            too_long.append(not fits(pair, limit))
            if too_long[-1]:
                longer = max(pair, key=lambda turn: turn.length)
                example = example or decode(tokenizer, [longer.response])[0]
            elif len(pair[0].response) > longest[0]:
                longest = len(pair[0].response), row
    return Overflow(None, np.array(too_long, bool), example, longest, {"unit": "pairs"})
