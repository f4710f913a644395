"""Words, their counts and their ids."""

from corpusmill.vocab.settings import VocabSettings
from corpusmill.vocab.vocab import Lookup, Vocab

__all__ = ["Lookup", "Vocab", "VocabSettings"]
