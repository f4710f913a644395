"""Choosing the few windows of a long row that an epoch trains on.

A row's label does not say which of its fifty windows shows it, and a pretrained model's features
do not either. Word counts do: a window is telling if its tokens go with some label in the
training rows. Scoring and `predict` read every window, and need none of this.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from corpusmill.objectives.common.base import Example
from corpusmill.objectives.text_classification.long_rows import INPUTS, WINDOWS, Windows, sequences

_TELLING, _RANDOM = 2, 3
_MOST_TELLING = 8
# Among thousands of tokens, many go with a label by up to this many standard deviations by chance.
_CHANCE = 2.0
_SMOOTHING = 3
_ROUNDS = 2


class TellingWindows:
    def __init__(self, examples: Sequence[Example], vocabulary: int) -> None:
        """`examples` are a sample of the training rows."""
        from scipy import sparse

        tokens = [np.unique(example["input_ids"]) for example in examples]
        bounds = np.cumsum([0, *map(len, tokens)])
        has = sparse.csr_array(
            (np.ones(bounds[-1]), np.concatenate(tokens), bounds), (len(tokens), vocabulary)
        )
        rows_with = has.sum(0)
        self._rarity = np.log((len(tokens) + 1) / (rows_with + 1))
        self._weights = np.zeros(vocabulary)
        spread = np.sqrt(rows_with * (1 - rows_with / len(tokens)))
        for target in _targets([example["label"] for example in examples]):
            z = (target - target.mean()) @ has / np.hypot(spread * target.std(), 1)
            self._weights = np.maximum(self._weights, z - _CHANCE)
        long = [example for example in examples if WINDOWS in example]
        by_label = self._weights
        for _ in range(_ROUNDS):
            self._weights = by_label + self._excess_in_best_windows(long)

    def best_and_other(self, example: Example, random: np.random.Generator) -> list[Example]:
        """Its most telling window and a random one, each as a row with the example's label.

        Without the second, a head would be as sure of an unrelated window as of a telling one.
        """
        starts = example[WINDOWS].starts
        chosen = np.append(self._best_starts(example, starts, 1), random.choice(starts))
        windows = sequences(_with_only(example, chosen))
        return [{**window, "label": example["label"]} for window in windows]

    def draw(self, example: Example, random: np.random.Generator) -> Example:
        """The example with its most telling windows, and some others, which teach what to ignore.

        The grid moves, so that a telling sentence has other neighbours in every epoch.
        """
        windows: Windows = example[WINDOWS]
        starts = windows.shifted(int(random.integers(windows.step)))
        count = _TELLING
        if isinstance(labels := example["label"], list):
            count = int(np.clip(sum(labels) + 1, _TELLING, _MOST_TELLING))
        best = self._best_starts(example, starts, count)
        others = random.permutation(np.setdiff1d(starts, best))[:_RANDOM]
        return _with_only(example, np.concatenate([best, others]))

    def _best_starts(self, example: Example, starts: np.ndarray, count: int) -> np.ndarray:
        text, size, *_ = example[WINDOWS]
        ids = example["input_ids"][text]
        # In a pair, the rare tokens of the other text tell too.
        shared = np.isin(ids, np.delete(example["input_ids"], text))
        # A word counts once in a row, or a document's own subject would outweigh all else.
        scores = (self._weights[ids] + shared * self._rarity[ids]) / np.bincount(ids)[ids]
        best = []
        for _ in range(count):
            sums = np.concatenate([[0], scores.cumsum()])
            best.append(at := starts[(sums[starts + size] - sums[starts]).argmax()])
            scores[at : at + size] = 0
        return np.unique(best)

    def _excess_in_best_windows(self, examples: Sequence[Example]) -> np.ndarray:
        """Weights that also know what all telling windows share, whatever their label."""
        found, expected = np.zeros((2, len(self._weights)))
        for example in examples:
            text, size, _, starts = example[WINDOWS]
            ids = example["input_ids"][text]
            [at] = self._best_starts(example, starts, 1)
            np.add.at(found, ids[at : at + size], 1)
            np.add.at(expected, ids, size / len(ids))
        # One is taken off, so that a window is not chosen again for its own rare tokens.
        return np.log((found - 1 + _SMOOTHING) / (expected + _SMOOTHING)).clip(min=0)


def _with_only(example: Example, starts: np.ndarray) -> Example:
    """The rest is dropped, or its length would sort rows into the same batches in every epoch."""
    text, size, step, _ = example[WINDOWS]
    kept = (text.start + starts[:, None] + np.arange(size)).ravel()
    at = np.r_[: text.start, kept, text.stop : len(example["input_ids"])]
    text = slice(text.start, text.start + len(kept))
    inputs = {name: example[name][at] for name in INPUTS if name in example}
    return {**example, **inputs, WINDOWS: Windows(text, size, step, size * np.arange(len(starts)))}


def _targets(labels: Sequence[int | float | list[float]]) -> Iterator[np.ndarray]:
    """For each class, which rows have it. Numbers are read as their lower and upper thirds."""
    values = np.array(labels)
    if values.ndim == 2:
        yield from values.T
    elif values.dtype.kind == "i":
        yield from ((values == each).astype(float) for each in np.unique(values))
    else:
        low, high = np.quantile(values, [1 / 3, 2 / 3])
        yield from ((values <= low).astype(float), (values >= high).astype(float))
