"""Entries that a job adds to its recipe for an exported base or teacher.

They name the export and hold no path into a store, so a worker on any machine can load them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpusmill.data.roles import SOURCE_ROLES
from corpusmill.store import Store
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import with_column
from corpusmill.transforms.shipping import SHIPPED, load_transform

RAW = "_raw_"
"""Before a role, the column with its text as it was read."""
TEACHER_CORPUS = "_corpus_of_teacher"

_fetched: dict[tuple[Path, str], Path] = {}


class Inherited(Transform):
    """Stands for a transform of an export. A Pipe runs that one in its place."""

    saved: dict[str, Any]
    """As the export's card describes it."""
    export: str
    """The export's folder, or for a registered model the name of its artifact."""

    def load(self) -> Transform:
        return load_transform(self.saved, self._shipped_files())

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        return self.load().apply(rows, context)

    def _shipped_files(self) -> Path:
        if Path(self.export).is_absolute():
            return Path(self.export, SHIPPED)
        store = Store.from_environment()
        # Every use of a recipe builds its pipes, which must not ask an object store each time.
        place = store.root, self.export
        if place not in _fetched or not _fetched[place].is_dir():
            _fetched[place] = store.open(self.export).fetch(f"model/{SHIPPED}")
        return _fetched[place]


class KeepForTeacher(Transform):
    """Keeps each row's raw text, for a teacher whose transforms differ from the student's."""

    at_inference = False

    corpus: str
    """The teacher's corpus whose transforms suit these rows."""

    def errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        return []

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        for role in SOURCE_ROLES:
            if role in rows.column_names:
                rows = with_column(rows, RAW + role, rows[role])
        return with_column(rows, TEACHER_CORPUS, pa.repeat(self.corpus, len(rows)))
