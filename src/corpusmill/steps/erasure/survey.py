"""Follows the erased rows into readings, models and MLflow runs, under every recipe's name."""

from collections import defaultdict

import numpy as np

from corpusmill.recipe.job import Job
from corpusmill.steps import gc_history
from corpusmill.steps.erasure.hash_set import HashSet
from corpusmill.steps.erasure.models import Model, input_digests, list_models, made_model
from corpusmill.steps.erasure.other_recipes import shared_sources
from corpusmill.steps.erasure.rows import find_erased, parents_of
from corpusmill.steps.readings import Reading, Readings
from corpusmill.tracking import erasure, run_page
from corpusmill.tracking.erasure import TrackedRun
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

        self.shared = shared_sources(job, self.readings, self.runs)
        self.clean_shards: set[str] = set()
        """The digests of the ingested shards that hold no erased row."""
        self.affected_readings: list[Reading] = []
        self.other_sources: dict[str, HashSet] = defaultdict(HashSet)
        """The erased inputs that each other recipe has from a source that may still hold them."""
        self._erased_inputs: dict[tuple[str, str], HashSet] = {}
        """By recipe and digest, for each reading whose rows are all known."""
        self._check_readings()
        self.affected_models: list[Model] = []
        if self.erased.total:
            self._check_models_from_other_stores()
            trained = list(filter(self._is_affected, self.models))
            self.affected_models = self._with_descendants(trained)
        self.affected_runs = self._affected_runs()

    def affected_recipes(self) -> set[str]:
        """The recipes whose stored results must each be shown to be free of the erased rows."""
        of_models = {name for model in self.affected_models for name in model.recipes}
        recipes = of_models | {reading.recipe for reading in self.affected_readings}
        # A run that built on such a model may have left a tokenizer or a checkpoint, and no model.
        digests = {digest for model in self.affected_models for digest in model.digests}
        for request in self.requests:
            manifest = self.manifests.get(request.artifact)
            if manifest and digests.intersection(input_digests(manifest)):
                recipes.add(request.recipe)
        for run in self.runs:
            if any(parent.rpartition("@")[0] in of_models for parent in parents_of(run)):
                recipes.add(run.recipe)
        return recipes

    def _check_readings(self) -> None:
        by_shard: dict[str, np.ndarray | None] = {}
        with_erased_rows = set()
        for reading in self.readings:
            if reading.recipe != self.name and not self.erased.total:
                continue
            inputs, complete = [], True
            for shard, digest in reading.shards.items():
                record = reading.hashes_record(shard)
                if by_shard.get(record) is None:
                    by_shard[record] = self._erased_inputs_in(reading, shard)
                if (found := by_shard[record]) is None:
                    complete = False
                elif len(found):
                    inputs.append(found)
                    with_erased_rows.add(digest)
                else:
                    self.clean_shards.add(digest)
            if inputs and (reading.recipe, reading.corpus) not in self.shared.corpora:
                self._add_other_source(reading.recipe, inputs)
            elif inputs or complete:
                self._erased_inputs[reading.recipe, reading.digest] = HashSet(inputs)
                if inputs:
                    self.affected_readings.append(reading)
        # One recipe's record of a shard may lack rows that only it has erased so far.
        self.clean_shards -= with_erased_rows

    def _erased_inputs_in(self, reading: Reading, shard: str) -> np.ndarray | None:
        """None if the shard is gone without a record."""
        hashes = self.hashes.of_shard(reading, shard)
        return None if hashes is None else hashes[self.erased.among(hashes), 1]

    def _check_models_from_other_stores(self) -> None:
        """Others may share MLflow, and a common text alone does not show that it was our row."""
        known = {self.name, *(reading.recipe for reading in self.readings)}
        for model in self.models:
            parents = (parent for run in model.runs for parent in parents_of(run))
            if model.recipes & known or any("@" in parent for parent in parents):
                continue
            trained_on = model.trained_on(self.store)
            if len(found := trained_on[self.erased.inputs.has(trained_on)]):
                for recipe in model.recipes:
                    self._add_other_source(recipe, [found])

    def _add_other_source(self, recipe: str, inputs: list[np.ndarray]) -> None:
        self.other_sources[recipe] = HashSet([self.other_sources[recipe].values, *inputs])

    def _erased_inputs_of(self, run: TrackedRun) -> HashSet:
        found = (self._erased_inputs.get((run.recipe, digest)) for digest in run.readings)
        return HashSet(each.values for each in found if each)

    def _is_affected(self, model: Model) -> bool:
        """Whether it was trained on an erased row. `_descends` finds the other affected models."""
        trained_on = HashSet([model.trained_on(self.store)])
        deleted = self.erased.inputs.values[trained_on.has(self.erased.inputs.values)]
        if len(deleted) and len(self._from_other_sources(model).missing(deleted)):
            return True
        # If a row's target was edited, its input is still in the source, and in clean models too.
        by_run = [self._erased_inputs_of(run) for run in model.runs]
        # Without a run, nothing says what the model's rows were read from.
        suspects = by_run or [
            inputs for (name, _), inputs in self._erased_inputs.items() if name in model.recipes
        ]
        if any(trained_on.has(inputs.values).any() for inputs in suspects):
            return True
        # Any document that a run has read may have been mined as a negative.
        if model.has_mined_negatives and (all(by_run) if by_run else any(suspects)):
            return True
        # `trained_on` tells nothing if only the tokenizer was trained, or if a plug-in task has
        # inputs of its own. Such a model stays once a run without the rows has given it again.
        return bool(by_run) and all(by_run) and not self._knows_rows_of(model.runs[0], trained_on)

    def _from_other_sources(self, model: Model) -> HashSet:
        """The erased inputs that the model, or one that it builds on, may have from elsewhere."""
        ancestors = [model]
        for each in ancestors:  # The list grows, so grandparents are reached too.
            ancestors += [m for m in self.models if m not in ancestors and each.sources & m.digests]
        recipes = {recipe for each in ancestors for recipe in each.recipes}
        return HashSet(
            inputs.values for recipe, inputs in self.other_sources.items() if recipe in recipes
        )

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
        """A model that builds on another also inherits its `trained_on`."""
        if not model.sources & parent.digests:
            return False
        trained_on = HashSet([model.trained_on(self.store)])
        return bool(trained_on.has(parent.trained_on(self.store)).all())

    def _affected_runs(self) -> list[TrackedRun]:
        # An earlier erasure has left a run only the files of the models that were clean then.
        runs = [run for run in self.runs if ERASED not in run.tags]
        affected = [run for run in self.runs if self._has_affected_model(run)]
        affected += [run for run in runs if run not in affected and self._may_show_a_row(run)]
        # A sweep's own run has no data, but its table has the errors of its variants.
        sweeps = {run.tags.get(run_page.SWEEP) for run in affected}
        return affected + [run for run in runs if run.id in sweeps and run not in affected]

    def _has_affected_model(self, run: TrackedRun) -> bool:
        return any(
            made_model(run, model)
            or run.tags.get("digest.base") in model.digests
            or any(each.version.run_id == run.id for each in model.versions)
            for model in self.affected_models
        )

    def _may_show_a_row(self, run: TrackedRun) -> bool:
        if self._erased_inputs_of(run):
            return True
        if run.recipe != self.name:
            return False
        if "digest.transform" not in run.tags and not run.finished:
            return True  # Its error may quote a row that was never stored.
        if "digest.transform" in run.tags and not run.readings:
            return True
        return any((self.name, digest) not in self._erased_inputs for digest in run.readings)
