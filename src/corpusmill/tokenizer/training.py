"""Training SentencePiece from word counts."""

import io
import re
from collections.abc import Mapping, Sequence

import sentencepiece

from corpusmill.errors import InputError
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.tokenizer.settings import TokenizerSettings

_BUILT_IN = ("<unk>", "<s>", "</s>")
# The number of threads decides the order of sums, and so the bytes. It must not follow the machine.
_THREADS = 4


def train_sentencepiece(
    words: Mapping[str, int],
    settings: TokenizerSettings,
    specials: Sequence[str] = (),
    *,
    grow_to_fit: bool = False,
) -> SentencePieceProcessor:
    """A model of at most `settings.size` pieces that begins `<unk> <s> </s>`, then `specials`.

    A size with no room for every character is an error, unless it may `grow_to_fit`.
    """
    if not words:
        raise InputError("There is no text to train a tokenizer on. Check the `train` data.")
    reserved = [token for token in specials if token not in _BUILT_IN]
    # Below this SentencePiece fails before it has counted the characters.
    size = max(settings.size, len(_BUILT_IN) + len(reserved) + 256 * settings.byte_fallback + 1)
    try:
        return _train(words, settings, reserved, size)
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if not needed:
            raise InputError(
                f"SentencePiece cannot learn from this text ({error}). "
                "Give it more text, or your own model in `tokenizer.model`."
            ) from error
    if grow_to_fit:
        return _train(words, settings, reserved, int(needed[1]) + settings.size)
    raise InputError(
        f"`tokenizer.size` is {settings.size}, but the corpus's characters and the special tokens "
        f"alone take {needed[1]} pieces. Raise it, or lower `tokenizer.character_coverage`."
    )


def _train(
    words: Mapping[str, int], settings: TokenizerSettings, reserved: list[str], size: int
) -> SentencePieceProcessor:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type=settings.type,
        vocab_size=size,
        hard_vocab_limit=False,
        byte_fallback=settings.byte_fallback,
        character_coverage=settings.character_coverage,
        normalization_rule_name=settings.normalization,
        split_digits=settings.split_digits,
        user_defined_symbols=reserved,
        num_threads=_THREADS,
        minloglevel=2,
    )
    return SentencePieceProcessor(model.getvalue())
