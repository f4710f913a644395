"""Lengths, label counts, conflicts and drift, which the transform step saves as `profile.json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.config.sections import SPLITS
from corpusmill.data.shards import RawShard, read_shard
from corpusmill.executors.parallel import map_shards, run_locally_or_on_ray
from corpusmill.preprocessing.masks import KEPT, ShardSplit
from corpusmill.preprocessing.relabelling import MAX_LABELS, hashable
from corpusmill.report.drift_review import reviewed_drift
from corpusmill.store import Artifact, Key, write_json
from corpusmill.vocab.words import ROLES_WITH_WORDS, SIDES, plain_text

PROFILE = "profile.json"
_VERSION = 1
_PERCENTILES = (0, 50, 95, 99, 100)
_BINS = 40
_PAIRS = "pairs.npy"
_DESCRIPTION = "description.json"

Cached = Callable[[Key, Callable[[Path], object]], Artifact]


def write_profile(
    folder: Path,
    shards: Sequence[tuple[RawShard | None, Sequence[ShardSplit]]],
    conflicts: dict[str, Any],
    cached: Cached,
) -> None:
    """Lengths and labels are those of the rows that are kept; drift is that of the files."""
    measured = list(map_shards(lambda shard: _measure(*shard, cached), shards))
    lengths: dict[tuple[str, str], dict[str, Counter[int]]] = defaultdict(dict)
    labels: dict[str, Counter[Any]] = defaultdict(Counter)
    for (_, splits), measures in zip(shards, measured, strict=True):
        for each in splits:
            for role, counts in _count_values(each, measures):
                if role != "label":
                    lengths[each.corpus, role].setdefault(each.split, Counter()).update(counts)
                elif len(labels[each.split]) < MAX_LABELS:
                    labels[each.split].update(counts)
    profile = {
        "format": _VERSION,
        "lengths": [
            {"corpus": corpus, "role": role, **summary}
            for (corpus, role), by_split in lengths.items()
            for summary in _summaries(by_split)
        ],
        "labels": {split: list(counts.items()) for split, counts in labels.items()},
        "conflicts": conflicts,
        "drift": list(_drifts([raw for raw, _ in shards], measured)),
    }
    write_json(folder / PROFILE, profile)


def _measure(shard: RawShard | None, splits: Sequence[ShardSplit], cached: Cached) -> Artifact:
    """Measure every row, kept or not, so that the result does not depend on other shards."""

    def build(folder: Path) -> None:
        raw = shard.path if shard else None
        run_locally_or_on_ray(
            _measure_files, folder, raw, {each.split: each.path for each in splits}
        )

    inputs = {each.split: each.shard.files[each.file] for each in splits}
    if shard:
        inputs["raw"] = shard.digest
    return cached(Key("profile-shard", _VERSION, inputs=inputs), build)


def _measure_files(folder: Path, raw: Path | None, by_split: dict[str, Path]) -> None:
    # All files of pairs are measured, because the key does not say which ones are line-aligned.
    if raw and set(SIDES) <= set(pq.read_schema(raw).names):
        rows = read_shard(raw, ["_line", *SIDES])
        sizes = [pc.binary_length(rows[side]) for side in SIDES]
        np.save(folder / _PAIRS, np.array([rows["_line"], *sizes], dtype=np.uint32))
    described = {}
    for split, path in by_split.items():
        numbers, labels = _as_numbers(read_shard(path))
        np.save(folder / f"{split}.npy", np.array(list(numbers.values()), np.uint32))
        described[split] = {"roles": list(numbers), "labels": labels}
    write_json(folder / _DESCRIPTION, described)


def _as_numbers(rows: pa.Table) -> tuple[dict[str, Any], list[Any]]:
    """Each text as its length, and each label as its position in the list of distinct ones."""
    roles = (role for side in SIDES for role in ROLES_WITH_WORDS[side] if role in rows.column_names)
    numbers = {role: pc.utf8_length(plain_text(rows, role)).to_numpy() for role in roles}
    distinct: dict[Any, int] = {}
    if "label" in rows.column_names:
        labels = map(hashable, rows["label"].to_pylist())
        numbers["label"] = [distinct.setdefault(label, len(distinct)) for label in labels]
    return numbers, list(distinct)


def _count_values(shard: ShardSplit, measures: Artifact) -> Iterator[tuple[str, dict[Any, int]]]:
    """For each role, how many kept rows have each length or label."""
    described = measures.read_json(_DESCRIPTION)[shard.split]
    keep = shard.drop_reasons == KEPT
    if not keep.any():
        return
    rows = np.load(measures.fetch(f"{shard.split}.npy"))
    for role, numbers in zip(described["roles"], rows, strict=True):
        values, counts = (each.tolist() for each in np.unique(numbers[keep], return_counts=True))
        if role == "label":
            values = [hashable(described["labels"][position]) for position in values]
        yield role, dict(zip(values, counts, strict=True))


def _drifts(
    raw: Sequence[RawShard | None], measured: Sequence[Artifact]
) -> Iterator[dict[str, Any]]:
    files = defaultdict(list)
    for shard, measures in zip(raw, measured, strict=True):
        if shard and _PAIRS in measures.files:
            files[shard.corpus, shard.origin].append((measures.fetch(_PAIRS), shard))
    for (corpus, origin), shards in files.items():
        for drift in reviewed_drift(*zip(*shards, strict=True)):
            yield {"corpus": corpus, "origin": origin, **drift}


def _summaries(by_split: dict[str, Counter[int]]) -> Iterator[dict[str, Any]]:
    """The splits share their bins, so that their plots can be compared."""
    percentiles = {split: _percentiles(by_split[split]) for split in SPLITS if split in by_split}
    # The last bin takes the tail, so that one huge row does not squeeze the rest into one bar.
    width = max(found["99"] for found in percentiles.values()) // (_BINS - 1) + 1
    for split, found in percentiles.items():
        lengths, rows = np.array(list(by_split[split].items())).T
        bins = np.bincount(np.minimum(lengths // width, _BINS - 1), rows, minlength=_BINS)
        yield {
            "split": split,
            "rows": int(rows.sum()),
            "percentiles": found,
            "bin_width": width,
            "histogram": bins.astype(np.int64).tolist(),
        }


def _percentiles(counts: Counter[int]) -> dict[str, int]:
    found = np.percentile(
        list(counts), _PERCENTILES, weights=list(counts.values()), method="inverted_cdf"
    )
    return {str(level): int(length) for level, length in zip(_PERCENTILES, found, strict=True)}
