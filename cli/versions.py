"""The commands about versions: `versions`, `diff`, `evaluate`, `promote` and `sweep`."""

import re
from typing import Annotated

import typer

from corpusmill.cli.file_options import Columns, CorpusName, Encoding, ReadSettings, user_file
from corpusmill.cli.options import AsJson, ModelName, Overrides, RecipeFile, RuntimeName
from corpusmill.cli.terminal import print_json, results, running_flow
from corpusmill.cli.usage import Command
from corpusmill.utils.errors import InputError

app = typer.Typer()

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The recipe's name.")]


@app.command(cls=Command)
def versions(name: _Name, as_json: AsJson = False) -> None:
    """List a model's versions, with their scores and verdicts."""
    from corpusmill.tracking.version_list import list_versions

    name = name.partition("@")[0]
    rows = list_versions(name)
    if as_json:
        print_json({"name": name, "versions": rows})
    else:
        from corpusmill.cli.history import show_versions

        show_versions(name, rows)


@app.command(cls=Command)
def diff(
    name: _Name,
    a: Annotated[str, typer.Argument(metavar="A", help="A version's number or alias.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The version to compare it with.")],
    on: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Labelled rows; by default the newer one's test rows."),
    ] = None,
    columns: Columns = None,
    corpus: CorpusName = None,
    encoding: Encoding = None,
    settings: ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Compare two versions: data, settings and answers."""
    if on is None and (columns or corpus or encoding or settings):
        raise InputError("--column, --corpus, --encoding and --set describe a file. Add --on FILE.")
    from corpusmill.api.history.diffing import diff_versions
    from corpusmill.cli.history import show_diff

    file = None if on is None else user_file(on, columns, corpus, encoding, settings)
    outcome = diff_versions(name, a, b, file)
    if as_json:
        print_json(outcome)
    else:
        show_diff(outcome)


@app.command(cls=Command)
def evaluate(
    model: ModelName,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Labelled rows, as for training.")],
    columns: Columns = None,
    corpus: CorpusName = None,
    encoding: Encoding = None,
    settings: ReadSettings = None,
    as_json: AsJson = False,
    runtime: RuntimeName = None,
) -> None:
    """Score a model on a file. Registers nothing."""
    from corpusmill.api.history.evaluating import evaluate_file
    from corpusmill.cli.history import show_evaluation

    outcome = evaluate_file(model, user_file(file, columns, corpus, encoding, settings), runtime)
    if as_json:
        print_json(outcome)
    else:
        show_evaluation(outcome)


@app.command(cls=Command)
def promote(
    name: _Name,
    version: Annotated[
        str | None,
        typer.Argument(metavar="VERSION", help="A number or alias; or write NAME@3."),
    ] = None,
    alias: Annotated[str, typer.Option(metavar="NAME", help="The alias to move.")] = "champion",
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why; kept in MLflow.")] = None,
    unpin: Annotated[
        bool, typer.Option("--unpin", help="Let the gate move the alias again.")
    ] = False,
) -> None:
    """Move an alias by hand. A rollback pins it."""
    if "@" in name and version is None:
        name, _, version = name.rpartition("@")
    if version is None and not unpin:
        raise InputError("Give the VERSION to promote, or --unpin to end a rollback's pin.")
    from corpusmill.tracking import by_hand
    from corpusmill.tracking.alias_history import unpin_command

    reference, lines = f"{name}@{alias}", []
    if version is not None:
        number = _version_number(name, version.removeprefix(f"{name}@"))
        move = by_hand.promote_by_hand(name, number, alias, reason)
        if move.version != number:
            lines.append(f"Version {number} is damaged, and {move.version} is its restored copy.")
        if move.before == move.version:
            lines.append(f"Version {move.version} is already {reference}.")
        else:
            replaced = f", in place of version {move.before}" if move.before else ""
            lines.append(f"Version {move.version} is now {reference}{replaced}.")
        if move.pinned and not unpin:
            lines.append(
                "The alias is pinned: no run moves it until you promote a newer version, or run "
                f"`{unpin_command(name, alias)}`."
            )
    if unpin:
        was_pinned = by_hand.unpin(name, alias, reason)
        state = "is no longer" if was_pinned else "was not"
        lines.append(f"{reference} {state} pinned: the gate decides at the next run.")
    results.print("\n".join(lines), soft_wrap=True)


def _version_number(name: str, version: str) -> int:
    from corpusmill.store import Store
    from corpusmill.tracking.connection import mlflow_failures
    from corpusmill.tracking.registry import ModelRegistry

    # In `promote`, digits have always meant a version, even if an alias is spelt so.
    reference = f"v{version}" if re.fullmatch("[0-9]{1,9}", version) else version
    with mlflow_failures():
        return ModelRegistry.existing(name, Store.from_environment()).named(reference).number


@app.command(cls=Command)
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
    with running_flow(), prefect_server():
        from corpusmill.flows.sweep import sweep as run_sweep

        outcome = run_sweep(variants, command)
    if as_json:
        print_json(outcome)
    else:
        show_sweep(outcome)
