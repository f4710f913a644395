"""A recipe with its globs and its models pinned for one run."""

from pathlib import Path

from pydantic import BaseModel

from corpusmill.corpora.sources import DataSource
from corpusmill.recipe import Recipe
from corpusmill.recipe.champion import Champion
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.store import Store


class Job(BaseModel, frozen=True):
    """Serialises to plain JSON, so that it can be sent to a worker."""

    recipe: Recipe
    """Includes the transforms and settings inherited from an exported base or teacher."""
    parts: dict[str, dict[str, list[DataSource]]]
    """The files of each split of each corpus."""
    base: PinnedBase | None = None
    teacher: PinnedBase | None = None
    pass_models: dict[str, PinnedBase] = {}
    """The models that corpus passes run, by the name that the recipe gives them."""
    champion: Champion | None = None
    """The version that had the alias `train.warm_start` when the run began."""
    force: tuple[str, ...] = ()
    """The steps to compute even if the store has them."""
    store_folder: Path | None = None
    """A store of this job's own, in place of the environment's."""

    @property
    def store(self) -> Store:
        return Store(self.store_folder) if self.store_folder else Store.from_environment()
