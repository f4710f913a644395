"""The reader base classes, and the registry of formats."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.config.sections import Labels
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.lines import numbered_lines
from corpusmill.data.roles import Roles, place
from corpusmill.utils.errors import InputError
from corpusmill.utils.plugins import Registry

if TYPE_CHECKING:
    from corpusmill.corpora.options import ReadOptions

UNTRANSLATED = "untranslated entry"
BLANK = "blank row"
TOTALS = "totals row"
NO_LABEL = "no label (-1)"
NAMED_IDS = "class ids replaced by the file's names"
RECORDS_IN_A_BATCH = 2048
Values: TypeAlias = pa.Array | Sequence[Any]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file, under the file's own column names."""

    lines: Values
    """Where each row starts, counted from 1."""
    names: Sequence[str]
    column: Callable[[int], Values]
    """The values under `names[position]`. Only the columns in use are asked for."""
    end: list[int] | None = None
    """Where a `Resumable` reader can go on from, to give the batches after this one."""


@dataclass(frozen=True)
class Request:
    """The read options, and the task's columns (its roles), for one pass over a file."""

    options: "ReadOptions"
    roles: Roles
    skipped: Counter[str]
    languages: Languages | None = None
    group_by: str | None = None
    every_column: bool = False
    """Whether columns that have no role must be read too."""
    labels: Labels | None = None
    changed: Counter[str] = field(default_factory=Counter)
    """Counts, by reason, what is converted or removed in rows that are kept."""
    by_time: str | None = None
    verbatim: bool = False
    """Whether the rows are to be written out again. Their values then stay as they are stored,
    and rows that have nothing to learn from stay too."""
    tools: str = ""
    """JSON text of the tools of each conversation that has none of its own."""

    @property
    def keeps_crlf(self) -> bool:
        """Character spans count a CRLF inside a cell as two, and may have no text to check."""
        return self.verbatim or "spans" in self.roles.in_files


class TypedText(str):
    """The text of a worksheet's cell that holds another `value`, such as a number or a date."""

    value: Any


class Reader(ABC):
    """Turns one file into columns. `reading.read` maps them to roles and checks them."""

    version: ClassVar[int] = 1
    """Increase this when a code change gives different rows."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose version can change the rows."""
    unit: str = "line"
    """What the numbers in `Batch.lines` count."""
    has_class_names: ClassVar[bool] = False
    """Whether a file can name its classes. Its rows then depend on the recipe's `labels`."""
    find_id: Callable[[int], str | None] | None = None
    """Gives the `columns.id` of a row that was read lately, by its number."""

    def __init__(self, file: DataFile, request: Request) -> None:
        self.file = file
        self.request = request
        self.options = request.options
        self.skipped = request.skipped
        self.changed = request.changed

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """All rows in file order. A row that is left out is counted in `self.skipped`."""

    def lines(self) -> Iterator[tuple[int, str]]:
        """The file's lines with their numbers, decoded and without line ends."""
        return numbered_lines(self.file, self.options.encoding)

    def fault(self, number: int | None, problem: str, role: str | None = None) -> InputError:
        """Build an error for a row. With a file for each role, `role` picks one."""
        if number is None:
            return InputError(f"{self.file}: {problem}")
        row_id = self.find_id(number) if self.find_id else None
        return InputError(f"{self.file}, {place(self.unit, number, row_id)}: {problem}")


class RecordReader(Reader):
    """A reader that yields one row at a time."""

    @abstractmethod
    def records(self) -> Iterator[tuple[int, Mapping[str, Any]]]:
        """Each row's line number, and its values as JSON would hold them."""

    def batches(self) -> Iterator[Batch]:
        return map(_batch_of_records, chunks(self.records()))


def _batch_of_records(numbered: list[tuple[int, Mapping[str, Any]]]) -> Batch:
    lines, records = [row[0] for row in numbered], [row[1] for row in numbered]
    names = list(dict.fromkeys(chain.from_iterable(records)))

    return Batch(lines, names, lambda position: [row.get(names[position]) for row in records])


def batch_of_rows(start: int, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Batch:
    """Rows of a database, numbered from `start`."""
    lines = list(range(start, start + len(rows)))
    return Batch(lines, names, lambda position: [row[position] for row in rows])


def chunks(items: Iterable[Item], size: int = RECORDS_IN_A_BATCH) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


_FORMATS = "corpusmill.corpora.formats"
READERS: Registry[Reader] = Registry(
    "reader",
    Reader,  # type: ignore[type-abstract]
    {
        "text": f"{_FORMATS}.text:LineReader",
        "paragraphs": f"{_FORMATS}.text:ParagraphReader",
        "document": f"{_FORMATS}.text:DocumentReader",
        "csv": f"{_FORMATS}.tables.delimited:CsvReader",
        "tsv": f"{_FORMATS}.tables.delimited:TsvReader",
        "json": f"{_FORMATS}.json:JsonReader",
        "jsonl": f"{_FORMATS}.json:JsonLinesReader",
        "squad": f"{_FORMATS}.json:JsonReader",
        "parquet": f"{_FORMATS}.columnar:ParquetReader",
        "arrow": f"{_FORMATS}.columnar:ArrowReader",
        "orc": f"{_FORMATS}.columnar:OrcReader",
        "sqlite": f"{_FORMATS}.sqlite:SqliteReader",
        "fasttext": f"{_FORMATS}.fasttext:FastTextReader",
        "xlsx": f"{_FORMATS}.tables.xlsx:XlsxReader",
        "po": f"{_FORMATS}.translation.po:PoReader",
        "tmx": f"{_FORMATS}.translation.tmx:TmxReader",
        "xliff": f"{_FORMATS}.translation.xliff:XliffReader",
        "conll": f"{_FORMATS}.conll:ConllReader",
        "conllu": f"{_FORMATS}.conll:ConlluReader",
        "beir": f"{_FORMATS}.beir:BeirReader",
    },
    # Otherwise each format that we add would stop the runs of those who wrote a reader for it.
    replaceable=True,
)

_OTHER_EXTENSIONS = {
    **dict.fromkeys(("bio", "iob", "iob2"), "conll"),
    **dict.fromkeys(("xlf", "sdlxliff", "mqxliff"), "xliff"),
    **dict.fromkeys(("feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("db", "db3", "sqlite3"), "sqlite"),
    "ndjson": "jsonl",
    "pq": "parquet",
    "tab": "tsv",
    "xlsm": "xlsx",
}


def format_of(file: DataFile) -> str | None:
    """The reader that the extension names. A plug-in's name is its extension too."""
    names = READERS.names()
    if file.extension in names:
        return file.extension
    return _OTHER_EXTENSIONS.get(file.extension)
