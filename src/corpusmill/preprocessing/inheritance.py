"""Completes a recipe with the transforms and settings of an exported base or teacher model.

A model that corpusmill exported expects its input in the form that it was trained on.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from corpusmill.config.languages import Languages
from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe import Recipe
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.transforms.base import Transform, TransformEntry, is_built_in, name_of
from corpusmill.transforms.inherited import Inherited, KeepForTeacher
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_Lists = dict[str, list[TransformEntry]]


class _Listed(NamedTuple):
    """A transform, and its entry in a recipe's list."""

    entry: TransformEntry
    transform: Transform


class _Export:
    def __init__(self, pinned: PinnedBase, key: str) -> None:
        self.folder = pinned.config_folder()
        self.config = ExportConfig.read(self.folder)
        self.label = f"model.{key}: {pinned.location}"
        self._place = pinned.stored or pinned.location

    def listed(self, corpus: str) -> list[_Listed]:
        saved = self.config.corpora[corpus].transforms
        loaded = self.config.pipe(corpus, self.folder).transforms
        return [_Listed(self._entry(s, each), each) for s, each in zip(saved, loaded, strict=True)]

    def corpora_like(self, recipe: Recipe, corpus: str) -> list[str]:
        """The export's corpora that match `corpus`: by name, else by languages and transforms."""
        corpora = self.config.corpora
        if corpus in corpora:
            return [corpus]
        languages, own = recipe.data[corpus].languages, _fingerprint(*_listed(recipe, corpus))
        names = [n for n in corpora if languages and corpora[n].languages == languages]
        names = names or list(corpora)
        repeated = [n for n in names if own and _fingerprint(*self.listed(n)) == own]
        return repeated or names

    def ambiguity(self, corpus: str, what: str, hint: str = "") -> InputError:
        names = ", ".join(sorted(self.config.corpora))
        return InputError(
            f"{self.label} has corpora that differ in their {what}, and data.{corpus} is none of "
            f"them. Give it the name of the one that it is like ({names}){hint}."
        )

    def _entry(self, saved: dict[str, Any], loaded: Transform) -> TransformEntry:
        if not is_built_in(loaded) or loaded.files() or loaded.splits_words:
            return Inherited(saved=saved, export=self._place).entry()
        return loaded.entry()


def inherit(recipe: Recipe, base: PinnedBase | None, teacher: PinnedBase | None) -> Recipe:
    """Return the completed recipe. Its own settings take precedence, and this is idempotent."""
    if base and base.card_digest:
        recipe = _with_base(recipe, _Export(base, "base"))
    if teacher and teacher.card_digest:
        recipe = _with_teacher(recipe, _Export(teacher, "teacher"))
    return recipe


def _with_base(recipe: Recipe, base: _Export) -> Recipe:
    shared, lists = _split_lists(recipe, {n: _transforms_for(recipe, n, base) for n in recipe.data})
    same_task, data = base.config.task == recipe.task, {}
    for name, corpus in recipe.data.items():
        languages = corpus.languages or (_languages_for(recipe, name, base) if same_task else None)
        data[name] = corpus.model_copy(update={"transforms": lists[name], "languages": languages})
    is_alike = same_task or {base.config.task, recipe.task} == {"causal-lm", "preference"}
    settings = _inherited_settings(recipe, base.config) if is_alike else {}
    recipe = recipe.model_copy(update={"data": data, "transforms": shared, **settings})
    for name in recipe.data:
        if errors := recipe.pipe(name).errors(recipe.objective.roles.allowed):
            raise InputError(f"{base.label} brings its own transforms. {errors[0]}")
    return recipe


def _transforms_for(recipe: Recipe, corpus: str, base: _Export) -> list[TransformEntry]:
    first, *others = (
        _merged(_listed(recipe, corpus), _usable(base.listed(name), recipe, base), base)
        for name in base.corpora_like(recipe, corpus)
    )
    if any(_fingerprint(*other) != _fingerprint(*first) for other in others):
        raise base.ambiguity(corpus, "transforms", ", or list that one's transforms under it")
    splits = any(item.transform.splits_words for item in first)
    if splits and recipe.tokenizer.mode != "keep" and recipe.tokenizer.type != "word":
        raise InputError(
            f"{base.label} has a transform that splits words into pieces, which must not be split "
            "again. Remove `tokenizer`, or use `tokenizer: {mode: replace, type: word}`."
        )
    return [item.entry for item in first]


def _usable(items: list[_Listed], recipe: Recipe, base: _Export) -> list[_Listed]:
    """A base from another task may have transforms that would break this task's rows."""
    if base.config.task == recipe.task:
        return items
    usable = []
    for item in items:
        if errors := item.transform.usage_errors(recipe.objective.roles.allowed, []):
            name, why = name_of(item.transform), errors[0].partition(". ")[0]
            logger.warning("%s is used without its transform '%s': it %s.", base.label, name, why)
        else:
            usable.append(item)
    return usable


def _merged(own: Sequence[_Listed], theirs: Sequence[_Listed], base: _Export) -> list[_Listed]:
    """The recipe's list, with each transform of the export that it does not name itself.

    An inherited one runs as late as the export's order allows, so that the model gets its text in
    the form that it knows, but before noise and word splitting, which work on the final text.
    """
    places = _positions(own, theirs)
    repeated = [place for place in places if place is not None]
    missing = [item for item, place in zip(theirs, places, strict=True) if place is None]
    splitters = sum(any(each.transform.splits_words for each in items) for items in (own, missing))
    if repeated != sorted(repeated) or splitters > 1:
        names = ", ".join(name_of(item.transform) for item in theirs)
        raise InputError(
            f"{base.label} has the transforms {names}, in this order, and the recipe's conflict "
            "with them. List them in that order, or leave them out: they apply by themselves."
        )
    for item, place in zip(theirs, places, strict=True):
        if place is not None and _fingerprint(item) != _fingerprint(own[place]):
            name = name_of(item.transform)
            logger.warning("%s has another '%s'. The recipe's takes its place.", base.label, name)
    late = (n for n, e in enumerate(own) if e.transform.is_random or e.transform.splits_words)
    last = next(late, len(own))
    before: list[list[_Listed]] = [[] for _ in range(len(own) + 1)]
    for number, (item, place) in enumerate(zip(theirs, places, strict=True)):
        if place is None:
            earliest = max((p + 1 for p in places[:number] if p is not None), default=0)
            latest = min((p for p in places[number:] if p is not None), default=len(own))
            before[max(earliest, min(latest, last))].append(item)
    return [item for n, added in enumerate(before) for item in (*added, *own[n : n + 1])]


def _positions(own: Sequence[_Listed], theirs: Sequence[_Listed]) -> list[int | None]:
    """The index in `own` of each of `theirs`, matched by equal options first, then by class."""
    places: list[int | None] = [None] * len(theirs)
    free = [place for place, item in enumerate(own) if item.transform.at_inference]
    for identity in (_fingerprint, _class_of):
        for number, item in enumerate(theirs):
            matches = [place for place in free if identity(own[place]) == identity(item)]
            if places[number] is None and matches:
                places[number] = matches[0]
                free.remove(matches[0])
    return places


def _class_of(item: _Listed) -> tuple[str, bool]:
    """The class without its module, because an export's plug-in is loaded under another name."""
    return type(item.transform).__name__, is_built_in(item.transform)


def _split_lists(recipe: Recipe, lists: _Lists) -> tuple[list[TransformEntry], _Lists]:
    """Split the corpora's whole lists into the recipe's shared transforms and each one's own."""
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
    rest = {
        name: [entry for entry in tail if not _is_dedupe(entry)] for name, tail in tails.items()
    }
    return list(filter(_is_dedupe, first)), {n: heads[n] + rest[n] for n in lists}


def _is_dedupe(entry: TransformEntry) -> bool:
    return "dedupe" in entry if isinstance(entry, dict) else entry == "dedupe"


def _inherited_settings(recipe: Recipe, config: ExportConfig) -> dict[str, Any]:
    """The sections `model` and `evaluate`, with inherited lengths and generation settings."""
    assert recipe.model is not None
    max_length = recipe.model.max_length or config.max_length
    stride = config.task_config.get("stride")
    if recipe.model.stride is not None or (max_length and (stride or 0) >= max_length):
        stride = recipe.model.stride
    generation = {
        name: getattr(recipe.evaluate, name) or config.task_config.get("answering", {}).get(name)
        for name in ("beams", "max_new_tokens")
    }
    return {
        "model": recipe.model.model_copy(update={"max_length": max_length, "stride": stride}),
        "evaluate": recipe.evaluate.model_copy(update=generation),
    }


def _languages_for(recipe: Recipe, corpus: str, base: _Export) -> Languages | None:
    first, *others = (base.config.corpora[n].languages for n in base.corpora_like(recipe, corpus))
    if any(other != first for other in others):
        raise base.ambiguity(corpus, "languages", ", or give it `languages`")
    return first


def _with_teacher(recipe: Recipe, teacher: _Export) -> Recipe:
    data = dict(recipe.data)
    for name, corpus in recipe.data.items():
        own = _listed(recipe, name)
        if not corpus.train or any(isinstance(item.transform, KeepForTeacher) for item in own):
            continue
        alike = teacher.corpora_like(recipe, name)
        first, *others = (_fingerprint(*teacher.listed(each)) for each in alike)
        if any(other != first for other in others):
            raise teacher.ambiguity(name, "transforms")
        if first != _fingerprint(*own):
            entries = [KeepForTeacher(corpus=alike[0]).entry(), *corpus.transforms]
            data[name] = corpus.model_copy(update={"transforms": entries})
    return recipe.model_copy(update={"data": data})


def _listed(recipe: Recipe, corpus: str) -> list[_Listed]:
    entries = [*recipe.data[corpus].transforms, *recipe.transforms]
    return list(map(_Listed, entries, recipe.pipe(corpus).transforms))


def _fingerprint(*items: _Listed) -> list[dict[str, Any]]:
    """What these transforms do to a model's input, in a form that can be compared."""
    return Pipe([item.transform for item in items], "").for_inference().fingerprint("fixed")
