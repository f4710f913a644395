"""Plain text: by line, by paragraph or whole, and line-aligned files."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.bookmarks import Resumable
from corpusmill.corpora.converting.values import is_blank
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.lines import (
    MAX_ROW_CHARACTERS,
    ROW_TOO_LONG,
    line_arrays,
    whole_text,
)
from corpusmill.corpora.reader import Batch, Reader, RecordReader, Request
from corpusmill.data.roles import Roles
from corpusmill.utils.errors import InputError


def plain_text_roles(roles: Roles) -> tuple[str, ...]:
    """The roles that a plain text file fills: `text`, or else both `source` and `target`."""
    usual = (form for form in (("text",), ("source", "target")) if form in roles.forms)
    return roles.plain_text or next(usual, ())


class _PlainTextReader(Reader):
    @property
    def _names(self) -> tuple[str, ...]:
        return plain_text_roles(self.request.roles) or ("text",)

    @property
    def _class(self) -> dict[str, str]:
        """Where files are sorted into folders, the folder gives the label."""
        # An empty name is that of an archive's top level, where a file has no class.
        if self.file.folder is None or "label" not in self.request.roles.allowed:
            return {}
        return {"label": self.file.folder}


class LineReader(_PlainTextReader, Resumable):
    def batches(self) -> Iterator[Batch]:
        return self.batches_after([1])

    def batches_after(self, end: list[int]) -> Iterator[Batch]:
        [start] = end
        for lines in line_arrays(self.file, self.options.encoding, start):
            if start == 1 and self.options.format is None and self._names != ("text",):
                self._refuse_table(lines)
            # With a label, a blank line would count as a row that has lost its text.
            label = {
                role: pc.if_else(is_blank(lines), "", name) for role, name in self._class.items()
            }
            yield _batch(start, dict.fromkeys(self._names, lines) | label, [start + len(lines)])
            start += len(lines)

    def _refuse_table(self, lines: pa.Array) -> None:
        if 2 * pc.match_substring(lines, "\t").true_count > is_blank(lines).false_count:
            use = "both source and target" if self._names[1:] else f"the {self._names[0]}"
            raise self.fault(
                None,
                "most lines hold a tab. If this is a table, set `format: tsv` and `columns`; "
                f"to use each whole line as {use}, set `format: text`.",
            )


class ParagraphReader(_PlainTextReader, RecordReader):
    """Blank lines separate the rows; the line feeds inside a paragraph stay."""

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        for filled, run in groupby(self.lines(), key=lambda line: bool(line[1].strip())):
            if filled:
                yield self._paragraph(run)

    def _paragraph(self, run: Iterator[tuple[int, str]]) -> tuple[int, dict[str, str]]:
        start, first = next(run)
        lines, size = [first], len(first)
        for _, line in run:
            lines.append(line)
            if (size := size + 1 + len(line)) > MAX_ROW_CHARACTERS:
                raise self.fault(start, f"{ROW_TOO_LONG} Add blank lines, or set `format: text`.")
        return start, dict.fromkeys(self._names, "\n".join(lines)) | self._class


class DocumentReader(_PlainTextReader, RecordReader):
    """The whole file is one row."""

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        hint = "Split the file, or set `format: paragraphs`."
        text = whole_text(self.file, self.options.encoding, MAX_ROW_CHARACTERS, hint)
        yield 1, dict.fromkeys(self._names, text.removesuffix("\n")) | self._class


class AlignedReader(Resumable):
    """Line n of every file belongs to row n."""

    def __init__(self, files: list[tuple[str, DataFile]], request: Request) -> None:
        super().__init__(files[0][1], request)
        self._files = files

    def fault(self, number: int | None, problem: str, role: str | None = None) -> InputError:
        return InputError.at(dict(self._files).get(role or "", self.file), number, problem)

    @property
    def files(self) -> list[DataFile]:
        return [file for _, file in self._files]

    def batches(self) -> Iterator[Batch]:
        self._check_roles()
        return self.batches_after([1] * (1 + len(self._files)))

    def batches_after(self, end: list[int]) -> Iterator[Batch]:
        """An `end` is the next line, and for each file the first line of the block that has it."""
        start, *blocks = end
        streams = [
            line_arrays(file, self.options.encoding, block)
            for file, block in zip(self.files, blocks, strict=True)
        ]
        pending = [
            next(stream, pa.array([], pa.string()))[start - block :]
            for stream, block in zip(streams, blocks, strict=True)
        ]
        while True:
            pending = [
                lines if len(lines) else next(stream, lines)
                for lines, stream in zip(pending, streams, strict=True)
            ]
            size = min(map(len, pending))
            if not size:
                break
            columns = self._by_role([lines[:size] for lines in pending])
            pending = [lines[size:] for lines in pending]
            blocks = [
                block if len(lines) else start + size
                for lines, block in zip(pending, blocks, strict=True)
            ]
            yield _batch(start, columns, [start + size, *blocks])
            start += size
        if any(map(len, pending)):
            rest = zip(self._files, pending, streams, strict=True)
            sizes = (
                f"{file} has {start - 1 + len(lines) + sum(map(len, stream))}"
                for (_, file), lines, stream in rest
            )
            raise InputError(
                f"The line counts differ: {', '.join(sizes)}. Line-aligned files need one line "
                "for each row: find where a line was lost or split, and look for blank lines "
                "at the end."
            )

    def _check_roles(self) -> None:
        roles = self.request.roles
        if roles.are_for_search:
            raise self.fault(None, "this task reads no line-aligned files. Join them in a table.")
        given = {role for role, _ in self._files}
        filled = given | {"target"} if "source" in given and "target" in roles.allowed else given
        if not any(set(form) <= filled <= {*form, *roles.optional} for form in roles.forms):
            raise self.fault(
                None,
                f"the line-aligned files give {' + '.join(sorted(given))}, but this task takes "
                f"{' or '.join(' + '.join(form) for form in roles.forms)}. Name a file for each.",
            )

    def _by_role(self, arrays: list[pa.Array]) -> dict[str, pa.Array]:
        named = list(zip((role for role, _ in self._files), arrays, strict=True))
        columns = dict(named)
        if "source" in columns:
            columns.setdefault("target", columns["source"])
        if features := [lines.to_pylist() for role, lines in named if role == "features"]:
            columns["features"] = pa.array(zip(*features, strict=True), pa.list_(pa.string()))
        return columns


def _batch(start: int, columns: Mapping[str, pa.Array], end: list[int]) -> Batch:
    arrays = list(columns.values())
    return Batch(np.arange(start, start + len(arrays[0])), list(columns), arrays.__getitem__, end)
