"""Which rows are erased: those that runs of the recipe have read, and its source no longer has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corpusmill.models.layout import read_trained_on
from corpusmill.recipe.job import Job
from corpusmill.steps.erasure.hash_set import HashSet
from corpusmill.steps.erasure.models import Model
from corpusmill.steps.erasure.source import (
    layouts_of_reading,
    layouts_of_run,
    read_must_pass,
    read_present,
)
from corpusmill.steps.readings import MUST_PASS_ROWS, Reading, Readings
from corpusmill.tracking.erasure import TrackedRun
from corpusmill.utils.errors import InputError

_PARENT_PARAMETER = re.compile(r"model(\.teacher)?\.base|data\..+\.generate\.model")
_EARLIER_MODELS = "earlier models"


class ErasedRows(NamedTuple):
    rows: HashSet
    inputs: HashSet
    """Their inputs that no row has any more. That leaves out a row whose target was edited."""
    total: int
    by_corpus: dict[str, int]
    read: int
    """The number of distinct rows that are known to have been read, erased or not."""

    def among(self, hashes: np.ndarray) -> np.ndarray:
        """For each row of `hash_rows`, whether it is erased."""
        return np.asarray(self.rows.has(hashes[:, 0]) | self.inputs.has(hashes[:, 1]))


def find_erased(
    job: Job, hashes: Readings, readings: Sequence[Reading], models: Sequence[Model]
) -> ErasedRows:
    """`readings` are the recipe's own."""
    known = {reading.digest for reading in readings}
    # The gc of earlier releases kept no record, so only these models know what they have read.
    without_reading = [
        model
        for model in models
        if job.recipe.name in model.recipes
        and not model.knows_generated_rows
        and not any(run.readings and run.readings <= known for run in model.runs)
    ]
    layouts = [layout for reading in readings for layout in layouts_of_reading(reading)]
    for model in without_reading:
        layouts += [layout for run in model.runs for layout in layouts_of_run(run.params)]
    present, must_pass = read_present(job, layouts), HashSet([read_must_pass(job)[:, 0]])

    read: dict[str, list[np.ndarray]] = defaultdict(list)
    gone: dict[str, list[np.ndarray]] = defaultdict(list)
    shards = {(r.corpus, digest): (r, name) for r in readings for name, digest in r.shards.items()}
    for (corpus, _), place in shards.items():
        if (found := hashes.of_shard(*place)) is not None:
            read[corpus].append(found[:, 0])
            remains = present.rows.has(found[:, 0])
            if corpus == MUST_PASS_ROWS:
                remains |= must_pass.has(found[:, 0])
            gone[corpus].append(found[~remains])
    erased = np.concatenate([np.empty((0, 2), np.uint64), *(h for c in gone for h in gone[c])])
    losses = {c: (len(HashSet(h[:, 0] for h in gone[c])), len(HashSet(read[c]))) for c in gone}

    trained_on = HashSet(_own_inputs(job, model, models) for model in without_reading)
    lost = present.inputs.missing(trained_on.values)
    only_in_models = HashSet([erased.ravel()]).missing(lost)
    _refuse_large_loss(job, {**losses, _EARLIER_MODELS: (len(only_in_models), len(trained_on))})

    rows = HashSet([erased[:, 0]])
    # The first release knew a conversation by all its turns, so a row's hash counts as an input.
    inputs = HashSet([present.inputs.missing(erased.ravel()), lost])
    by_corpus = {corpus: count for corpus, (count, _) in losses.items() if count}
    all_read = len(HashSet(shard for corpus in read.values() for shard in corpus))
    all_read = max(all_read + len(only_in_models), len(trained_on))
    return ErasedRows(rows, inputs, len(rows) + len(only_in_models), by_corpus, all_read)


def parents_of(run: TrackedRun) -> Iterator[str]:
    """The base, the teacher and any generators, as the run's recipe named them."""
    return (value for name, value in run.params.items() if _PARENT_PARAMETER.fullmatch(name))


def _own_inputs(job: Job, model: Model, models: Sequence[Model]) -> np.ndarray:
    """What a model has trained on, without what it inherited from another recipe's model."""
    recipe, store = job.recipe, job.store
    parents = {parent for run in model.runs for parent in parents_of(run)}
    if recipe.model:
        parents |= {
            recipe.model.base or "",
            recipe.model.teacher.base if recipe.model.teacher else "",
        }
    inherited = [read_trained_on(Path(each)) for each in parents if Path(each).is_absolute()]
    names = {parent.rpartition("@")[0] for parent in parents} - {recipe.name}
    for other in models:
        is_parent = other.recipes & names or other.digests & model.sources
        if is_parent and recipe.name not in other.recipes:
            inherited.append(other.trained_on(store))
    return HashSet(inherited).missing(model.trained_on(store))


def _refuse_large_loss(job: Job, losses: dict[str, tuple[int, int]]) -> None:
    """`losses` has the rows that are gone, and all that were read, by corpus."""
    limit = job.recipe.checks.max_shrink
    if limit is None:
        return
    # A corpus that was taken out of the recipe has lost every row, so it counts in the sum only.
    checked = {
        f"the corpus {corpus}": losses[corpus] for corpus in job.recipe.data if corpus in losses
    }
    checked[job.recipe.name] = (
        sum(gone for gone, _ in losses.values()),
        sum(read for _, read in losses.values()),
    )
    for what, (gone, read) in checked.items():
        if gone > limit * read:
            raise InputError(
                f"Of the {read:,} rows that runs have read for {what}, the source lacks {gone:,}. "
                f"That is {gone / read:.0%}, and checks.max_shrink is {limit:g}, so nothing was "
                "removed.\nCheck that the source is the right one, and whole. To erase that many "
                "rows on purpose, add --set checks.max_shrink=null."
            )
