"""Redacts ingested rows before any of them is stored again.

Rows keep the hashes of their text as it was read. So adding `redact` moves no row to another
split, and `forget` and older models still know each row.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.data.roles import ID
from corpusmill.data.shards import roles_only
from corpusmill.objectives import Objective
from corpusmill.transforms.columns import each_text, rewrite_role, with_column
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

UNREDACTED_KEYS = "_unredacted_keys"
"""Of a redacted row that may be scored: the hashes, beside `_input`, that a model without `redact`
may know it by. They cannot be computed from the stored text."""


def redact(rows: pa.Table, pipe: Pipe) -> pa.Table:
    """Redact the texts and the id, and hash the group, which is often a customer's address."""
    if not pipe.redactions:
        return rows
    if "_group" in rows.column_names:
        rows = with_column(rows, "_group", pa.array(row_hashes(rows, ["_group"])))
    return pipe.redact(redact_ids(rows, pipe))


def redact_held_out(rows: pa.Table, task: type[Objective], pipe: Pipe) -> pa.Table:
    """Like `redact`, for rows that a model may be scored on."""
    if not pipe.redactions:
        return rows
    as_read = roles_only(rows)
    as_seen = pipe.without_redaction().infer(as_read)
    keys = [task.input_key(as_seen), *task.former_keys(as_read, ())]
    hashes = np.stack([table_hashes(key) for key in keys], axis=1)
    column = pa.array(hashes.tolist(), pa.list_(pa.uint64()))
    return redact(rows.append_column(UNREDACTED_KEYS, column), pipe)


def redact_ids(rows: pa.Table, pipe: Pipe) -> pa.Table:
    if ID in rows.column_names:
        for redaction in pipe.redactions:
            rows = rewrite_role(rows, ID, each_text(redaction.redact_text))
    return rows


def known_unredacted(rows: pa.Table, hashes: np.ndarray) -> np.ndarray:
    """A mask of the redacted rows that have one of their `UNREDACTED_KEYS` among `hashes`."""
    known = np.zeros(len(rows), bool)
    if UNREDACTED_KEYS in rows.column_names:
        keys = rows[UNREDACTED_KEYS].combine_chunks()
        known[np.asarray(keys.value_parent_indices())[np.isin(keys.flatten(), hashes)]] = True
    return known


@contextmanager
def redacted_errors(*pipes: Pipe) -> Iterator[None]:
    """A reader's error may quote a cell, and Prefect and MLflow store the error of a run."""
    try:
        yield
    except InputError as error:
        for redaction in (each for pipe in pipes for each in pipe.redactions):
            # The file's name comes first, and a URL may have an IP address.
            place, colon, problem = str(error).partition(": ")
            error.args = (place + colon + redaction.redact_text(problem),)
        raise
