"""What the transform step does with the rows of a corpus that has `generate`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.config.sections import Labels
from corpusmill.data.hashing import row_hashes
from corpusmill.data.roles import ALL_ROLES, GIVEN_TARGET, PASS_COLUMN
from corpusmill.data.shards import read_joined, read_shard
from corpusmill.objectives.common.label_values import RawLabel, kind_of
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.relabelling import MAX_LABELS, LabelCount
from corpusmill.store import Artifact
from corpusmill.utils.errors import InputError

SCORE, FLAW = f"{PASS_COLUMN}generated_score", f"{PASS_COLUMN}generated_flaw"
EMPTY, TRUNCATED, UNKNOWN = "empty", "truncated", "with an unknown token"
UNSURE = "below min_score"
_PERCENTILES = (10, 50, 90)
_KINDS = {"single": "one class", "multi": "several classes", "regression": "a number"}


def read_rows(paths: Sequence[Path], min_score: float | None) -> pa.Table:
    """An ingested shard with its passes' columns. Of generated rows, only those that are kept."""
    rows = read_joined(paths)
    if FLAW not in rows.column_names:
        return rows
    rows = rows.filter(_drop_reasons(rows, min_score).is_null()).drop_columns([SCORE, FLAW])
    if "source" in rows.column_names and "source" not in pq.read_schema(paths[0]).names:
        rows = rows.append_column(GIVEN_TARGET, pa.array(row_hashes(rows, ["target"])))
    # In the order in which a reader gives the roles.
    roles = [role for role in ALL_ROLES if role in rows.column_names]
    return rows.select([*roles, *(name for name in rows.column_names if name not in roles)])


def _drop_reasons(rows: pa.Table, min_score: float | None) -> pa.ChunkedArray:
    """Why each row is left out; null if it is kept."""
    if min_score is None:
        return rows[FLAW]
    is_sure = pc.greater_equal(rows[SCORE], min_score)
    return pc.coalesce(rows[FLAW], pc.if_else(is_sure, None, UNSURE))


def account_for_generation(generated: Artifact, min_score: float | None) -> dict[str, Any]:
    """For the data report: the rows left out by cause, and percentiles of all scores."""
    dropped: Counter[str] = Counter()
    # A histogram, so that memory does not grow with the corpus.
    edges = np.linspace(0, 1, 101)
    counts = np.zeros(len(edges) - 1, np.int64)
    for name in generated.files:
        rows = read_shard(generated.fetch(name), [SCORE, FLAW])
        dropped.update(_drop_reasons(rows, min_score).drop_null().to_pylist())
        counts += np.histogram(rows[SCORE].drop_null().to_numpy(), edges)[0]
    bins = np.searchsorted(counts.cumsum(), counts.sum() * np.array(_PERCENTILES) / 100)
    scores = dict(zip(map(str, _PERCENTILES), edges[bins].round(2).tolist(), strict=True))
    return {"dropped": dict(sorted(dropped.items())), "scores": scores if counts.any() else {}}


def check_same_kind(
    settings: Labels, given: Iterable[LabelCount], generated: Iterable[LabelCount], corpus: str
) -> None:
    """The kind of label is inferred from all rows, and a model's must not change the files'."""
    of_files, of_model = (
        [label.value for label in islice(labels, MAX_LABELS)] for labels in (given, generated)
    )
    kind, with_generated = kind_of(settings, of_files), kind_of(settings, of_files + of_model)
    if kind != with_generated:
        raise InputError(
            f"data.{corpus}.generate: The model gives {_KINDS[with_generated]} for a text, and the "
            f"labelled rows have {_KINDS[kind]}. Name another model or, to learn what this one "
            f"gives, set `labels.kind: {with_generated}`."
        )


def in_notation(scheme: LabelScheme, label: RawLabel, corpus: str) -> RawLabel:
    """A generated label, as the files with labels would write it: by position, or as 0s and 1s."""
    classes = scheme.positions or scheme.names
    names = label if isinstance(label, list) else [label]
    # A model that was trained with the same `labels.map` gives the new names, which no file has.
    before_map = {scheme.rename(name): name for name in classes}
    names = [name if name in classes else before_map.get(name, name) for name in names]
    if unknown := [name for name in names if name not in classes]:
        raise InputError(
            f"data.{corpus}.generate: The model gives the class '{unknown[0]}', which "
            "`labels.names` lacks. Add it there, or name another model."
        )
    if scheme.notation == "vector":
        return [str(int(name in names)) for name in classes]
    positions = [str(classes.index(name)) for name in names]
    return positions if isinstance(label, list) else positions[0]


def classes_in(scheme: LabelScheme, labels: Iterable[RawLabel]) -> set[str]:
    """The classes that these labels have after `labels.map`."""
    classes: set[str] = set()
    for label in filter(None, map(scheme.rewrite, labels)):
        # The finetune step reports a label that cannot be read, with its file and line.
        with suppress(InputError):
            read = scheme.read(label)
            classes.update(read if isinstance(read, list) else [str(read)])
    return classes
