"""The hashes by which `forget` knows a row that a run has read."""

import numpy as np
import pyarrow as pa

from corpusmill.data.chat_rows import CALLING_MESSAGES, WEIGHTED_MESSAGES, rows_with_calls
from corpusmill.data.hashing import row_hashes
from corpusmill.data.shards import roles_only
from corpusmill.objectives.causal_lm.objective import CausalLM

HASHES_AS_READ = "_hashes_as_read"
"""A column with the `hash_rows` from before redaction, of rows that have no ingested copy."""
# A row whose label or annotation was corrected still has its text, so it is the same row.
_ANNOTATIONS = ("label", "tags", "spans", "answers", "features", "sentence_id", "relevance")
# So is one that is offered other tools.
_NO_TEXTS = (*_ANNOTATIONS, "tools")


def hash_rows(rows: pa.Table) -> np.ndarray:
    """Two hashes for each row: of all its texts, and of its input as `trained_on` has it."""
    if HASHES_AS_READ in rows.column_names:
        return np.array(rows[HASHES_AS_READ].to_pylist(), np.uint64).reshape(-1, 2)
    texts = [name for name in roles_only(rows).column_names if name not in _NO_TEXTS]
    whole = row_hashes(rows, texts)
    inputs = ["query"] if "query" in texts else [name for name in texts if name != "target"]
    if "messages" in texts:
        if texts == ["messages"] and rows["messages"].type == CALLING_MESSAGES:
            whole = _as_without_calls(rows["messages"], whole)
        return np.stack([whole, row_hashes(CausalLM.input_key(rows), ["source"])], axis=1)
    return np.stack([whole, whole if inputs in (texts, []) else row_hashes(rows, inputs)], axis=1)


def _as_without_calls(messages: pa.ChunkedArray, hashes: np.ndarray) -> np.ndarray:
    """A row without calls has one hash, whether or not other rows of its corpus have any."""
    have_calls = rows_with_calls(messages)
    plain = row_hashes(pa.table({"messages": messages.cast(WEIGHTED_MESSAGES)}), ["messages"])
    plain[have_calls] = hashes[have_calls]
    return plain
