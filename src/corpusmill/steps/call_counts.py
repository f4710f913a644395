"""Counting the calls in an ingested file, and finding those that break their tool's schema."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from corpusmill.data.chat_rows import calls_in, uses_tools
from corpusmill.data.shards import read_shard
from corpusmill.executors.parallel import map_shards, run_locally_or_on_ray
from corpusmill.store import Artifact, Key, write_json

_VERSION = 1
_COUNTS = "calls.json"
# More than anyone reads, and few enough for a report when a schema rejects every call.
_MAX_LISTED = 200


def count_calls(
    file: Artifact, cached: Callable[[Key, Callable[[Path], None]], Artifact]
) -> dict[str, Any] | None:
    """For the data report. None if none of the file's rows has a call or a tool."""

    def count(name: str) -> dict[str, Any]:
        libraries = ["jsonschema", "pyarrow"]
        key = Key("ingest-calls", _VERSION, inputs={"rows": file.files[name]}, libraries=libraries)
        build = partial(run_locally_or_on_ray, _write_counts)
        return dict(cached(key, lambda into: build(into, file.fetch(name))).read_json(_COUNTS))

    names = [name for name in file.under("rows") if uses_tools(pq.read_schema(file.folder / name))]
    totals: Counter[str] = Counter()
    listed: list[dict[str, Any]] = []
    for counts in map_shards(count, names):
        listed += counts.pop("listed")[: _MAX_LISTED - len(listed)]
        totals.update(counts)
    return {**totals, "listed": listed} if totals["calls"] or totals["rows_with_tools"] else None


def _write_counts(folder: Path, shard: Path) -> None:
    from corpusmill.corpora.argument_checks import argument_problem

    counts = dict.fromkeys(("rows_with_tools", "rows_with_calls", "calls", "bad_calls"), 0)
    bad: list[dict[str, Any]] = []
    batches = read_shard(shard).to_batches(1000)
    for row in (row for batch in batches for row in batch.to_pylist()):
        # A rejected answer may be rejected for its call, so that is not checked.
        turns = [*row.get("messages", ()), *row.get("chosen", ())]
        calls = [(turn, call) for turn in turns for call in calls_in(turn)]
        counts["rows_with_tools"] += bool(row["tools"])
        counts["rows_with_calls"] += bool(calls)
        counts["calls"] += len(calls)
        for turn, call in calls:
            # A turn that is not learnt may well show a mistake, which the next one corrects.
            if turn["weight"] != 0 and (problem := argument_problem(call, row["tools"])):
                bad.append({"line": row["_line"], "tool": call["name"], "problem": problem})
    counts["bad_calls"] = len(bad)
    write_json(folder / _COUNTS, {**counts, "listed": bad[:_MAX_LISTED]})
