"""The `doctor` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corpusmill.cli.options import AsJson, Overrides
from corpusmill.cli.terminal import print_json, results
from corpusmill.cli.usage import Command
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

if TYPE_CHECKING:
    from corpusmill.deployments.diagnosis import Finding
    from corpusmill.recipe import Recipe
    from corpusmill.steps.estimate import Need

app = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}


@app.command(cls=Command)
def doctor(
    recipe_file: Annotated[
        Path | None, typer.Argument(metavar="RECIPE", help="A YAML recipe.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check devices, driver, extras, servers and store.

    With a recipe, also estimate the memory and disk that each step will need here.
    """
    from corpusmill.recipe import load_recipe

    if overrides and not recipe_file:
        raise InputError("--set changes a recipe. Name one, as in `corpusmill doctor recipe.yaml`.")
    recipe = load_recipe(recipe_file, overrides or ()) if recipe_file else None
    from corpusmill.deployments.diagnosis import check_machine

    findings = check_machine()
    needs: list[Need] = []
    # Pinning a recipe's models needs the store.
    if recipe and all(each.state == "ok" for each in findings if each.check == "store"):
        needs, about_recipe = _estimate(recipe)
        findings += about_recipe
    is_ok = all(finding.state != "problem" for finding in findings)
    if as_json:
        checks, steps = [each._asdict() for each in findings], [each._asdict() for each in needs]
        print_json({"ok": is_ok, "checks": checks, "steps": steps})
    else:
        _show(findings, needs)
    raise typer.Exit(0 if is_ok else 1)


def _estimate(recipe: "Recipe") -> tuple[list["Need"], list["Finding"]]:
    import torch

    from corpusmill.deployments.diagnosis import Finding, check_needs
    from corpusmill.models.devices import choose_device
    from corpusmill.steps.convertible import check_extras
    from corpusmill.steps.estimate import data_needs, model_needs
    from corpusmill.steps.resolve import resolve_job
    from corpusmill.training.footprint import UnknownModelError

    try:
        job = resolve_job(recipe, store_rows=False)
        check_extras(job)
        needs = data_needs(job)
        if recipe.model:
            needs += model_needs(job, torch.device(choose_device()))
    except UnknownModelError as error:
        return needs, [Finding("recipe", "warning", str(error))]
    except (InputError, RunError, OSError) as error:
        return [], [Finding("recipe", "problem", redact(str(error)))]
    return needs, check_needs(needs, job.store)


def _show(findings: Sequence["Finding"], needs: Sequence["Need"]) -> None:
    from rich.filesize import decimal
    from rich.text import Text

    from corpusmill.cli.tables import table

    rows = ((each.check, Text(each.state, _STYLES[each.state]), each.detail) for each in findings)
    results.print(table(["Check", "State", "Detail"], rows))
    if needs:
        sizes = ([step, *(decimal(n) if n else "" for n in amounts)] for step, *amounts in needs)
        results.print("", table(["Step", "Memory", "GPU memory", "Disk"], sizes, numbers_from=1))
