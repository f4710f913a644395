"""SentencePiece's best split, found once for each distinct word instead of once for each use."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.columns import flags
from corpusmill.transforms.draft import sum_by_row
from corpusmill.vocab.words import Words, join_rows

# SentencePiece adds up a line's scores in float32, so where a word's two best splits nearly tie,
# the words before it decide. In a line of this size, rounding cannot bridge this margin.
_LONGEST_LINE_BYTES = 1000
_CLEAR_MARGIN = 0.01
# Longer ones, such as the sentences of a script without spaces, seldom come twice.
_LONGEST_WORD = 40
_MOST_WORDS_KEPT = 500_000
_NORMALIZERS = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")
_UNCLEAR = ""


class WordSplitter:
    def __init__(self, processor: Any, proto: Any) -> None:
        self._processor = processor
        self._pieces = [piece.piece for piece in proto.pieces]
        # Unknown and reserved pieces are scored by rules of their own.
        self._scores = [p.score if p.type == p.NORMAL else math.nan for p in proto.pieces]
        self._known: dict[str, str | None] = {}
        """None for a word that has been met only once."""

    @staticmethod
    def suits(proto: Any) -> bool:
        """Whether it is a unigram model in which nothing reaches across a space."""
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
        """The rows as pieces, and which of them are in doubt and must be split as whole lines."""
        encoded = words.flat.dictionary_encode()
        indices = encoded.indices.to_numpy()
        splits = self._splits_of(encoded.dictionary, np.bincount(indices))
        unclear = flags(pc.equal(splits, _UNCLEAR))[indices]
        in_doubt = sum_by_row(unclear, words.counts) > 0
        in_doubt |= np.diff(words.row_edges) > _LONGEST_LINE_BYTES
        return join_rows(splits.take(encoded.indices), words.counts), in_doubt

    def _splits_of(self, distinct: pa.Array, uses: np.ndarray) -> pa.Array:
        if len(self._known) > _MOST_WORDS_KEPT:
            self._known = {}
        known, words = self._known, distinct.to_pylist()
        splits = list(map(known.get, words))
        for at in [at for at, split in enumerate(splits) if split is None]:
            word = words[at]
            # Ranking a word's splits costs more than a whole line does, so wait until it recurs.
            if len(word) <= _LONGEST_WORD and (uses[at] > 1 or word in known):
                ranked = self._processor.nbest_encode(word, nbest_size=2, return_type=int)
                splits[at] = self._clear_winner(ranked)
            known[word[: _LONGEST_WORD + 1]] = splits[at]
        return pa.array(splits, pa.string()).fill_null(_UNCLEAR)

    def _clear_winner(self, candidates: list[list[int]]) -> str:
        best, *others = (sum(map(self._scores.__getitem__, ids)) for ids in candidates)
        # False for NaN too.
        if best - (others[0] if others else -math.inf) > _CLEAR_MARGIN:
            return " ".join(map(self._pieces.__getitem__, candidates[0]))
        return _UNCLEAR
