"""Running one corpus's list of transforms."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from corpusmill.store import Key
from corpusmill.transforms.base import ORIGINAL_SOURCE, Context, Transform, name_of, options_for_key
from corpusmill.transforms.columns import roles_in, with_column
from corpusmill.transforms.inherited import Inherited
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.shipping import load_transform, save_transform
from corpusmill.utils.errors import InputError
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.vocab import Vocab
from corpusmill.vocab.words import SIDES

_CLEAN = "_clean_"
_SEED = "_noise_seed"


class Prepared(NamedTuple):
    rows: pa.Table
    statistics: list[Counter[str]]
    """For each transform of the list, what it did to this batch."""
    dropped: list[pa.Table]
    """For each transform, the first few rows that it removed, as they stood then."""


class Pipe:
    """Transforms in order. It keeps no state, so threads may share one."""

    def __init__(
        self, transforms: Sequence[Transform], corpus: str, vocab: Vocab | None = None
    ) -> None:
        # The pieces of an inherited transform are those that the base's own tokenizer expects.
        self.splits_words = any(transform.splits_words for transform in transforms)
        transforms = [each.load() if isinstance(each, Inherited) else each for each in transforms]
        self.transforms = tuple(transforms)
        self.corpus = corpus
        self.vocab = vocab
        self.names = [name_of(transform) for transform in transforms]
        self.is_random = any(transform.is_random for transform in transforms)
        self.needs_vocab = any(each.needs_vocab and each.is_random for each in transforms)
        self._first_random = next(
            (place for place, each in enumerate(transforms) if each.is_random), len(transforms)
        )

    def shipped(self) -> Self:
        """Only the transforms that run outside training too."""
        return type(self)([each for each in self.transforms if each.at_inference], self.corpus)

    def specials(self) -> dict[str, list[str]]:
        return {side: _specials(self.transforms, side) for side in SIDES}

    def errors(self, roles: Sequence[str]) -> list[str]:
        """Why the list is unfit for rows with these roles; empty if it is fit."""
        return [
            f"The transform '{self.names[place]}' {error}"
            for place, transform in enumerate(self.transforms)
            for error in transform.errors(roles, self.transforms[:place])
        ]

    def fingerprint(self, part: Literal["fixed", "noise"]) -> list[dict[str, Any]]:
        """All that can change the result of `prepare` ("fixed") or of `noise`, as JSON."""
        chosen = self.transforms if part == "fixed" else self.transforms[self._first_random :]
        return [_fingerprint(transform, part == "noise") for transform in chosen]

    def prepare(self, rows: pa.Table) -> Prepared:
        """The whole list with randomness off, keeping what `noise` starts from."""
        # A recipe tells which roles the task allows; only now is it known which the rows have.
        if errors := self.errors(roles_in(rows)):
            raise InputError(f"data.{self.corpus}: {errors[0]}")
        head = self._run(self._with_original(rows), range(self._first_random))
        rows = head.rows
        if self.is_random:
            for role in roles_in(rows):
                rows = with_column(rows, _CLEAN + role, rows[role])
        tail = self._run(rows, range(self._first_random, len(self.transforms)))
        return Prepared(
            tail.rows if self.is_random else _without(tail.rows, ORIGINAL_SOURCE),
            head.statistics + tail.statistics,
            head.dropped + tail.dropped,
        )

    def noise(self, rows: pa.Table, seeds: np.ndarray) -> Prepared:
        """Prepared rows, redone from the first random transform with one seed for each row."""
        if self.needs_vocab and self.vocab is None:
            raise ValueError(f"The noise of the corpus '{self.corpus}' needs a vocabulary.")
        untouched = range(self._first_random)
        statistics: list[Counter[str]] = [Counter() for _ in untouched]
        dropped = [rows.slice(0, 0) for _ in untouched]
        if not self.is_random:
            return Prepared(rows, statistics, dropped)
        for name in rows.column_names:
            if name.startswith(_CLEAN):
                rows = with_column(rows, name.removeprefix(_CLEAN), rows[name])
        rows = with_column(rows, _SEED, pa.array(np.asarray(seeds, np.uint64)))
        tail = self._run(rows, range(self._first_random, len(self.transforms)))
        return Prepared(
            _without(tail.rows, _SEED), statistics + tail.statistics, dropped + tail.dropped
        )

    def infer(self, rows: pa.Table) -> pa.Table:
        """Rows as a model takes them outside training: none is dropped, merged or noised."""
        places = [place for place, each in enumerate(self.transforms) if each.at_inference]
        result = self._run(self._with_original(rows), places, may_drop=False)
        return _without(result.rows, ORIGINAL_SOURCE)

    def undo(self, texts: list[str]) -> list[str]:
        """A model's outputs as plain text."""
        for place, transform in reversed(list(enumerate(self.transforms))):
            if transform.at_inference:
                texts = transform.undo(texts, self._markers(place, in_training=False))
        return texts

    def save(self, folder: Path) -> list[dict[str, Any]]:
        """Copy what `infer` and `undo` need into `folder`, and describe it as JSON for `load`."""
        return [save_transform(each, folder) for each in self.transforms if each.at_inference]

    @classmethod
    def load(cls, entries: Sequence[dict[str, Any]], folder: Path, corpus: str) -> Self:
        return cls([load_transform(entry, folder) for entry in entries], corpus)

    def _with_original(self, rows: pa.Table) -> pa.Table:
        if "source" in rows.column_names and any(each.needs_original for each in self.transforms):
            return with_column(rows, ORIGINAL_SOURCE, rows["source"])
        return rows

    def _markers(self, place: int, *, in_training: bool) -> list[str]:
        earlier = [each for each in self.transforms[:place] if in_training or each.at_inference]
        return _specials(earlier, *SIDES)

    def _run(self, rows: pa.Table, places: Sequence[int], *, may_drop: bool = True) -> Prepared:
        statistics, dropped = [], []
        for place in places:
            random = None
            if _SEED in rows.column_names:
                # Counted from the first random one, as the fingerprint of the noise is.
                random = RowRandom(rows[_SEED].to_numpy()).fork(str(place - self._first_random))
            markers = self._markers(place, in_training=may_drop)
            context = Context(self.corpus, place, markers, self.vocab, random, may_drop)
            before = rows
            rows = self.transforms[place].apply(rows, context)
            self._check(place, before, rows, context)
            statistics.append(+context.statistics)
            dropped.append(before.slice(0, 0) if context.dropped is None else context.dropped)
        return Prepared(rows, statistics, dropped)

    def _check(self, place: int, before: pa.Table, after: pa.Table, context: Context) -> None:
        """Hold a plug-in to the rule that nothing goes missing uncounted."""
        removed = context.statistics["dropped"] + context.statistics["merged"]
        if (
            not isinstance(after, pa.Table)
            or after.num_rows != before.num_rows - removed
            or not set(before.column_names) <= set(after.column_names)
        ):
            raise InputError(
                f"The transform '{self.names[place]}' must return a table with all the columns "
                "and rows that it was given. To drop rows, return context.keep(rows, mask)."
            )


def _specials(transforms: Sequence[Transform], *sides: str) -> list[str]:
    declared = (token for each in transforms for side in sides for token in each.specials(side))
    return list(dict.fromkeys(declared))


def _without(rows: pa.Table, name: str) -> pa.Table:
    return rows.drop_columns(name) if name in rows.column_names else rows


def _fingerprint(transform: Transform, with_noise: bool) -> dict[str, Any]:
    options = options_for_key(transform, () if with_noise else transform.noise_options)
    key = Key(name_of(transform), transform.version, options, libraries=transform.libraries())
    return {
        "name": key.step,
        **{part: key.description[part] for part in ("version", "settings", "libraries")},
        "random": transform.is_random,
        "specials": [transform.specials(side) for side in SIDES],
        "source": plugin_source_digest(type(transform)),
    }
