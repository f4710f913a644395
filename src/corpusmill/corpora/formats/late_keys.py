"""Finding the JSON keys that a task needs, and that a file's first records leave out."""

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.columns import ColumnError, locate, named_columns, plain_name, select
from corpusmill.corpora.opening.lines import text_blocks
from corpusmill.corpora.reader import Batch, RecordReader, Request


def with_late_keys(first: Batch, reader: RecordReader) -> Batch:
    """The first batch decides a file's columns, so give it an empty one for each late key."""
    missing = [name for name in _wanted(first, reader.request) if not locate(name, first.names)]
    if not missing or not _may_hold(reader, missing):
        return first
    names = list(first.names)
    uncounted = replace(reader.request, skipped=Counter(), changed=Counter())
    seen = set(names)
    for _, record in type(reader)(reader.file, uncounted).records():
        for key in sorted(record.keys() - seen):
            seen.add(key)
            if found := [name for name in missing if locate(name, [key])]:
                names.append(key)
                missing = [name for name in missing if name not in found]
        if not missing:
            break
    empty = [None] * len(first.lines)
    return Batch(first.lines, names, lambda n: first.column(n) if n < len(first.names) else empty)


def _wanted(first: Batch, request: Request) -> list[str]:
    try:
        select(first.names, request)
    except ColumnError:
        names = [
            *request.roles.in_files,
            *named_columns(request),
            request.group_by,
            request.by_time,
        ]
        return [name for name in names if name and not name.isdecimal()]
    given = request.options.columns or {}
    # Tools are looked for in every batch.
    return [role for role in request.roles.optional if role not in (*given, "tools")]


def _may_hold(reader: RecordReader, names: list[str]) -> bool:
    """Whether the text has a key like one of these. Searching it is far quicker than parsing it."""
    # Other characters may be written as escapes.
    if not all(re.fullmatch(r"[\w .\[\]-]+", name, re.ASCII) for name in names):
        return True
    roots = (re.split(r"[.\[]", plain_name(name))[0] for name in names)
    keys = "|".join(root.replace("_", "[ _-]+") for root in roots)
    pattern = rf'(?i)" *({keys})([.\[][^"]*| *)"\s*:'
    return any(
        pc.match_substring_regex(pa.array([block]), pattern).true_count
        for block in text_blocks(reader.file, reader.options.encoding)
    )
