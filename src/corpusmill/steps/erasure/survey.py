"""Follows the erased rows into readings, models and MLflow runs, under every recipe's name."""

import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from corpusmill.recipe.job import Job
from corpusmill.steps import gc_history
from corpusmill.steps.erasure.hash_set import HashSet
from corpusmill.steps.erasure.models import Model, list_models, made_model
from corpusmill.steps.erasure.rows import find_erased, parents_of
from corpusmill.steps.readings import Reading, Readings
from corpusmill.tracking import erasure, run_page
from corpusmill.tracking.erasure import TrackedRun
from corpusmill.tracking.unfinished_runs import FALLBACK_EXPERIMENT
from corpusmill.tracking.version import ERASED


class Survey:
    """Creating it reads the source, the store and MLflow, and changes none of them.

    What holds an erased row, or was made from one, is called affected.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.name, self.store = job, job.recipe.name, job.store
        self.requests = gc_history.read_requests(self.store)
        self.items = self.store.backend.list_items()
        self.manifests = {item.name: item.manifest for item in self.items if item.manifest}
        self.runs, self.versions = erasure.all_runs(), erasure.all_versions()
        self.models = list_models(self.manifests, self.requests, self.versions, self.runs)
        self.hashes = Readings(self.store)
        found = [*self.hashes.recorded(), *self.hashes.stored(self.requests)]
        self.readings = list({reading.record: reading for reading in found}.values())
        own = [reading for reading in self.readings if reading.recipe == self.name]
        self.erased = find_erased(job, self.hashes, own, self.models)

        self.same_source = self._recipes_with_our_source()
        self.clean_shards: set[str] = set()
        """The digests of the ingested shards that hold no erased row."""
        self.affected_readings: list[Reading] = []
        self.other_sources: dict[str, HashSet] = {}
        """The erased inputs that each other recipe has read from a source of its own."""
        self._erased_inputs: dict[tuple[str, str], HashSet] = {}
        """By recipe and digest, for each reading whose rows are all known."""
        self._check_readings()
        self.affected_models = self._with_descendants(list(filter(self._is_affected, self.models)))
        self.affected_runs = self._affected_runs()

    def affected_recipes(self) -> set[str]:
        """The recipes whose stored results must each be shown to be free of the erased rows."""
        of_models = {name for model in self.affected_models for name in model.recipes}
        recipes = of_models | {reading.recipe for reading in self.affected_readings}
        # A run that was killed in training has no model yet, but has a checkpoint.
        for run in self.runs:
            if any(parent.rpartition("@")[0] in of_models for parent in parents_of(run)):
                recipes.add(run.experiment)
        return recipes

    def _recipes_with_our_source(self) -> set[str]:
        files: dict[str, set[str]] = defaultdict(set)
        for recipe, corpus in {(reading.recipe, reading.corpus) for reading in self.readings}:
            last = self.store.read_note("last key", recipe, f"ingest {corpus}") or {}
            # A query's name is "CORPUS.SPLIT from $VARIABLE", and the variable names its database.
            paths = (path.rpartition(" from $")[2] for path in last.get("paths", ()))
            files[recipe] |= set(map(os.path.normpath, paths))
        return {self.name} | {recipe for recipe in files if files[recipe] & files[self.name]}

    def _check_readings(self) -> None:
        elsewhere: dict[str, list[np.ndarray]] = defaultdict(list)
        for reading in self.readings:
            if reading.recipe != self.name and not self.erased.count:
                continue
            inputs, complete = [], True
            for shard, digest in reading.shards.items():
                if digest in self.clean_shards:
                    continue
                if (hashes := self.hashes.of_shard(reading, shard)) is None:
                    complete = False
                elif (erased := self.erased.among(hashes)).any():
                    inputs.append(hashes[erased, 1])
                else:
                    self.clean_shards.add(digest)
            if inputs and reading.recipe not in self.same_source:
                elsewhere[reading.recipe] += inputs
            elif inputs or complete:
                self._erased_inputs[reading.recipe, reading.digest] = HashSet(inputs)
                if inputs:
                    self.affected_readings.append(reading)
        self.other_sources = {recipe: HashSet(parts) for recipe, parts in elsewhere.items()}

    def _erased_inputs_of(self, run: TrackedRun) -> HashSet:
        found = (self._erased_inputs.get((run.experiment, digest)) for digest in run.readings)
        return HashSet(each.values for each in found if each)

    def _is_affected(self, model: Model) -> bool:
        if not self.erased.count:
            return False
        trained_on = HashSet([model.trained_on(self.store)])
        deleted = self.erased.inputs.values
        for recipe in model.recipes & self.other_sources.keys():
            deleted = self.other_sources[recipe].missing(deleted)
        if trained_on.has(deleted).any():
            return True
        # If a row's target was edited, its input is still in the source, and in clean models too.
        by_run = [self._erased_inputs_of(run) for run in model.runs]
        # Without a run, nothing says what the model's rows were read from.
        suspects = by_run or [
            inputs for (name, _), inputs in self._erased_inputs.items() if name in model.recipes
        ]
        if any(trained_on.has(inputs.values).any() for inputs in suspects):
            return True
        # `trained_on` tells nothing if only the tokenizer was trained, or if a plug-in task has
        # inputs of its own. Such a model stays once a run without the rows has given it again.
        return bool(by_run) and all(by_run) and not self._knows_rows_of(model.runs[0], trained_on)

    def _knows_rows_of(self, run: TrackedRun, trained_on: HashSet) -> bool:
        shards = (
            self.hashes.of_shard(reading, shard)
            for reading in self.readings
            if reading.digest in run.readings
            for shard in reading.shards
        )
        return any(trained_on.has(each.ravel()).any() for each in shards if each is not None)

    def _with_descendants(self, models: list[Model]) -> list[Model]:
        for parent in models:  # The list grows, so grandchildren are reached too.
            models += [m for m in self.models if m not in models and self._descends(m, parent)]
        return models

    def _descends(self, model: Model, parent: Model) -> bool:
        """A warm start that fell back to a cold one may name a parent, but inherits nothing."""
        if not model.sources & parent.digests:
            return False
        trained_on = HashSet([model.trained_on(self.store)])
        return bool(trained_on.has(parent.trained_on(self.store)).all())

    def _affected_runs(self) -> list[TrackedRun]:
        runs = [run for run in self.runs if ERASED not in run.tags]
        affected = [run for run in runs if any(self._reasons(run))]
        # A sweep's own run has no data, but its table has the errors of its variants.
        sweeps = {run.tags.get(run_page.SWEEP) for run in affected}
        return affected + [run for run in runs if run.id in sweeps and run not in affected]

    def _reasons(self, run: TrackedRun) -> Iterator[bool]:
        """Each of the ways in which a run can be affected."""
        yield bool(self._erased_inputs_of(run))
        for model in self.affected_models:
            yield made_model(run, model) or run.tags.get("digest.base") in model.digests
            yield any(each.version.run_id == run.id for each in model.versions)
        flow_run_name = run.tags.get(run_page.PREFECT_NAME, "")
        misplaced = run.experiment == FALLBACK_EXPERIMENT and flow_run_name.split()[:1] == [
            self.name
        ]
        if run.experiment == self.name or misplaced:
            # Nothing shows which rows these runs have met. An error may quote any of them.
            has_data = "digest.transform" in run.tags
            yield not run.finished and not has_data
            yield has_data and not run.readings
            yield any((self.name, digest) not in self._erased_inputs for digest in run.readings)
