"""A conversation's responses as token ids, each after the ids of its own prompt."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from corpusmill.models import hf
from corpusmill.objectives.common.language_model import unknown_bytes
from corpusmill.tokenizer.chat import Chat, Response, conversation_in, tools_in
from corpusmill.tokenizer.tokenized import TokenizedText, token_ids, tokenize

# The characters at a prompt's end that can affect how the text after them is split.
_PROMPT_END = 64


class Turn(NamedTuple):
    prompt: list[int]
    response: list[int]
    """With its end token."""
    scored: np.ndarray
    """For each token of the response, False if the chat template added it."""
    unknown_bytes: int

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.response)


def encode_turns(
    rows: Sequence[dict[str, Any]], chat: Chat, tokenizer: hf.Tokenizer, opening: list[int]
) -> list[list[Turn]]:
    """`opening` stands in for a prompt that has no tokens."""
    by_row = [chat.turns(conversation_in(row), tools_in(row)) for row in rows]
    prompts = [prompt for row in by_row for prompt, _ in row]
    responses = [response for row in by_row for _, response in row]
    tokenized = _tokenize_after(tokenizer, prompts, ["".join(response) for response in responses])
    prompt_ids = [ids or opening for ids in token_ids(tokenizer, prompts)]
    turns = (_turn(*turn, tokenizer) for turn in zip(prompt_ids, tokenized, responses, strict=True))
    return [list(islice(turns, len(row))) for row in by_row]


def group_by_prefix(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Group the turns that can share one sequence: each is a prefix of the next one's prompt."""
    runs: list[list[Turn]] = []
    for turn in turns:
        last = runs[-1][-1] if runs else None
        if last and turn.prompt[: last.length] == last.prompt + last.response:
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return runs


def _tokenize_after(
    tokenizer: hf.Tokenizer, prompts: list[str], texts: list[str]
) -> list[TokenizedText]:
    """Each text's tokens where it follows its prompt, whose own tokens stay as they are."""
    endings = [prompt[-_PROMPT_END:] for prompt in prompts]
    joined = tokenize(tokenizer, [a + b for a, b in zip(endings, texts, strict=True)])
    found = []
    for ids, tokens, text in zip(token_ids(tokenizer, endings), joined, texts, strict=True):
        if tokens.ids[: len(ids)].tolist() != ids:
            # A token spans both texts, but generation cannot change the prompt's last token. So
            # tokenize the text after a special token: that merges with nothing and adds no space.
            [tokens] = tokenize(tokenizer, [tokenizer.eos_token + text])
            ids = [tokenizer.eos_token_id]
        offsets = tokens.offsets[len(ids) :] - (len(tokens.text) - len(text))
        found.append(TokenizedText(text, tokens.ids[len(ids) :], offsets.clip(0)))
    return found


def _turn(
    prompt: list[int], tokens: TokenizedText, response: Response, tokenizer: hf.Tokenizer
) -> Turn:
    start, stop, end = np.cumsum([len(text) for text in response[:3]]).tolist()
    scored = tokens.within([(start, stop)]) | ~tokens.within([(0, start), (stop, end)])
    scored[-1] = True
    return Turn(prompt, tokens.ids.tolist(), scored, unknown_bytes(tokens, scored, tokenizer))
