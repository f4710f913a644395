"""OpenNMT's tokenizer, pyonmttok."""

import ast
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, JsonValue, model_validator

from corpusmill.transforms.base import OPTION_PREFIX
from corpusmill.transforms.subwords.base import SubwordModelOptions, Subwords
from corpusmill.transforms.subwords.marks import CASE_MARKUP
from corpusmill.utils.errors import InputError, require_extra
from corpusmill.vocab.words import SIDES, Words

_DEFAULTS = {"mode": "none"}
_SEEDING = threading.Lock()


def _mapping(options: object) -> object:
    """OpenNMT-py's configs hold these options as a string. It is parsed, never run."""
    try:
        return ast.literal_eval(options) if isinstance(options, str) else options
    except (SyntaxError, ValueError):
        raise ValueError("Write a mapping, such as {mode: aggressive}.") from None


SubwordType = Literal["none", "bpe", "sentencepiece"]
TokenizerOptions = Annotated[dict[str, JsonValue], BeforeValidator(_mapping)]


class OnmtTokenize(Subwords):
    """Tokenises with pyonmttok, and splits into subwords if a side has a model."""

    subword_type: SubwordType = "none"
    """The type of the model in `subword_model`."""
    onmttok_kwargs: TokenizerOptions = {}  # noqa: RUF012 - pydantic copies a default
    """Options of `pyonmttok.Tokenizer`, such as `mode` (default `none`) and `joiner_annotate`."""
    src_subword_type: SubwordType | None = None
    tgt_subword_type: SubwordType | None = None
    src_onmttok_kwargs: TokenizerOptions | None = None
    tgt_onmttok_kwargs: TokenizerOptions | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_extra("pyonmttok", "onmt", "The transform onmt_tokenize")
        for side in SIDES:
            prefix = OPTION_PREFIX[side]
            if (self._option("subword_type", side) != "none") != self._has_model(side):
                raise ValueError(f"Set {prefix}subword_type and {prefix}subword_model together.")
            for option in self._option("onmttok_kwargs", side):
                # These options would bypass our cache keys and random seeds.
                if option.startswith(("bpe_", "sp_", "vocabulary")):
                    raise ValueError(f"In place of {option}, use the {prefix}subword_... options.")
            _load(None, repr(_DEFAULTS | self._option("onmttok_kwargs", side)))
        return self

    def libraries(self) -> tuple[str, ...]:
        return ("pyonmttok",)

    def specials(self, side: str) -> list[str]:
        return list(CASE_MARKUP) if self._option("onmttok_kwargs", side).get("case_markup") else []

    def _applies_to_side(self, side: str) -> bool:
        return True

    def _uses_sampling(self, side: str) -> bool:
        if self._option("subword_type", side) == "bpe":
            return bool(self._option("subword_alpha", side))
        return self._option("subword_nbest", side) not in (0, 1)

    def _tokenizer(self, side: str) -> Any:
        model, kind = self._model(side), self._option("subword_type", side)
        options = _DEFAULTS | self._option("onmttok_kwargs", side)
        if kind == "bpe":
            options |= {"bpe_model_path": str(model.path), "bpe_dropout": model.alpha}
        elif kind == "sentencepiece":
            options["sp_model_path"] = str(model.path)
            if self._uses_sampling(side):
                options |= {"sp_nbest_size": model.nbest, "sp_alpha": model.alpha}
        return _load(model, repr(options))

    def _split(self, words: Words, side: str, seeds: np.ndarray | None) -> pa.Array:
        tokenizer = self._tokenizer(side)
        texts = words.spaced().to_pylist()
        if seeds is None:
            tokens, features = tokenizer.tokenize_batch(texts, training=False)
            return pa.array(map(_join_tokens_and_features, tokens, features), pa.string())
        rows = zip(texts, seeds.tolist(), strict=True)
        return pa.array(
            [_join_tokens_and_features(*_sample(tokenizer, *row)) for row in rows], pa.string()
        )

    def _detokenizer(self) -> Callable[[str], str]:
        tokenizer = self._tokenizer("target")
        return lambda text: tokenizer.detokenize(text.split())


def _join_tokens_and_features(tokens: list[str], features: list[list[str]] | None) -> str:
    return " ".join(map("￨".join, zip(tokens, *features, strict=True)) if features else tokens)


def _sample(tokenizer: Any, text: str, seed: int) -> Any:
    import pyonmttok

    # pyonmttok seeds a thread's generator once, from a global, so each row gets a new thread.
    with _SEEDING, ThreadPoolExecutor(1) as thread:
        pyonmttok.set_random_seed(seed >> 33)  # It takes 31 bits, and ours has 64.
        return thread.submit(tokenizer.tokenize, text, training=True).result()


@lru_cache(8)
def _load(model: SubwordModelOptions | None, options_repr: str) -> Any:
    import pyonmttok

    options = ast.literal_eval(options_repr)
    if model and (allowed := model.allowed_pieces()) is not None:
        # An empty list would mean no restriction, so add a space, which matches no subword.
        options["vocabulary"] = [" ", *sorted(allowed)]
    try:
        return pyonmttok.Tokenizer(**options)
    except (TypeError, ValueError, RuntimeError) as error:
        reason = "It has no such option" if isinstance(error, TypeError) else error
        raise InputError(
            f"onmt_tokenize: pyonmttok refuses {options_repr}. {reason}. Check onmttok_kwargs."
        ) from error
