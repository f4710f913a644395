"""Transforms that are added to a recipe when its base model or teacher is a corpusmill export.

They refer to a registered export by name and not by local path, so any worker can load them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpusmill.data.roles import SOURCE_ROLES
from corpusmill.store import Store
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import with_column
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER, load_transform

RAW = "_raw_"
"""Prefix of the columns that hold a role's text before any transform."""
TEACHER_CORPUS = "_corpus_of_teacher"

_fetched: dict[tuple[Path, str], Path] = {}


class Inherited(Transform):
    """A reference to a transform saved in an export. `Pipe` replaces it with that transform."""

    saved: dict[str, Any]
    """The transform's entry in the export's `ExportConfig`."""
    export: str
    """The export's absolute path or, for a registered model, the name of its artifact."""

    def load(self) -> Transform:
        if Path(self.export).is_absolute():
            return load_transform(self.saved, Path(self.export, EXPORT_SUBFOLDER))
        store = Store.from_environment()
        # Pipes are built very often, so avoid a request to the object store each time.
        key = store.root, self.export
        if key not in _fetched or not _fetched[key].is_dir():
            _fetched[key] = store.open(self.export).fetch(f"model/{EXPORT_SUBFOLDER}")
        return load_transform(self.saved, _fetched[key])

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        return self.load().apply(rows, context)


class KeepForTeacher(Transform):
    """Keeps each row's raw text, for a teacher whose transforms differ from the student's."""

    at_inference = False

    corpus: str
    """The corpus in the teacher's export whose transforms apply to these rows."""

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        return []

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        for role in SOURCE_ROLES:
            if role in rows.column_names:
                rows = with_column(rows, RAW + role, rows[role])
        return with_column(rows, TEACHER_CORPUS, pa.repeat(self.corpus, len(rows)))
