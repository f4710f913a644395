"""Reading corpora: from the files that a recipe names to Arrow tables with a column per role."""

from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.corpora.parts import Part, resolve
from corpusmill.corpora.reader import READERS, Batch, Reader, RecordReader
from corpusmill.corpora.reading import read

__all__ = [
    "READERS",
    "Batch",
    "Part",
    "ReadOptions",
    "Reader",
    "RecordReader",
    "Split",
    "read",
    "resolve",
]
