"""A batch of pairs, laid out so that the tokens which its sequences share are computed once.

A packed row starts with the tokens that all pairs of the batch start with, such as a system prompt.
Then come its pairs: each one's own common start, the rest of its chosen answer, and the rest of
its rejected one. Position ids and an attention mask make every token see its own sequence alone.
"""

from collections.abc import Sequence

import numpy as np

from corpusmill.models import hf
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.batching import pad_array
from corpusmill.objectives.common.per_token import labelled_arrays

SHARED = 0
"""In `pair_numbers` a token of all pairs, and in `branches` one of both answers."""
_PADDING = -1
# At about this length, attention under a mask costs a token as much as the other layers do.
_ATTENTION_DOUBLES_AT = 4000
_MOST_PAIRS_IN_A_ROW = 16


def pair_arrays(
    examples: Sequence[Example], tokenizer: hf.Tokenizer, *, only_differences: bool
) -> dict[str, np.ndarray]:
    """A row for each answer, chosen first, and also the packed rows if those are less work.

    With `only_differences`, the tokens that both answers start with get no label. They add the same
    to both log-probabilities, so the margin between those does not depend on them.
    """
    pairs = [example["sides"] for example in examples]
    common = [_common_length([side["input_ids"] for side in pair]) for pair in pairs]
    if only_differences:
        pairs = list(map(_without_common_labels, pairs, common))
    arrays = dict(labelled_arrays([side for pair in pairs for side in pair], tokenizer))
    prefix = _common_length([side["input_ids"] for pair in pairs for side in pair])
    own = [len(each["input_ids"]) - n - prefix for each, n in zip(examples, common, strict=True)]
    rows, cost = _cheapest_rows(own, prefix)
    # Without a mask of our own, attention skips the half of its work that is about later tokens.
    count, width = arrays["input_ids"].shape
    if cost < count * width * (1 + width / _ATTENTION_DOUBLES_AT / 2):
        arrays |= _packed(pairs, common, prefix, rows, tokenizer.pad_token_id)
    return arrays


def _common_length(sequences: Sequence[np.ndarray]) -> int:
    shortest = min(map(len, sequences))
    starts = np.stack([ids[:shortest] for ids in sequences])
    return int(np.append((starts == starts[0]).all(0), False).argmin())


def _without_common_labels(pair: Sequence[Example], common: int) -> list[Example]:
    # The last shared position predicts where the answers part, so it always keeps its labels.
    one, other = (side["labels"][: max(0, common - 1)] for side in pair)
    equal = np.flatnonzero(one == other)
    sides = [{**side, "labels": side["labels"].copy()} for side in pair]
    for side in sides:
        side["labels"][equal] = IGNORED
    return sides


def _cheapest_rows(lengths: Sequence[int], prefix: int) -> tuple[list[list[int]], float]:
    """The pairs of each row, and their cost. Few rows repeat the prefix less, but attend more."""
    options = []
    for count in sorted({-(-len(lengths) // n) for n in range(1, _MOST_PAIRS_IN_A_ROW + 1)}):
        rows: list[list[int]] = [[] for _ in range(count)]
        totals = np.full(count, prefix)
        for pair in np.argsort(lengths, kind="stable")[::-1]:
            rows[shortest := totals.argmin()].append(int(pair))
            totals[shortest] += lengths[pair]
        width = int(totals.max())
        options.append((rows, count * width * (1 + width / _ATTENTION_DOUBLES_AT)))
    return min(options, key=lambda option: option[1])


def _packed(
    pairs: Sequence[Sequence[Example]],
    common: Sequence[int],
    prefix: int,
    rows: Sequence[Sequence[int]],
    pad_id: int,
) -> dict[str, np.ndarray]:
    tables: list[list[list[int]]] = [[[] for _ in rows] for _ in range(4)]
    ids, positions, numbers, branches = tables
    labelled = {}

    def add(row: int, side: Example, start: int, stop: int, number: int, branch: int) -> range:
        """Append a stretch of a sequence to a row, and return its columns."""
        ids[row].extend(side["input_ids"][start:stop])
        positions[row].extend(range(start, stop))
        numbers[row].extend([number] * (stop - start))
        branches[row].extend([branch] * (stop - start))
        return range(len(ids[row]) - (stop - start), len(ids[row]))

    for row, members in enumerate(rows):
        of_all = add(row, pairs[0][0], 0, prefix, SHARED, SHARED)
        for pair in members:
            of_both = add(row, pairs[pair][0], prefix, common[pair], pair + 1, SHARED)
            for branch, side in enumerate(pairs[pair], start=1):
                own = add(row, side, common[pair], len(side["labels"]), pair + 1, branch)
                columns = np.array([*of_all, *of_both, *own])
                labelled[pair, branch] = row, columns[side["labels"] != IGNORED]
    width = max(map(len, ids))
    in_order = (labelled[key] for key in sorted(labelled))
    return {
        "packed_ids": pad_array(ids, pad_id),
        "position_ids": pad_array(positions, 0),
        "pair_numbers": pad_array(numbers, _PADDING),
        "branches": pad_array(branches, SHARED),
        "packed_positions": np.concatenate([row * width + columns for row, columns in in_order]),
    }
