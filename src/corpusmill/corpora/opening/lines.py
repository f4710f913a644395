"""Reading a text file by lines. In a file that has LF, a lone CR or U+2028 ends no line."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.signatures import (
    HEAD_BYTES,
    likely_encoding,
    looks_binary,
    refuse_binary,
)
from corpusmill.utils.errors import InputError

MAX_ROW_CHARACTERS = 16_000_000
ROW_TOO_LONG = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters."
_BLOCK_CHARACTERS = 1 << 20
_SKIPPED_BYTES = 1 << 18
# In these encodings the byte LF always ends a line, and decoding can start after it.
_SKIPPABLE = re.compile(r"utf-8(-sig)?|ascii|iso8859-\d+|cp125\d")
# Valid text never decodes to a lone surrogate, so one can mark the bytes that are invalid.
_INVALID = "\udcff"
codecs.register_error("corpusmill.mark", lambda error: (_INVALID, getattr(error, "end", 0)))


class _Rewound(io.RawIOBase):
    """A stream whose first bytes were read already. A download cannot seek back to them."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def can_skip_lines(file: DataFile, encoding: str | None) -> bool:
    """Whether the functions below can `start` at a later line than the first."""
    if not _SKIPPABLE.fullmatch(codecs.lookup(encoding or "utf-8").name):
        return False
    with file.stream() as stream:
        return b"\n" in stream.read(_SKIPPED_BYTES)  # Its lines may end in CR otherwise.


def _skip_lines(head: bytes, stream: IO[bytes], count: int) -> bytes:
    """Read past `count` lines without decoding them, and return the bytes read beyond them."""
    for block in chain([head], iter(lambda: stream.read(_SKIPPED_BYTES), b"")):
        found = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if found >= count:
            return block.split(b"\n", count)[-1]
        count -= found
    return b""


def text_blocks(
    file: DataFile,
    encoding: str | None,
    newline: str | None = "\n",
    *,
    keep_crlf: bool = False,
    start: int = 1,
) -> Iterator[str]:
    """The text without a BOM and with LF for CRLF. A block ends inside a line only if that is
    over the row limit."""
    encoding = encoding or "utf-8"
    with file.stream() as stream:
        head = stream.read(HEAD_BYTES)
        refuse_binary(file, head)
        unread, codec = head, encoding
        if start > 1:
            unread = _skip_lines(head, stream, start - 1)
            # Past the first line, U+FEFF is text.
            codec = codecs.lookup(encoding).name.removesuffix("-sig")
        text = io.TextIOWrapper(
            io.BufferedReader(_Rewound(unread, stream), 1 << 18), codec, newline=newline
        )
        blocks = iter(
            lambda: text.read(_BLOCK_CHARACTERS) + text.readline(MAX_ROW_CHARACTERS + 2), ""
        )
        try:
            first = next(blocks, "")
            if start == 1:
                first = first.removeprefix("\ufeff")
                # UTF-16 without a BOM decodes without an error, to wrong rows.
                if "\0" in first[:2] or looks_binary(first):
                    raise _encoding_error(file, 1, encoding, head)
                if "\r" in first and "\n" not in first:  # As Excel saves "CSV (Macintosh)".
                    yield from text_blocks(file, encoding, newline=None)
                    return
            for block in filter(None, chain([first], blocks)):
                yield block if keep_crlf or "\r" not in block else block.replace("\r\n", "\n")
        except UnicodeError:
            line = _first_invalid_line(file, encoding)
            raise _encoding_error(file, line, encoding, head) from None


def _first_invalid_line(file: DataFile, encoding: str) -> int:
    with file.stream() as stream, suppress(UnicodeError):  # The utf-16 codec insists on a BOM.
        text = io.TextIOWrapper(stream, encoding, errors="corpusmill.mark", newline="\n")
        return next((number for number, line in enumerate(text, 1) if _INVALID in line), 1)
    return 1


def _encoding_error(file: DataFile, line: int, encoding: str, head: bytes) -> InputError:
    likely = likely_encoding(head)
    if likely is None:
        problem = "this is not text: it is a binary file of an unknown kind. Check `format`."
        return InputError.at(file, None, problem)
    if codecs.lookup(likely) == codecs.lookup(encoding):
        cure = "Set `encoding` (`--encoding` for init) to the one that the file was saved in"
    else:
        cure = f"Set `encoding`, probably to {likely} (`--encoding {likely}` for init)"
    problem = f"these bytes are not {encoding} text. {cure}, or save the file as UTF-8."
    return InputError.at(file, line, problem)


def _line_blocks(
    file: DataFile, encoding: str | None, keep_crlf: bool, start: int
) -> Iterator[str]:
    """Blocks of whole lines, each without its final LF."""
    lines = start - 1
    for text in text_blocks(file, encoding, keep_crlf=keep_crlf, start=start):
        block = text.removesuffix("\n")
        lines += block.count("\n") + 1
        # The other lines of a block are shorter than _BLOCK_CHARACTERS.
        if len(block.rpartition("\n")[2]) > MAX_ROW_CHARACTERS:
            raise InputError.at(file, lines, f"{ROW_TOO_LONG} Split it, or check `format`.")
        yield block


def line_arrays(file: DataFile, encoding: str | None, start: int = 1) -> Iterator[pa.Array]:
    for block in _line_blocks(file, encoding, False, start):
        yield pc.split_pattern(pa.array([block], pa.string()), "\n").flatten()


def numbered_lines(
    file: DataFile, encoding: str | None, *, keep_crlf: bool = False, start: int = 1
) -> Iterator[tuple[int, str]]:
    blocks = _line_blocks(file, encoding, keep_crlf, start)
    return enumerate(chain.from_iterable(block.split("\n") for block in blocks), start)


def whole_text(file: DataFile, encoding: str | None, limit: int, hint: str) -> str:
    blocks, size = [], 0
    for block in text_blocks(file, encoding):
        blocks.append(block)
        size += len(block)
        if size > limit:
            problem = f"this format is read whole, up to {limit:,} characters. {hint}"
            raise InputError.at(file, None, problem)
    return "".join(blocks)
