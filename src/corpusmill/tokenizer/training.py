"""Training SentencePiece from word counts."""

import io
import re
from collections.abc import Collection, Mapping, Sequence

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.tokenizer.settings import TokenizerSettings
from corpusmill.utils.errors import InputError
from corpusmill.vocab.words import EXTRA_SPACES

_BUILT_IN = ("<unk>", "<s>", "</s>")
# The number of threads decides the order of sums, and so the bytes. It must not follow the machine.
_THREADS = 4


def train_sentencepiece(
    words: Mapping[str, int],
    settings: TokenizerSettings,
    specials: Sequence[str] = (),
    *,
    spaces: Collection[str] = (),
    grow_to_fit: bool = False,
) -> SentencePieceProcessor:
    """A model of at most `settings.size` pieces that begins `<unk> <s> </s>`, then `specials`.

    `spaces` is the corpus's white space, which `words` lack. A size with no room for every
    character is an error, unless it may `grow_to_fit`.
    """
    if not words:
        raise InputError("There is no text to train a tokenizer on. Check the `train` data.")
    reserved = [token for token in specials if token not in _BUILT_IN]
    white = sorted(set(spaces) - {EXTRA_SPACES}) if settings.normalization == "identity" else []
    # Below this SentencePiece fails before it has counted the characters.
    least = len(_BUILT_IN) + len(reserved) + 256 * settings.byte_fallback + 1
    try:
        return _train(words, settings, reserved, white, max(settings.size - len(white), least))
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if not needed:
            raise InputError(
                f"SentencePiece cannot learn from this text ({error}). "
                "Give it more text, or your own model in `tokenizer.model`."
            ) from error
    if grow_to_fit:
        return _train(words, settings, reserved, white, int(needed[1]) + settings.size)
    raise InputError(
        f"`tokenizer.size` is {settings.size}, but the corpus's characters and the special tokens "
        f"alone take {int(needed[1]) + len(white)} pieces. "
        "Raise it, or lower `tokenizer.character_coverage`."
    )


def _train(
    words: Mapping[str, int],
    settings: TokenizerSettings,
    reserved: list[str],
    white: list[str],
    size: int,
) -> SentencePieceProcessor:
    lossless = settings.normalization == "identity"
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
        remove_extra_whitespaces=not lossless,
        split_digits=settings.split_digits,
        user_defined_symbols=reserved,
        num_threads=_THREADS,
        minloglevel=2,
    )
    proto = ModelProto.FromString(model.getvalue())
    # Even at full coverage, the trainer leaves out some control characters, every word that
    # holds its own placeholder, and the rarest characters of a large corpus.
    alphabet = set("".join(words)) if lossless and settings.character_coverage == 1 else set()
    lowest = min(piece.score for piece in proto.pieces)
    for character in sorted({*white, *alphabet} - {piece.piece for piece in proto.pieces}):
        if character != "\0":  # SentencePiece cannot hold it.
            proto.pieces.add(piece=character, score=lowest)
    return SentencePieceProcessor(proto.SerializeToString())
