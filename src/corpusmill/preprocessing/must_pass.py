"""Reads the file of `promote.must_pass`, and keeps its inputs out of the training rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.corpora.columns import ColumnError
from corpusmill.corpora.converting.values import RowError
from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.corpora.reader import BLANK
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import DataSource, resolve
from corpusmill.data.chat_rows import in_one_form
from corpusmill.data.hashing import table_hashes
from corpusmill.data.prepared import shard_name
from corpusmill.data.roles import ID
from corpusmill.data.shards import roles_only, write_shard
from corpusmill.objectives.common.label_values import as_label_list
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing import masks, preparing
from corpusmill.preprocessing.near.overlap import NearOverlap
from corpusmill.preprocessing.redacting import redact_held_out, redact_ids, redacted_errors
from corpusmill.preprocessing.relabelling import count_labels, relabel, replacements_for
from corpusmill.preprocessing.row_records import HASHES_AS_READ, hash_rows
from corpusmill.recipe.job import Job
from corpusmill.store import write_json
from corpusmill.transforms.pipe import REDACTED
from corpusmill.utils.errors import InputError

MUST_PASS = "must-pass"
"""The folder of these rows in the transform step's artifact. They are stored like test rows."""
MUST_PASS_LINES = "must-pass-lines.json"
"""Outside that folder, so that a row that moves needs no new answer."""


class _Reading(NamedTuple):
    """One way to read the file: as that corpus's files are read, or by the names of the roles."""

    corpus: str
    source: DataSource


class MustPassFile:
    """Without `promote.must_pass`, it adds nothing to a key and does nothing."""

    def __init__(self, job: Job) -> None:
        self._job, self._recipe = job, job.recipe
        self._location = job.recipe.promote.must_pass

    @property
    def source(self) -> DataSource:
        return self._readings[0].source

    @cached_property
    def digests(self) -> list[tuple[str, str]]:
        return self.source.digests() if self._location else []

    def settings(self) -> dict[str, Any]:
        """For a cache key: all that can change the rows, except the file's bytes."""
        if not self._location:
            return {}
        readings = [
            [corpus, source.fingerprint(), repr(self._recipe.data[corpus].languages)]
            for corpus, source in self._readings
        ]
        return {"promote": {"must_pass": readings}}

    def set_aside(
        self,
        scheme: LabelScheme | None,
        splits: Sequence[masks.ShardSplit],
        folder: Path,
        near: NearOverlap | None,
    ) -> None:
        """Write its rows into `folder`, and mark the training rows with a same or `near` input."""
        if not self._location:
            return
        with redacted_errors(*map(self._recipe.pipe, self._recipe.data)):
            (corpus, source), tables, left_out = self._read()
        pipe = self._recipe.pipe(corpus)
        rows = redact_ids(self._relabelled(tables, scheme), pipe)
        if not len(rows):
            problem = "It has no rows with an answer. Add some, or remove `promote.must_pass`."
            raise InputError.at(source.name, None, problem)
        task, lines = self._recipe.objective, rows["_line"].to_pylist()
        ids = rows[ID].to_pylist() if ID in rows.column_names else None
        with_lines, rows = rows, roles_only(rows)
        as_read = table_hashes(task.input_key(rows))
        as_seen = [
            preparing.overlap_hashes(task.input_key(self._recipe.pipe(name).infer(rows)))
            for name in self._recipe.data
        ]
        masks.mark_must_pass(splits, as_read, np.concatenate(as_seen))
        if near:
            near.mark_must_pass(with_lines, corpus)
        name = shard_name(MUST_PASS, list(self._recipe.data).index(corpus), 0)
        if pipe.redactions:
            hashes = pa.array(hash_rows(rows).tolist(), pa.list_(pa.uint64()))
            rows = redact_held_out(rows.append_column(HASHES_AS_READ, hashes), task, pipe)
            rows = rows.drop_columns(REDACTED)
        write_shard(rows.append_column("_input", pa.array(as_read)), folder / name)
        left_out["label that the recipe drops"] = sum(map(len, tables)) - len(rows)
        del left_out[BLANK]
        places = {"format": 1, "unit": source.unit, "lines": lines, "ids": ids}
        write_json(folder / MUST_PASS_LINES, {**places, "left_out": dict(+left_out)})

    def tables(self) -> list[pa.Table]:
        """Its rows as they were read."""
        return self._read()[1] if self._location else []

    def _read(self) -> tuple[_Reading, list[pa.Table], Counter[str]]:
        """The first reading that finds its columns, its rows, and the skipped rows by cause."""
        errors = []
        for reading in self._readings:
            skipped: Counter[str] = Counter()
            try:
                with reading.source.unchanged(self.digests) as source:
                    tables = read(
                        source,
                        self._recipe.objective.roles,
                        skipped,
                        languages=self._recipe.data[reading.corpus].languages,
                        labels=self._recipe.labels,
                    )
                    return reading, list(tables), skipped
            except InputError as error:
                if isinstance(error.__context__, RowError):  # The columns fit, and a cell is bad.
                    raise _unreadable(error) from None
                errors.append(error)
        if broken := [each for each in errors if not isinstance(each.__context__, ColumnError)]:
            raise _unreadable(broken[0])
        roles = " or ".join(", ".join(form) for form in self._recipe.objective.roles.forms)
        raise InputError(
            f"{_unreadable(errors[-1])} Give it the columns of a corpus, or a header that names "
            f"the roles: {roles}."
        )

    def _relabelled(self, tables: list[pa.Table], scheme: LabelScheme | None) -> pa.Table:
        # Plain labels turn into lists from the first batch that has a list.
        is_mixed = len({t["label"].type for t in tables if "label" in t.column_names}) > 1
        relabelled = []
        for table in tables:
            labels = as_read = count_labels(table)
            if is_mixed:
                settings = self._recipe.labels
                labels = [
                    each._replace(value=as_label_list(settings, each.value)) for each in labels
                ]
            relabelled.append(relabel(table, replacements_for(scheme, as_read, labels)))
        return pa.concat_tables(in_one_form(relabelled)) if relabelled else pa.table({})

    @cached_property
    def _readings(self) -> list[_Reading]:
        readings: list[_Reading] = []
        plain = self._source({})
        for corpus, options in self._options(plain.files[0].extension):
            first, *_ = next(iter(self._job.parts[corpus].values()))
            source = self._source(options | {"tools": None})
            reading = _Reading(corpus, source.model_copy(update={"tools": first.tools}))
            if all(reading.source != earlier.source for earlier in readings):
                readings.append(reading)
        return readings

    def _options(self, extension: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Named columns come first, then the roles' names, and last positions, which always fit."""
        by_name, by_position = [], []
        for corpus, splits in self._job.parts.items():
            for first, *_ in splits.values():
                options = first.options.model_dump(exclude_none=True)
                with_id = options.pop("columns", {})
                columns = {role: column for role, column in with_id.items() if role != "id"}
                # A delimiter or a sheet says nothing about another kind of file.
                is_alike = first.files[0].extension == extension and not first.is_beir
                own = options if is_alike else {}
                # UTF-8 comes first, because most other encodings would accept its bytes too.
                layouts = [own | {"encoding": None}, {}, own]
                readings = [
                    (corpus, layout | {"columns": chosen or None})
                    for layout, chosen in product(layouts, (with_id, columns))
                ]
                if options.get("header") is False or any(type(c) is int for c in columns.values()):
                    by_position += readings
                else:
                    by_name += readings
        yield from by_name
        yield next(iter(self._recipe.data)), {"header": True} if by_position else {}
        yield from by_position

    def _source(self, options: dict[str, Any]) -> DataSource:
        # A row without its answer is an error here, as leaving it out would weaken the rule.
        split = Split.model_validate({**options, "path": self._location, "empty": "error"})
        try:
            sources = resolve(split, ReadOptions())
        except InputError as error:
            raise InputError(f"promote.must_pass: {error}") from None
        if len(sources) > 1:
            raise InputError(f"promote.must_pass: It names {len(sources)} files. Name only one.")
        return sources[0]


def _unreadable(error: InputError) -> InputError:
    """A reader's hint may name an option, such as `encoding`, that only a corpus can have."""
    return InputError(f"{error}\npromote.must_pass takes no options, so correct the file itself.")
