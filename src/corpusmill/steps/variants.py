"""The variants of a sweep: one recipe for each combination of `--vary` values, checked up front."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml.error import YAMLError

from corpusmill.recipe import Recipe, load_recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.limits import check_yaml
from corpusmill.steps.champion_pinning import warm_start_alias
from corpusmill.steps.resolve import resolve_job, same_rows_as
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import redact

_MAX_VARIANTS = 100


class Variant(NamedTuple):
    values: dict[str, str]
    """By dotted key, as they were written."""
    job: Job
    implied: Sequence[str] = ()
    """Overrides that the sweep has added, and that a run needs to get the same model."""

    @property
    def overrides(self) -> list[str]:
        return [*(f"{key}={value}" for key, value in self.values.items()), *self.implied]

    @property
    def label(self) -> str:
        return redact(" ".join(f"{key}={value}" for key, value in self.values.items()))


def load_variants(path: Path, varied: Sequence[str], overrides: Sequence[str]) -> list[Variant]:
    """Every combination of the values. Each of `varied` is `dotted.key=value,value...`."""
    axes = dict(map(_axis, varied))
    if len(axes) < len(varied):
        raise InputError("--vary names one key twice. Give all its values at once, as in seed=1,2.")
    if (count := math.prod(map(len, axes.values()))) > _MAX_VARIANTS:
        raise InputError(
            f"These values make {count:,} variants, and a sweep takes {_MAX_VARIANTS}. Vary less."
        )
    variants: list[Variant] = []
    errors: dict[str, str] = {}
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        own = [f"{key}={value}" for key, value in values.items()]
        try:
            recipe = load_recipe(path, [*overrides, *own])
            _require_validation(recipe)
            implied = []
            # Variants like the champion would have its head start, and the others would not.
            if warm_start_alias(recipe) and "warm_start" not in " ".join([*overrides, *own]):
                implied = ["train.warm_start=null"]
                recipe = load_recipe(path, [*overrides, *own, *implied])
            with same_rows_as(variant.job for variant in variants):
                variants.append(Variant(values, resolve_job(recipe), implied))
        except InputError as error:
            errors.setdefault(str(error), f"With {' '.join(own)}: {error}")
    if errors:
        raise InputError("\n".join(errors.values()))
    recipes = (variant.job.recipe for variant in variants)
    if len({(r.name, r.task, r.labels.kind, r.evaluate.metric) for r in recipes}) > 1:
        raise InputError(
            "The variants must agree in name, task, labels.kind and evaluate.metric, or their "
            "scores could not be compared. Use --set for those."
        )
    if any(v.job.recipe.labels.map != variants[0].job.recipe.labels.map for v in variants):
        raise InputError(
            "The variants must agree in labels.map, or they would be scored on different "
            "classes. Use --set for it."
        )
    return variants


def _axis(option: str) -> tuple[str, list[str]]:
    key, _, text = option.partition("=")
    # Parsed as a YAML list, so that a comma inside brackets or quotes does not split a value.
    listed = f"[{text}]"
    try:
        nodes = check_yaml(listed, f"--vary {key}").value
    except YAMLError:
        nodes = []
    if not (key and nodes):
        raise InputError(
            f"--vary {option}: write it as key=value,value in YAML, such as train.epochs=2,4."
        )
    values = (listed[node.start_mark.index : node.end_mark.index].strip() for node in nodes)
    return key, list(dict.fromkeys(values))


def _require_validation(recipe: Recipe) -> None:
    if recipe.model is None:
        raise InputError("model: A sweep compares models, and the recipe has none. Add one.")
    holds_out = any("valid" in recipe.held_out_fractions(name) for name in recipe.data)
    if not (recipe.has_split("valid") or holds_out):
        raise InputError(
            "holdout: A sweep ranks on validation rows, and there are none. "
            "Give a corpus `valid` files, or set `holdout.valid`."
        )
