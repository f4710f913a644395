"""The commands that delete: `gc` and `forget`."""

from typing import Annotated

import typer

from corpusmill.cli.options import AsJson, Overrides, RecipeFile
from corpusmill.cli.terminal import print_json, results, say
from corpusmill.cli.usage import Command

app = typer.Typer()


@app.command(cls=Command)
def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be freed, and free nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Free room in the store.

    Keeps what running flows, each recipe's last runs and registered models use.
    """
    from rich.filesize import decimal

    from corpusmill.cli.tables import table
    from corpusmill.steps.gc import collect_garbage
    from corpusmill.store import Store

    store = Store.from_environment()
    swept = collect_garbage(store, dry_run=dry_run)
    freed = sum(amount.bytes for amount in swept.freed.values())
    if as_json:
        print_json(
            {
                "store": store.backend.location,
                "dry_run": dry_run,
                "freed_bytes": freed,
                "freed": {step: amount._asdict() for step, amount in swept.freed.items()},
                "kept": {reason: amount._asdict() for reason, amount in swept.kept.items()},
                "running": swept.users,
            }
        )
        return
    verb = "Would free" if dry_run else "Freed"
    rows = [
        (action, what, f"{amount.items:,}", decimal(amount.bytes))
        for action, amounts in (("Kept for", swept.kept), (verb, swept.freed))
        for what, amount in amounts.items()
        if amount.items
    ]
    if rows:
        results.print(table(["", "What", "Folders", "Size"], rows, numbers_from=2))
    if swept.users:
        say(f"Running now, or a few minutes ago: {', '.join(swept.users)}.")
    say(f"{verb} {decimal(freed) if swept.freed else 'nothing'} in {store.backend.location}.")


@app.command(cls=Command)
def forget(
    recipe_file: RecipeFile,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before removing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase rows that were deleted at the source.

    Removes all that holds them or was trained on them, and keeps the metrics.
    """
    from corpusmill.cli.forgetting import forget_rows

    forget_rows(recipe_file, overrides or (), dry_run=dry_run, yes=yes, as_json=as_json)
