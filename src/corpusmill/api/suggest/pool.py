"""The rows that may be suggested: read in one pass, and sampled if there are many."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from corpusmill.api.history.models import NamedModel
from corpusmill.api.suggest.columns import is_among, labelled
from corpusmill.api.tables.cells import python_values
from corpusmill.api.tables.rows import Rows
from corpusmill.api.tables.writers import is_like_formula
from corpusmill.corpora.columns import ColumnError
from corpusmill.corpora.converting.values import RowError
from corpusmill.corpora.options import Column
from corpusmill.corpora.reader import Batch
from corpusmill.data.hashing import table_hashes
from corpusmill.inference.inputs import Record, table_of
from corpusmill.models.layout import read_trained_on, read_transformed_inputs
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

SKIPPED = ("empty", "labelled", "trained_on", "repeated", "not_sampled")


@dataclass(frozen=True, order=True)
class Candidate:
    key: int
    """The hash of its input, after the model's transforms."""
    file: str = field(compare=False)
    line: int = field(compare=False)
    cells: dict[str, Any] = field(compare=False)
    input: Record = field(compare=False)


@dataclass(frozen=True)
class Pool:
    candidates: list[Candidate]
    """In the order of their keys, so that the order of the file makes no difference."""
    names: list[str]
    """The columns of all files."""
    is_untyped: bool
    skipped: dict[str, int]
    """The number of other rows, for each of `SKIPPED`."""


class PoolReader:
    def __init__(self, model: NamedModel, corpus: str, scheme: LabelScheme) -> None:
        self._config, self._scheme = model.predictor.config, scheme
        self._pipe = self._config.pipe(corpus, model.folder)
        self._roles = model.predictor.shape.usual
        self._trained_on = np.union1d(
            read_trained_on(model.folder), read_transformed_inputs(model.folder)
        )

    def read(self, batches: Iterable[Rows], label_columns: Sequence[Column], size: int) -> Pool:
        """Keep the `size` inputs with the highest hashes: a random sample that never changes.

        A file's labels are in the first of `label_columns` that it has.
        """
        sample: list[Candidate] = []
        sampled: set[int] = set()
        counts: Counter[str] = Counter()
        names: dict[str, None] = {}
        is_untyped, row_count = True, 0
        labelled_keys, open_keys = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        with progress.track("Reading") as update:
            for rows in batches:
                names |= dict.fromkeys(rows.columns)
                is_untyped &= rows.is_untyped
                filled = np.flatnonzero([self._has_text(each) for each in rows.inputs])
                counts["empty"] += len(rows.lines) - len(filled)
                update(row_count := row_count + len(rows.lines), "rows")
                if not len(filled):
                    continue
                inputs = [{r: (rows.inputs[n] or {})[r] for r in self._roles} for n in filled]
                keys, is_trained_on = self._keys(inputs)
                has_label = np.array(self._labelled(rows, label_columns))[filled]
                is_open = ~has_label & ~is_trained_on
                counts["labelled"] += int(has_label.sum())
                counts["trained_on"] += int((~has_label & is_trained_on).sum())
                labelled_keys.append(keys[has_label])
                open_keys.append(keys[is_open])
                columns = {name: python_values(values) for name, values in rows.columns.items()}
                for at in np.flatnonzero(is_open):
                    key, row = int(keys[at]), filled[at]
                    if key in sampled or (len(sample) == size and key < sample[0].key):
                        continue
                    cells = {name: values[row] for name, values in columns.items()}
                    candidate = Candidate(key, rows.file, rows.lines[row], cells, inputs[at])
                    heapq.heappush(sample, candidate)
                    sampled.add(key)
                    if len(sample) > size:
                        sampled.remove(heapq.heappop(sample).key)
        # An input that has a label in another row needs no second one.
        distinct = np.setdiff1d(np.concatenate(open_keys), np.concatenate(labelled_keys))
        sample.sort()
        is_new = np.isin(np.array([each.key for each in sample], np.uint64), distinct)
        candidates = [each for each, new in zip(sample, is_new, strict=True) if new]
        counts["repeated"] = sum(map(len, open_keys)) - len(distinct)
        counts["not_sampled"] = len(distinct) - len(candidates)
        return Pool(candidates, list(names), is_untyped, {key: counts[key] for key in SKIPPED})

    def _has_text(self, given: Record | None) -> bool:
        if not given or not all(role in given for role in self._roles):
            return False
        return bool(given["text"].strip())

    def _keys(self, inputs: list[Record]) -> tuple[np.ndarray, np.ndarray]:
        """Each input's hash, and whether the model trained on it."""
        raw = table_of(inputs, self._roles)
        keys = table_hashes(self._pipe.infer(raw).select(self._roles))
        # A text such as "@anna hello" was trained on with the ' that a CSV output gave it.
        as_in_csv = [
            {role: f"'{text}" if is_like_formula(text) else text for role, text in each.items()}
            for each in inputs
        ]
        forms = np.array([keys, table_hashes(raw), table_hashes(table_of(as_in_csv, self._roles))])
        if not len(self._trained_on):
            return keys, np.zeros(len(keys), bool)
        nearest = np.searchsorted(self._trained_on, forms) % len(self._trained_on)
        return keys, (self._trained_on[nearest] == forms).any(0)

    def _labelled(self, rows: Rows, label_columns: Sequence[Column]) -> list[bool]:
        names, values = list(rows.columns), list(rows.columns.values())
        try:
            column = next((c for c in label_columns if is_among(c, names)), label_columns[0])
            return labelled(
                Batch(list(rows.lines), names, values.__getitem__), column, self._scheme
            )
        except ColumnError as error:
            raise InputError.at(
                rows.file, None, str(error).replace("`columns`", "`--column`")
            ) from None
        except RowError as error:
            raise InputError.at(rows.file, rows.lines[error.index], str(error)) from None
