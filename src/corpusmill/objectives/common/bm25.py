"""Keyword search with bm25s: the baseline, a reranker's candidates, and mined negatives."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import regex

from corpusmill.data.words import UNSPACED_SCRIPTS
from corpusmill.objectives.common.collection import Collection, TopDocuments

BM25_LIBRARIES = ("bm25s", "pystemmer", "regex")
"""For the keys of steps that search, with `BM25_VERSION`."""
BM25_VERSION = 1

# Korean has spaces, but its words carry particles, so it is split like Chinese, as in Lucene.
_UNSPACED = rf"{UNSPACED_SCRIPTS}\p{{Hangul}}"
_WORD = regex.compile(rf"[^\W{_UNSPACED}]{{2,}}")
_UNSPACED_RUN = regex.compile(rf"(?:(?=\w)[{_UNSPACED}])+")
_LETTER = regex.compile(r"\X")
_HAN = regex.compile(r"\p{Han}")
# Those that have both a stemmer and bm25s's stop words, by which they are recognised.
_LANGUAGES = (
    *("english", "danish", "dutch", "french", "german", "italian"),
    *("norwegian", "portuguese", "russian", "spanish", "swedish", "turkish"),
)
_MIN_STOP_WORD_FRACTION = 0.15
_SAMPLED_DOCUMENTS, _SAMPLED_CHARACTERS = 1000, 2000
# bm25s builds an index in memory, so one index gets only this much text.
_INDEX_BYTES = 128 << 20


def bm25_search(queries: Sequence[str], collection: Collection, depth: int) -> list[list[str]]:
    """The hashes of each query's best documents. One that shares no term with it is never found.

    A collection too large for one index is searched in equal parts. Each then has its own term
    statistics, as the shards of Elasticsearch do.
    """
    terms = Terms(language_of(collection))
    asked = [terms.of(query) for query in queries]
    best = [TopDocuments(depth) for _ in queries]
    size = sum(documents.texts.nbytes for documents in collection)
    parts = min(math.ceil(size / _INDEX_BYTES), len(collection.shards))
    for part in range(parts):
        _search_part(Collection(collection.shards[part::parts]), terms, asked, best)
    return [top.ranking for top in best]


class Terms:
    """Splits a text into stemmed words, and a script without spaces into pairs of letters."""

    def __init__(self, language: str | None) -> None:
        import Stemmer

        self._stemmer = Stemmer.Stemmer(language) if language else None
        self._stop_words = _stop_words(language) if language else frozenset()

    def of(self, text: str) -> list[str]:
        text = _folded(text)
        terms = [word for word in _WORD.findall(text) if word not in self._stop_words]
        if self._stemmer:
            terms = self._stemmer.stemWords(terms)
        if text.isascii():
            return terms
        for run in _UNSPACED_RUN.findall(text):
            letters = _LETTER.findall(run)
            terms += [first + second for first, second in pairwise(letters)] or letters
        # A single Chinese character is often a word.
        return [*terms, *_HAN.findall(text)]


def language_of(collection: Collection) -> str | None:
    """The language whose stop words are the most frequent in the first documents, if any are."""
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    texts = (text.as_py() for documents in collection for text in documents.texts)
    words: Counter[str] = Counter()
    for text in islice(texts, _SAMPLED_DOCUMENTS):
        words.update(_WORD.findall(_folded(text[:_SAMPLED_CHARACTERS])))
    # The usual English list is far shorter than those of the other languages.
    lists = {name: _stop_words(name) for name in _LANGUAGES} | {"english": STOPWORDS_EN_PLUS}
    counts = {name: sum(words[word] for word in listed) for name, listed in lists.items()}
    language = max(counts, key=counts.__getitem__)
    return language if counts[language] > _MIN_STOP_WORD_FRACTION * words.total() else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _stop_words(language: str) -> frozenset[str]:
    from bm25s import stopwords

    name = "EN" if language == "english" else language.upper()
    return frozenset(getattr(stopwords, f"STOPWORDS_{name}"))


def _search_part(
    part: Collection, terms: Terms, asked: Sequence[list[str]], best: Sequence[TopDocuments]
) -> None:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # Its import sets DEBUG.
    # Terms that no query has count only towards a document's length, so they all get the id 0.
    distinct = dict.fromkeys(["", *(term for query in asked for term in query)])
    ids = {term: number for number, term in enumerate(distinct)}
    indexed, hashes = [], []
    for documents in part:
        hashes.append(documents.hashes)
        for text in documents.texts.to_pylist():
            indexed.append([ids.get(term, 0) for term in terms.of(text)])
    if not any(indexed):
        return
    index = bm25s.BM25()
    index.index(bm25s.tokenization.Tokenized(indexed, ids), show_progress=False)
    all_hashes = np.concatenate(hashes)
    for query, top in zip(asked, best, strict=True):
        scores = index.get_scores_from_ids([ids[term] for term in query])
        top.add(scores[scores > 0], all_hashes[scores > 0])
