"""A recipe with its globs and its base model pinned for one run."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from corpusmill.corpora import Part, resolve
from corpusmill.errors import InputError
from corpusmill.recipe import Recipe
from corpusmill.steps.base_model import PinnedBase
from corpusmill.store import Store


class Job(BaseModel, frozen=True):
    """Plain JSON, so that it can travel to a worker."""

    recipe: Recipe
    parts: dict[str, dict[str, list[Part]]]
    """The files of each split of each corpus."""
    base: PinnedBase | None = None
    force: tuple[str, ...] = ()
    """The steps to compute even if the store has them."""

    @property
    def store(self) -> Store:
        return Store.from_environment()

    @classmethod
    def resolve(cls, recipe: Recipe, *, force: Sequence[str] = (), with_base: bool = True) -> Self:
        parts: dict[str, dict[str, list[Part]]] = {name: {} for name in recipe.data}
        base = None
        faults = []
        for name, corpus in recipe.data.items():
            for split_name, split in corpus.splits.items():
                try:
                    parts[name][split_name] = resolve(split, corpus)
                except InputError as fault:
                    faults.append(f"data.{name}.{split_name}: {fault}")
        if with_base and recipe.model and recipe.model.base:
            try:
                base = PinnedBase.resolve(recipe.model.base, Store.from_environment())
            except InputError as fault:
                faults.append(str(fault))
        if faults:
            raise InputError("\n".join(faults))
        return cls(recipe=recipe, parts=parts, base=base, force=tuple(force))
