"""A conversation's responses as token ids, each after the ids of its own prompt."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from corpusmill.objectives.common.language_model import unknown_bytes
from corpusmill.tokenizer.chat import Chat, Messages, Response
from corpusmill.tokenizer.tokenized import TokenizedText, token_ids, tokenize

# The characters at a prompt's end that can affect how the text after them is split.
_PROMPT_END = 64


class Turn(NamedTuple):
    prompt: list[int]
    response: list[int]
    """With its end token."""
    scored: np.ndarray
    """For each token of the response, False if it is the template's scaffolding."""
    unknown_bytes: int

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.response)


def encode_turns(
    conversations: Sequence[Messages], chat: Chat, tokenizer: Any, opening: list[int]
) -> list[list[Turn]]:
    """`opening` stands in for a prompt that has no tokens."""
    by_row = [chat.turns(messages) for messages in conversations]
    prompts = [prompt for row in by_row for prompt, _ in row]
    responses = [response for row in by_row for _, response in row]
    written = _following(tokenizer, prompts, ["".join(response) for response in responses])
    turns = (
        _turn(prompt or opening, pieces, response, tokenizer)
        for prompt, pieces, response in zip(
            token_ids(tokenizer, prompts), written, responses, strict=True
        )
    )
    return [list(islice(turns, len(row))) for row in by_row]


def sharing_a_sequence(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Runs of turns in which each one's ids are the start of the next one's prompt."""
    runs: list[list[Turn]] = []
    for turn in turns:
        last = runs[-1][-1] if runs else None
        if last and turn.prompt[: last.length] == last.prompt + last.response:
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return runs


def _following(tokenizer: Any, prompts: list[str], texts: list[str]) -> list[TokenizedText]:
    """Each text's tokens where it follows its prompt, whose own tokens stay as they are."""
    endings = [prompt[-_PROMPT_END:] for prompt in prompts]
    joined = tokenize(tokenizer, [a + b for a, b in zip(endings, texts, strict=True)])
    found = []
    for ids, pieces, text in zip(token_ids(tokenizer, endings), joined, texts, strict=True):
        if pieces.ids[: len(ids)].tolist() != ids:
            # A token spans both texts, and generation cannot take back the prompt's last token.
            # Nothing merges with a special token, and after one no space is added as at a start.
            [pieces] = tokenize(tokenizer, [tokenizer.eos_token + text])
            ids = [tokenizer.eos_token_id]
        offsets = pieces.offsets[len(ids) :] - (len(pieces.text) - len(text))
        found.append(TokenizedText(text, pieces.ids[len(ids) :], offsets.clip(0)))
    return found


def _turn(prompt: list[int], pieces: TokenizedText, response: Response, tokenizer: Any) -> Turn:
    start, stop, end = np.cumsum([len(part) for part in response[:3]]).tolist()
    scored = pieces.within([(start, stop)]) | ~pieces.within([(0, start), (stop, end)])
    scored[-1] = True
    return Turn(prompt, pieces.ids.tolist(), scored, unknown_bytes(pieces, scored, tokenizer))
