"""Counting words in scripts that put no spaces between them, such as Chinese and Thai."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.vocab.words import Words

# For each group of scripts: its letters, and the minimum and maximum number of them that
# correspond to one word in a language with spaces.
_LETTERS_PER_WORD = {
    # Han
    "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af": (1.0, 2.5),
    # Hiragana and Katakana
    "\u3041-\u30ff\uff66-\uff9f": (2.0, 6.0),
    # Thai, Lao, Khmer, the Tai scripts, Balinese and Javanese
    "\u0e00-\u0eff\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df": (3.0, 9.0),
    # Tibetan and Burmese
    "\u0f00-\u109f": (4.0, 12.0),
}
LETTERS = "".join(_LETTERS_PER_WORD)
"""The contents of a regex character class, valid for both `re` and Arrow."""


class WordCounts(NamedTuple):
    """Bounds on each text's words. For text written with spaces, both are its token count."""

    fewest: np.ndarray
    most: np.ndarray
    unspaced: np.ndarray
    """True for each text with letters of a script that is written without spaces."""


def estimate_words(texts: pa.Array, words: Words) -> WordCounts:
    unspaced = np.zeros(len(texts), bool)
    data = np.frombuffer(words.data, np.uint8)
    # Most batches have no such letter, and checking UTF-8 lead bytes is faster than a regex.
    if data.max(initial=0) >= 0xE0 and ((data >= 0xE0) & (data != 0xE2)).any():
        unspaced = pc.match_substring_regex(texts, f"[{LETTERS}]").to_numpy(zero_copy_only=False)
    if not unspaced.any():
        return WordCounts(words.counts, words.counts, unspaced)
    chosen = texts.filter(unspaced)
    # Count the remaining words, such as Latin names and numbers, but not bare punctuation.
    others = Words.of(pc.replace_substring_regex(chosen, f"[{LETTERS}]+", " "))
    has_letters = pc.match_substring_regex(others.flat, r"[\pL\pN]").to_numpy(zero_copy_only=False)
    fewest, most = words.counts.astype(float), words.counts.astype(float)
    fewest[unspaced] = most[unspaced] = np.bincount(others.rows, has_letters, len(chosen))
    for letters, (shortest, longest) in _LETTERS_PER_WORD.items():
        found = pc.utf8_length(pc.replace_substring_regex(chosen, f"[^{letters}]+", "")).to_numpy()
        fewest[unspaced] += found / longest
        most[unspaced] += found / shortest
    return WordCounts(np.ceil(fewest).astype(int), np.ceil(most).astype(int), unspaced)
