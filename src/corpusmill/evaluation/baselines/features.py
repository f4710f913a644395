"""TF-IDF features of a text, or of a pair of texts."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.words import split_words

Matrix = Any
"""One of SciPy's sparse matrices."""

_CHARACTERS_FOR_WORDS = 20_000
# Character n-grams cost several times as much as words, and add little to a long text.
_CHARACTERS_FOR_NGRAMS = 500
_HASHED_FEATURES = 2**18
# In a pair, how alike the texts are matters more than any one of their words.
_PAIR_WORD_WEIGHT = 0.3


class Features:
    """N-grams are hashed, so that memory does not grow with the vocabulary."""

    def fit_transform(self, rows: pa.Table) -> Matrix:
        from scipy import sparse
        from sklearn.feature_extraction.text import TfidfTransformer

        counts = _counts(rows)
        self._weighting, self._known = [], []
        for by_role in counts:
            stacked = sparse.vstack(by_role, format="csr")
            # The first column is always kept, as the texts may all be empty.
            known = np.union1d(stacked.indices, [0])
            self._known.append(known)
            self._weighting.append(TfidfTransformer(sublinear_tf=True).fit(stacked))
        return self._weighted(counts)

    def transform(self, rows: pa.Table) -> Matrix:
        return self._weighted(_counts(rows))

    def _weighted(self, counts: list[list[Matrix]]) -> Matrix:
        from scipy import sparse

        blocks = []
        for by_role, weighting, known in zip(counts, self._weighting, self._known, strict=True):
            texts = [weighting.transform(each) for each in by_role]
            if len(texts) == 1:
                blocks.append(texts[0][:, known])
                continue
            first, second = texts
            shared = first.minimum(second)
            words = [first - shared, second - shared, shared]
            blocks += [_PAIR_WORD_WEIGHT * each[:, known] for each in words]
            blocks += [sparse.csr_matrix(each) for each in _similarities(first, second)]
        # Some models need a value in every row.
        constant = sparse.csr_matrix(np.full((blocks[0].shape[0], 1), 1e-3))
        return sparse.hstack([*blocks, constant], format="csr")


def _similarities(first: Matrix, second: Matrix) -> list[np.ndarray]:
    """The cosine, and for each text the fraction of its n-grams that the other has too."""
    product = first.multiply(second).tocsr()
    fractions = [product.getnnz(1) / np.maximum(1, each.getnnz(1)) for each in (first, second)]
    return [np.asarray(product.sum(axis=1)), *(each[:, None] for each in fractions)]


def _counts(rows: pa.Table) -> list[list[Matrix]]:
    """The counts of word n-grams, and those of character n-grams, each for every role."""
    by_role = [[text.lower() for text in column.to_pylist()] for column in rows.columns]
    return [list(map(count, by_role)) for count in (_word_ngrams, _character_ngrams)]


def _word_ngrams(texts: list[str]) -> Matrix:
    """Words and their pairs. In a script without spaces, each character is a word."""

    def ngrams(text: str) -> list[str]:
        words = split_words(text[:_CHARACTERS_FOR_WORDS])
        return [*words, *map(" ".join, pairwise(words))]

    return _hashed(texts, analyzer=ngrams)


def _character_ngrams(texts: list[str]) -> Matrix:
    """N-grams within words. Each distinct word is cut up once, which is several times faster."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=lambda text: text[:_CHARACTERS_FOR_NGRAMS].split() or [""])
    words = counter.fit_transform(texts)
    return words @ _hashed(counter.get_feature_names_out(), analyzer="char_wb", ngram_range=(2, 5))


def _hashed(texts: Any, **options: Any) -> Matrix:
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        n_features=_HASHED_FEATURES, norm=None, alternate_sign=False, **options
    )
    return hashing.transform(texts)
