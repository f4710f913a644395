"""The commands. Each imports what it needs when it runs, so that the others start quickly."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from corpusmill.cli import (
    auditing,
    cleaning,
    doctor,
    drift,
    exporting,
    file_options,
    serve,
    stack,
    suggesting,
    versions,
)
from corpusmill.cli.options import AsJson, ModelName, Overrides, RecipeFile, RuntimeName
from corpusmill.cli.terminal import print_json, running_flow, say
from corpusmill.cli.usage import Command

app = typer.Typer(
    help="From raw text corpora to an evaluated, registered model, with one recipe file.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _group in (auditing, stack, versions, exporting, serve, drift, cleaning, doctor, suggesting):
    app.add_typer(_group.app)

_ROWS_SHOWN = 10


@app.command(cls=Command)
def run(
    recipe_file: RecipeFile,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STEP", help="End after this step.")] = None,
    force: Annotated[
        list[str] | None, typer.Option(metavar="STEP", help="Compute this step even if cached.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Copy the last product to this folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a recipe.

    The steps are ingest, generate, similarity, mine, transform, vocab, tokenizer, reference,
    finetune, evaluate, export and register. A recipe runs those that it needs.
    """
    from corpusmill.cli.output_folder import check_output_folder
    from corpusmill.flows.running import run_flow
    from corpusmill.recipe import load_recipe

    recipe = load_recipe(recipe_file, overrides or ())
    if output:
        check_output_folder(output)
    with running_flow():
        finished = run_flow(recipe, until, force or (), origin="from the command line")
    if output:
        from corpusmill.cli.output import copy_result

        copy_result(finished, output)
    if as_json:
        outcome = finished.for_caller()
        if output:
            from corpusmill.cli.summary import not_promoted_note

            if note := not_promoted_note(finished, output):
                say(note, "Warning: ", "bold yellow")
                outcome["warnings"] = [*outcome["warnings"], note]
        print_json(outcome)
    else:
        from corpusmill.cli.summary import show_run

        show_run(finished, output)


@app.command(cls=Command)
def plan(recipe_file: RecipeFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say which steps a run would compute, and why."""
    from corpusmill.cli.tables import show_plan
    from corpusmill.recipe import load_recipe
    from corpusmill.steps.plan import plan as plan_steps
    from corpusmill.steps.resolve import resolve_job

    planned = plan_steps(resolve_job(load_recipe(recipe_file, overrides or ()), store_rows=False))
    if as_json:
        print_json({"steps": [step._asdict() for step in planned]})
    else:
        show_plan(planned)


@app.command(cls=Command)
def preview(
    recipe_file: RecipeFile,
    overrides: Overrides = None,
    split: Annotated[str, typer.Option(help="train, valid or test.")] = "train",
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The most rows to show: 10, or all with --json."),
    ] = None,
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="Show what a chat model reads, and mark what it learns."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show rows after the transforms. Trains no model."""
    from corpusmill.cli.tables import show_rows, show_tokens
    from corpusmill.recipe import load_recipe
    from corpusmill.steps.preview import preview as preview_rows
    from corpusmill.steps.preview import preview_tokens

    read, show = (preview_tokens, show_tokens) if tokens else (preview_rows, show_rows)
    rows = read(load_recipe(recipe_file, overrides or ()), split)
    if as_json:
        for row in islice(rows, limit):
            print_json(row)
    else:
        show(list(islice(rows, _ROWS_SHOWN if limit is None else limit)), split)


@app.command(cls=Command)
def predict(
    model: ModelName,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE", help="A table, or one input a line; by default standard input."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a .csv, .tsv, .jsonl, .parquet or .xlsx file."),
    ] = None,
    columns: file_options.Columns = None,
    corpus: file_options.CorpusName = None,
    encoding: file_options.Encoding = None,
    settings: file_options.ReadSettings = None,
    as_json: AsJson = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Give every class's probability too.")
    ] = False,
    runtime: RuntimeName = None,
    input_type: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="For an embedding model: query or document."),
    ] = None,
) -> None:
    """Answer raw text with a model: lines, or every row of a table."""
    if file == "-":
        file = None
    if file is None and output is None and not (columns or encoding or settings):
        from corpusmill.cli.predicting import predict_lines

        predict_lines(model, None, corpus, as_json, probabilities, runtime, input_type)
    else:
        from corpusmill.cli.predicting_files import predict_file

        given = file_options.user_file(file or "", columns, corpus, encoding, settings)
        predict_file(model, given, output, as_json, probabilities, runtime, input_type)


@app.command(cls=Command)
def init(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A file, folder, archive or OpenNMT-py config.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The recipe to write.")] = Path(
        "recipe.yaml"
    ),
    task: Annotated[
        str | None, typer.Option("--task", metavar="TASK", help="Such as text-classification.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="ROLE=NAME", help="A role's column, as in label=topic."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16, if not UTF-8.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A read option, or a key of the recipe."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a starter recipe, and show its first rows."""
    from corpusmill.cli.starting import wishes_of, write_recipe

    write_recipe(data, output, wishes_of(task, columns or (), encoding, settings or ()), as_json)


@app.command(cls=Command)
def demo(overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Teach t5-small to translate Django's messages."""
    from corpusmill.cli.demo import run_demo

    run_demo(overrides or (), as_json)
