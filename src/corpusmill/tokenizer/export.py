"""Converting trained tokenizers to Hugging Face's format, keeping their ids."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerBase, TokenizersBackend
from transformers.convert_slow_tokenizer import SpmConverter

from corpusmill.tokenizer.lossless import keep_every_space, white_space_without
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.utils.errors import InputError

BOS, PAD, EOS, UNK, MASK = "<s>", "<pad>", "</s>", "<unk>", "<mask>"


def export_sentencepiece(
    processor: SentencePieceProcessor, specials: Sequence[str] = ()
) -> TokenizersBackend:
    """A fast tokenizer that gives SentencePiece's ids and adds no token of its own."""
    proto = ModelProto.FromString(processor.to_bytes())
    vocabulary: list[tuple[str, float]] | dict[str, int]
    if proto.trainer_spec.model_type == TrainerSpec.UNIGRAM:
        vocabulary = [(entry.piece, entry.score) for entry in proto.pieces]
    elif proto.trainer_spec.model_type == TrainerSpec.BPE:
        vocabulary = {entry.piece: number for number, entry in enumerate(proto.pieces)}
    else:
        raise InputError("`tokenizer.model` must be a unigram or a BPE SentencePiece model.")
    backend = SpmConverter.build_tokenizer_from_spm_proto(proto, vocabulary)
    if "nfkc" in proto.normalizer_spec.name:
        # The tokenizers library does not compose long clusters, such as Bengali's two-part vowels.
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *backend.normalizer])
    spec = proto.normalizer_spec
    changes_text = spec.precompiled_charsmap or spec.remove_extra_whitespaces
    if spec.add_dummy_prefix and spec.escape_whitespaces and not changes_text:
        pieces = {piece.piece for piece in proto.pieces}
        unknown = [] if proto.trainer_spec.byte_fallback else white_space_without(pieces)
        backend.normalizer = normalizers.Replace(Regex("|".join(unknown) or "(?!)"), " ")
        # The converter's second step, if any, keeps the model's reserved pieces whole.
        _, *reserved = backend.pre_tokenizer
        keep_every_space(backend, split=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([*backend.pre_tokenizer, *reserved])
    numbers = {"unk": processor.unk_id, "bos": processor.bos_id, "eos": processor.eos_id}
    roles = {f"{role}_token": processor.id_to_piece(n) for role, n in numbers.items() if n >= 0}
    pad = processor.id_to_piece(processor.pad_id) if processor.pad_id >= 0 else PAD
    tokenizer = TokenizersBackend(tokenizer_object=backend, pad_token=pad, **roles)
    add_specials(tokenizer, specials)
    return tokenizer


def export_words(words: Iterable[str], specials: Sequence[str] = ()) -> TokenizersBackend:
    """A word-level tokenizer that splits at white space. `words` keep their ids."""
    tokens = dict.fromkeys([*words, UNK, BOS, EOS, PAD])
    backend = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, UNK))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = TokenizersBackend(
        tokenizer_object=backend, unk_token=UNK, bos_token=BOS, eos_token=EOS, pad_token=PAD
    )
    add_specials(tokenizer, specials)
    return tokenizer


def add_specials(tokenizer: PreTrainedTokenizerBase, tokens: Iterable[str]) -> None:
    """Add special tokens, which are matched before normalisation can change them."""
    present = tokenizer.get_added_vocab()
    absent = [token for token in dict.fromkeys(tokens) if token not in present]
    tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in absent])


def tokens_by_id(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    vocabulary = tokenizer.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def save_trained(
    folder: Path, tokenizer: TokenizersBackend, processor: SentencePieceProcessor | None
) -> None:
    tokenizer.save_pretrained(folder)
    with (folder / "pieces.txt").open("w", encoding="utf-8", newline="\n") as file:
        for token in tokens_by_id(tokenizer):
            print(token.encode("unicode_escape").decode() if token.isspace() else token, file=file)
    if processor is not None:
        (folder / "sentencepiece.model").write_bytes(processor.to_bytes())
