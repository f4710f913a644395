"""`drift`: how a log of inputs differs from what a model trained on."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any

import typer
from rich.text import Text

from corpusmill.cli import file_options
from corpusmill.cli.options import AsJson, ModelName
from corpusmill.cli.terminal import print_json, printable, results, say
from corpusmill.cli.usage import Command

app = typer.Typer()

_Json = Mapping[str, Any]
_CLASSES_SHOWN, _CLUSTERS_SHOWN, _EXAMPLES_SHOWN, _NOVEL_SHOWN = 5, 8, 3, 5
_CELL_CHARACTERS = 120
_VERDICTS = {True: Text("yes", "bold red"), False: Text("no", "green"), None: Text("?")}
_MEASURES = {"confidence": "score ", "prediction": "prediction ", "length": "characters "}


@app.command(cls=Command)
def drift(
    model: ModelName,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A table, one input a line, or - for standard input."),
    ],
    columns: file_options.Columns = None,
    corpus: file_options.CorpusName = None,
    encoding: file_options.Encoding = None,
    settings: file_options.ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Compare unlabelled inputs with those that a model trained on."""
    from corpusmill.api.drift.comparing import DriftDetector
    from corpusmill.api.history.models import open_torch_model
    from corpusmill.cli.predicting_files import input_rows
    from corpusmill.utils.urls import without_secrets

    opened = open_torch_model(model)
    chosen = opened.predictor.corpus_for(corpus)
    detector = DriftDetector(opened.predictor, chosen, model)
    given = file_options.user_file("" if file == "-" else file, columns, corpus, encoding, settings)
    outcome = detector.compare(input_rows(opened, given, chosen))
    version = opened.version.number if opened.version else None
    outcome = {"model": model, "version": version, "file": without_secrets(file), **outcome}
    if as_json:
        print_json(outcome)
    else:
        _show(outcome)
    for warning in outcome["warnings"]:
        say(warning, "Warning: ", "bold yellow")


def _show(outcome: _Json) -> None:
    from corpusmill.report.content import counted

    reference, checks = outcome["reference"], outcome["checks"]
    split = "validation" if reference["split"] == "valid" else "training"
    sample = "A sample of " if outcome["sampled"] else ""
    file = "standard input" if outcome["file"] == "-" else outcome["file"]
    _line(
        f"{sample}{counted(outcome['inputs'], 'distinct input')} in "
        f"{counted(outcome['rows'], 'row')} of {file}, beside "
        f"{counted(reference['inputs'], f'{split} input')} of {outcome['model']}"
    )
    rows = [_check_cells(name, check) for name, check in checks.items()]
    _section("", ["Check", "Inputs", "Expected", "Observed", "Drifted"], rows, numbers_from=2)
    if checks.get("classes", {}).get("drifted"):
        changed = checks["classes"]["by_class"][:_CLASSES_SHOWN]
        rows = [[row["class"], *_fractions(row)] for row in changed]
        _section("Classes that changed most", ["Class", "Expected", "Observed"], rows, 1)
    # Some inputs of any log are novel, so examples would mislead if at most the length changed.
    if any(check["drifted"] is not False for name, check in checks.items() if name != "length"):
        _show_examples(outcome)
    results.print(Text(f"\n{outcome['reason']}", "bold"), soft_wrap=True)


def _check_cells(name: str, check: _Json) -> list[str | Text]:
    counted_inputs = _MEASURES.get(name, "") + check["what"]
    return [name, counted_inputs, *_fractions(check), _VERDICTS[check["drifted"]]]


def _show_examples(outcome: _Json) -> None:
    clusters = outcome["clusters"]
    rows = [
        ["" if position else f"{cluster['inputs']:,}", *_example_cells(example)]
        for cluster in clusters[:_CLUSTERS_SHOWN]
        for position, example in enumerate(cluster["examples"][:_EXAMPLES_SHOWN])
    ]
    title = "New clusters"
    if len(clusters) > _CLUSTERS_SHOWN:
        title += f" ({_CLUSTERS_SHOWN} of {len(clusters):,}; --json has more)"
    headers = ["Where", "Input"]
    if any(example["prediction"] is not None for example in outcome["most_novel"]):
        headers.append("Prediction")
    _section(title, ["Inputs", *headers], rows)
    rows = list(map(_example_cells, outcome["most_novel"][:_NOVEL_SHOWN]))
    _section("Least like the training rows", headers, rows)


def _example_cells(example: _Json) -> list[str | Text]:
    from corpusmill.evaluation.input_summary.measuring import text_of
    from corpusmill.report.content import shortened, visible

    given, prediction = example["input"], example["prediction"]
    # A tagger's input may have both its text and the words of it.
    text = given["text"] if {"text", "tokens"} <= given.keys() else text_of(given)
    cells = [f"{PurePath(example['file']).name}:{example['line']}", text]
    if isinstance(prediction, float):
        cells.append(f"{prediction:.4g}")
    elif prediction is not None:
        cells.append(", ".join(prediction) if isinstance(prediction, list) else prediction)
    return [visible(shortened(cell, _CELL_CHARACTERS)) for cell in cells]


def _fractions(row: _Json) -> list[str]:
    return [f"{row[key]:.1%}" for key in ("expected", "observed")]


def _section(
    title: str,
    headers: Sequence[str],
    rows: Sequence[Sequence[str | Text]],
    numbers_from: int | None = None,
) -> None:
    from corpusmill.cli.tables import table

    if rows:
        results.print(Text(f"\n{title}" if title else "", "bold"))
        results.print(table(headers, rows, numbers_from=numbers_from))


def _line(text: str) -> None:
    results.print(printable(text), soft_wrap=True)
