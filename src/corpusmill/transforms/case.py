"""Changing the case of letters."""

import re
import unicodedata

import pyarrow as pa

from corpusmill.config.settings import UnitFraction
from corpusmill.transforms.base import Context
from corpusmill.transforms.simple import TextTransform

# Latin and Greek only: in other scripts a combining mark makes another letter, or is a vowel.
_ACCENTS = re.compile("(?<=[A-ZΑ-Ω])[\u0300-\u036f]+")


class Lowercase(TextTransform):
    """Converts source and target to lower case."""

    def change(self, text: str) -> str:
        return text.lower()


class Uppercase(TextTransform):
    """In training, converts a random sample of rows to upper case without accents."""

    is_random = True
    at_inference = False
    noise_options = ("upper_corpus_ratio",)

    upper_corpus_ratio: UnitFraction = 0.01
    """The probability that a row is converted, drawn anew every epoch."""

    def change(self, text: str) -> str:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFD", text.upper()))
        return unicodedata.normalize("NFC", bare)

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        if context.random is None:
            return rows
        chosen = context.random.uniform() < self.upper_corpus_ratio
        tables = [rows.filter(~chosen), super().apply(rows.filter(chosen), context)]
        joined = pa.concat_tables(tables, promote_options="permissive")
        return joined.take(chosen.argsort(kind="stable").argsort())
