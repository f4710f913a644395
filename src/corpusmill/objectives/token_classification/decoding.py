"""From the probabilities of each word's tags to the tags of a sentence."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from pydantic import BaseModel

from corpusmill.objectives.common.entities import TagScores, entities_in
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.common.tag_schemes import OUTSIDE

# The prefixes of BIO, BIOES and BILOU that continue an entity, that end it, and that leave it open.
_CONTINUES, _ENDS, _UNFINISHED = frozenset("IEL"), frozenset("EL"), frozenset("BI")
# IOB1 and IOE start most entities with I. Up to this fraction of such tags counts as mislabelled.
_MAX_BROKEN = 0.05
_PENALTIES = np.arange(-2, 4.5, 0.5)
_MIN_ENTITIES_FOR_PENALTY = 100
MAX_TAGS_TO_DECODE = 500
"""With more, each word gets its most likely tag: a search takes the square of this in time."""


class Decoding(BaseModel):
    """What a tagger's export has learnt from the validation rows."""

    valid_sequences_only: bool = False
    outside_penalty: float = 0.0
    """Taken from the log-probability of O. Above 0, it trades precision for recall."""


class Decoder:
    def __init__(self, tags: Sequence[str], decoding: Decoding) -> None:
        self._penalties = np.array([decoding.outside_penalty * (tag == OUTSIDE) for tag in tags])
        self._transitions = None
        if decoding.valid_sequences_only:
            # The last row and column stand for the edges of the sentence.
            edged, must_end = [*tags, OUTSIDE], marks_ends(tags)
            allowed = [[_may_follow(a, b, must_end) for b in edged] for a in edged]
            self._transitions = np.where(allowed, 0, -1e9)

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """The number of each word's tag. `probabilities` has a row for each word."""
        scores = np.log(np.maximum(probabilities, 1e-30)) - self._penalties
        best: np.ndarray = scores.argmax(1)
        if self._transitions is None or not len(best):
            return best
        if not self._transitions[np.append(-1, best), np.append(best, -1)].any():
            return best
        return _viterbi(scores, self._transitions)


def _viterbi(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    totals, previous = scores[0] + transitions[-1, :-1], []
    for word in scores[1:]:
        extended = totals[:, None] + transitions[:-1, :-1]
        previous.append(extended.argmax(0))
        totals = extended.max(0) + word
    path = [int((totals + transitions[:-1, -1]).argmax())]
    for best_before in reversed(previous):
        path.append(int(best_before[path[-1]]))
    return np.array(path[::-1])


def marks_ends(tags: Sequence[str]) -> bool:
    return any(tag[0] in _ENDS for tag in tags)


def _may_follow(before: str, tag: str, must_end: bool) -> bool:
    is_open = before[0] in _UNFINISHED
    if tag[0] in _CONTINUES:
        return is_open and before[1:] == tag[1:]
    return not (is_open and must_end)


def choose_decoding(tags: Sequence[str], prefixed: bool, cases: Sequence[Case]) -> Decoding:
    """A case's prediction is the probabilities of its words, and its reference their tags."""
    entities = sum(len(entities_in(case.reference, prefixed)) for case in cases)
    constrained = False
    if prefixed:
        must_end = marks_ends(tags)
        steps = (pair for case in cases for pair in pairwise([OUTSIDE, *case.reference, OUTSIDE]))
        broken = sum(not _may_follow(*pair, must_end) for pair in steps)
        constrained = broken < _MAX_BROKEN * entities
    if OUTSIDE not in tags or entities < _MIN_ENTITIES_FOR_PENALTY:
        return Decoding(valid_sequences_only=constrained)

    def f1(decoding: Decoding) -> float:
        decode = Decoder(tags, decoding)
        decoded = [Case([tags[n] for n in decode(c.prediction)], c.reference, {}) for c in cases]
        return TagScores(decoded, prefixed).scorer("f1")(np.arange(len(cases)))

    candidates = [Decoding(valid_sequences_only=constrained, outside_penalty=p) for p in _PENALTIES]
    # The best single value follows a few entities, so each is judged together with its neighbours.
    scores = np.pad([f1(each) for each in candidates], 1, mode="edge")
    smoothed = np.convolve(scores, [1, 1, 1], mode="valid")
    tied = np.flatnonzero(np.isclose(smoothed, smoothed.max()))
    return candidates[int(tied[np.abs(_PENALTIES[tied]).argmin()])]
