"""What tags mean: entities of several words, or a class for each word. And the scores of both."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from corpusmill.objectives.common.base import Case, Scorer
from corpusmill.objectives.common.class_metrics import class_row
from corpusmill.objectives.common.label_values import OUTSIDE
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.ratios import ratio
from corpusmill.utils.errors import InputError

_PREFIXED = re.compile(r"[BIESLU]-.+|[BI]")
# seqeval knows BILOU's "last" and "unit" as "end" and "single".
_AS_BIOES = {"L": "E", "U": "S"}


class Entity(NamedTuple):
    type: str
    start: int
    end: int
    """Positions among the tokens; `end` is not included."""


def marks_entities(tags: Sequence[SeenLabel]) -> bool:
    """Whether the tags are BIO or its kin. A stray among such tags is a fault."""
    inside = {str(tag.value): tag for tag in reversed(tags) if tag.value != OUTSIDE}
    strays = [tag for name, tag in inside.items() if not _PREFIXED.fullmatch(name)]
    if 2 * len(strays) > len(inside):
        return False
    for stray in strays[-1:]:
        raise InputError.at(
            stray.file,
            stray.line,
            f"The tag {stray.value!r} is not like the others. Write it as O, B-TYPE or I-TYPE.",
        )
    return True


def entities_in(tags: Sequence[str], prefixed: bool) -> list[Entity]:
    """As CoNLL's scorer reads them. Without prefixes, each tagged word stands alone."""
    if not prefixed:
        return [Entity(tag, n, n + 1) for n, tag in enumerate(tags) if tag != OUTSIDE]
    from seqeval.metrics.sequence_labeling import get_entities

    found = get_entities([_AS_BIOES.get(tag[:1], tag[:1]) + tag[1:] for tag in tags])
    return [Entity(kind, first, last + 1) for kind, first, last in found]


def entity_types(tags: Sequence[str], prefixed: bool) -> list[str]:
    """The types that a set of tags can mark. seqeval calls that of a bare B or I `_`."""
    inside = [tag for tag in tags if tag != OUTSIDE]
    return list(dict.fromkeys(tag[2:] or "_" for tag in inside)) if prefixed else inside


class TagScores:
    def __init__(self, cases: Sequence[Case], prefixed: bool) -> None:
        self._cases = cases
        self._predicted = [set(entities_in(case.prediction, prefixed)) for case in cases]
        self._gold = [set(entities_in(case.reference, prefixed)) for case in cases]

    def scorer(self, metric: str) -> Scorer:
        if metric == "accuracy":
            right = [sum(map(str.__eq__, case.prediction, case.reference)) for case in self._cases]
            return ratio(right, [len(case.reference) for case in self._cases])
        hits, predicted, gold = np.array([(len(s & t), len(s), len(t)) for s, t in self._pairs()]).T
        return ratio(
            hits, {"precision": predicted, "recall": gold, "f1": (predicted + gold) / 2}[metric]
        )

    def mistakes(self) -> list[float]:
        return [len(predicted ^ gold) for predicted, gold in self._pairs()]

    def by_type(self) -> list[dict[str, Any]]:
        hits, predicted, gold = (
            Counter(entity.type for row in rows for entity in row)
            for rows in ([s & t for s, t in self._pairs()], self._predicted, self._gold)
        )
        return [
            class_row(kind, hits[kind], predicted[kind], gold[kind])
            for kind in sorted(predicted | gold)
        ]

    def confusions(self) -> Counter[tuple[str, str]]:
        """An entity whose bounds the other side does not have is paired with O."""
        pairs: Counter[tuple[str, str]] = Counter()
        for row in self._pairs():
            predicted, gold = ({(e.start, e.end): e.type for e in side} for side in row)
            pairs.update(
                (gold.get(at, OUTSIDE), predicted.get(at, OUTSIDE))
                for at in sorted(predicted | gold)
            )
        return pairs

    def _pairs(self) -> Iterator[tuple[set[Entity], set[Entity]]]:
        return zip(self._predicted, self._gold, strict=True)
