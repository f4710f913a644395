"""Reading corpora: from the files that a recipe names to Arrow tables with a column per role."""

from corpusmill.corpora.reader import Batch, Reader, RecordReader

__all__ = ["Batch", "Reader", "RecordReader"]
