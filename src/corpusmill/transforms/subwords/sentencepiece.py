"""Splitting text with a SentencePiece model."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.ragged import sum_by_row
from corpusmill.transforms.subwords.base import SubwordModelOptions, Subwords
from corpusmill.transforms.subwords.sampling import Sampler
from corpusmill.transforms.subwords.wordwise import WordSplitter
from corpusmill.utils.errors import InputError
from corpusmill.vocab.words import Words, join_rows

_IDS = pa.list_(pa.int32())
# Small enough that the id lists are freed before they trigger the garbage collector.
_LINES_PER_CALL = 600


class _Model:
    def __init__(self, model: SubwordModelOptions) -> None:
        from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

        assert model.path
        try:
            self.processor = SentencePieceProcessor(model_file=str(model.path))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError.at(
                model.path, None, "This is not a SentencePiece model. Name its .model file."
            ) from error
        self._proto = sentencepiece_model_pb2.ModelProto.FromString(model.path.read_bytes())
        if (allowed := model.allowed_pieces()) is not None:
            for piece in self._proto.pieces:
                # Single characters are always allowed, or some words could not be encoded at all.
                excluded = len(piece.piece) > 1 and piece.piece not in allowed
                if excluded and piece.type == piece.NORMAL:
                    piece.type = piece.UNUSED
            self.processor = SentencePieceProcessor(model_proto=self._proto.SerializeToString())
        self._pieces = pa.array([piece.piece for piece in self._proto.pieces], pa.string())
        supported = WordSplitter.supports(self._proto)
        self._by_word = WordSplitter(self.processor, self._proto) if supported else None

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.processor, self._proto)

    def best_split(self, words: Words) -> pa.Array:
        if self._by_word is None:
            return self._split_lines(words.spaced())
        pieces, ambiguous = self._by_word.split(words)
        if not ambiguous.any():
            return pieces
        exact = self._split_lines(words.spaced().filter(ambiguous))
        return pc.replace_with_mask(pieces, pa.array(ambiguous), exact)

    def _split_lines(self, texts: pa.Array) -> pa.Array:
        # Encode to ids, since creating a Python string per piece would cost more than encoding.
        lines = texts.cast(pa.binary()).to_pylist()
        calls = (lines[at : at + _LINES_PER_CALL] for at in range(0, len(lines), _LINES_PER_CALL))
        chunks = [pa.array(self.processor.encode(call, num_threads=1), _IDS) for call in calls]
        encoded = pa.chunked_array(chunks, _IDS).combine_chunks()
        ids, counts = np.array(encoded.values), np.diff(encoded.offsets)
        pieces = self._pieces
        if (unknown := ids == self.processor.unk_id()).any():
            originals = self._unknown_texts(texts.filter(sum_by_row(unknown, counts) > 0))
            ids[unknown] = len(pieces) + np.arange(len(originals))
            pieces = pa.concat_arrays([pieces, pa.array(originals, pa.string())])
        return join_rows(pieces.take(ids), counts)

    def _unknown_texts(self, texts: pa.Array) -> list[str]:
        """The original text of each unknown token, which its id does not preserve."""
        if self._unknown_run:
            normal = " ".join(self.processor.normalize(texts.to_pylist()))
            return self._unknown_run.findall(normal)
        split = self.processor.encode(texts.to_pylist(), return_type=str, num_threads=1)
        unknown = self.processor.unk_id()
        return [piece for row in split for piece in row if self.processor[piece] == unknown]

    @cached_property
    def _unknown_run(self) -> re.Pattern[str] | None:
        """Matches a run of unknown characters. None unless every known character is a piece."""
        pieces = {p.piece for p in self._proto.pieces if p.type in (p.NORMAL, p.USER_DEFINED)}
        known = set("".join(pieces))
        spec = self._proto.trainer_spec
        if not known <= pieces or spec.model_type == spec.WORD:
            return None
        return re.compile(f"[^ {re.escape(''.join(known))}]+")


_load = lru_cache(8)(_Model)


class SentencePiece(Subwords):
    """Applies a SentencePiece model. Subwords that start a word begin with `▁`."""

    def libraries(self) -> tuple[str, ...]:
        return ("sentencepiece",)

    def _uses_sampling(self, side: str) -> bool:
        return self._option("subword_nbest", side) not in (0, 1)

    def _split(self, words: Words, side: str, seeds: np.ndarray | None) -> pa.Array:
        options = self._model(side)
        model = _load(options)
        if seeds is None:
            return model.best_split(words)
        sampled = [
            model.sampler.sample(text, options.nbest, options.alpha, Random(seed))
            for text, seed in zip(words.spaced().to_pylist(), seeds.tolist(), strict=True)
        ]
        return pa.array(sampled, pa.string())

    def _detokenizer(self) -> Callable[[str], str]:
        processor = _load(self._model("target")).processor
        return lambda text: processor.decode(text.split()) if text.strip() else ""
