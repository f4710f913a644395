"""Sampled SentencePiece splits. The library's own sampler cannot be seeded row by row."""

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
_REMEMBERED_WORDS = 20_000

Lattice = list[tuple[list[str], list[float]]]
"""For each end position: the pieces that end there, and how likely each is to be the last."""


class Sampler:
    def __init__(self, processor: Any, proto: Any) -> None:
        self._processor = processor
        self._is_bpe = proto.trainer_spec.model_type == proto.trainer_spec.BPE
        self._byte_fallback = proto.trainer_spec.byte_fallback
        self._scores = {p.piece: p.score for p in proto.pieces if p.type == p.NORMAL}
        self._whole = {p.piece for p in proto.pieces if p.type == p.USER_DEFINED}
        self._unknown_score = min(self._scores.values()) - _UNKNOWN_PENALTY
        self._longest = max(map(len, self._scores))
        # Text falls into stretches that no piece crosses; as a rule they are its words.
        cuts = [f"({'|'.join(map(re.escape, sorted(self._whole, key=len)[::-1])) or '(?!)'})"]
        if not any(SPACER in piece[1:] for piece in self._scores):
            cuts.append(f"(?={SPACER})")
        self._cuts = re.compile("|".join(cuts))
        self._lattice = lru_cache(_REMEMBERED_WORDS)(self._build_lattice)

    def sample(self, text: str, nbest: int, alpha: float, random: Random) -> str:
        if nbest > 1 and not self._is_bpe:
            splits = self._processor.nbest_encode(text, nbest_size=nbest, return_type=str) or [[]]
            scores = [sum(self._scores.get(piece, 0.0) for piece in split) for split in splits]
            weights = [math.exp(alpha * (score - max(scores))) for score in scores]
            return " ".join(random.choices(splits, weights)[0])
        pieces: list[str] = []
        for stretch in filter(None, self._cuts.split(self._processor.normalize(text))):
            if stretch in self._whole:
                pieces.append(stretch)
            elif self._is_bpe:
                pieces += merge(list(stretch), self._rank, alpha, random)
            else:
                pieces += _walk_back(self._lattice(stretch, alpha), random)
        return " ".join(self._spell_unknown(pieces))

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

    def _spell_unknown(self, pieces: list[str]) -> Iterator[str]:
        """As the library does: a run of unknown characters is one piece, or else its bytes."""
        for known, run in groupby(pieces, lambda p: p in self._scores or p in self._whole):
            if known:
                yield from run
            elif self._byte_fallback:
                yield from (f"<0x{byte:02X}>" for byte in "".join(run).encode())
            else:
                yield "".join(run)


def _walk_back(lattice: Lattice, random: Random) -> list[str]:
    split = []
    end = len(lattice)
    while end:
        split += random.choices(*lattice[end - 1])
        end -= len(split[-1])
    return split[::-1]
