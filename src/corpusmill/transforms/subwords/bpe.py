"""Byte-pair encoding with the codes of subword-nmt."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from random import Random

import numpy as np
import pyarrow as pa

from corpusmill.transforms.columns import each_text
from corpusmill.transforms.subwords.base import SubwordModelOptions, Subwords
from corpusmill.transforms.subwords.marks import BPE_JOINER
from corpusmill.transforms.token_batch import TokenBatch
from corpusmill.utils.errors import InputError
from corpusmill.vocab.vocab import numbered_lines
from corpusmill.vocab.words import Words

Pair = tuple[str, str]
_END = "</w>"
_CACHED_WORDS = 200_000


def merge(
    symbols: list[str],
    rank: Callable[[Pair], float | None],
    dropout: float = 0.0,
    random: Random | None = None,
) -> list[str]:
    """Repeatedly merge the lowest-ranked pair. With `random`, apply BPE-dropout."""
    while candidates := [
        (pair_rank, index)
        for index, pair in enumerate(pairwise(symbols))
        if (pair_rank := rank(pair)) is not None and not (random and random.random() < dropout)
    ]:
        best = min(candidates)[0]
        merged: list[str] = []
        done = 0
        for pair_rank, index in candidates:
            if pair_rank == best and index >= done:
                merged += [*symbols[done:index], symbols[index] + symbols[index + 1]]
                done = index + 2
        symbols = merged + symbols[done:]
    return symbols


class _Codes:
    def __init__(self, model: SubwordModelOptions) -> None:
        assert model.path
        lines = numbered_lines(model.path)
        if next(lines, (1, ""))[1].split() != ["#version:", "0.2"]:
            raise InputError.at(
                model.path, 1, "BPE codes start with '#version: 0.2', as subword-nmt writes them."
            )
        self._ranks: dict[Pair, int] = {}
        self._halves: dict[str, Pair] = {}
        for number, line in lines:
            left, *rest = line.strip(" ").split(" ")
            if len(rest) != 1:
                raise InputError.at(model.path, number, "A merge is two symbols and a space.")
            self._ranks.setdefault((left, rest[0]), number)
            self._halves.setdefault(left + rest[0], (left, rest[0]))
        self._allowed = model.allowed_pieces()
        self.best_split = lru_cache(_CACHED_WORDS)(self.split)

    def split(self, word: str, dropout: float = 0.0, random: Random | None = None) -> str:
        *inner, last = merge([*word[:-1], word[-1] + _END], self._ranks.get, dropout, random)
        pieces = [piece for symbol in inner for piece in self._restricted(symbol, final=False)]
        return " ".join([*pieces, *self._restricted(last, final=True)])

    def _restricted(self, symbol: str, *, final: bool) -> Iterator[str]:
        piece = symbol.removesuffix(_END) if final else symbol + BPE_JOINER
        if self._allowed is None or piece in self._allowed or symbol not in self._halves:
            yield piece
        else:
            left, right = self._halves[symbol]
            yield from self._restricted(left, final=False)
            yield from self._restricted(right, final=final)


_load = lru_cache(8)(_Codes)


class Bpe(Subwords):
    """Applies BPE codes from subword-nmt. Every subword but a word's last ends in `@@`."""

    def _uses_sampling(self, side: str) -> bool:
        return bool(self._option("subword_alpha", side))

    def _split(self, words: Words, side: str, seeds: np.ndarray | None) -> pa.Array:
        model = self._model(side)
        codes = _load(model)
        if seeds is None:
            distinct = words.flat.dictionary_encode()
            split = each_text(codes.best_split)(distinct.dictionary).take(distinct.indices)
        else:
            flat = words.flat.to_pylist()
            rows = zip(map(Random, seeds.tolist()), pairwise(words.offsets), strict=True)
            sampled = [
                codes.split(word, model.alpha, random)
                for random, (start, end) in rows
                for word in flat[start:end]
            ]
            split = pa.array(sampled, pa.string())
        return TokenBatch.of(words).replaced(np.arange(len(split)), split).texts()

    def _detokenizer(self) -> Callable[[str], str]:
        return partial(re.compile(f"{BPE_JOINER}( |$)").sub, "")
