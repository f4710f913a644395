"""Reads the text of each stretch that `find_drift` suspects, to locate its start more exactly
and to rule out dialogues, in which each target is the next source."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from corpusmill.data.shards import RawShard, read_shard
from corpusmill.report.drift import Drift, find_drift, local_ranks

Rows = dict[int, tuple[str, str]]
"""The source and the target on each line."""
Verdict = Literal["drift", "doubtful", "dialogue"]

_COLUMNS = ("_line", "source", "target")
_LINES_READ = 600
_LINES_SEARCHED = 60
# With dialogues of three turns, half of the targets are the next source.
_MIN_REPEATED = 0.25
_MIN_QUOTE_LENGTH = 12
# In standard errors. Chance exceeds this less than once in ten million rows.
_MIN_SIGNIFICANCE = 6.0
# In log odds: the cap on one feature's evidence, and how far below the best a start may score.
_MAX_EVIDENCE = 5.0
_START_MARGIN = 4.0


def reviewed_drift(lengths: Sequence[Path], shards: Sequence[RawShard]) -> Iterator[dict[str, Any]]:
    """The stretches of one file. For each of its `shards`, `lengths` is what `find_drift` takes."""
    drifts = find_drift(map(np.load, lengths))
    bounds = [np.load(path)[0, [0, -1]] for path in lengths] if drifts else []

    @lru_cache(2)
    def rows_of(number: int) -> Rows:
        table = read_shard(shards[number].path, list(_COLUMNS))
        lines, *sides = (table[name].to_pylist() for name in _COLUMNS)
        return dict(zip(lines, zip(*sides, strict=True), strict=True))

    def read(first: int, last: int) -> Rows:
        found: Rows = {}
        for number, (low, high) in enumerate(bounds):
            if low <= last and first <= high:
                rows = rows_of(number)
                found |= {line: rows[line] for line in range(first, last + 1) if line in rows}
        return found

    for earlier, drift in zip([None, *drifts], drifts, strict=False):
        yield review(drift, read, earlier)


def review(
    drift: Drift, read: Callable[[int, int], Rows], earlier: Drift | None = None
) -> dict[str, Any]:
    """`read` returns the rows between two lines. `earlier` is the stretch before this one."""
    first, last, offset = drift
    before = read(first - _LINES_READ, first - 1)
    inside = read(first, min(last, first + _LINES_READ))
    outside = [*before.values(), *read(last + 1, last + _LINES_READ).values()]
    verdict = _verdict(_pairs(inside, offset), outside)
    starts = [first]
    if verdict != "dialogue":
        adjoins = earlier is not None and earlier.last_line > first - _LINES_SEARCHED
        offset_before = earlier.offset if earlier and adjoins else 0
        starts = _likely_starts(drift, before | inside, offset_before)
    found = drift._replace(first_line=starts[0])._asdict()
    return {**found, "start_range": [min(starts), max(starts)], "verdict": verdict}


def _pair(rows: Rows, line: int, offset: int) -> tuple[str, str] | None:
    """The source and the target that are `offset` lines apart, the earlier of them on `line`."""
    source, target = rows.get(line + max(-offset, 0)), rows.get(line + max(offset, 0))
    return (source[0], target[1]) if source and target else None


def _pairs(rows: Rows, offset: int) -> list[tuple[str, str]]:
    return list(filter(None, (_pair(rows, line, offset) for line in rows)))


def _verdict(shifted: list[tuple[str, str]], outside: list[tuple[str, str]]) -> Verdict:
    repeated = [_repeats(*map(_letters, pair)) for pair in shifted]
    fraction = sum(repeated) / max(len(shifted), 1)
    others = [pair for pair, repeats in zip(shifted, repeated, strict=True) if not repeats]
    # Where targets are corrections of their sources, they repeat them in the intact rows too.
    copies = sum(_repeats(*map(_letters, pair)) for pair in outside) / max(len(outside), 1)
    if fraction < _MIN_REPEATED or copies > fraction / 2:
        return "drift" if _significance(shifted) > _MIN_SIGNIFICANCE else "doubtful"
    if _significance(others) > _MIN_SIGNIFICANCE:
        return "drift"
    verbatim = sum(_repeats(*(" ".join(text.split()) for text in pair)) for pair in shifted)
    return "dialogue" if verbatim > sum(repeated) / 2 else "doubtful"


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text.casefold())


def _repeats(one: str, other: str) -> bool:
    """Whether one text contains the other, as a source may add the speaker or earlier turns."""
    shorter, longer = sorted((one, other), key=len)
    return longer.endswith(shorter) or (len(shorter) >= _MIN_QUOTE_LENGTH and shorter in longer)


def _significance(pairs: list[tuple[str, str]]) -> float:
    """By how many standard errors the lengths of the two sides correlate."""
    if not pairs:
        return 0.0
    sources, targets = (
        local_ranks(np.array([len(t.encode()) for t in side])) for side in zip(*pairs, strict=True)
    )
    return float(sources @ targets / np.sqrt(len(pairs)))


def _likely_starts(drift: Drift, rows: Rows, offset_before: int) -> list[int]:
    """The lines on which the stretch may start, the likeliest first."""
    inside = {line: row for line, row in rows.items() if line >= drift.first_line}
    right, wrong = _pairs(inside, drift.offset), _pairs(inside, offset_before)
    if not right or not wrong:
        return [drift.first_line]
    odds = _log_odds(right, wrong)
    reach = min(_LINES_SEARCHED, (drift.last_line - drift.first_line) // 2)
    lines = [line for line in rows if -_LINES_SEARCHED <= line - drift.first_line <= reach]
    gains = [
        odds(_pair(rows, line, offset_before)) - odds(_pair(rows, line, drift.offset))
        for line in lines
    ]
    scores = np.cumsum([0, *gains[:-1]])
    ranked = np.argsort(-scores, kind="stable")
    starts = []
    for index in ranked[scores[ranked] > scores.max() - _START_MARGIN].tolist():
        # A line that was skipped for being blank on one side is the likeliest cause.
        starts += [lines[index - 1] + 1, lines[index]] if index else [lines[index]]
    return starts


def _log_odds(
    right: list[tuple[str, str]], wrong: list[tuple[str, str]]
) -> Callable[[tuple[str, str] | None], float]:
    """How much likelier a pair is to be right than wrong: naive Bayes over `_features`."""
    samples = [np.array([_features(*pair) for pair in pairs]) for pairs in (right, wrong)]
    centres = np.array([np.median(sample, axis=0) for sample in samples])
    spreads = np.array([sample.std(axis=0) for sample in samples])
    spreads = np.maximum(spreads, spreads.max(axis=0) / 10 + 1e-6)

    def odds(pair: tuple[str, str] | None) -> float:
        if pair is None:
            return 0.0
        density = -(((_features(*pair) - centres) / spreads) ** 2) / 2 - np.log(spreads)
        return float(np.clip(density[0] - density[1], -_MAX_EVIDENCE, _MAX_EVIDENCE).sum())

    return odds


def _features(source: str, target: str) -> np.ndarray:
    """The log ratio of the lengths, and the Jaccard similarity of the character trigrams."""
    texts = source.casefold(), target.casefold()
    one, other = ({text[n : n + 3] for n in range(len(text) - 2)} for text in texts)
    shared = len(one & other) / max(len(one | other), 1)
    return np.array([np.log((len(target) + 5) / (len(source) + 5)), np.sqrt(shared)])
