"""What is judged: each row's label, or in tagging each word's tag, and the vector for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.api.audit.rows import TrainingRows
from corpusmill.inference.features import sentence_vectors, word_vectors
from corpusmill.models.types import ModelBundle
from corpusmill.objectives import Objective
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.objectives.common.tag_schemes import split_tag
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

MAX_VALUES = 500_000_000
"""Each example takes its vector and a probability for each class. This many floats are 2 GB."""
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Examples:
    scheme: LabelScheme
    gold: np.ndarray
    """For each example and each of the scheme's classes, whether it has that class."""
    starts: np.ndarray
    """The number of each row's first example, and then the number of all."""
    label_ids: np.ndarray
    """For each row, a number that only rows with the same labels or tags share."""

    def of_row(self, row: int) -> range:
        return range(self.starts[row], self.starts[row + 1])

    def class_names(self) -> list[str]:
        """The scheme's names, except that tags such as B-PER and I-PER both give their type."""
        is_prefixed = self.scheme.tags == "prefixed"
        return [split_tag(name)[1] if is_prefixed else name for name in self.scheme.names]

    def spread(self, by_row: np.ndarray) -> np.ndarray:
        """Repeat each row's value for each of its examples."""
        return np.repeat(by_row, np.diff(self.starts))

    def rarest_classes(self) -> np.ndarray:
        """For each row, the rank of its rarest class among all classes."""
        ranks = np.argsort(np.argsort(np.count_nonzero(self.gold, axis=0), kind="stable"))
        examples, classes = np.nonzero(self.gold)
        rarest = np.full(len(self.label_ids), len(ranks))
        np.minimum.at(rarest, self.spread(np.arange(len(rarest)))[examples], ranks[classes])
        return rarest


def check_size(count: int, scheme: LabelScheme, width: int) -> None:
    """`count` is the number of examples, or a lower bound. `width` is the model's hidden size."""
    if count > (limit := MAX_VALUES // (width + len(scheme.names))):
        raise InputError(
            f"audit keeps its vectors in memory. With this model and {len(scheme.names):,} "
            f"classes it takes at most {limit:,} training {'words' if scheme.tags else 'rows'}, "
            "and the recipe has more. Audit a part at a time, with --set data.NAME.train=FILE."
        )


def read_examples(
    rows: TrainingRows, objective: Objective, scheme: LabelScheme, width: int
) -> Examples:
    numbers = {name: number for number, name in enumerate(scheme.names)}
    distinct: dict[tuple[Any, ...], int] = {}
    parts, sizes, label_ids = [], [], []
    for table in rows.tables():
        labels = [each if isinstance(each, list) else [each] for _, each in objective.cases(table)]
        label_ids += [distinct.setdefault(tuple(each), len(distinct)) for each in labels]
        sizes += [len(each) if scheme.tags else 1 for each in labels]
        check_size(sum(sizes), scheme, width)
        by_example = [[tag] for tags in labels for tag in tags] if scheme.tags else labels
        gold = np.zeros((len(by_example), len(numbers)), bool)
        for example, names in zip(gold, by_example, strict=True):
            example[[numbers[name] for name in names]] = True
        parts.append(gold)
    return Examples(scheme, np.concatenate(parts), np.cumsum([0, *sizes]), np.array(label_ids))


def encode_examples(
    rows: TrainingRows, examples: Examples, objective: Objective, encoder: ModelBundle
) -> np.ndarray:
    """The base model's vector for each example."""
    vectors, done = None, 0
    with progress.track("Encoding", len(examples.label_ids)) as update:
        for batch in _batches(rows):
            if examples.scheme.tags:
                found = np.concatenate(word_vectors(encoder, batch["tokens"].to_pylist()))
            else:
                found = sentence_vectors(encoder, batch, objective.inputs_in(batch))
            if vectors is None:
                vectors = np.empty((len(examples.gold), found.shape[1]), np.float32)
            vectors[examples.starts[done] : examples.starts[done + len(batch)]] = found
            done += len(batch)
            update(done, "rows")
    assert vectors is not None
    return vectors


def _batches(rows: TrainingRows) -> Iterator[pa.Table]:
    for table in rows.tables():
        for start in range(0, len(table), _ROWS_AT_ONCE):
            yield table.slice(start, _ROWS_AT_ONCE)
