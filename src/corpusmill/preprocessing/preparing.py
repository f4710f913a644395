"""Relabels and transforms one shard, and hashes its rows for dedupe and overlap removal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.data.chat_rows import as_transcript
from corpusmill.data.hashing import table_hashes
from corpusmill.data.roles import ID, TIME
from corpusmill.data.shards import roles_only, without_pass_columns, write_shard
from corpusmill.objectives import Objective
from corpusmill.preprocessing import holdout
from corpusmill.preprocessing.generated_rows import read_rows
from corpusmill.preprocessing.mined_negatives import with_mined_negatives
from corpusmill.preprocessing.redacting import UNREDACTED_KEYS, redact, redact_held_out
from corpusmill.preprocessing.relabelling import Replacements, count_labels, relabel
from corpusmill.store import write_json
from corpusmill.transforms.pipe import REDACTED, Pipe

CANDIDATES = "candidates.parquet"
"""The rows of a training shard that may be held out, only redacted. `_draw` is the split hash."""
VALID_AS_READ = "valid-as-read.parquet"
_SAMPLE_CHARACTERS = 300


def prepare_shard(
    folder: Path,
    task: type[Objective],
    pipe: Pipe,
    shard: list[Path],
    split: str,
    limits: holdout.Limits,
    replacements: Replacements,
    min_score: float | None,
) -> None:
    """Prepare an ingested shard, but set aside the rows that rank below a hold-out limit."""
    rows = relabel(read_rows(shard, min_score), replacements)
    rows = _without(rows, TIME)
    rows = rows.append_column("_input", pa.array(table_hashes(task.input_key(rows))))
    if limits:
        hashes = holdout.split_hashes(rows, task)
        aside = holdout.are_candidates(hashes, limits)
        if aside.any():
            candidates = rows.append_column("_draw", pa.array(hashes)).filter(aside)
            write_shard(redact_held_out(candidates, task, pipe), folder / CANDIDATES)
        rows = rows.filter(~aside)
    rows = redact(rows, pipe) if split == "train" else redact_held_out(rows, task, pipe)
    _write_splits(folder, {split: rows}, task, pipe)


def prepare_candidates(folder: Path, task: type[Objective], pipe: Pipe, rows: pa.Table) -> None:
    """Prepare rows that were set aside, each for the split that its `_split` names."""
    splits, rows = rows["_split"], rows.drop_columns(["_split", "_draw"])
    by_split = {name: rows.filter(pc.equal(splits, name)) for name in ("train", "valid", "test")}
    _write_splits(folder, by_split, task, pipe)


def _write_splits(
    folder: Path, by_split: Mapping[str, pa.Table], task: type[Objective], pipe: Pipe
) -> None:
    """Write, for each split that gets rows, `SPLIT.parquet` and `SPLIT-marks.parquet`.

    The second has per-row metadata. Line numbers are kept there, so that a blank line added to
    a file changes no byte of the training data.
    """
    stats_by_split = {}
    for name, rows in by_split.items():
        if not len(rows):
            continue
        stats: dict[str, Any] = {"rows": len(rows), "transforms": []}
        if name == "train":
            rows = with_mined_negatives(rows)
        if name == "valid":
            rows = without_pass_columns(rows)  # A pass changes only training rows.
            write_shard(_without(rows, "_line", ID, REDACTED), folder / VALID_AS_READ)
        if name == "test":
            kept, as_model_sees = _without(rows, REDACTED), pipe.infer(rows)
        else:
            prepared = pipe.prepare(_without(rows, UNREDACTED_KEYS))
            kept = as_model_sees = prepared.rows
            stats["transforms"] = [
                {"statistics": dict(statistics), "samples": samples(dropped)}
                for statistics, dropped in zip(prepared.statistics, prepared.dropped, strict=True)
            ]
        seen = overlap_hashes(task.input_key(as_model_sees))
        extra = [c for c in kept.column_names if c.startswith(("_line", ID, "_dedupe_"))]
        metadata = kept.select(extra).append_column("_seen", pa.array(seen))
        write_shard(metadata, folder / f"{name}-marks.parquet")
        # Only test keeps `_group`, because scoring resamples its rows by group.
        if name != "test" and "_group" in kept.column_names:
            extra.append("_group")
        write_shard(without_pass_columns(kept.drop_columns(extra)), folder / f"{name}.parquet")
        stats_by_split[name] = {**stats, "labels": count_labels(kept)}
    write_json(folder / "account.json", stats_by_split)


def _without(rows: pa.Table, *names: str) -> pa.Table:
    return rows.select([name for name in rows.column_names if name not in names])


def overlap_hashes(key: pa.Table) -> np.ndarray:
    """Hash the inputs. A pair with an empty second text gets the hash of its first text alone."""
    hashes = table_hashes(key)
    if "text_pair" in key.column_names and pa.types.is_string(key["text_pair"].type):
        alone = np.asarray(pc.equal(key["text_pair"].fill_null(""), ""))
        hashes[alone] = table_hashes(key.drop_columns("text_pair").filter(alone))
    return hashes


def samples(rows: pa.Table) -> list[dict[str, Any]]:
    """The rows with their line numbers and shortened texts, as examples for the data report."""
    if not len(rows):
        return []
    shown = map(as_transcript, roles_only(rows).to_pylist())
    found = [
        {"line": line, "row": {role: str(cell)[:_SAMPLE_CHARACTERS] for role, cell in row.items()}}
        for line, row in zip(rows["_line"].to_pylist(), shown, strict=True)
    ]
    if ID in rows.column_names:
        for sample, row_id in zip(found, rows[ID].to_pylist(), strict=True):
            sample["id"] = row_id
    return found
