"""A recipe with its globs and its models pinned for one run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.card import is_export
from corpusmill.corpora.parts import Part, resolve
from corpusmill.errors import InputError
from corpusmill.recipe import Recipe
from corpusmill.steps.base_model import PinnedBase
from corpusmill.steps.inheriting import inherit
from corpusmill.store import Store

logger = logging.getLogger(__name__)


class Job(BaseModel, frozen=True):
    """Plain JSON, so that it can travel to a worker."""

    recipe: Recipe
    """With the transforms and settings that an exported base or teacher brings along."""
    parts: dict[str, dict[str, list[Part]]]
    """The files of each split of each corpus."""
    base: PinnedBase | None = None
    teacher: PinnedBase | None = None
    force: tuple[str, ...] = ()
    """The steps to compute even if the store has them."""
    store_folder: Path | None = None
    """A store of this job's own, in place of the environment's."""

    @property
    def store(self) -> Store:
        return Store(self.store_folder) if self.store_folder else Store.from_environment()

    @classmethod
    def resolve(cls, recipe: Recipe, *, force: Sequence[str] = (), with_base: bool = True) -> Self:
        parts: dict[str, dict[str, list[Part]]] = {name: {} for name in recipe.data}
        pinned: dict[str, Any] = {}
        faults = []
        for name, corpus in recipe.data.items():
            for split_name, split in corpus.splits.items():
                try:
                    parts[name][split_name] = resolve(split, corpus)
                except InputError as fault:
                    faults.append(f"data.{name}.{split_name}: {fault}")
        for key, model in _named_models(recipe).items() if with_base else ():
            try:
                pinned[key] = PinnedBase.resolve(model, Store.from_environment())
            except InputError as fault:
                faults.append(str(fault).replace("model.base:", f"model.{key}:"))
        if faults:
            raise InputError("\n".join(faults))
        recipe = inherit(
            recipe, pinned.get("base") or _base_if_export(recipe), pinned.get("teacher")
        )
        return cls(recipe=recipe, parts=parts, force=tuple(force), **pinned)


def _base_if_export(recipe: Recipe) -> PinnedBase | None:
    """For a job that needs no model, but must prepare its rows as a run would."""
    base = recipe.model and recipe.model.base
    if not base or not (is_export(Path(base)) or "@" in base):
        return None
    try:
        return PinnedBase.resolve(base, Store.from_environment())
    except InputError as fault:
        logger.warning("These rows lack any transforms that %s has: %s", base, fault)
        return None


def _named_models(recipe: Recipe) -> dict[str, str]:
    model = recipe.model
    names = {
        "base": model and model.base,
        "teacher": model and recipe.train and model.teacher and model.teacher.base,
    }
    return {key: name for key, name in names.items() if isinstance(name, str)}
