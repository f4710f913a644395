"""BEIR: judgements (qrels) that refer by id to a file of queries and a file of documents."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa

from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.converting.search_rows import NOT_RELEVANT, document_text, relevance
from corpusmill.corpora.converting.values import as_text
from corpusmill.corpora.formats.json import JsonLinesReader
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.options import ReadOptions
from corpusmill.corpora.reader import BLANK, RecordReader, Request, chunks
from corpusmill.data.roles import SEARCH_ROLES
from corpusmill.utils.errors import InputError

EMPTY_DOCUMENT = "empty document"
_QUERIES, _DOCUMENTS = "query", "document"
_HEADER = ("query_id", "corpus_id", "score")
_OTHER_SCORE_NAMES = ("score", "relevance", "rel", "label")


class _Judgement(NamedTuple):
    line: int
    query_id: str
    document_id: str
    relevance: int


class BeirReader(RecordReader):
    """A row for each line of the qrels file whose relevance is above 0."""

    def __init__(self, files: Sequence[DataFile], request: Request) -> None:
        """`files` are the qrels, the queries and the corpus."""
        super().__init__(files[0], request)
        self._text_files = {_QUERIES: files[1], _DOCUMENTS: files[2]}

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        # An unnamed database is a temporary file, so the texts need not fit in memory.
        with closing(sqlite3.connect("", check_same_thread=False)) as texts:
            texts.execute("CREATE TABLE texts (kind, id, line, text, UNIQUE (kind, id))")
            wanted: dict[str, set[str]] = {_QUERIES: set(), _DOCUMENTS: set()}
            for each in self._judgements(Counter()):
                wanted[_QUERIES].add(each.query_id)
                wanted[_DOCUMENTS].add(each.document_id)
            for kind in self._text_files:
                self._store(texts, kind, wanted.pop(kind))
            for each in self._judgements(self.skipped):
                row = {
                    "query": self._text(texts, _QUERIES, each.query_id, each.line),
                    "positive": self._text(texts, _DOCUMENTS, each.document_id, each.line),
                    "relevance": each.relevance,
                    "query-id": each.query_id,
                    "corpus-id": each.document_id,
                }
                yield each.line, row

    def _judgements(self, skipped: Counter[str]) -> Iterator[_Judgement]:
        """Those of relevant documents. The others are counted in `skipped`."""
        order: list[int] = []
        for number, line in self.lines():
            if not line.strip():
                skipped[BLANK] += 1
                continue
            cells = self._cells(number, line)
            if not order:
                names = list(map(plain_name, cells))
                has_usual_names = sorted(names) == sorted(_HEADER)
                order = [names.index(name) for name in _HEADER] if has_usual_names else [0, 1, 2]
                if has_usual_names or names[2] in _OTHER_SCORE_NAMES:
                    continue
            query_id, document_id, score = (cells[position] for position in order)
            try:
                grade = relevance(score)
            except ValueError as error:
                raise self.fault(number, f"the score {error}") from None
            if grade > 0:
                yield _Judgement(number, query_id, document_id, grade)
            else:
                skipped[NOT_RELEVANT] += 1

    def _cells(self, number: int, line: str) -> list[str]:
        parts = line.strip().split("\t" if "\t" in line else None)
        cells = [part.strip().strip('"') for part in parts]
        if len(cells) == 4 and cells[1] in ("0", "Q0"):  # TREC's unused second column.
            del cells[1]
        if len(cells) != 3:
            raise self.fault(
                number,
                "this is not a query's id, a document's id and a score, with tabs between them. "
                "Correct the line.",
            )
        return cells

    def _store(self, texts: sqlite3.Connection, kind: str, wanted: set[str]) -> None:
        file = self._text_files[kind]
        for line, text_id, text in _texts_in(file, self.options, Counter()):
            if text_id not in wanted:
                continue
            if (earlier := _find(texts, kind, text_id)) is None:
                texts.execute("INSERT INTO texts VALUES (?, ?, ?, ?)", (kind, text_id, line, text))
            elif earlier[1] != text:
                problem = f"line {earlier[0]} has the id {text_id!r:.80} too, with another text."
                raise InputError.at(file, line, f"{problem} Give each {kind} its own id.")

    def _text(self, texts: sqlite3.Connection, kind: str, text_id: str, line: int) -> str:
        if (found := _find(texts, kind, text_id)) is None:
            raise self.fault(
                line,
                f"no {kind} in {self._text_files[kind]} has the id {text_id!r:.80}. Add the "
                f"{kind}, or remove this line.",
            )
        return found[1]


def _find(texts: sqlite3.Connection, kind: str, text_id: str) -> tuple[int, str] | None:
    query = "SELECT line, text FROM texts WHERE kind = ? AND id = ?"
    found: tuple[int, str] | None = texts.execute(query, (kind, text_id)).fetchone()
    return found


def _texts_in(
    file: DataFile, options: ReadOptions, skipped: Counter[str]
) -> Iterator[tuple[int, str, str]]:
    """The line, id and text of each query or document."""
    reader = JsonLinesReader(file, Request(options, SEARCH_ROLES, skipped))
    for line, record in reader.records():
        text_id = record.get("_id", record.get("id"))
        if text_id is None or "text" not in record:
            raise reader.fault(line, "this record lacks `_id` or `text`. Give it both.")
        try:
            found = line, as_text(text_id).strip(), document_text(record)
            found[2].encode()
        except UnicodeEncodeError:
            problem = "the text holds half of a surrogate pair, as when an emoji is cut in two."
            raise reader.fault(line, f"{problem} Remove it.") from None
        except ValueError:
            problem = "`_id`, `title` and `text` must each be one text or number. Correct them."
            raise reader.fault(line, problem) from None
        yield found


def read_documents(
    file: DataFile, options: ReadOptions, skipped: Counter[str]
) -> Iterator[pa.Table]:
    """A corpus file's documents, with the columns `positive` and `_line`."""
    for chunk in chunks(_texts_in(file, options, skipped)):
        filled = [(line, text) for line, _, text in chunk if text]
        if len(filled) < len(chunk):
            skipped[EMPTY_DOCUMENT] += len(chunk) - len(filled)
        if filled:
            lines, texts = zip(*filled, strict=True)
            yield pa.table({"positive": pa.array(texts, pa.string()), "_line": pa.array(lines)})
