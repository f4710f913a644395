"""The row-wise work on one shard: hold-out, transforms and the hashes for corpus-wide passes."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from corpusmill.hashing import row_hashes
from corpusmill.objectives import Objective
from corpusmill.shards.files import roles_only, write_shard
from corpusmill.shards.holdout import divide
from corpusmill.store import write_json
from corpusmill.transforms.pipe import Pipe

_SAMPLE_CHARACTERS = 300


def prepare_shard(
    rows: pa.Table,
    split: str,
    folder: Path,
    *,
    task: type[Objective],
    pipe: Pipe,
    shares: dict[str, float],
) -> None:
    """Write, for each split that gets rows, `SPLIT.parquet` and `SPLIT-marks.parquet`.

    The marks are a few numbers per row. Line numbers stay there, so that a blank line added to
    a file changes no byte of the training data.
    """
    rows = rows.append_column("_input", pa.array(row_hashes(rows, task.inputs_in(rows))))
    accounts = {}
    for name, piece in (divide(rows, task, shares) if split == "train" else {split: rows}).items():
        if not len(piece):
            continue
        account: dict[str, Any] = {"rows": len(piece), "transforms": []}
        if name == "test":
            kept, as_model_sees = piece, pipe.infer(piece)
        else:
            prepared = pipe.prepare(piece)
            kept = as_model_sees = prepared.rows
            account["transforms"] = [
                {"statistics": dict(statistics), "samples": samples(dropped)}
                for statistics, dropped in zip(prepared.statistics, prepared.dropped, strict=True)
            ]
        seen = row_hashes(as_model_sees, task.inputs_in(as_model_sees))
        marks = [c for c in kept.column_names if c.startswith(("_line", "_rank", "_dedupe_"))]
        write_shard(
            kept.select(marks).append_column("_seen", pa.array(seen)),
            folder / f"{name}-marks.parquet",
        )
        unused = [column for column in (*marks, "_group") if column in kept.column_names]
        write_shard(kept.drop_columns(unused), folder / f"{name}.parquet")
        accounts[name] = {**account, "labels": _first_labels(kept)}
    write_json(folder / "account.json", accounts)


def samples(rows: pa.Table) -> list[dict[str, Any]]:
    """Rows as a report shows them."""
    if not len(rows):
        return []
    return [
        {
            "line": line,
            "row": {role: str(value)[:_SAMPLE_CHARACTERS] for role, value in row.items()},
        }
        for line, row in zip(rows["_line"].to_pylist(), roles_only(rows).to_pylist(), strict=True)
    ]


def _first_labels(rows: pa.Table) -> list[tuple[Any, int]]:
    """Each distinct label or tag, with the first line that has it."""
    first: dict[Any, int] = {}
    if "label" in rows.column_names:
        for label, line in zip(rows["label"].to_pylist(), rows["_line"].to_pylist(), strict=True):
            first.setdefault(label if isinstance(label, str) else tuple(label), line)
    if "tags" in rows.column_names:
        for tags, line in zip(rows["tags"].to_pylist(), rows["_line"].to_pylist(), strict=True):
            for tag in tags:
                first.setdefault(tag, line)
    return list(first.items())
