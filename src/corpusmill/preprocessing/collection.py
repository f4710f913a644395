"""A corpus's collection: the distinct documents that its queries search."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.converting.values import is_blank
from corpusmill.data.hashing import row_hashes
from corpusmill.data.prepared import COLLECTION
from corpusmill.data.shards import cut, read_shard, write_shard
from corpusmill.data.spilling import partition
from corpusmill.executors.parallel import map_shards
from corpusmill.store import Artifact, Key
from corpusmill.store.store import Build
from corpusmill.transforms.pipe import Pipe

_VERSION = 1
# One of 128 buckets is in memory at a time. Each is an open file, and macOS allows only 256.
_BUCKET_BITS = 7


def cached_collection(
    ingested: Artifact, pipe: Pipe, cached: Callable[[Key, Build], Artifact]
) -> Artifact:
    """An artifact whose files are the shards of `distinct_documents`."""
    redaction = Pipe(pipe.redactions, pipe.corpus)

    def build(folder: Path) -> None:
        for number, shard in enumerate(distinct_documents(ingested, redaction, folder.parent)):
            write_shard(shard, folder / f"{number:06}.parquet")

    settings = {"transforms": redaction.fingerprint("fixed")}
    inputs = {"rows": ingested.digest(*SPLITS, COLLECTION)}
    return cached(Key("collection", _VERSION, settings, inputs, libraries=["pyarrow"]), build)


def distinct_documents(ingested: Artifact, pipe: Pipe, scratch: Path) -> Iterator[pa.Table]:
    """The redacted documents of an ingested corpus, in shards with the column `positive`.

    They are sorted by their hash, so neither the order of the files nor a repeat changes them.
    """

    def hashed(name: str) -> tuple[pa.Table, np.ndarray]:
        rows = pipe.redact(pa.table({"positive": documents_in(ingested.fetch(name))}))
        hashes = row_hashes(rows, ["positive"])
        buckets = (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint8)
        return pa.table({"positive": rows["positive"], "hash": hashes}), buckets

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        tables = map_shards(hashed, ingested.under(*SPLITS, COLLECTION))
        yield from cut(_distinct(bucket) for _, bucket in partition(tables, Path(folder)))


def documents_in(shard: Path) -> pa.Array:
    """The distinct positives and negatives of a shard."""
    return documents_of(read_shard(shard, ["positive", "negative"]))


def documents_of(rows: pa.Table) -> pa.Array:
    chunks = list(rows["positive"].chunks)
    if "negative" in rows.column_names:
        chunks += pc.list_flatten(rows["negative"]).chunks
    texts = pa.chunked_array(chunks, pa.string()).unique()
    return texts.filter(pc.invert(is_blank(texts)))


def _distinct(bucket: Iterator[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(bucket)
    firsts = np.unique(rows["hash"].to_numpy(), return_index=True)[1]
    return rows.select(["positive"]).take(firsts)
