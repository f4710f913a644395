"""Running one corpus's list of transforms."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from corpusmill.store import Key
from corpusmill.transforms.base import ORIGINAL_SOURCE, Context, Transform, name_of, options_for_key
from corpusmill.transforms.columns import roles_in, with_column
from corpusmill.transforms.inherited import Inherited
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.redact.transform import Redact, count_items
from corpusmill.transforms.shipping import load_transform, save_transform
from corpusmill.utils.errors import InputError
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.vocab import Vocab
from corpusmill.vocab.words import SIDES, regroup

# Prefix of the columns that hold the text as it was before the first random transform.
_CLEAN = "_clean_"
_SEED = "_noise_seed"
REDACTED = "_redacted"
"""A column of rows that `Pipe.redact` has seen: the kind of each item that it replaced."""


class Prepared(NamedTuple):
    rows: pa.Table
    statistics: list[Counter[str]]
    """For each transform, its counters for this batch."""
    dropped: list[pa.Table]
    """For each transform, the first few rows that it dropped."""

    def without(self, column: str) -> Self:
        present = column in self.rows.column_names
        return self._replace(rows=self.rows.drop_columns(column)) if present else self


class Pipe:
    """A corpus's transforms, in order. It has no mutable state, so it is thread-safe."""

    def __init__(
        self, transforms: Sequence[Transform], corpus: str, vocab: Vocab | None = None
    ) -> None:
        # Inherited transforms do not count: the base model's tokenizer expects their subwords.
        self.splits_words = any(transform.splits_words for transform in transforms)
        transforms = [each.load() if isinstance(each, Inherited) else each for each in transforms]
        self.transforms = tuple(transforms)
        self.corpus = corpus
        self.vocab = vocab
        self.names = [name_of(transform) for transform in transforms]
        self.redactions = [each for each in transforms if isinstance(each, Redact)]
        self.is_random = any(transform.is_random for transform in transforms)
        self.needs_vocab = any(each.needs_vocab and each.is_random for each in transforms)
        self._first_random = next(
            (index for index, each in enumerate(transforms) if each.is_random), len(transforms)
        )

    def for_inference(self) -> Self:
        """A pipe of only the transforms that also run at inference."""
        return type(self)([each for each in self.transforms if each.at_inference], self.corpus)

    def without_redaction(self) -> Self:
        others = [each for each in self.transforms if not isinstance(each, Redact)]
        return type(self)(others, self.corpus, self.vocab)

    def specials(self) -> dict[str, list[str]]:
        return {side: _specials(self.transforms, side) for side in SIDES}

    def errors(self, roles: Sequence[str]) -> list[str]:
        """Why the transforms cannot run on rows with these roles; empty if they can."""
        errors = [
            f"The transform '{self.names[index]}' {error}"
            for index, transform in enumerate(self.transforms)
            for error in transform.usage_errors(roles, self.transforms[:index])
        ]
        # A redacted row would also no longer be recognised in the memory, and get its own target.
        if self.redactions and "fuzzymatch" in self.names:
            errors.append(
                "The transform 'fuzzymatch' would copy text that 'redact' has not seen into the "
                "rows, and save its whole memory with the model. Keep one of the two."
            )
        return errors

    def fingerprint(self, stage: Literal["fixed", "noise"]) -> list[dict[str, Any]]:
        """Everything that affects `prepare` ("fixed") or `noise`, as JSON for a cache key."""
        chosen = self.transforms if stage == "fixed" else self.transforms[self._first_random :]
        return [_fingerprint(transform, stage == "noise") for transform in chosen]

    def redact(self, rows: pa.Table) -> pa.Table:
        """Run only `redact`, and add the column `REDACTED`. Rows that have it stay as they are.

        `prepare` and `infer` start with this, so that no other transform can keep an item, as a
        filter does in its samples. `redact` runs at its own place too, for items that a transform
        before it has decoded.
        """
        if not self.redactions or REDACTED in rows.column_names:
            return rows
        kinds: list[list[str]] = [[] for _ in range(len(rows))]
        for redaction in self.redactions:
            rows, found = redaction.redact_rows(rows)
            for position, own in found.items():
                kinds[position] += own
        return rows.append_column(REDACTED, pa.array(kinds, pa.list_(pa.string())))

    def prepare(self, rows: pa.Table) -> Prepared:
        """Run all transforms without randomness, and keep the columns that `noise` needs."""
        # The recipe was checked against the roles that the task allows; these are the real ones.
        if errors := self.errors(roles_in(rows)):
            raise InputError(f"data.{self.corpus}: {errors[0]}")
        rows, indices = self.redact(rows), range(len(self.transforms))
        result = self._run(self._with_original(rows), indices, backup=True).without(REDACTED)
        if self.redactions:
            statistics = result.statistics[self.transforms.index(self.redactions[0])]
            statistics += count_items(rows[REDACTED].to_pylist())
        return result if self.is_random else result.without(ORIGINAL_SOURCE)

    def noise(self, rows: pa.Table, seeds: np.ndarray) -> Prepared:
        """Rerun prepared rows from the first random transform on, with one seed per row."""
        if self.needs_vocab and self.vocab is None:
            raise ValueError(f"The noise of the corpus '{self.corpus}' needs a vocabulary.")
        if not self.is_random:
            return self._run(rows, ())
        for name in rows.column_names:
            if name.startswith(_CLEAN):
                rows = with_column(rows, name.removeprefix(_CLEAN), rows[name])
        rows = with_column(rows, _SEED, pa.array(np.asarray(seeds, np.uint64)))
        return self._run(rows, range(self._first_random, len(self.transforms))).without(_SEED)

    def infer(self, rows: pa.Table) -> pa.Table:
        """Transform rows for inference, which never drops, merges or adds noise to them."""
        indices = [index for index, each in enumerate(self.transforms) if each.at_inference]
        result = self._run(self._with_original(self.redact(rows)), indices, may_drop=False)
        return result.without(ORIGINAL_SOURCE).without(REDACTED).rows

    def undo(self, texts: list[str]) -> list[str]:
        """Reverse the transforms on a model's outputs."""
        for index, transform in reversed(list(enumerate(self.transforms))):
            if transform.at_inference:
                texts = transform.undo(texts, self._markers(index, in_training=False))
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

    def _markers(self, index: int, *, in_training: bool) -> list[str]:
        earlier = [each for each in self.transforms[:index] if in_training or each.at_inference]
        return _specials(earlier, *SIDES)

    def _run(
        self, rows: pa.Table, indices: Sequence[int], may_drop: bool = True, backup: bool = False
    ) -> Prepared:
        """With `backup`, the text is copied to `_CLEAN` columns before any random transform."""
        statistics: list[Counter[str]] = [Counter() for _ in self.transforms]
        dropped = [rows.slice(0, 0)] * len(self.transforms)
        for index in indices:
            if index == 0 and isinstance(self.transforms[0], Redact):
                continue  # It has just run.
            if backup and index == self._first_random:
                for role in roles_in(rows):
                    rows = with_column(rows, _CLEAN + role, rows[role])
            random = None
            if _SEED in rows.column_names:
                # The index is relative, because earlier transforms are not in the noise's key.
                random = RowRandom(rows[_SEED].to_numpy()).fork(str(index - self._first_random))
            markers = self._markers(index, in_training=may_drop)
            context = Context(self.corpus, index, markers, self.vocab, random, may_drop)
            before = rows = self._with_negatives_transformed(rows, context)
            rows = self.transforms[index].apply(rows, context)
            self._check(index, before, rows, context)
            statistics[index] = +context.statistics
            dropped[index] = before.slice(0, 0) if context.dropped is None else context.dropped
        return Prepared(rows, statistics, dropped)

    def _with_negatives_transformed(self, rows: pa.Table, context: Context) -> pa.Table:
        """Negatives are changed as the documents of a collection are, and never drop a row.

        They also get their row's noise, or a model could tell the positive by its noise.
        """
        transform, random = self.transforms[context.position], context.random
        is_noise = transform.is_random and random is not None
        if "negative" not in rows.column_names or not (transform.at_inference or is_noise):
            return rows
        lists = rows["negative"].combine_chunks()
        documents = pa.table({"positive": lists.flatten()})
        if not len(documents):
            return rows
        owners = np.asarray(lists.value_parent_indices())
        if not transform.at_inference:  # It may count on rows that have both roles.
            documents = documents.append_column("query", rows["query"].take(owners))
        random = None if random is None else RowRandom(random.seeds[owners])
        own = replace(context, random=random, may_drop=False, statistics=Counter())
        texts = transform.apply(documents, own)["positive"].combine_chunks()
        return with_column(rows, "negative", regroup(lists, texts))

    def _check(self, index: int, before: pa.Table, after: pa.Table, context: Context) -> None:
        """Check that a transform kept all columns, and counted every row that it removed."""
        removed = context.statistics["dropped"] + context.statistics["merged"]
        if (
            not isinstance(after, pa.Table)
            or after.num_rows != before.num_rows - removed
            or not set(before.column_names) <= set(after.column_names)
        ):
            raise InputError(
                f"The transform '{self.names[index]}' must return a table with all the columns "
                "and rows that it was given. To drop rows, return context.keep(rows, mask)."
            )


def _specials(transforms: Sequence[Transform], *sides: str) -> list[str]:
    declared = (token for each in transforms for side in sides for token in each.specials(side))
    return list(dict.fromkeys(declared))


def _fingerprint(transform: Transform, with_noise: bool) -> dict[str, Any]:
    options = options_for_key(transform, () if with_noise else transform.noise_options)
    key = Key(name_of(transform), transform.version, options, libraries=transform.libraries())
    return {
        "name": key.step,
        **{field: key.description[field] for field in ("version", "settings", "libraries")},
        "random": transform.is_random,
        "specials": [transform.specials(side) for side in SIDES],
        "source": plugin_source_digest(type(transform)),
    }
