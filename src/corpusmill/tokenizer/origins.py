"""Which of the base's embedding rows each new token starts from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from transformers import PreTrainedTokenizerBase

from corpusmill.tokenizer.encoding import language_codes
from corpusmill.tokenizer.export import MASK, tokens_by_id

_FILE = "origins.json"
_FORMAT_VERSION = 1
_SPACE = "▁"


@dataclass(frozen=True)
class Origins:
    kept: int
    """Ids below this mean what they meant in the base."""
    parts: list[list[int]]
    """For each later id, how the base spells that token; empty when it cannot."""
    unknown_id: int | None
    """The base's unknown token."""

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps({"format": _FORMAT_VERSION, **vars(self)}))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None for a folder whose tokenizer is the model's own, such as an export."""
        if not (folder / _FILE).exists():
            return None
        stored = json.loads((folder / _FILE).read_bytes())
        if stored.pop("format") != _FORMAT_VERSION:
            raise RuntimeError(f"{folder} was written by a later release. Upgrade corpusmill.")
        return cls(**stored)


def trace_origins(
    tokenizer: PreTrainedTokenizerBase, base: PreTrainedTokenizerBase, *, replaced: bool
) -> Origins:
    speller = _Speller(base)
    kept = 0 if replaced else len(base)
    specials = tokenizer.get_added_vocab()
    codes = language_codes(tokenizer)
    # GPT-2 has no unknown token, and names its end token in that place.
    unknown_id = None if base.unk_token_id == base.eos_token_id else base.unk_token_id
    by_role = {
        tokenizer.pad_token: base.pad_token_id,
        tokenizer.unk_token: unknown_id,
        MASK: base.mask_token_id,
    }
    whole_words = replaced and type(tokenizer.backend_tokenizer.model).__name__ == "WordLevel"
    parts = []
    for token in tokens_by_id(tokenizer)[kept:]:
        if (same_role := by_role.get(token)) is not None:
            parts.append([same_role])
        elif token in codes:
            parts.append(speller.language(token))
        elif token in specials:
            parts.append(speller.special(token))
        elif replaced:
            starts_word = whole_words or token.startswith(_SPACE)
            parts.append(speller.text(token.removeprefix(_SPACE), starts_word=starts_word))
        else:
            parts.append(speller.own_piece(token))
    return Origins(kept, parts, unknown_id)


class _Speller:
    """Writes tokens in the base's ids."""

    def __init__(self, base: PreTrainedTokenizerBase) -> None:
        self.base = base
        self.vocabulary = base.get_vocab()
        self.codes = language_codes(base)

    def language(self, code: str) -> list[int]:
        if code in self.codes:
            return [self.codes[code]]
        # The unknown id has two new codes start apart.
        return [*sorted(self.codes.values()), self.base.unk_token_id]

    def special(self, token: str) -> list[int]:
        if token in self.vocabulary:
            return [self.vocabulary[token]]
        return self.text(token, starts_word=True)

    def own_piece(self, piece: str) -> list[int]:
        """A piece that is written in the base's own notation."""
        model = self.base.backend_tokenizer.model
        prefix = getattr(model, "continuing_subword_prefix", None)
        if prefix and piece.startswith(prefix):
            return self.text(piece.removeprefix(prefix), starts_word=False)
        return [token.id for token in model.tokenize(piece)]

    def text(self, text: str, *, starts_word: bool) -> list[int]:
        if starts_word and _SPACE + text in self.vocabulary:
            return [self.vocabulary[_SPACE + text]]
        tokens = self.base.tokenize(" " + text if starts_word else text)
        if tokens[1:] and tokens[0] == _SPACE and tokens[1].startswith(_SPACE):
            tokens = tokens[1:]  # A base that keeps every space has added one of its own.
        if tokens and not starts_word:
            # The base took the text for the start of a word.
            whole = ("##" + text, text) if _SPACE not in text else ()
            inner = next((form for form in whole if form in self.vocabulary), None)
            tokens = [inner] if inner else [*self._inside_word(tokens[0]), *tokens[1:]]
        return cast(list[int], self.base.convert_tokens_to_ids(tokens))

    def _inside_word(self, token: str) -> list[str]:
        if token == _SPACE:
            return []
        forms = ("##" + token, token.removeprefix(_SPACE))
        return [next((form for form in forms if form in self.vocabulary), token)]
