"""Sampling SentencePiece segmentations. The library's own sampler cannot be seeded per row."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from random import Random
from typing import Any

from corpusmill.transforms.subwords.bpe import Pair, merge
from corpusmill.transforms.subwords.marks import SPACER

# As in SentencePiece: an unknown character scores this far below the least likely piece.
_UNKNOWN_PENALTY = 10.0
_CACHED_WORDS = 20_000

Lattice = list[tuple[list[str], list[float]]]
"""For each end position: the pieces that end there, and how likely each is to be the last."""


class Sampler:
    def __init__(self, processor: Any, proto: Any) -> None:
        self._processor = processor
        self._is_bpe = proto.trainer_spec.model_type == proto.trainer_spec.BPE
        self._byte_fallback = proto.trainer_spec.byte_fallback
        self._scores = {p.piece: p.score for p in proto.pieces if p.type == p.NORMAL}
        self._user_defined = {p.piece for p in proto.pieces if p.type == p.USER_DEFINED}
        self._unknown_score = min(self._scores.values()) - _UNKNOWN_PENALTY
        self._longest = max(map(len, self._scores))
        # Cut the text where no piece can cross. For most models, that gives its words.
        cuts = [
            f"({'|'.join(map(re.escape, sorted(self._user_defined, key=len)[::-1])) or '(?!)'})"
        ]
        if not any(SPACER in piece[1:] for piece in self._scores):
            cuts.append(f"(?={SPACER})")
        self._cuts = re.compile("|".join(cuts))
        self._lattice = lru_cache(_CACHED_WORDS)(self._build_lattice)

    def sample(self, text: str, nbest: int, alpha: float, random: Random) -> str:
        if nbest > 1 and not self._is_bpe:
            splits = self._processor.nbest_encode(text, nbest_size=nbest, return_type=str) or [[]]
            scores = [sum(self._scores.get(piece, 0.0) for piece in split) for split in splits]
            weights = [math.exp(alpha * (score - max(scores))) for score in scores]
            return " ".join(random.choices(splits, weights)[0])
        pieces: list[str] = []
        for span in filter(None, self._cuts.split(self._processor.normalize(text))):
            if span in self._user_defined:
                pieces.append(span)
            elif self._is_bpe:
                pieces += merge(list(span), self._rank, alpha, random)
            else:
                pieces += _sample_path(self._lattice(span, alpha), random)
        return " ".join(self._replace_unknown(pieces))

    def _rank(self, pair: Pair) -> float | None:
        score = self._scores.get(pair[0] + pair[1])
        return None if score is None else -score

    def _build_lattice(self, text: str, alpha: float) -> Lattice:
        lattice: Lattice = []
        log_totals = [0.0]
        for end in range(1, len(text) + 1):
            suffixes = (text[start:end] for start in range(max(end - self._longest, 0), end))
            pieces = [piece for piece in suffixes if piece in self._scores or len(piece) == 1]
            logs = [
                log_totals[end - len(piece)] + alpha * self._scores.get(piece, self._unknown_score)
                for piece in pieces
            ]
            weights = [math.exp(log - max(logs)) for log in logs]
            log_totals.append(max(logs) + math.log(sum(weights)))
            lattice.append((pieces, weights))
        return lattice

    def _replace_unknown(self, pieces: list[str]) -> Iterator[str]:
        """As in SentencePiece, a run of unknown characters becomes one piece, or its bytes."""
        for known, run in groupby(pieces, lambda p: p in self._scores or p in self._user_defined):
            if known:
                yield from run
            elif self._byte_fallback:
                yield from (f"<0x{byte:02X}>" for byte in "".join(run).encode())
            else:
                yield "".join(run)


def _sample_path(lattice: Lattice, random: Random) -> list[str]:
    split = []
    end = len(lattice)
    while end:
        split += random.choices(*lattice[end - 1])
        end -= len(split[-1])
    return split[::-1]
