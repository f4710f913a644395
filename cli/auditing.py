"""The `audit` command."""

import re
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from corpusmill.cli.options import AsJson, Overrides, RecipeFile
from corpusmill.cli.terminal import print_json, printable, results, say
from corpusmill.cli.usage import Command
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.api.audit.auditing import Audit
    from corpusmill.api.tables.writers import Writer
    from corpusmill.recipe.job import Job

app = typer.Typer()

_ROWS_SHOWN = 10
_CHARACTERS_SHOWN = 160


@app.command(cls=Command)
def audit(
    recipe_file: RecipeFile,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a .xlsx, .csv, .tsv, .jsonl or .parquet file."),
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """List training rows whose label is probably wrong."""
    from corpusmill.api.audit import auditing
    from corpusmill.api.tables.output_file import replacing, writer_for
    from corpusmill.recipe import load_recipe

    recipe = load_recipe(recipe_file, overrides or ())
    writer = writer_for(output) if output else None
    job = auditing.audit_job(recipe)
    if output:
        _refuse_data_as_output(output, job)
    changed: Counter[str] = Counter()
    # The file is opened first, so that a wrong folder is reported before the long work.
    with replacing(output) if output else nullcontext() as stream:
        found = auditing.audit(job)
        if writer and stream:
            changed = _write(found, writer, stream)
    for what, count in changed.items():
        say(f"Cells {what} ({count:,}).", "Warning: ", "bold yellow")
    if as_json:
        fields = {name: value for name, value in vars(found).items() if name != "columns"}
        print_json({**fields, "output": output and str(output)})
    else:
        _show(found, output)


def _refuse_data_as_output(output: Path, job: "Job") -> None:
    """The file must not replace one of the recipe's, nor be read as data by the next run."""
    from fsspec.utils import glob_translate

    from corpusmill.api.tables.output_file import refuse_input_as_output

    sources = (each for corpus in job.parts.values() for split in corpus.values() for each in split)
    locations = [location for source in sources for location in source.locations]
    refuse_input_as_output(output, filter(None, [*locations, job.recipe.promote.must_pass]))
    patterns = (p for c in job.recipe.data.values() for s in c.splits.values() for p in s.path)
    for pattern in patterns:
        # Within a name, "**" means "*". fsspec would raise ValueError.
        parts = (p if p == "**" else re.sub(r"\*+", "*", p) for p in Path(pattern).resolve().parts)
        if re.match(glob_translate(Path(*parts).as_posix()), output.resolve().as_posix()):
            problem = f"the next run would read it as data, since it matches {pattern}."
            raise InputError.at(output, None, f"{problem} Choose another --output.")


def _write(found: "Audit", writer_class: type["Writer"], stream: IO[bytes]) -> Counter[str]:
    with closing(writer_class(stream, found.columns)) as writer:
        columns = [[row[name] for row in found.rows] for name in found.columns]
        writer.write(columns, is_untyped=False)
        writer.finish()
    return writer.changed


def _show(found: "Audit", output: Path | None) -> None:
    from corpusmill.api.audit.listing import MAX_LISTED
    from corpusmill.cli.tables import table
    from corpusmill.report.content import counted, first_few

    if rows := found.rows[:_ROWS_SHOWN]:
        headers = ["Line", "Text", "Label", "Suggestion", "Score"]
        several_files = len({row["file"] for row in rows}) > 1
        cells = [_cells(row, with_file=several_files) for row in rows]
        results.print(table(headers, cells, numbers_from=4), "")
    lines = [
        f"Suspect labels: {found.suspect_rows:,} of {found.training_rows:,} training rows.",
        f"Inputs with different labels: {found.conflicts['inputs']:,}, "
        f"in {counted(found.conflicts['rows'], 'row')}.",
    ]
    for pair in found.similar_classes[:_ROWS_SHOWN]:
        first, second = pair["classes"]
        lines.append(f"'{first}' and '{second}' seem to be one class. `labels.map` merges them.")
    if more := found.similar_classes[_ROWS_SHOWN:]:
        lines.append(f"--json lists {counted(len(more), 'more such pair')}.")
    if names := [f"'{name}'" for name in found.unjudged_classes]:
        lines.append(f"Classes with too few rows to judge: {first_few(names)}.")
    if max(found.suspect_rows, found.conflicts["rows"]) > MAX_LISTED:
        lines.append(f"Of each kind, only the {MAX_LISTED:,} most suspect rows are listed.")
    if output:
        lines.append(f"Wrote {counted(len(found.rows), 'row')} to {output}.")
    elif found.rows:
        lines.append("For the whole list, add --output audit.xlsx.")
    for line in lines:
        results.print(printable(line), soft_wrap=True)


def _cells(row: dict[str, Any], *, with_file: bool) -> list[str]:
    from corpusmill.report.content import shortened

    where = f"{Path(row['file']).name}:{row['line']}" if with_file else str(row["line"])
    text = " | ".join(filter(None, (row["text"], row.get("text_pair"))))
    text = shortened(text, _CHARACTERS_SHOWN)
    if "word" in row:
        text = f"'{shortened(row['word'], _CHARACTERS_SHOWN)}' in: {text}"
    labels = [row["label"], row["suggestion"] or ""]
    label, suggestion = (each if isinstance(each, str) else ", ".join(each) for each in labels)
    return [where, text, label, suggestion, f"{row['score']:.2f}"]
