"""Faster SentencePiece encoding, which segments each distinct word once and caches the result."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.columns import to_mask
from corpusmill.transforms.ragged import sum_by_row
from corpusmill.vocab.words import Words, join_rows

# SentencePiece sums a line's scores in float32, so rounding can decide between two segmentations
# of a word that nearly tie. In lines up to this length, rounding errors stay below this margin.
_LONGEST_LINE_BYTES = 1000
_CLEAR_MARGIN = 0.01
# Longer words, such as whole sentences in a script without spaces, rarely repeat.
_LONGEST_WORD = 40
_CACHED_WORDS = 500_000
_NORMALIZERS = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")
_AMBIGUOUS = ""


class WordSplitter:
    def __init__(self, processor: Any, proto: Any) -> None:
        self._processor = processor
        self._pieces = [piece.piece for piece in proto.pieces]
        # Unknown and reserved pieces are scored by rules of their own.
        self._scores = [p.score if p.type == p.NORMAL else math.nan for p in proto.pieces]
        self._cache: dict[str, str | None] = {}
        """Each word's segmentation; None for a word that was seen only once."""

    @staticmethod
    def supports(proto: Any) -> bool:
        """Whether it is a unigram model that segments each word independently of the others."""
        trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
        return bool(
            trainer.model_type == trainer.UNIGRAM
            and not trainer.treat_whitespace_as_suffix
            and normalizer.name in _NORMALIZERS
            and normalizer.add_dummy_prefix
            and normalizer.remove_extra_whitespaces
            and normalizer.escape_whitespaces
            and not any("▁" in piece.piece[1:] for piece in proto.pieces)
        )

    def split(self, words: Words) -> tuple[pa.Array, np.ndarray]:
        """The segmented rows, and a mask of those that must be encoded as whole lines instead."""
        encoded = words.flat.dictionary_encode()
        indices = encoded.indices.to_numpy()
        splits = self._splits_of(encoded.dictionary, np.bincount(indices))
        ambiguous_words = to_mask(pc.equal(splits, _AMBIGUOUS))[indices]
        ambiguous = sum_by_row(ambiguous_words, words.counts) > 0
        ambiguous |= np.diff(words.row_edges) > _LONGEST_LINE_BYTES
        return join_rows(splits.take(encoded.indices), words.counts), ambiguous

    def _splits_of(self, distinct: pa.Array, counts: np.ndarray) -> pa.Array:
        if len(self._cache) > _CACHED_WORDS:
            self._cache = {}
        cache, words = self._cache, distinct.to_pylist()
        splits = list(map(cache.get, words))
        for index in [index for index, split in enumerate(splits) if split is None]:
            word = words[index]
            # An n-best search costs more than encoding a line, so only do it for repeated words.
            if len(word) <= _LONGEST_WORD and (counts[index] > 1 or word in cache):
                ranked = self._processor.nbest_encode(word, nbest_size=2, return_type=int)
                splits[index] = self._clear_winner(ranked)
            cache[word[: _LONGEST_WORD + 1]] = splits[index]
        return pa.array(splits, pa.string()).fill_null(_AMBIGUOUS)

    def _clear_winner(self, candidates: list[list[int]]) -> str:
        best, *others = (sum(map(self._scores.__getitem__, ids)) for ids in candidates)
        # This is false if a score is NaN, so words with unknown or reserved pieces are ambiguous.
        if best - (others[0] if others else -math.inf) > _CLEAR_MARGIN:
            return " ".join(map(self._pieces.__getitem__, candidates[0]))
        return _AMBIGUOUS
