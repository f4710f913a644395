"""Which of the base model's embeddings each new token is initialised from."""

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
    """Ids below this are unchanged from the base model."""
    parts: list[list[int]]
    """For each later id, the base's token ids for the same text; empty if there are none."""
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
    encoder = _BaseEncoder(base)
    kept = 0 if replaced else len(base)
    specials = tokenizer.get_added_vocab()
    codes = language_codes(tokenizer)
    # GPT-2 has no real unknown token: it reports its end token as one.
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
            parts.append(encoder.language(token))
        elif token in specials and token in encoder.vocabulary:
            parts.append([encoder.vocabulary[token]])
        elif token in specials:
            parts.append(encoder.text(token, starts_word=True))
        elif replaced:
            starts_word = whole_words or token.startswith(_SPACE)
            parts.append(encoder.text(token.removeprefix(_SPACE), starts_word=starts_word))
        else:
            parts.append(encoder.added_piece(token))
    return Origins(kept, parts, unknown_id)


class _BaseEncoder:
    """Encodes new tokens with the base model's tokenizer."""

    def __init__(self, base: PreTrainedTokenizerBase) -> None:
        self.base = base
        self.vocabulary = base.get_vocab()
        self.codes = language_codes(base)

    def language(self, code: str) -> list[int]:
        if code in self.codes:
            return [self.codes[code]]
        # Tokens with the unknown id start with added noise, which makes two new codes differ.
        return [*sorted(self.codes.values()), self.base.unk_token_id]

    def added_piece(self, piece: str) -> list[int]:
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
            tokens = tokens[1:]  # A lossless base tokenizer has added a second space.
        if tokens and not starts_word:
            # The base encoded the text as the start of a word, so look for word-internal forms.
            whole = ("##" + text, text) if _SPACE not in text else ()
            inner = next((form for form in whole if form in self.vocabulary), None)
            tokens = [inner] if inner else [*self._inside_word(tokens[0]), *tokens[1:]]
        return cast(list[int], self.base.convert_tokens_to_ids(tokens))

    def _inside_word(self, token: str) -> list[str]:
        if token == _SPACE:
            return []
        forms = ("##" + token, token.removeprefix(_SPACE))
        return [next((form for form in forms if form in self.vocabulary), token)]
