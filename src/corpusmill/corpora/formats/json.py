"""JSON Lines, JSON and SQuAD."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from corpusmill.corpora.bookmarks import Resumable
from corpusmill.corpora.formats.json_tables import rows_of
from corpusmill.corpora.formats.late_keys import with_late_keys
from corpusmill.corpora.opening.lines import numbered_lines, whole_text
from corpusmill.corpora.reader import BLANK, RECORDS_IN_A_BATCH, Batch, RecordReader
from corpusmill.utils.errors import InputError

_MAX_DOCUMENT_CHARACTERS = 256_000_000
Records = Iterator[tuple[int, dict[str, Any]]]


def _record(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {str(position): item for position, item in enumerate(value)}
    return {"text": value}


class JsonLinesReader(RecordReader, Resumable):
    version = 2
    _start = 1
    """The line that the next call of `records` starts at."""

    def batches(self) -> Iterator[Batch]:
        batches = self.batches_after([1])
        if first := next(batches, None):
            is_whole_file = len(first.lines) < RECORDS_IN_A_BATCH
            first = first if is_whole_file else with_late_keys(first, self)
            self.decisions = [self.unit, first.names]
            yield first
            yield from batches

    def batches_after(self, end: list[int]) -> Iterator[Batch]:
        [self._start] = end
        for batch in super().batches():
            # The records of one JSON document have no lines of their own.
            yield replace(batch, end=[batch.lines[-1] + 1]) if self.unit == "line" else batch

    def records(self) -> Records:
        decode = json.JSONDecoder().raw_decode
        for number, line in numbered_lines(self.file, self.options.encoding, start=self._start):
            # Most lines are one mapping and nothing else, which this parses faster than `loads`.
            try:
                value, end = decode(line)
            except (ValueError, RecursionError):
                value, end = None, 0
            if type(value) is dict and end == len(line):
                yield number, value
            elif line.strip():
                yield number, _record(self._parse(number, line))
            else:
                self.skipped[BLANK] += 1

    def _parse(self, number: int, line: str) -> Any:
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            raise self.fault(
                number,
                f"this is not valid JSON ({_reason(error)}). JSON Lines has one whole record "
                "on each line; for one JSON document, set `format: json`.",
            ) from None


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


class JsonReader(JsonLinesReader):
    """A list of records, a mapping around one, or SQuAD. A `.json` file may be JSON Lines too."""

    unit = "record"

    def records(self) -> Records:
        if self._is_json_lines():
            self.unit = "line"
            yield from super().records()
            return
        hint = "Save it as JSON Lines, which has no such limit."
        text = whole_text(self.file, self.options.encoding, _MAX_DOCUMENT_CHARACTERS, hint)
        try:
            document = json.loads(text) if text.strip() else []
        except (ValueError, RecursionError) as error:
            raise InputError.at(
                self.file,
                getattr(error, "lineno", None),
                f"this is not valid JSON ({_reason(error)}). Correct it, or export the file again.",
            ) from None
        del text
        yield from enumerate(map(_record, self._rows(document)), start=1)

    def _is_json_lines(self) -> bool:
        lines = (line for _, line in self.lines() if line.strip())
        try:
            first, _ = next(lines), next(lines)
            json.loads(first)
        except (ValueError, RecursionError, StopIteration):
            return False
        return True

    def _rows(self, document: Any) -> Iterator[Any]:
        match document:
            case list():
                return iter(document)
            case {"data": [{"paragraphs": list()}, *_] as articles}:
                return self._questions(articles)
            case {"annotations": [[str(), {"entities": list()}], *_]}:  # spaCy
                return iter(list(document["annotations"]))
            case dict() if (table := rows_of(document, self.request)) is not None:
                return iter(table)
            case dict() if not set(document) & set(self.request.roles.in_files):
                lists = {key: value for key, value in document.items() if isinstance(value, list)}
                tables = [key for key, rows in lists.items() if rows and isinstance(rows[0], dict)]
                if len(tables) > 1:
                    raise self.fault(
                        None,
                        f"there are several lists of records ({', '.join(tables)}). "
                        "Save each in a file of its own.",
                    )
                if tables:
                    return iter(lists[tables[0]])
        return iter([document])

    def _questions(self, articles: list[Any]) -> Iterator[dict[str, Any]]:
        for number, article in enumerate(articles, start=1):
            try:
                for paragraph in article["paragraphs"]:
                    shared = {"title": article.get("title"), "context": paragraph["context"]}
                    for question in paragraph["qas"]:
                        answers = [] if question.get("is_impossible") else question["answers"]
                        yield shared | question | {"answers": answers}
            except (KeyError, TypeError, AttributeError):
                raise self.fault(
                    None,
                    f"article {number} is not in SQuAD's form. Give it `paragraphs`, each with "
                    "a `context` and `qas`, each with `answers`.",
                ) from None
