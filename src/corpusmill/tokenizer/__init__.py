"""Tokenizers that fit the corpus and the model. Importing this package is quick."""

from corpusmill.tokenizer.settings import TokenizerSettings

__all__ = ["TokenizerSettings"]
