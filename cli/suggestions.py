"""What `suggest` writes and prints."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

from corpusmill.api.history.models import NamedModel
from corpusmill.api.suggest.sheet import fits_recipe
from corpusmill.api.suggest.suggesting import (
    Suggestions,
    describe_skipped,
    open_classifier,
    suggest_rows,
)
from corpusmill.api.tables.output_file import writer_for
from corpusmill.api.tables.rows import TableRows
from corpusmill.api.tables.writers import CsvWriter, JsonLinesWriter
from corpusmill.cli.predicting_files import input_rows, opened_output, say_what_changed
from corpusmill.cli.terminal import print_json, say
from corpusmill.evaluation.user_file import UserFile
from corpusmill.report.content import counted, first_few
from corpusmill.utils.errors import InputError


def write_suggestions(
    model_name: str, file: UserFile, count: int, output: Path | None, as_json: bool
) -> None:
    """An empty `file.location` stands for standard input."""
    writer_class = writer_for(output) if output else JsonLinesWriter if as_json else CsvWriter
    if output and output.exists():
        problem = "this file exists, and may hold someone's labels. Choose another --output."
        raise InputError.at(output, None, problem)
    model = open_classifier(model_name)
    corpus = model.predictor.corpus_for(file.corpus)
    batches = input_rows(model, file, corpus, with_other_keys=True)
    with opened_output(output, []) as stream:
        found = suggest_rows(model, corpus, file, batches, count)
        sheet, pool = found.sheet, found.pool
        sheet.check(writer_class)
        with closing(writer_class(stream, list(sheet.columns))) as writer:
            sheet.write(writer, pool.is_untyped)
    left_out = batches.left_out if isinstance(batches, TableRows) else Counter[str]()
    say_what_changed(left_out, writer.changed)
    _say_summary(found, count, output)
    _say_next_step(found, model, corpus, output)
    if output and as_json:
        print_json(
            {
                "output": str(output),
                "rows": len(sheet.rows),
                "candidates": len(pool.candidates),
                "skipped": pool.skipped,
                "left_out": dict(left_out),
                "columns": sheet.roles | {"guess": sheet.guess_name},
            }
        )


def _say_summary(found: Suggestions, count: int, output: Path | None) -> None:
    for old, new in found.sheet.renamed.items():
        say(f"The recipe has its own use for the name '{old}', so the file's column is '{new}'.")
    if skipped := describe_skipped(found.pool.skipped):
        say(f"Rows that were not considered: {skipped}.")
    written, candidates = len(found.sheet.rows), len(found.pool.candidates)
    summary = f"Wrote {counted(written, 'row')}" + (f" to {output}" if output else "")
    if written < count:
        say(f"{summary}, which is all that there are.")
    else:
        say(f"{summary}, chosen from {candidates:,}.")


def _say_next_step(found: Suggestions, model: NamedModel, corpus: str, output: Path | None) -> None:
    sheet = found.sheet
    names = first_few([f"'{name}'" for name in sheet.label_names])
    if not model.recipe:
        say(
            f"Fill in {names}, and add the file to the recipe's training files. A folder has no "
            "recipe, so check that the columns have the names that yours reads. `--column "
            "label=NAME` sets the label's."
        )
    elif fits_recipe(sheet, found.training, output or Path("printed.csv")):
        say(f"Fill in {names}, and add the file to `data.{corpus}.train`.")
    else:
        entry = {"train": str(output or "FILE"), "columns": sheet.roles}
        say(
            f"Fill in {names}. The recipe reads `{corpus}` in another way, so add the file under "
            f"`data` as a corpus of its own:\n  labelled: {json.dumps(entry, ensure_ascii=False)}"
        )
    for name in sheet.missing:
        say(f"The recipe also needs '{name}', which the file lacks. Fill that column in too.")
    if found.training.options.get("empty") in ("keep", "error"):
        setting = f"empty: {found.training.options['empty']}"
        say(f"Delete the rows that you leave unlabelled, since the recipe has `{setting}`.")
