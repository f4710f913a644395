"""Holds out the newest rows for test, and those before them for valid.

All rows with one split hash, which is one input or one group, take the date of their first. So
they stay in one split, and a new copy of an old input never takes that out of train. Inputs with
the same date are ordered by their hash.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.sections import Holdout
from corpusmill.corpora.converting.dates import EPOCH
from corpusmill.corpora.sources import DataSource
from corpusmill.data.shards import RawShard
from corpusmill.data.spilling import partition
from corpusmill.preprocessing import holdout
from corpusmill.preprocessing.date_order import time_reader
from corpusmill.preprocessing.holdout import HashReader, HeldOut

_SHARDS_IN_A_BUCKET = 50
_MAX_BUCKETS = 128
_NEWEST_FIRST = [("time", "descending"), ("hash", "ascending")]

_DatedRows = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]
"""Yields the split hashes and the times of a corpus's training rows, one shard at a time."""


class _Newest(NamedTuple):
    """A corpus's newest inputs, the newest first."""

    hashes: np.ndarray
    rows: np.ndarray
    positions: np.ndarray
    """How many inputs are newer. A date's inputs are spread over its positions by their hashes.

    Exact ranks would not do: a row added on the newest date could then pull another out of train.
    """
    inputs_in_corpus: int


def choose_newest(
    shards: Sequence[RawShard],
    sources: Mapping[str, Mapping[str, Sequence[DataSource]]],
    corpora: Mapping[str, HashReader],
    wanted: Mapping[str, Mapping[str, float | None]],
    settings: Holdout,
    scratch: Path,
) -> dict[str, dict[str, HeldOut]]:
    """Like `holdout.choose`. `shards` are those of all train files, as `corpora` reads them."""
    dated: dict[str, _DatedRows] = {}
    chosen: dict[str, dict[str, HeldOut]] = {corpus: {} for corpus in corpora}
    for corpus in filter(wanted.get, corpora):
        own = [shard for shard in shards if shard.corpus == corpus]
        dated[corpus] = _dated(own, sources[corpus]["train"], corpora[corpus], settings)
        buckets = min(len(own) // _SHARDS_IN_A_BUCKET + 1, _MAX_BUCKETS)
        newest = _newest(dated[corpus], 2 * settings.max_rows + 1, buckets, scratch)
        fractions = {
            split: holdout.default_fraction(corpora[corpus]) if given is None else given
            for split, given in wanted[corpus].items()
        }
        chosen[corpus] = _cut(newest, fractions, settings.max_rows)
    for split in ("valid", "test"):
        _release_shared(chosen, corpora, split)
    for corpus, rows in dated.items():
        dates = _dates_by_split(rows, chosen[corpus])
        chosen[corpus] = {name: replace(each, dates=dates) for name, each in chosen[corpus].items()}
    return chosen


def _dated(
    shards: Sequence[RawShard], sources: Sequence[DataSource], hashes: HashReader, settings: Holdout
) -> _DatedRows:
    times = time_reader(shards, sources, str(settings.by_time))
    return lambda: zip(hashes(), map(times, shards), strict=True)


def _newest(dated: _DatedRows, count: int, buckets: int, scratch: Path) -> _Newest:
    """Only one bucket of hashes is in memory at a time."""
    tables = (
        (pa.table({"hash": hashes, "time": times}), (hashes % buckets).astype(np.uint8))
        for hashes, times in dated()
    )
    leaders, total = [], 0
    inputs_at: Counter[int] = Counter()
    for _, bucket in partition(tables, scratch):
        by_hash = pa.concat_tables(bucket).group_by("hash", use_threads=False)
        inputs = by_hash.aggregate([("time", "min"), ([], "count_all")])
        inputs = inputs.rename_columns({"time_min": "time", "count_all": "rows"})
        total += len(inputs)
        leaders.append(inputs.take(pc.select_k_unstable(inputs, count, _NEWEST_FIRST)))
        times, sizes = np.unique(inputs["time"], return_counts=True)
        inputs_at.update(dict(zip(times[-count:].tolist(), sizes[-count:].tolist(), strict=True)))
    newest = pa.concat_tables(leaders).sort_by(_NEWEST_FIRST).slice(0, count)
    hashes, times = np.asarray(newest["hash"]), np.asarray(newest["time"])
    newer = np.searchsorted(-times, -times)
    tied = np.array([inputs_at[time] for time in times.tolist()])
    return _Newest(hashes, np.asarray(newest["rows"]), newer + tied * (hashes / 2**64), total)


def _cut(newest: _Newest, fractions: Mapping[str, float], max_rows: int) -> dict[str, HeldOut]:
    chosen: dict[str, HeldOut] = {}
    start, position = 0, 0.0
    for split in ("test", "valid"):
        if split not in fractions:
            continue
        position += fractions[split] * newest.inputs_in_corpus
        by_fraction = int(np.searchsorted(newest.positions, round(position, 6)))
        by_rows = start + int(np.searchsorted(np.cumsum(newest.rows[start:]), max_rows)) + 1
        end, capped = min(by_fraction, by_rows), by_rows < by_fraction
        if capped:
            position = newest.positions[end]
        chosen[split] = HeldOut(fractions[split], capped, 0, newest.hashes[start:end], shared=0)
        start = end
    return {split: chosen[split] for split in fractions}


def _release_shared(
    chosen: Mapping[str, dict[str, HeldOut]], corpora: Mapping[str, HashReader], split: str
) -> None:
    """Train on an input that several corpora have, unless all of them hold it out for `split`."""
    own = {corpus: held[split].hashes for corpus, held in chosen.items() if split in held}
    if own:
        # For test, a rank is the hash itself.
        trained = holdout.trained_on_elsewhere(corpora, "test", own)
        for corpus, hashes in own.items():
            held = np.setdiff1d(hashes, trained)
            shared = len(hashes) - len(held)
            chosen[corpus][split] = replace(chosen[corpus][split], hashes=held, shared=shared)


def _dates_by_split(dated: _DatedRows, held_out: Mapping[str, HeldOut]) -> holdout.Dates:
    extremes: dict[str, list[int]] = {"train": [], **{split: [] for split in held_out}}
    for hashes, times in dated():
        masks = {split: np.isin(hashes, each.hashes) for split, each in held_out.items()}
        masks["train"] = ~np.any(list(masks.values()), axis=0)
        for split, mask in masks.items():
            if mask.any():
                extremes[split] += [int(times[mask].min()), int(times[mask].max())]
    return {
        split: [_as_text(min(times)), _as_text(max(times))]
        for split, times in extremes.items()
        if times
    }


def _as_text(time: int) -> str:
    moment = (EPOCH + timedelta(microseconds=time)).replace(tzinfo=None)
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")
