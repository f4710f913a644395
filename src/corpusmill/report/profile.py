"""Lengths, label counts and drift, which the transform step saves as `profile.json`."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.digests import digest_bytes
from corpusmill.parallel import map_shards
from corpusmill.report.drift import find_drift
from corpusmill.shards.accounting import MOST_LABELS
from corpusmill.shards.files import read_shard
from corpusmill.shards.masks import KEPT, Piece
from corpusmill.store import Artifact, Key, write_json
from corpusmill.vocab.words import SIDES, WORDED_ROLES, plain_text

if TYPE_CHECKING:
    from corpusmill.steps.transform import RawShard

PROFILE = "profile.json"
_VERSION = 1
_PERCENTILES = (0, 50, 95, 99, 100)
_BINS = 40

Cached = Callable[[Key, Callable[[Path], object]], Artifact]


def write_profile(
    folder: Path, raw: Sequence[RawShard], pieces: Sequence[Piece], cached: Cached
) -> None:
    """Lengths and labels are those of the rows that are kept; drift is that of the files."""
    lengths: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
    labels: dict[str, Counter[Any]] = defaultdict(Counter)
    for piece, counts in zip(pieces, map_shards(partial(_counts, cached), pieces), strict=True):
        for role, found in counts["lengths"].items():
            lengths[piece.corpus, role, piece.split].update(dict(found))
        for value, count in counts["labels"]:
            label = tuple(value) if isinstance(value, list) else value
            if label in labels[piece.split] or len(labels[piece.split]) < MOST_LABELS:
                labels[piece.split][label] += count
    profile = {
        "format": _VERSION,
        "lengths": [
            {"corpus": corpus, "role": role, "split": split, **_summary(counts)}
            for (corpus, role, split), counts in lengths.items()
            if counts
        ],
        "labels": {split: list(counts.items()) for split, counts in labels.items()},
        "drift": list(_drifts(raw, cached)),
    }
    write_json(folder / PROFILE, profile)


def _counts(cached: Cached, piece: Piece) -> Any:
    keep = piece.fates == KEPT

    def build(folder: Path) -> None:
        rows = piece.rows()
        roles = [role for side in SIDES for role in WORDED_ROLES[side] if role in rows.column_names]
        labels = rows["label"].filter(keep).to_pylist() if "label" in rows.column_names else []
        counts = {
            "lengths": {role: _tally(_characters(rows, role)[keep]) for role in roles},
            "labels": list(Counter(v if isinstance(v, str) else tuple(v) for v in labels).items()),
        }
        (folder / "counts.json").write_text(json.dumps(counts), encoding="ascii")

    inputs = {"rows": piece.shard.files[piece.file], "mask": digest_bytes(keep.tobytes())}
    return cached(Key("profile-shard", _VERSION, inputs=inputs), build).read_json("counts.json")


def _characters(rows: pa.Table, role: str) -> np.ndarray:
    return np.asarray(pc.utf8_length(plain_text(rows, role)))


def _tally(values: np.ndarray) -> Any:
    return np.column_stack(np.unique(values, return_counts=True)).tolist()


def _summary(counts: Counter[int]) -> dict[str, Any]:
    lengths, rows = np.array(sorted(counts.items())).T
    found = np.percentile(lengths, _PERCENTILES, weights=rows, method="inverted_cdf")
    percentiles = {str(share): int(at) for share, at in zip(_PERCENTILES, found, strict=True)}
    # The last bin takes the tail, so that one huge row does not squeeze the rest into one bar.
    width = percentiles["99"] // (_BINS - 1) + 1
    bins = np.bincount(np.minimum(lengths // width, _BINS - 1), weights=rows)
    return {
        "rows": int(rows.sum()),
        "percentiles": percentiles,
        "bin_width": width,
        "histogram": bins.astype(np.int64).tolist(),
    }


def _drifts(raw: Sequence[RawShard], cached: Cached) -> Iterator[dict[str, Any]]:
    """Of every file of pairs, since the step's key does not say which ones are line-aligned."""
    paired = [shard for shard in raw if set(SIDES) <= set(pq.read_schema(shard.path).names)]
    measured = zip(paired, map_shards(partial(_pair_lengths, cached), paired), strict=True)
    for (corpus, origin), shards in groupby(measured, lambda m: (m[0].corpus, m[0].origin)):
        lengths: Iterable[np.ndarray] = (found for _, found in shards)
        for drift in find_drift(lengths):
            yield {"corpus": corpus, "origin": origin, **drift._asdict()}


def _pair_lengths(cached: Cached, shard: RawShard) -> np.ndarray:
    def build(folder: Path) -> None:
        rows = read_shard(shard.path, ["_line", *SIDES])
        sizes = [pc.binary_length(plain_text(rows, side)) for side in SIDES]
        np.save(folder / "lengths.npy", np.array([rows["_line"], *sizes], dtype=np.uint32))

    key = Key("pair-lengths", _VERSION, inputs={"rows": shard.digest})
    return np.asarray(np.load(cached(key, build).folder / "lengths.npy"))
