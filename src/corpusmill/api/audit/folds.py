"""Splitting rows into folds, so that no row is judged by a model that has seen its like."""

from typing import NamedTuple

import numpy as np

FOLDS = 5


class Fold(NamedTuple):
    """Two masks over the rows."""

    judged: np.ndarray
    trained: np.ndarray


def make_folds(inputs: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> list[Fold]:
    """Each row is judged in one fold, together with its group.

    The arrays have each row's input hash, group hash and class. Groups are dealt out in the order
    of their classes, which spreads each class evenly, and then of their hashes.
    """
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    fold_of_group = np.empty(len(firsts), np.int64)
    fold_of_group[np.argsort(strata[firsts], kind="stable")] = np.arange(len(firsts)) % FOLDS
    masks = [fold_of_group[group_of] == fold for fold in range(FOLDS)]
    # A text such as "thanks" occurs in many groups. Joining those would leave one huge fold, so
    # its other copies are left out of training instead.
    return [Fold(judged, ~np.isin(inputs, inputs[judged])) for judged in masks]
