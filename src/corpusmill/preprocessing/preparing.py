"""The row-wise work on one shard: transforms, and the hashes for corpus-wide passes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.hashing import table_hashes
from corpusmill.data.shards import roles_only, write_shard
from corpusmill.objectives import Objective
from corpusmill.preprocessing import holdout
from corpusmill.preprocessing.relabelling import count_labels
from corpusmill.store import write_json
from corpusmill.transforms.pipe import Pipe

CANDIDATES = "candidates.parquet"
"""The rows of a training shard that may be held out, untransformed and with their `_draw`."""
VALID_AS_READ = "valid-as-read.parquet"
_SAMPLE_CHARACTERS = 300


def prepare_shard(
    folder: Path,
    rows: pa.Table,
    split: str,
    task: type[Objective],
    pipe: Pipe,
    limits: Mapping[str, int],
) -> None:
    """Prepare an ingested shard, but set aside the rows that rank below a hold-out limit."""
    rows = rows.append_column("_input", pa.array(table_hashes(task.input_key(rows))))
    if limits:
        drawn = holdout.draws(rows, task)
        aside = holdout.are_candidates(drawn, limits)
        if aside.any():
            candidates = rows.append_column("_draw", pa.array(drawn)).filter(aside)
            write_shard(candidates, folder / CANDIDATES)
        rows = rows.filter(~aside)
    _write_pieces(folder, {split: rows}, task, pipe)


def prepare_candidates(folder: Path, task: type[Objective], pipe: Pipe, rows: pa.Table) -> None:
    """Prepare rows that were set aside, each for the split that its `_split` names."""
    splits, rows = rows["_split"], rows.drop_columns(["_split", "_draw"])
    pieces = {name: rows.filter(pc.equal(splits, name)) for name in ("train", "valid", "test")}
    _write_pieces(folder, pieces, task, pipe)


def _write_pieces(
    folder: Path, pieces: Mapping[str, pa.Table], task: type[Objective], pipe: Pipe
) -> None:
    """Write, for each split that gets rows, `SPLIT.parquet` and `SPLIT-marks.parquet`.

    The marks are a few numbers per row. Line numbers stay there, so that a blank line added to
    a file changes no byte of the training data.
    """
    accounts = {}
    for name, piece in pieces.items():
        if not len(piece):
            continue
        account: dict[str, Any] = {"rows": len(piece), "transforms": []}
        if name == "valid":
            write_shard(piece.drop_columns("_line"), folder / VALID_AS_READ)
        if name == "test":
            kept, as_model_sees = piece, pipe.infer(piece)
        else:
            prepared = pipe.prepare(piece)
            kept = as_model_sees = prepared.rows
            account["transforms"] = [
                {"statistics": dict(statistics), "samples": samples(dropped)}
                for statistics, dropped in zip(prepared.statistics, prepared.dropped, strict=True)
            ]
        seen = _overlap_hashes(task.input_key(as_model_sees))
        marks = [c for c in kept.column_names if c.startswith(("_line", "_dedupe_"))]
        write_shard(
            kept.select(marks).append_column("_seen", pa.array(seen)),
            folder / f"{name}-marks.parquet",
        )
        # Scoring resamples test rows by their group.
        unused = marks if name == "test" else [*marks, "_group"]
        used = [column for column in kept.column_names if column not in unused]
        write_shard(kept.select(used), folder / f"{name}.parquet")
        accounts[name] = {**account, "labels": count_labels(kept)}
    write_json(folder / "account.json", accounts)


def _overlap_hashes(key: pa.Table) -> np.ndarray:
    """A pair with an empty second text overlaps with the first text alone in another corpus."""
    hashes = table_hashes(key)
    if "text_pair" in key.column_names and pa.types.is_string(key["text_pair"].type):
        alone = np.asarray(pc.equal(key["text_pair"].fill_null(""), ""))
        hashes[alone] = table_hashes(key.drop_columns("text_pair").filter(alone))
    return hashes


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
