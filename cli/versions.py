"""`promote` and `sweep`."""

from typing import Annotated

import typer

from corpusmill.cli.options import AsJson, Overrides, RecipeFile
from corpusmill.cli.terminal import flow_at_work, print_json, results

app = typer.Typer()


@app.command()
def promote(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The recipe's name.")],
    version: Annotated[
        int, typer.Argument(metavar="VERSION", min=1, max=2**31 - 1, help="The version's number.")
    ],
    alias: Annotated[str, typer.Option(metavar="NAME", help="The alias to move.")] = "champion",
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why; kept in MLflow.")] = None,
) -> None:
    """Move an alias by hand, as in a rollback."""
    from corpusmill.tracking.by_hand import promote_by_hand

    before = promote_by_hand(name, version, alias, reason)
    if before == version:
        results.print(f"Version {version} is already {name}@{alias}.", soft_wrap=True)
        return
    then = "No version had that alias."
    if before:
        then = f"No run will give the alias back to version {before}; only `promote` can."
    results.print(f"Version {version} is now {name}@{alias}. {then}", soft_wrap=True)


@app.command()
def sweep(
    recipe_file: RecipeFile,
    vary: Annotated[
        list[str],
        typer.Option(metavar="KEY=V1,V2", help="Values to try, as in train.epochs=2,4."),
    ],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train variants and rank them on validation data."""
    from corpusmill.cli.tables import show_sweep
    from corpusmill.flows import prefect_server
    from corpusmill.steps.variants import load_variants

    variants = load_variants(recipe_file, vary, overrides or ())
    command = ["corpusmill", "run", str(recipe_file)]
    command += [word for override in overrides or () for word in ("--set", override)]
    with flow_at_work(), prefect_server():
        from corpusmill.flows.sweep import sweep as run_sweep

        outcome = run_sweep(variants, command)
    if as_json:
        print_json(outcome)
    else:
        show_sweep(outcome)
