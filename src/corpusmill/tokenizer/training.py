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
# The thread count affects floating-point sums and so the model, so it is fixed on every machine.
_THREADS = 4


def train_sentencepiece(
    words: Mapping[str, int],
    settings: TokenizerSettings,
    specials: Sequence[str] = (),
    *,
    spaces: Collection[str] = (),
    grow_to_fit: bool = False,
) -> SentencePieceProcessor:
    """Train at most `settings.size` pieces, starting with `<unk> <s> </s>` and `specials`.

    `spaces` is the corpus's white space, which `words` do not contain. A size that is too
    small for the corpus's characters is an error, unless `grow_to_fit` is set.
    """
    if not words:
        raise InputError("There is no text to train a tokenizer on. Check the `train` data.")
    reserved = [token for token in specials if token not in _BUILT_IN]
    lossless = settings.normalization == "identity"
    white_space = sorted(set(spaces) - {EXTRA_SPACES}) if lossless else []
    # Below this, SentencePiece fails before it has counted the characters.
    minimum = len(_BUILT_IN) + len(reserved) + 1 + (256 if settings.byte_fallback else 0)
    try:
        proto = _train(words, settings, reserved, max(settings.size - len(white_space), minimum))
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if not needed:
            raise InputError(
                f"SentencePiece cannot learn from this text ({error}). "
                "Give it more text, or your own model in `tokenizer.model`."
            ) from error
        if not grow_to_fit:
            raise InputError(
                f"`tokenizer.size` is {settings.size}, but the corpus's characters and the special "
                f"tokens alone take {int(needed[1]) + len(white_space)} pieces. "
                "Raise it, or lower `tokenizer.character_coverage`."
            ) from None
        proto = _train(words, settings, reserved, int(needed[1]) + settings.size)
    # Even at full coverage, the trainer leaves out some control characters, every word that
    # holds its own placeholder, and the rarest characters of a large corpus.
    alphabet = set("".join(words)) if lossless and settings.character_coverage == 1 else set()
    lowest = min(piece.score for piece in proto.pieces)
    for character in sorted({*white_space, *alphabet} - {piece.piece for piece in proto.pieces}):
        if character != "\0":  # SentencePiece cannot store this character.
            proto.pieces.add(piece=character, score=lowest)
    return SentencePieceProcessor(proto.SerializeToString())


def _train(
    words: Mapping[str, int], settings: TokenizerSettings, reserved: list[str], size: int
) -> ModelProto:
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
        remove_extra_whitespaces=settings.normalization != "identity",
        split_digits=settings.split_digits,
        user_defined_symbols=reserved,
        num_threads=_THREADS,
        minloglevel=2,
    )
    return ModelProto.FromString(model.getvalue())
