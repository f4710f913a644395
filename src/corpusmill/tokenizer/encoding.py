"""Text to ids and back for sequence-to-sequence models, with or without language codes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from corpusmill.config.languages import Languages
from corpusmill.tokenizer.limits import position_limit, tokenizer_limit
from corpusmill.utils.errors import OutOfScopeError, suggest

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


LANGUAGE_CODE = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z]{1,3}")
"""As in mBART's `en_XX` and NLLB's `eng_Latn`. A bare `en` would be found inside words."""

_DEFAULT_LENGTH = 512


def language_codes(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """The id of each language code; empty for a tokenizer that has none."""
    if "src_lang" not in tokenizer.init_kwargs:
        return {}
    added = tokenizer.get_added_vocab()
    codes = {token: number for token, number in added.items() if LANGUAGE_CODE.fullmatch(token)}
    return {**getattr(tokenizer, "lang_code_to_id", {}), **codes}


def encode(
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    languages: Languages | None,
    max_length: int | None = None,
    *,
    side: str,
) -> list[list[int]]:
    """Unpadded ids. `max_length` includes the special tokens, and truncation keeps them."""
    code = code_id(tokenizer, languages, side)
    if not texts:
        return []
    if code is None:
        given: dict[str, Any] = {"text" if side == "source" else "text_target": list(texts)}
        given |= {"truncation": max_length is not None, "max_length": max_length}
        return list(tokenizer(**given, verbose=False)["input_ids"])
    # Add the code here, because setting the tokenizer's language would affect other callers.
    rows = tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
    stop = None if max_length is None else max(max_length - 2, 0)
    end = tokenizer.eos_token_id
    if _code_comes_last(tokenizer):
        return [[*row[:stop], end, code] for row in rows]
    return [[code, *row[:stop], end] for row in rows]


encode_sources = partial(encode, side="source")
encode_targets = partial(encode, side="target")


def generation_options(
    tokenizer: PreTrainedTokenizerBase, languages: Languages | None
) -> dict[str, Any]:
    """The arguments that make `generate` answer in the target language."""
    code = code_id(tokenizer, languages, "target")
    option = "decoder_start_token_id" if _code_comes_last(tokenizer) else "forced_bos_token_id"
    return {} if code is None else {option: code}


def starts_with_language(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the decoder's start token is the target's language code, as in mBART-25."""
    return bool(language_codes(tokenizer)) and _code_comes_last(tokenizer)


def decode(tokenizer: PreTrainedTokenizerBase, ids: Iterable[Iterable[int]]) -> list[str]:
    """Text without padding, start and end tokens or language codes.

    Unknown tokens are kept. So are the special tokens of transforms, as separate words, for `undo`.
    """
    roles = ("pad", "bos", "eos", "cls", "sep")
    skipped = {getattr(tokenizer, f"{role}_token_id") for role in roles}
    skipped.update(language_codes(tokenizer).values())
    markers = {
        number: token.content
        for number, token in tokenizer.added_tokens_decoder.items()
        if token.special and number != tokenizer.unk_token_id
    }
    texts = []
    for row in ids:
        kept = [number for number in map(int, row) if number >= 0 and number not in skipped]
        text = str(tokenizer.decode(kept, clean_up_tokenization_spaces=False))
        for marker in {re.escape(markers[number]) for number in kept if number in markers}:
            text = re.sub(rf"(?<=\S)(?={marker})|(?<={marker})(?=\S)", " ", text)
        texts.append(text.strip())
    return texts


def length_limit(
    tokenizer: PreTrainedTokenizerBase, model_config: PreTrainedConfig, wanted: int | None
) -> int:
    """`wanted`, capped by the limits of the tokenizer and of the model's positions."""
    limits = (wanted, tokenizer_limit(tokenizer), position_limit(model_config))
    return min(filter(None, limits), default=_DEFAULT_LENGTH)


def code_id(
    tokenizer: PreTrainedTokenizerBase, languages: Languages | None, side: str
) -> int | None:
    """The id of one side's language, or None for a tokenizer without language codes."""
    codes = language_codes(tokenizer)
    if not codes:
        return None
    known = sorted(codes)
    if languages is None:
        raise OutOfScopeError(
            "This model needs to be told the languages. Give the corpus "
            f"`languages: {{source: CODE, target: CODE}}`, with codes from: {', '.join(known)}."
        )
    code = getattr(languages, side)
    if code not in codes:
        language = re.split("[_-]", code.lower())[0]
        same_language = [name for name in known if name.split("_")[0] == language]
        hint = f"Did you mean '{same_language[0]}'?" if same_language else suggest(code, known)
        raise OutOfScopeError(
            f"The model has no language code '{code}'. {hint} "
            "`tokenizer.mode: extend` or `replace` adds a new code, if it is written like `xx_XX`."
        )
    return codes[code]


def _code_comes_last(tokenizer: PreTrainedTokenizerBase) -> bool:
    """True for mBART-25, whose layout is `text </s> code`."""
    return getattr(tokenizer, "prefix_tokens", None) == []
