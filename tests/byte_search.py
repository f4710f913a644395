"""Searches a folder for a text in every form that corpusmill and its databases may store it in."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def files_with(folder, *texts):
    """The files under `folder` that have any of the texts, in any case, with Parquet decoded.

    Plant a made-up word of plain letters, which is found in vocabularies and cut texts too.
    """
    forms = {form for text in texts for form in (text, json.dumps(text)[1:-1])}
    needles = [form.encode().lower() for form in forms]
    found = []
    for path in sorted(Path(folder).rglob("*")):
        content = _content(path).lower() if path.is_file() else b""
        if any(needle in content for needle in needles):
            found.append(path.relative_to(folder).as_posix())
    return found


def _content(path):
    try:
        content = path.read_bytes()
    except FileNotFoundError:  # A server that is still running has removed it.
        return b""
    # A store in S3 names its files by their digest, so the suffix tells nothing.
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        content += repr(pq.read_table(pa.BufferReader(content)).to_pydict()).encode()
    return content
