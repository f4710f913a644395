"""What the transform step does with the negatives that the mining pass has found."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.values import STRINGS
from corpusmill.data.roles import PASS_COLUMN
from corpusmill.data.shards import read_shard
from corpusmill.store import Artifact
from corpusmill.transforms.columns import with_column

MINED = f"{PASS_COLUMN}mined_negatives"
"""A list of texts for each row. It is null for a row that is held out."""


def with_mined_negatives(rows: pa.Table) -> pa.Table:
    """Training rows, with any mined negatives after those that their file gives."""
    if MINED not in rows.column_names:
        return rows
    lists = zip(rows["negative"].to_pylist(), rows[MINED].to_pylist(), strict=True)
    joined = pa.array([given + mined for given, mined in lists], STRINGS)
    return with_column(rows, "negative", joined).drop_columns(MINED)


def account_for_mining(mined: Artifact, wanted: int) -> dict[str, Any]:
    """For the data report: the rows, their mined negatives, and the rows that got too few."""
    counts = {"rows": 0, "negatives": 0, "short_rows": 0}
    for name in mined.files:
        sizes = pc.list_value_length(read_shard(mined.fetch(name))[MINED]).drop_null().to_numpy()
        counts["rows"] += len(sizes)
        counts["negatives"] += int(sizes.sum())
        counts["short_rows"] += int((sizes < wanted).sum())
    return counts
