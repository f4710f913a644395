"""A recipe completed with what its exported base and teacher bring along."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from corpusmill.config.languages import Languages
from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe import Recipe
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.transforms.base import Transform, TransformEntry, name_of
from corpusmill.transforms.inherited import Inherited, KeepForTeacher
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_Lists = dict[str, list[TransformEntry]]


class _Unit(NamedTuple):
    entry: TransformEntry
    transform: Transform


class _Export:
    def __init__(self, pinned: PinnedBase, key: str) -> None:
        self.folder = pinned.config_folder()
        self.card = ExportConfig.read(self.folder)
        self.named = f"model.{key}: {pinned.location}"
        self._place = pinned.stored or pinned.location

    def units(self, corpus: str) -> list[_Unit]:
        saved = self.card.corpora[corpus].transforms
        loaded = self.card.pipe(corpus, self.folder).transforms
        return [_Unit(self._entry(s, each), each) for s, each in zip(saved, loaded, strict=True)]

    def corpora_like(self, recipe: Recipe, corpus: str) -> list[str]:
        """Those of the export's corpora that the recipe's could be a continuation of."""
        corpora = self.card.corpora
        if corpus in corpora:
            return [corpus]
        languages, own = recipe.data[corpus].languages, _shipped(recipe.pipe(corpus).transforms)
        names = [n for n in corpora if languages and corpora[n].languages == languages]
        names = names or list(corpora)
        repeated = [n for n in names if own and _shipped(_transforms(self.units(n))) == own]
        return repeated or names

    def ambiguity(self, corpus: str, what: str, hint: str = "") -> InputError:
        names = ", ".join(sorted(self.card.corpora))
        return InputError(
            f"{self.named} has corpora that differ in their {what}, and data.{corpus} is none of "
            f"them. Give it the name of the one that it is like ({names}){hint}."
        )

    def _entry(self, saved: dict[str, Any], loaded: Transform) -> TransformEntry:
        if not _is_built_in(loaded) or loaded.files() or loaded.splits_words:
            return Inherited(saved=saved, export=self._place).entry()
        return loaded.entry()


def inherit(recipe: Recipe, base: PinnedBase | None, teacher: PinnedBase | None) -> Recipe:
    """What the recipe states wins. Applied to its own result, this changes nothing."""
    if base and base.card_digest:
        recipe = _with_base(recipe, _Export(base, "base"))
    if teacher and teacher.card_digest:
        recipe = _with_teacher(recipe, _Export(teacher, "teacher"))
    return recipe


def _with_base(recipe: Recipe, base: _Export) -> Recipe:
    shared, lists = _divided(recipe, {n: _transforms_for(recipe, n, base) for n in recipe.data})
    same_task, data = base.card.task == recipe.task, {}
    for name, corpus in recipe.data.items():
        languages = corpus.languages or (_languages_for(recipe, name, base) if same_task else None)
        data[name] = corpus.model_copy(update={"transforms": lists[name], "languages": languages})
    settings = _lengths_and_search(recipe, base.card) if same_task else {}
    recipe = recipe.model_copy(update={"data": data, "transforms": shared, **settings})
    for name in recipe.data:
        if errors := recipe.pipe(name).errors(recipe.objective.roles.allowed):
            raise InputError(f"{base.named} brings its own transforms. {errors[0]}")
    return recipe


def _transforms_for(recipe: Recipe, corpus: str, base: _Export) -> list[TransformEntry]:
    entries = [*recipe.data[corpus].transforms, *recipe.transforms]
    own = list(map(_Unit, entries, recipe.pipe(corpus).transforms))
    first, *others = (
        _merged(own, _usable(base.units(name), recipe, base), base)
        for name in base.corpora_like(recipe, corpus)
    )
    if any(_shipped(_transforms(other)) != _shipped(_transforms(first)) for other in others):
        raise base.ambiguity(corpus, "transforms", ", or list that one's transforms under it")
    splits = any(unit.transform.splits_words for unit in first)
    if splits and recipe.tokenizer.mode != "keep" and recipe.tokenizer.type != "word":
        raise InputError(
            f"{base.named} has a transform that splits words into pieces, which must not be split "
            "again. Remove `tokenizer`, or use `tokenizer: {mode: replace, type: word}`."
        )
    return [unit.entry for unit in first]


def _usable(units: list[_Unit], recipe: Recipe, base: _Export) -> list[_Unit]:
    """A base from another task may have transforms that would break this task's rows."""
    if base.card.task == recipe.task:
        return units
    usable = []
    for unit in units:
        if errors := unit.transform.errors(recipe.objective.roles.allowed, []):
            name, why = name_of(unit.transform), errors[0].partition(". ")[0]
            logger.warning("%s is used without its transform '%s': it %s.", base.named, name, why)
        else:
            usable.append(unit)
    return usable


def _merged(own: Sequence[_Unit], theirs: Sequence[_Unit], base: _Export) -> list[_Unit]:
    """The recipe's list, with each transform of the export that it does not name itself.

    An inherited one runs as late as the export's order allows, so that the model gets its text in
    the form that it knows, but before noise and word splitting, which work on the final text.
    """
    places = _places(own, theirs)
    repeated = [place for place in places if place is not None]
    missing = [unit for unit, place in zip(theirs, places, strict=True) if place is None]
    splitters = sum(any(u.transform.splits_words for u in units) for units in (own, missing))
    if repeated != sorted(repeated) or splitters > 1:
        names = ", ".join(name_of(unit.transform) for unit in theirs)
        raise InputError(
            f"{base.named} has the transforms {names}, in this order, and the recipe's conflict "
            "with them. List them in that order, or leave them out: they apply by themselves."
        )
    for unit, place in zip(theirs, places, strict=True):
        if place is not None and _shipped([unit.transform]) != _shipped([own[place].transform]):
            name = name_of(unit.transform)
            logger.warning("%s has another '%s'. The recipe's takes its place.", base.named, name)
    late = (n for n, u in enumerate(own) if u.transform.is_random or u.transform.splits_words)
    last = next(late, len(own))
    before: list[list[_Unit]] = [[] for _ in range(len(own) + 1)]
    for number, (unit, place) in enumerate(zip(theirs, places, strict=True)):
        if place is None:
            earliest = max((p + 1 for p in places[:number] if p is not None), default=0)
            latest = min((p for p in places[number:] if p is not None), default=len(own))
            before[max(earliest, min(latest, last))].append(unit)
    return [unit for n, added in enumerate(before) for unit in (*added, *own[n : n + 1])]


def _places(own: Sequence[_Unit], theirs: Sequence[_Unit]) -> list[int | None]:
    """Where the recipe names each of the export's transforms. Equal options pair up first."""
    places: list[int | None] = [None] * len(theirs)
    free = [place for place, unit in enumerate(own) if unit.transform.at_inference]
    for identity in (lambda each: _shipped([each]), _kind):
        for number, unit in enumerate(theirs):
            alike = (p for p in free if identity(own[p].transform) == identity(unit.transform))
            if places[number] is None and (place := next(alike, None)) is not None:
                places[number] = place
                free.remove(place)
    return places


def _kind(transform: Transform) -> Any:
    """Without the module, since a shipped plug-in is loaded under another module name."""
    return type(transform).__name__, _is_built_in(transform)


def _is_built_in(transform: Transform) -> bool:
    return type(transform).__module__.startswith("corpusmill.")


def _divided(recipe: Recipe, lists: _Lists) -> tuple[list[TransformEntry], _Lists]:
    """Each corpus's whole list, as the shared transforms and each corpus's own."""
    heads, tails = {}, {}
    for name, entries in lists.items():
        own, cut = recipe.data[name].transforms, len(entries)
        if recipe.transforms:
            remaining = iter(enumerate(entries))
            for entry in (*own, recipe.transforms[0]):
                cut = next(place for place, each in remaining if each == entry)
        heads[name], tails[name] = entries[:cut], entries[cut:]
    first, *others = tails.values()
    if all(other == first for other in others):
        return first, heads
    # The corpora inherit different transforms after a shared one. Only `dedupe` must stay shared,
    # because there it looks across all corpora.
    rest = {name: [entry for entry in tail if entry != "dedupe"] for name, tail in tails.items()}
    return [entry for entry in first if entry == "dedupe"], {n: heads[n] + rest[n] for n in lists}


def _lengths_and_search(recipe: Recipe, card: ExportConfig) -> dict[str, Any]:
    """The sections `model` and `evaluate`."""
    assert recipe.model is not None
    max_length, stride = recipe.model.max_length or card.max_length, card.task_config.get("stride")
    if recipe.model.stride is not None or (max_length and (stride or 0) >= max_length):
        stride = recipe.model.stride
    search = {
        name: getattr(recipe.evaluate, name) or card.task_config.get("answering", {}).get(name)
        for name in ("beams", "max_new_tokens")
    }
    return {
        "model": recipe.model.model_copy(update={"max_length": max_length, "stride": stride}),
        "evaluate": recipe.evaluate.model_copy(update=search),
    }


def _languages_for(recipe: Recipe, corpus: str, base: _Export) -> Languages | None:
    first, *others = (base.card.corpora[n].languages for n in base.corpora_like(recipe, corpus))
    if any(other != first for other in others):
        raise base.ambiguity(corpus, "languages", ", or give it `languages`")
    return first


def _with_teacher(recipe: Recipe, teacher: _Export) -> Recipe:
    data = dict(recipe.data)
    for name, corpus in recipe.data.items():
        own = recipe.pipe(name).transforms
        if not corpus.train or any(isinstance(each, KeepForTeacher) for each in own):
            continue
        alike = teacher.corpora_like(recipe, name)
        first, *others = (_shipped(_transforms(teacher.units(each))) for each in alike)
        if any(other != first for other in others):
            raise teacher.ambiguity(name, "transforms")
        if first != _shipped(own):
            entries = [KeepForTeacher(corpus=alike[0]).entry(), *corpus.transforms]
            data[name] = corpus.model_copy(update={"transforms": entries})
    return recipe.model_copy(update={"data": data})


def _transforms(units: Sequence[_Unit]) -> list[Transform]:
    return [unit.transform for unit in units]


def _shipped(transforms: Sequence[Transform]) -> list[dict[str, Any]]:
    """What these transforms do to a model's input, in a form that can be compared."""
    return Pipe(transforms, "").shipped().fingerprint("fixed")
