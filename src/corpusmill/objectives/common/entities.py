"""Reading entities from tags, and scoring predicted tags against gold ones."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from corpusmill.objectives.common.class_metrics import class_row
from corpusmill.objectives.common.explaining import Field, Mark
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.scoring import Case, Scorer, ratio
from corpusmill.objectives.common.tag_schemes import OUTSIDE

_PREFIXED = re.compile(r"[BIESLU]-.+|[BI]")
_WITHOUT_TYPES = tuple("BIESLUO")
# The prefixes of BIO, BIOES and BILOU that begin an entity, and those that end one.
_FIRST, _LAST = frozenset("BSU"), frozenset("ESLU")


class Entity(NamedTuple):
    type: str
    start: int
    end: int
    """Positions among the tokens; `end` is not included."""


def marks_entities(tags: set[str]) -> bool:
    """Whether at least half of the tags other than O have a prefix, as in BIO or BILOU."""
    inside = tags - {OUTSIDE}
    return 2 * sum(bool(_PREFIXED.fullmatch(tag)) for tag in inside) >= len(inside)


def check_prefixes(tags: Sequence[SeenLabel]) -> None:
    if all(tag.value in _WITHOUT_TYPES for tag in tags):
        return
    for tag in tags:
        if tag.value != OUTSIDE and not _PREFIXED.fullmatch(str(tag.value)):
            raise tag.fault(
                f"The tag {tag.value!r} is not like the others. Write it as O, B-TYPE or I-TYPE."
            )


def entities_in(tags: Sequence[str], prefixed: bool) -> list[Entity]:
    """The entities as CoNLL's scorer reads them. Without prefixes, each tagged word is one."""
    if not prefixed:
        return [Entity(tag, n, n + 1) for n, tag in enumerate(tags) if tag != OUTSIDE]
    # seqeval reads tags the same way, but it imports scikit-learn, which a server may lack.
    entities: list[Entity] = []
    is_open = False
    for position, tag in enumerate(tags):
        prefix, kind = tag[:1], tag[1:].split("-", maxsplit=1)[-1] or "_"
        if prefix == OUTSIDE:
            is_open = False
            continue
        if is_open and prefix not in _FIRST and kind == entities[-1].type:
            entities[-1] = entities[-1]._replace(end=position + 1)
        else:
            entities.append(Entity(kind, position, position + 1))
        is_open = prefix not in _LAST
    return entities


def entity_types(tags: Sequence[str], prefixed: bool) -> list[str]:
    """The types that a set of tags can mark. That of a bare B or I is `_`."""
    inside = [tag for tag in tags if tag != OUTSIDE]
    return list(dict.fromkeys(tag[2:] or "_" for tag in inside)) if prefixed else inside


def marked_sentence(
    words: Sequence[str], predicted: set[Entity], gold: set[Entity], *, mark_right: bool
) -> Field:
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    found, wanted = ({(e.start, e.end): e.type for e in side} for side in (predicted, gold))
    sentence, marks = " ".join(words), []
    spans = sorted(found | wanted)
    marks_on_word = Counter(position for span in spans for position in range(*span))
    for span in spans:
        start, end = starts[span[0]], starts[span[1]] - 1
        # Where entities overlap, a note repeats its words, to show which one it is about.
        overlaps = any(marks_on_word[position] > 1 for position in range(*span))
        quoted = f" “{sentence[start:end]}”" if overlaps else ""
        if span not in found:
            marks.append(Mark(start, end, "missed", f"missed: {wanted[span]}{quoted}"))
        elif span not in wanted:
            marks.append(Mark(start, end, "wrong", f"wrong: {found[span]}{quoted}"))
        elif found[span] != wanted[span]:
            note = f"wrong: {found[span]}, should be {wanted[span]}"
            marks.append(Mark(start, end, "wrong", note))
        elif mark_right:
            marks.append(Mark(start, end, "right", f"right: {found[span]}"))
    return Field("sentence", sentence, marks)


class TagScores:
    def __init__(self, cases: Sequence[Case], prefixed: bool) -> None:
        self._cases = cases
        # For each case, its predicted entities and its gold ones.
        self._pairs = [
            (set(entities_in(predicted, prefixed)), set(entities_in(gold, prefixed)))
            for predicted, gold, _ in cases
        ]

    def scorer(self, metric: str) -> Scorer:
        if metric == "accuracy":
            right = [sum(map(str.__eq__, case.prediction, case.reference)) for case in self._cases]
            return ratio(right, [len(case.reference) for case in self._cases])
        hits, predicted, gold = np.array([(len(p & g), len(p), len(g)) for p, g in self._pairs]).T
        totals = {"precision": predicted, "recall": gold, "f1": (predicted + gold) / 2}
        return ratio(hits, totals[metric])

    def mistakes(self) -> list[float]:
        return [len(predicted ^ gold) for predicted, gold in self._pairs]

    def by_type(self) -> list[dict[str, Any]]:
        hits = Counter(entity.type for p, g in self._pairs for entity in p & g)
        predicted = Counter(entity.type for p, _ in self._pairs for entity in p)
        gold = Counter(entity.type for _, g in self._pairs for entity in g)
        return [class_row(t, hits[t], predicted[t], gold[t]) for t in sorted(predicted | gold)]

    def confusions(self) -> Counter[tuple[str, str]]:
        """An entity is paired with O unless the other side has one with the same span."""
        pairs: Counter[tuple[str, str]] = Counter()
        for row in self._pairs:
            predicted, gold = ({(e.start, e.end): e.type for e in side} for side in row)
            for span in sorted(predicted | gold):
                pairs[gold.get(span, OUTSIDE), predicted.get(span, OUTSIDE)] += 1
        return pairs
