"""Near-duplicate search by the Jaccard similarity of character 5-grams.

MinHash proposes candidate pairs, and each is then verified exactly. So a pair may rarely be
missed, but none is reported wrongly.
"""

from corpusmill.data.near.index import NearIndex, Pairs, pairs_within
from corpusmill.data.near.jaccard import similarities
from corpusmill.data.near.texts import comparable

THRESHOLD = 0.8
"""The similarity from which two inputs are near twins, unless a recipe gives another."""
VERSION = 1
"""For cache keys. Raise it when the same rows start to give other pairs."""
LIBRARIES = ("rensa",)

__all__ = [
    "LIBRARIES",
    "THRESHOLD",
    "VERSION",
    "NearIndex",
    "Pairs",
    "comparable",
    "pairs_within",
    "similarities",
]
