"""Short ways to run a list of transforms on a few texts."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.transforms.base import parse_transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.vocab import Vocab

S, T = "Hello world .", "Bonjour le monde ."
VOCAB = Vocab.from_list(["v0", "v1", "v2", "v3"], specials=["<pad>", "<mask>"])


def pipe(*entries, vocab=VOCAB, folder=Path()):
    return Pipe([parse_transform(entry, folder) for entry in entries], "corpus", vocab)


def table(**columns):
    return pa.table({k: [v] if isinstance(v, str) else v for k, v in columns.items()})


def prepared(entries, **columns):
    rows = pipe(*entries).prepare(table(**columns)).rows
    return rows.select([name for name in rows.column_names if name[0] != "_"]).to_pydict()


def noised(chain, rows):
    ready = chain.prepare(rows).rows
    return chain.noise(ready, np.arange(len(ready), dtype=np.uint64))


def draws(entries, source, times=2000, vocab=VOCAB):
    """What training makes of one source, under that many seeds."""
    rows = noised(pipe(*entries, vocab=vocab), table(source=[source] * times)).rows
    return rows["source"].to_pylist()


def share(values, wanted):
    return sum(value == wanted for value in values) / len(values)
