"""The file that a table is written to: its format, and replacing it whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import IO

from corpusmill.api.tables.writers import Writer
from corpusmill.corpora.opening.archives import member_at
from corpusmill.utils.errors import InputError

_WRITERS = {
    "csv": "writers:CsvWriter",
    "tsv": "writers:TsvWriter",
    "jsonl": "writers:JsonLinesWriter",
    "parquet": "parquet:ParquetWriter",
    "xlsx": "xlsx:XlsxWriter",
}


def writer_for(output: Path) -> type[Writer]:
    """The writer that the file's extension names."""
    name = _WRITERS.get(output.suffix[1:].lower())
    if name is None or output.is_dir():
        endings = ", ".join(f".{each}" for each in _WRITERS)
        raise InputError.at(output, None, f"--output needs a file that ends in one of {endings}.")
    writer: type[Writer] = resolve_name(f"{__package__}.{name}")
    return writer


def refuse_input_as_output(output: Path, locations: Iterable[str]) -> None:
    for location in locations:
        member = member_at(location)
        with suppress(OSError):  # The output does not exist yet, or the input is a URL.
            if output.samefile(member.archive if member else location):
                raise InputError.at(output, None, "this is an input too. Choose another --output.")


@contextmanager
def replacing(output: Path) -> Iterator[IO[bytes]]:
    """A stream whose content takes the file's place only if the block ends without an error."""
    target = output.resolve()
    partial = target.with_name(f".corpusmill-{uuid.uuid4().hex[:12]}.partial")
    try:
        stream = partial.open("xb")
    except OSError as error:
        problem = f"cannot write into its folder ({error.strerror}). Choose another --output."
        raise InputError.at(output, None, problem) from None
    try:
        with stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
