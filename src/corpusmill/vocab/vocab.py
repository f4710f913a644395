"""Tokens and their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from corpusmill.utils.errors import InputError, suggest
from corpusmill.vocab.counting import (
    COUNTS,
    MOST_FREQUENT_FIRST,
    count_tokens,
    select_words,
    write_counts,
)
from corpusmill.vocab.settings import VocabSettings
from corpusmill.vocab.words import Words, plain_text


class Vocab:
    """A case-sensitive mapping from tokens to ids. The empty string is a valid token."""

    def __init__(
        self,
        ids: Mapping[str, int],
        *,
        specials: Sequence[str] = (),
        counts: Mapping[str, int] | None = None,
    ) -> None:
        for token, number in ids.items():
            if not isinstance(number, int | np.integer) or number < 0:
                raise InputError(f"The id of {token!r} is {number!r}. Use whole numbers from 0.")
        self.ids = dict(sorted(ids.items(), key=lambda item: item[1]))
        self.specials = tuple(specials)
        self.counts = dict(counts or {})
        self.sides: dict[str, Vocab] = {}
        """Separate "source" and "target" vocabularies for noise; empty if the sides use one."""

    @classmethod
    def from_list(
        cls,
        words: Iterable[str],
        *,
        specials: Sequence[str] = (),
        special_first: bool = True,
        counts: Mapping[str, int] | None = None,
    ) -> Self:
        tokens = [*specials, *words] if special_first else [*words, *specials]
        ids = {token: number for number, token in enumerate(tokens)}
        if len(ids) < len(tokens):
            repeated = Counter(tokens).most_common(1)[0][0]
            raise InputError(f"{repeated!r} is in the vocabulary twice, specials included.")
        return cls(ids, specials=specials, counts=counts)

    @classmethod
    def from_file(
        cls,
        path: Path,
        *,
        delimiter: str = "\t",
        size: int | None = None,
        specials: Sequence[str] = (),
        special_first: bool = True,
    ) -> Self:
        """Read the first `size` lines. Each has a word, then optionally `delimiter` and a count."""
        words: dict[str, str] = {}
        for number, line in islice(numbered_lines(path), size):
            word, _, rest = line.partition(delimiter)
            word = word.strip(" ")
            if word in words or word in specials:
                raise InputError.at(
                    path, number, f"{word!r} is in the vocabulary already. Remove this line."
                )
            words[word] = rest.strip()
        counts = {word: int(rest) for word, rest in words.items() if rest.isdecimal()}
        return cls.from_list(words, specials=specials, special_first=special_first, counts=counts)

    @classmethod
    def from_data(cls, rows: pa.Table, settings: VocabSettings | None = None) -> Self:
        settings = settings or VocabSettings()
        columns = settings.columns or rows.column_names
        for name in columns:
            if name not in rows.column_names:
                raise InputError(f"There is no column '{name}'. {suggest(name, rows.column_names)}")
            kind = rows[name].type
            if kind not in (pa.string(), pa.large_string()) and name not in ("tokens", "messages"):
                raise InputError(f"The column '{name}' holds {kind}, not text. Set `columns`.")
        counts = count_tokens([Words.of(plain_text(rows, name)) for name in columns])
        if not counts.num_rows:
            raise InputError("There are no words to build a vocabulary from. Check `columns`.")
        kept = pa.concat_tables(select_words([counts.sort_by(MOST_FREQUENT_FIRST)], settings))
        words = dict(zip(kept["token"].to_pylist(), kept["count"].to_pylist(), strict=True))
        return cls.from_list(
            words, specials=settings.specials, special_first=settings.special_first, counts=words
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, token: object) -> bool:
        return token in self.ids

    @property
    def tokens(self) -> list[str]:
        """All tokens, in the order of their ids."""
        return list(self.ids)

    @cached_property
    def words(self) -> pa.Array:
        """The tokens that are not special, in the order of their ids."""
        specials = set(self.specials)
        return pa.array([token for token in self.ids if token not in specials], pa.string())

    def as_counts(self) -> pa.Table:
        """`words` with their counts, which default to 1."""
        counts = [self.counts.get(word, 1) for word in self.words.to_pylist()]
        return pa.table([self.words, counts], schema=COUNTS)

    def save(self, path: Path) -> None:
        """Write `token<TAB>count` lines, without the special tokens."""
        write_counts([self.as_counts()], path)


class Lookup:
    """Maps an array of tokens to ids. Without `unknown`, a missing token is an error."""

    def __init__(
        self, vocab: Vocab, unknown: str | None = None, dtype: DTypeLike = np.int32
    ) -> None:
        if not isinstance(vocab, Vocab):
            raise TypeError(f"A lookup needs a Vocab, not {vocab!r}.")
        if unknown is not None and unknown not in vocab:
            raise InputError(
                f"The unknown token {unknown!r} is not in the vocabulary. Add it to the specials."
            )
        self._ids = vocab.ids
        self._unknown = None if unknown is None else vocab.ids[unknown]
        self._dtype = np.dtype(dtype)
        largest = max(vocab.ids.values(), default=0)
        if self._dtype.kind not in "iu" or largest > np.iinfo(self._dtype.name).max:
            raise InputError(f"Ids up to {largest} need a wider integer type than {self._dtype}.")

    def __call__(self, tokens: str | Sequence[Any] | np.ndarray) -> np.ndarray:
        given = np.asarray(tokens, dtype=object)
        ids = [self._ids.get(token, self._unknown) for token in given.flat]
        if None in ids:
            raise InputError(
                f"{given.flat[ids.index(None)]!r} is not in the vocabulary. "
                "Name an unknown token to stand in for such words."
            )
        return np.array(ids, self._dtype).reshape(given.shape)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The non-blank lines of a small UTF-8 file, with their line numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError.at(path, line, "This is not UTF-8 text. Save it as UTF-8.") from None
    return ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t"))
