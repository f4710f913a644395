"""Decides from a whole column whether dates such as 03/04/2026 have the day or the month first.

Each separator is decided apart, since 31.12.2026 says nothing about 03/04/2026. A file is decided
by its own dates, and by the corpus's other files only if its own leave it open.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.dates import EPOCH, ORDERS
from corpusmill.corpora.sources import DataSource
from corpusmill.data.roles import ID, TIME, place
from corpusmill.data.shards import RawShard, read_shard
from corpusmill.utils.errors import InputError

_DAY, _MONTH, _YEAR = ORDERS
_Row = tuple[RawShard, int]


@dataclass
class _Spelling:
    """What the dates of one file that have one separator say about their order."""

    first: _Row
    proofs: dict[str, _Row] = field(default_factory=dict)
    """For the day and the month, a row that is a date only with that one first."""
    ambiguous: _Row | None = None
    spans: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    may_be_year_first: bool = True

    def add(self, shard: RawShard, positions: np.ndarray, dates: pa.StructArray) -> None:
        day, month = dates.field(_DAY), dates.field(_MONTH)
        for order, other in ((_DAY, month), (_MONTH, day)):
            if other.null_count:
                index = pc.index(other.is_null(), True).as_py()
                self.proofs.setdefault(order, (shard, int(positions[index])))
        if not self.ambiguous and (index := pc.index(pc.not_equal(day, month), True).as_py()) >= 0:
            self.ambiguous = shard, int(positions[index])
        self.may_be_year_first &= not dates.field(_YEAR).null_count
        for order in ORDERS:
            if dates.field(order).null_count < len(dates):
                self.spans[order] += pc.min_max(dates.field(order)).as_py().values()

    def looks_year_first(self, order: str) -> bool:
        """26-12-30 and 26-12-31 are more likely a day apart than a year."""
        if not (self.may_be_year_first and self.spans[order]):
            return False
        return bool(np.ptp(self.spans[_YEAR]) < np.ptp(self.spans[order]))


def time_reader(
    shards: Sequence[RawShard], sources: Sequence[DataSource], column: str
) -> Callable[[RawShard], np.ndarray]:
    """For a corpus's train files: a function that gives the microseconds of a shard's rows."""
    spellings = _spellings(shards)
    month_first: dict[int, list[str]] = defaultdict(list)
    for (file, separator), spelling in spellings.items():
        proofs = spelling.proofs or {
            order: row
            for (_, other), each in spellings.items()
            if other == separator
            for order, row in each.proofs.items()
        }
        if spelling.ambiguous and len(proofs) != 1:
            rows = [_where(row, sources) for row in proofs.values()]
            reason = "No date that is spelled like it has a day above 12, which would tell"
            if rows:
                reason = f"The dates in {' and in '.join(rows)} have different orders"
            raise _ambiguous(spelling.ambiguous, sources, column, (_DAY, _MONTH), reason)
        order = next(iter(proofs), _DAY)
        if spelling.looks_year_first(order):
            reason = "The years have only two digits"
            raise _ambiguous(spelling.first, sources, column, (order, _YEAR), reason)
        if order == _MONTH:
            month_first[file].append(separator)

    def times(shard: RawShard) -> np.ndarray:
        dates = _dates(shard)
        day, month = dates.field(_DAY), dates.field(_MONTH)
        separators = pa.array(month_first[shard.origin[1]], pa.string())
        preferred = pc.if_else(pc.is_in(dates.field("separator"), separators), month, day)
        return np.asarray(pc.coalesce(preferred, day, month))

    return times


def _dates(shard: RawShard) -> pa.StructArray:
    return read_shard(shard.path, [TIME])[TIME].combine_chunks()


def _spellings(shards: Iterable[RawShard]) -> dict[tuple[int, str], _Spelling]:
    """By the position of the file, and the separator."""
    found: dict[tuple[int, str], _Spelling] = {}
    for shard in shards:
        dates = _dates(shard)
        for separator in filter(None, pc.unique(dates.field("separator")).to_pylist()):
            positions = np.flatnonzero(pc.equal(dates.field("separator"), separator))
            new = _Spelling((shard, int(positions[0])))
            spelling = found.setdefault((shard.origin[1], separator), new)
            spelling.add(shard, positions, dates.take(positions))
    return found


def _where(row: _Row, sources: Sequence[DataSource]) -> str:
    shard, position = row
    source, [cells] = sources[shard.origin[1]], read_shard(shard.path).take([position]).to_pylist()
    return f"{source.name}, {place(source.unit, cells['_line'], cells.get(ID))}"


def _ambiguous(
    row: _Row, sources: Sequence[DataSource], column: str, orders: Sequence[str], reason: str
) -> InputError:
    readings = _dates(row[0])[row[1]].as_py()
    times = (readings[order] for order in orders if readings[order] is not None)
    days = [EPOCH + timedelta(microseconds=time) for time in times]
    return InputError(
        f"{_where(row, sources)}: the date in '{column}' is ambiguous: it could be "
        f"{' or '.join(f'{day.day} {day:%B %Y}' for day in days)}. {reason}. "
        f"Write the dates with the year first, as in {days[0]:%Y-%m-%d}."
    )
