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
# Fewer dates than this may all fall on the first 12 days of a month by chance.
_MIN_CONVERTED_DATES = 5
_Row = tuple[RawShard, int]


@dataclass
class _Spelling:
    """What the dates of one file that have one separator say about their order."""

    first: _Row
    proofs: dict[str, _Row] = field(default_factory=dict)
    """For the day and the month, a row that is a date only with that one first."""
    ambiguous: _Row | None = None
    extremes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each order, the earliest and the latest time of each shard."""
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
                self.extremes[order] += pc.min_max(dates.field(order)).as_py().values()


def time_reader(
    shards: Sequence[RawShard], sources: Sequence[DataSource], column: str
) -> Callable[[RawShard], np.ndarray]:
    """For a corpus's train files: a function that gives the microseconds of a shard's rows."""
    month_first: dict[int, list[str]] = defaultdict(list)
    for separator, by_file in _spellings(shards).items():
        in_all_files = list(by_file.values())
        all_proofs = {order: row for each in in_all_files for order, row in each.proofs.items()}
        # A file for each day shows only together with the others that the year comes first.
        all_look_year_first = _look_year_first(in_all_files, next(iter(all_proofs), _DAY))
        for file, spelling in by_file.items():
            proofs = spelling.proofs or all_proofs
            if spelling.ambiguous and len(proofs) != 1:
                reason = _why_undecided([_where(row, sources) for row in proofs.values()])
                raise _ambiguous(spelling.ambiguous, sources, column, (_DAY, _MONTH), reason)
            order = next(iter(proofs), _DAY)
            if all_look_year_first or _look_year_first([spelling], order):
                reason = "The years have only two digits"
                raise _ambiguous(spelling.first, sources, column, (order, _YEAR), reason)
            if spelling.proofs and not spelling.ambiguous:
                own = (shard for shard in shards if shard.origin[1] == file)
                _refuse_swapped_by_spreadsheet(own, _where(spelling.first, sources), column)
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


def _spellings(shards: Iterable[RawShard]) -> dict[str, dict[int, _Spelling]]:
    """By the separator, and the position of the file."""
    found: dict[str, dict[int, _Spelling]] = defaultdict(dict)
    for shard in shards:
        dates = _dates(shard)
        for separator in filter(None, pc.unique(dates.field("separator")).to_pylist()):
            positions = np.flatnonzero(pc.equal(dates.field("separator"), separator))
            new = _Spelling((shard, int(positions[0])))
            spelling = found[separator].setdefault(shard.origin[1], new)
            spelling.add(shard, positions, dates.take(positions))
    return found


def _look_year_first(spellings: Sequence[_Spelling], order: str) -> bool:
    """26-12-30 and 26-12-31 are more likely a day apart than a year."""
    as_given = [time for each in spellings for time in each.extremes[order]]
    if not (as_given and all(each.may_be_year_first for each in spellings)):
        return False
    year_first = [time for each in spellings for time in each.extremes[_YEAR]]
    return bool(np.ptp(year_first) < np.ptp(as_given))


def _refuse_swapped_by_spreadsheet(shards: Iterable[RawShard], where: str, column: str) -> None:
    """For a file in which each date such as 13/04/2026 has a day above 12.

    A spreadsheet that expects the other order leaves those as text. It converts the rest to
    dates, with day and month swapped, so none of these has a day above 12.
    """
    converted = set()
    for shard in shards:
        dates = _dates(shard)
        times = dates.field(_DAY).filter(pc.equal(dates.field("separator"), ""))
        converted |= set(pc.unique(times.cast(pa.timestamp("us")).cast(pa.date32())).to_pylist())
    if len(converted) >= _MIN_CONVERTED_DATES and all(date.day <= 12 for date in converted):
        raise InputError(
            f"{where}: the dates in '{column}' are ambiguous. Those spelled like this one all have "
            "a day above 12, and the others never do, as when a spreadsheet has swapped their day "
            "and month. Export them again with the year first, as in 2026-12-31."
        )


def _why_undecided(proofs: Sequence[str]) -> str:
    if proofs:
        return f"The dates in {' and in '.join(proofs)} have different orders"
    return "No date that is spelled like it has a day above 12, which would tell"


def _where(row: _Row, sources: Sequence[DataSource]) -> str:
    shard, position = row
    source = sources[shard.origin[1]]
    [cells] = read_shard(shard.path).take([position]).to_pylist()
    return f"{source.name}, {place(source.unit, cells['_line'], cells.get(ID))}"


def _ambiguous(
    row: _Row, sources: Sequence[DataSource], column: str, orders: Sequence[str], reason: str
) -> InputError:
    shard, position = row
    readings = _dates(shard)[position].as_py()
    times = (readings[order] for order in orders if readings[order] is not None)
    days = [EPOCH + timedelta(microseconds=time) for time in times]
    return InputError(
        f"{_where(row, sources)}: the date in '{column}' is ambiguous: it could be "
        f"{' or '.join(f'{day.day} {day:%B %Y}' for day in days)}. {reason}. "
        "Write the dates with a four-digit year first, as in 2026-12-31."
    )
