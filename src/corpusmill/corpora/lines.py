"""A text file as lines. Only a line feed ends one: U+2028, NEL and form feeds are text."""

import codecs
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.files import DataFile
from corpusmill.utils.errors import InputError

MAX_ROW_CHARACTERS = 16_000_000
ROW_TOO_LONG = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters."


def decoded(file: DataFile, encoding: str | None) -> Iterator[str]:
    """The text in pieces, without a leading BOM, and with every line end as a line feed."""
    encoding = encoding or "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)()
    line, line_end, held = 1, None, ""
    for block in chain(file.blocks(), [b""]):
        try:
            text = held + decoder.decode(block, final=not block)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            raise _wrong_encoding(file, line, encoding) from None
        # The line feed of a CRLF may be in the next block.
        text, held = (text[:-1], "\r") if block and text.endswith("\r") else (text, "")
        if line_end is None and text:
            text = text.removeprefix("\ufeff")
            # UTF-16 without a BOM can be valid UTF-8, with a NUL beside each letter.
            if "\0" in text[:2]:
                raise _wrong_encoding(file, line, encoding)
            line_end = "\r" if "\r" in text and "\n" not in text else "\r\n"
        if line_end and "\r" in text:
            text = text.replace(line_end, "\n")
        line += text.count("\n")
        yield text


def _wrong_encoding(file: DataFile, line: int, encoding: str) -> InputError:
    return InputError.at(
        file,
        line,
        f"these bytes are not {encoding} text. Set `encoding` (such as cp1252 or utf-16), or save "
        "the file as UTF-8. If it is not a text file, set `format`.",
    )


def _line_blocks(file: DataFile, encoding: str | None) -> Iterator[str]:
    """Runs of whole lines, each without its last line feed."""
    line, unfinished = 1, ""
    for text in decoded(file, encoding):
        end = text.find("\n")
        if len(unfinished) + (len(text) if end < 0 else end) > MAX_ROW_CHARACTERS:
            raise InputError.at(file, line, f"{ROW_TOO_LONG} Split it, or check `format`.")
        whole, line_feed, unfinished = (unfinished + text).rpartition("\n")
        if line_feed:
            yield whole
            line += text.count("\n")
    if unfinished:
        yield unfinished


def line_arrays(file: DataFile, encoding: str | None) -> Iterator[pa.Array]:
    for block in _line_blocks(file, encoding):
        yield pc.split_pattern(pa.array([block], pa.string()), "\n").flatten()


def numbered_lines(file: DataFile, encoding: str | None) -> Iterator[tuple[int, str]]:
    blocks = _line_blocks(file, encoding)
    return enumerate(chain.from_iterable(block.split("\n") for block in blocks), start=1)


def whole_text(file: DataFile, encoding: str | None, limit: int, hint: str) -> str:
    pieces, size = [], 0
    for text in decoded(file, encoding):
        pieces.append(text)
        if (size := size + len(text)) > limit:
            raise InputError.at(
                file, None, f"this format is read whole, up to {limit:,} characters. {hint}"
            )
    return "".join(pieces)
