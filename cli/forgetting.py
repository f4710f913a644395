"""What `corpusmill forget` shows and asks. Nothing here has the text of a row."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from corpusmill.cli.tables import table
from corpusmill.cli.terminal import messages, print_json, results, say
from corpusmill.flows.forgetting import Erasure
from corpusmill.recipe import Recipe, load_recipe
from corpusmill.report.content import counted
from corpusmill.steps.erasure.plan import Plan
from corpusmill.steps.readings import MUST_PASS_ROWS
from corpusmill.utils.errors import InputError

# By how the name of a step or folder starts.
_STORE_CONTENTS = {
    "rows": ("query", "ingest", "transform", "survey", "holdout", "masked", "profile"),
    "the reference model's margins": ("reference",),
    "documents and their vectors": ("collection", "document-vectors"),
    "word counts and tokenizers": ("count", "vocab", "tokenizer", "fitted-tokenizer"),
    "models": ("weights", "finetune", "converted", "registered", "checkpoints"),
    "generated rows": ("generate",),
    "predictions and reports": ("evaluate", "export", "validate", "baseline", "floor", "reports"),
    "unfinished work": ("attempts",),
}


def forget_rows(
    recipe_file: Path, overrides: Sequence[str], *, dry_run: bool, yes: bool, as_json: bool
) -> None:
    recipe = load_recipe(recipe_file, overrides)
    arguments = [str(recipe_file), *(word for each in overrides for word in ("--set", each))]
    erasure = Erasure(recipe, arguments)
    asks = not (dry_run or yes or erasure.refusal)
    if erasure.has_work and (asks or not as_json):
        _show_plan(erasure, recipe, beside_json=as_json)
    for warning in erasure.warnings:
        say(warning, "Warning: ", "bold yellow")
    if erasure.has_work and not dry_run:
        if asks:
            _confirm()
        erasure.carry_out()
    if as_json:
        print_json(_as_json(erasure, dry_run))
    elif not erasure.has_work:
        say(f"Nothing to erase: nothing here has a row that the source of {recipe.name} lacks.")
    else:
        if erasure.refusal:
            say(erasure.refusal, "It would refuse: ", "bold yellow")
        say("This was a dry run." if dry_run else "Erased. The metrics are kept.")
        say("\n  ".join(["Out of reach, and yours to clear:", *erasure.out_of_reach]))


def _confirm() -> None:
    if not sys.stdin.isatty():
        raise InputError("Nothing was removed, as there is no terminal to ask in. Add --yes.")
    if not typer.confirm("Remove all this for good?", err=True):
        say("Nothing was removed.")
        raise typer.Exit(1)


def _show_plan(erasure: Erasure, recipe: Recipe, *, beside_json: bool) -> None:
    plan = erasure.plan
    if erasure.is_resumed:
        say("An earlier erasure did not finish, and this one goes on with it.")
    if plan.rows:
        say(_missing_rows(plan, recipe))
        has_query = any(s.sql for corpus in recipe.data.values() for s in corpus.splits.values())
        left_out = "that the query no longer selects" if has_query else "that an export left out"
        say(f"That counts deleted rows, and also any whose text was edited or {left_out}.")
    else:
        say(
            "The source has the text of every row that runs are known to have read. But a failed "
            "run, an older result of a query or an old report may still show a deleted row."
        )
    console = messages if beside_json else results
    console.print(table(["Where", "What goes"], _table_rows(plan)))


def _missing_rows(plan: Plan, recipe: Recipe) -> str:
    in_recipe = {*recipe.data, MUST_PASS_ROWS}
    corpora = ", ".join(
        f"{count:,} from {corpus}{'' if corpus in in_recipe else ' (no longer in the recipe)'}"
        for corpus, count in plan.rows_by_corpus.items()
    )
    return (
        f"The source lacks {plan.rows:,} of the {counted(plan.rows_read, 'row')} that runs have "
        f"read{f': {corpora}' if corpora else ''}."
    )


def _table_rows(plan: Plan) -> Iterator[tuple[str, str]]:
    for name in sorted({name for name, _ in plan.versions}):
        numbers = [str(number) for each, number in sorted(plan.versions) if each == name]
        versions = f"version{'s' if numbers[1:] else ''} {', '.join(numbers)}"
        yield "Registry", f"the weights and other files of {name}, {versions}"
    if plan.stored:
        contents = Counter(map(_content_of, sorted(plan.stored))).most_common()
        kinds = ", ".join(f"{content} ({count:,})" for content, count in contents)
        yield "Store", f"{counted(len(plan.stored), 'folder')}: {kinds}"
    if plan.runs:
        yield "MLflow", f"the reports, other files and errors of {counted(len(plan.runs), 'run')}"
    if plan.flow_runs:
        yield "Prefect", f"the logs, artifacts and events of {counted(len(plan.flow_runs), 'run')}"
    yield "Home", "saved report pages, server logs, and old copies of MLflow's database"


def _content_of(path: str) -> str:
    step = path.removeprefix("artifacts/").partition("/")[0]
    found = (content for content, starts in _STORE_CONTENTS.items() if step.startswith(starts))
    return next(found, "other results")


def _as_json(erasure: Erasure, dry_run: bool) -> dict[str, Any]:
    plan = erasure.plan
    return {
        "dry_run": dry_run,
        "rows": plan.rows,
        "rows_read": plan.rows_read,
        "rows_by_corpus": plan.rows_by_corpus,
        "versions": [{"name": name, "version": number} for name, number in sorted(plan.versions)],
        "store": sorted(plan.stored),
        "mlflow_runs": sorted(plan.runs),
        "prefect_runs": sorted(plan.flow_runs),
        "refusal": erasure.refusal,
        "warnings": erasure.warnings,
        "out_of_reach": erasure.out_of_reach,
    }
