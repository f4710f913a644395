"""Reading a text file by lines. In a file that has LF, a lone CR or U+2028 ends no line."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.files import DataFile
from corpusmill.utils.errors import InputError

MAX_ROW_CHARACTERS = 16_000_000
ROW_TOO_LONG = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters."
_BLOCK_CHARACTERS = 1 << 20
# Valid text never decodes to a lone surrogate, so one can mark the bytes that are invalid.
_INVALID = "\udcff"
codecs.register_error("corpusmill.mark", lambda error: (_INVALID, getattr(error, "end", 0)))


def text_blocks(file: DataFile, encoding: str | None, newline: str | None = "\n") -> Iterator[str]:
    """The text without a BOM and with LF for CRLF. A block ends inside a line only if that is
    over the row limit."""
    encoding = encoding or "utf-8"
    with file.stream() as stream:
        text = io.TextIOWrapper(stream, encoding, newline=newline)
        blocks = iter(
            lambda: text.read(_BLOCK_CHARACTERS) + text.readline(MAX_ROW_CHARACTERS + 2), ""
        )
        try:
            first = next(blocks, "").removeprefix("\ufeff")
            if "\0" in first[:2]:  # UTF-16 without a BOM decodes without an error, to wrong rows.
                raise _encoding_error(file, 1, encoding)
            if "\r" in first and "\n" not in first:  # As Excel saves "CSV (Macintosh)".
                yield from text_blocks(file, encoding, newline=None)
                return
            yield from (block.replace("\r\n", "\n") for block in chain([first], blocks) if block)
        except UnicodeError:
            raise _encoding_error(file, _first_invalid_line(file, encoding), encoding) from None


def _first_invalid_line(file: DataFile, encoding: str) -> int:
    with file.stream() as stream, suppress(UnicodeError):  # The utf-16 codec insists on a BOM.
        text = io.TextIOWrapper(stream, encoding, errors="corpusmill.mark", newline="\n")
        return next((number for number, line in enumerate(text, 1) if _INVALID in line), 1)
    return 1


def _encoding_error(file: DataFile, line: int, encoding: str) -> InputError:
    return InputError.at(
        file,
        line,
        f"these bytes are not {encoding} text. Set `encoding` (such as cp1252 or utf-16), or save "
        "the file as UTF-8. If it is not a text file, set `format`.",
    )


def _line_blocks(file: DataFile, encoding: str | None) -> Iterator[str]:
    """Blocks of whole lines, each without its final LF."""
    lines = 0
    for text in text_blocks(file, encoding):
        block = text.removesuffix("\n")
        lines += block.count("\n") + 1
        # The other lines of a block are shorter than _BLOCK_CHARACTERS.
        if len(block.rpartition("\n")[2]) > MAX_ROW_CHARACTERS:
            raise InputError.at(file, lines, f"{ROW_TOO_LONG} Split it, or check `format`.")
        yield block


def line_arrays(file: DataFile, encoding: str | None) -> Iterator[pa.Array]:
    for block in _line_blocks(file, encoding):
        yield pc.split_pattern(pa.array([block], pa.string()), "\n").flatten()


def numbered_lines(file: DataFile, encoding: str | None) -> Iterator[tuple[int, str]]:
    blocks = _line_blocks(file, encoding)
    return enumerate(chain.from_iterable(block.split("\n") for block in blocks), start=1)


def whole_text(file: DataFile, encoding: str | None, limit: int, hint: str) -> str:
    blocks, size = [], 0
    for block in text_blocks(file, encoding):
        blocks.append(block)
        size += len(block)
        if size > limit:
            problem = f"this format is read whole, up to {limit:,} characters. {hint}"
            raise InputError.at(file, None, problem)
    return "".join(blocks)
