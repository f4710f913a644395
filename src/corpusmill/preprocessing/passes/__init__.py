"""Corpus passes: work that runs a model or an index over a corpus's training rows."""

from typing import Any

from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.preprocessing.passes.generate import GeneratePass
from corpusmill.preprocessing.passes.mining import MiningPass
from corpusmill.preprocessing.passes.similarity import SimilarityPass

PASSES: tuple[type[CorpusPass[Any]], ...] = (
    GeneratePass,
    SimilarityPass,
    MiningPass,
)
"""In the order that they run. Each sees the columns that earlier ones have added."""
