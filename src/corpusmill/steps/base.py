"""What every cached step has in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path

from corpusmill.recipe.job import Job
from corpusmill.steps import gc_history
from corpusmill.store import Artifact, Key
from corpusmill.store.store import Build
from corpusmill.utils.digests import FileWatch

Inputs = Mapping[str, Artifact]
"""The artifacts of the steps in `needs`, by step name."""


class Step(ABC):
    """A function from input artifacts and settings to one immutable folder."""

    kind: str
    needs: tuple[str, ...] = ()
    """The names of the steps whose artifacts this one reads."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.recipe = job.recipe
        self._cached_names: set[str] = set()
        self._request: gc_history.Request | None = None
        self._watch = FileWatch()

    @property
    def name(self) -> str:
        return self.kind

    @abstractmethod
    def key(self, inputs: Inputs) -> Key:
        """The cache key. `plan` calls this too, so it reads no data and imports nothing slow."""

    @abstractmethod
    def build(self, folder: Path, inputs: Inputs) -> None:
        """Fill the empty `folder`, deterministically: later steps stay cached if it is the same."""

    def files(self) -> list[Path]:
        """The user's files that `build` reads. If one changes meanwhile, nothing is stored."""
        return []

    def check(self, output: Artifact) -> None:
        """Warn, or raise InputError, about what the output reports.

        Runs on cached output too, so limits stay out of keys and changing one costs nothing.
        """

    def run(self, inputs: Inputs) -> tuple[Artifact, bool]:
        """The step's artifact, and whether it had to be computed."""
        store = self.job.store
        with store.in_use(self.recipe.name, linger=True):
            for artifact in inputs.values():
                store.backend.mark_in_use(artifact.name)
            self._watch = FileWatch(self.files())
            key = self.key(inputs)
            self._request = gc_history.Request.of(self.recipe, self.name, key)
            gc_history.record(store, self._request)
            self._cached_names.clear()
            output, computed = store.ensure(
                key,
                self._watched(lambda folder: self.build(folder, inputs)),
                force=self.forced,
                sub_artifacts=self._cached_names,
            )
            store.write_note("last key", self.recipe.name, self.name, value=key.record())
        return output, computed

    @property
    def forced(self) -> bool:
        return self.kind in self.job.force

    def cached(self, key: Key, build: Build) -> Artifact:
        """Find or build a costly sub-artifact, which gc keeps even if the step then fails."""
        self._cached_names.add(key.name)
        self.keep_if_interrupted([key])
        return self.job.store.ensure(key, self._watched(build), force=self.forced)[0]

    def keep_if_interrupted(self, keys: Collection[Key]) -> None:
        """Have gc keep these sub-artifacts, even if the step does not finish."""
        if self._request:
            self._request.shares.extend(key.name for key in keys)
            gc_history.record(self.job.store, self._request)

    def cached_shard(self, key: Key, build: Build, children: Collection[str] = ()) -> Artifact:
        """Find or build one of many small sub-artifacts. `children` names its own sub-artifacts."""
        self._cached_names.add(key.name)
        return self.job.store.ensure_sub_artifact(
            key, self._watched(build), force=self.forced, sub_artifacts=children
        )

    def _watched(self, build: Build) -> Build:
        def watched(folder: Path) -> None:
            try:
                build(folder)
            finally:
                # Also after an error, whose real cause may be a file that was being written.
                self._watch.check()

        return watched
