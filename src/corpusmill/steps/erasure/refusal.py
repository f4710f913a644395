"""Refuses an erasure that would take a live model away, and says how to replace that model."""

import shlex
from collections.abc import Sequence

from corpusmill.recipe import Recipe
from corpusmill.steps.erasure.plan import Plan
from corpusmill.tracking.alias_history import alias_option
from corpusmill.tracking.erasure import RegisteredVersion


def live_versions(plan: Plan, versions: Sequence[RegisteredVersion]) -> list[RegisteredVersion]:
    """The versions that the plan erases, and that have an alias."""
    return [each for each in versions if each.aliases and _is_erased(plan, each)]


def refusal(
    plan: Plan, versions: Sequence[RegisteredVersion], recipe: Recipe, arguments: Sequence[str]
) -> str | None:
    """The message, if an alias is in the way. `arguments` are the recipe's file and overrides."""
    live = sorted(live_versions(plan, versions), key=lambda each: each.name != recipe.name)
    if not live:
        return None
    lines = [
        f"{each.name}@{alias} is version {each.version.number}, which was trained on an erased row."
        for each in live
        for alias in each.aliases
    ]
    lines.append(
        "Nothing was removed. Replace it with a model that never saw these rows. The gate may find "
        "no gain in that model, so promote it by hand, under the number that its run reports:"
    )
    for name in dict.fromkeys(each.name for each in live):
        own = [each for each in versions if each.name == name]
        newest = own[-1]
        number = newest.version.number
        if _is_erased(plan, newest) or newest.version.erased:
            number += 1
            lines.append(f"  {_cold_run(name, recipe, arguments)}")
        lines += [
            f"  corpusmill promote {name} {number}{alias_option(alias)}"
            for each in live
            if each.name == name
            for alias in each.aliases
        ]
    lines.append(f"  {shlex.join(['corpusmill', 'forget', *arguments])}")
    lines.append("An alias that nothing uses any more can be deleted in MLflow instead.")
    for key, parent in _parents(recipe).items():
        if any(name == parent.rpartition("@")[0] for name, _ in plan.versions):
            lines.append(f"{key} is {parent}, which must not be a version that saw these rows.")
    return "\n".join(lines)


def _parents(recipe: Recipe) -> dict[str, str]:
    """The base and the teacher by their key. A new model inherits what those have learnt."""
    if recipe.model is None:
        return {}
    teacher = recipe.model.teacher
    return {"model.base": recipe.model.base or "", "model.teacher": teacher.base if teacher else ""}


def _cold_run(name: str, recipe: Recipe, arguments: Sequence[str]) -> str:
    cold = ["--set", "train.warm_start=null"]
    if name != recipe.name:
        return f"corpusmill run RECIPE_OF_{name} {' '.join(cold)}"
    is_warm = recipe.train and recipe.train.warm_start
    return shlex.join(["corpusmill", "run", *arguments, *(cold if is_warm else [])])


def _is_erased(plan: Plan, version: RegisteredVersion) -> bool:
    return (version.name, version.version.number) in plan.versions
