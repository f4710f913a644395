"""`corpusmill evaluate`: a model's scores on the rows of a file that it never trained on."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corpusmill.api.history import unseen
from corpusmill.api.history.models import NamedModel, open_model, open_torch_model
from corpusmill.evaluation.missed_precision import missed_precision
from corpusmill.evaluation.mistakes import find_mistakes
from corpusmill.evaluation.results import Result, scored
from corpusmill.evaluation.scores import class_table, summarise, with_custom_metrics
from corpusmill.evaluation.searching import in_words
from corpusmill.evaluation.user_file import UserFile
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.report.content import counted
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import without_secrets


def evaluate_file(model_name: str, file: UserFile, runtime: str | None = None) -> dict[str, Any]:
    """What `evaluate --json` prints."""
    with TemporaryDirectory() as scratch:
        return _evaluate(model_name, file, runtime, Path(scratch))


def _evaluate(
    model_name: str, file: UserFile, runtime: str | None, scratch: Path
) -> dict[str, Any]:
    model, file_name = open_model(model_name, runtime), without_secrets(file.location)
    original = _torch_model(model_name, model)
    all_rows = unseen.read_file(file, model, scratch)
    rows, trained_on = unseen.without_training_rows(all_rows, [original])
    results = unseen.answer(model, model, rows)
    if not results:
        problem = "No row has an answer to score."
        if trained_on:
            problem = f"The model trained on all of these {counted(trained_on, 'row')}."
        raise InputError.at(
            file_name, None, f"{problem} Give it labelled rows that it has not seen."
        )
    objective, kept = model.predictor.config.objective(), scored(results)
    summary = summarise(objective, results, classes=objective.classes())
    summary = with_custom_metrics(summary, kept, model.custom_metrics)
    classes = [row for row in class_table(objective, kept, ()) if row["support"]]
    mistakes = find_mistakes(objective, kept, rows.locations, rows.collections)
    worst = in_words([each.result for each in mistakes.worst], rows.collections)
    warning = missed_precision(summary, model.predictor.config.target_precision)
    return {
        "model": model_name,
        "version": model.version.number if model.version else None,
        "runtime": runtime_of(model.folder),
        "file": file_name,
        "metric": model.deciding_metric(kept),
        **{key: value for key, value in summary.items() if not key.endswith("_by_corpus")},
        "test_rows": summary["test_rows"] | {"trained_on": trained_on},
        "skipped": dict(rows.skipped),
        "classes": sorted(classes, key=lambda row: (row["f1"], -row["support"])),
        "wrong": len(kept) - mistakes.right_answers,
        "mistakes": [unseen.describe_row(result, rows) | _answer(result) for result in worst],
        "warnings": [warning] if warning else [],
    }


def _torch_model(reference: str, model: NamedModel) -> NamedModel:
    """The model that a converted one came from. Only that has the hashes of its training rows."""
    if runtime_of(model.folder) == TORCH:
        return model
    if model.version:
        # By its number, because the alias may have moved since.
        return open_model(f"{reference.rpartition('@')[0]}@v{model.version.number}")
    return open_torch_model(str(model.folder))


def _answer(result: Result) -> dict[str, Any]:
    answer = {"prediction": result.prediction}
    if "abstain" in result.measures:
        answer["abstain"] = result.measures["abstain"]
    return answer
