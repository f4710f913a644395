"""From a model and a file's rows to the table that someone will label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from corpusmill.api.history.models import NamedModel, open_torch_model
from corpusmill.api.suggest.choosing import Outputs, choose
from corpusmill.api.suggest.columns import TrainingFile, is_among, label_columns, names_of
from corpusmill.api.suggest.pool import Candidate, Pool, PoolReader
from corpusmill.api.suggest.scope import in_scope_by_summary
from corpusmill.api.suggest.sheet import Sheet, build_sheet, guess_cell
from corpusmill.api.tables.rows import Rows, TableRows
from corpusmill.corpora.options import Column, ReadOptions
from corpusmill.corpora.reader import chunks
from corpusmill.evaluation.input_summary.stored import InputSummary, reference_name
from corpusmill.evaluation.user_file import UserFile
from corpusmill.inference.features import logits_and_vectors
from corpusmill.inference.inputs import table_of
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.text_classification.answers import DEFAULT_THRESHOLD, Classifier
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import without_secrets

SAMPLE_ROWS = 20_000
_SAMPLE_ROWS_PER_SUGGESTION = 5
_BATCH_ROWS = 1024
SKIP_REASONS = {
    "empty": "empty",
    "labelled": "labelled already",
    "trained_on": "trained on",
    "repeated": "repeated",
    "not_sampled": "outside the sample",
}


@dataclass(frozen=True)
class Suggestions:
    sheet: Sheet
    pool: Pool
    training: TrainingFile


def open_classifier(name: str) -> NamedModel:
    """Refuse any other model before a row is read."""
    model = open_torch_model(name)
    objective = model.predictor.objective
    if not (isinstance(objective, TextClassification) and objective.gives_probabilities()):
        is_regression = isinstance(objective, TextClassification)
        task = "regression" if is_regression else model.predictor.config.task
        raise InputError(
            f"suggest needs a single-label or multi-label text classifier, and {name} is a model "
            f"for {task}. Label a random sample of the rows instead."
        )
    return model


def suggest_rows(
    model: NamedModel, corpus: str, file: UserFile, batches: Iterable[Rows], count: int
) -> Suggestions:
    predictor, location = model.predictor, without_secrets(file.location) or "standard input"
    scheme = LabelScheme.model_validate(predictor.config.task_config["labels"])
    given = ReadOptions(columns=file.options.get("columns")).columns or {}
    # A folder has no recipe, so the columns that the user named stand for a recipe's.
    recipe = model.recipe or {"data": {corpus: {"columns": given}}}
    training, read_from = TrainingFile.of(recipe, corpus), _columns_read(batches)
    labels_in = label_columns(recipe, corpus, read_from.get("text", "text"))
    if "label" in given:
        labels_in = [given["label"]]
    size = max(SAMPLE_ROWS, _SAMPLE_ROWS_PER_SUGGESTION * count)
    pool = PoolReader(model, corpus, scheme).read(batches, labels_in, size)
    if not pool.candidates:
        counts = describe_skipped(pool.skipped) or "it has no rows"
        problem = f"no row is left to suggest: {counts}. Give new rows that have no label."
        raise InputError.at(location, None, problem)
    if model.recipe and given.get("label", training.column("label")) != training.column("label"):
        _check_label_column(given["label"], pool, location)
    classifier = Classifier(
        is_multi=scheme.kind == "multi",
        outputs=predictor.objective.classes(),
        calibration=Calibration.model_validate(predictor.config.calibration or {}),
    )
    logits, vectors = _run(predictor, corpus, pool.candidates)
    outputs = Outputs(classifier.calibration.scaled(logits), vectors, _thresholds(classifier))
    chosen = choose(outputs, count, _in_scope(predictor, corpus, vectors))
    labels = recipe.get("labels") or {}
    has_separator = bool(labels.get("kind") or labels.get("separator")) or scheme.separator != ","
    answers = classifier.answers(logits[chosen])
    guesses = [(guess_cell(each, scheme, has_separator), each["score"]) for each in answers]
    rows = [pool.candidates[position] for position in chosen]
    sheet = build_sheet(rows, pool.names, read_from, training, guesses)
    return Suggestions(sheet, pool, training)


def describe_skipped(skipped: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {SKIP_REASONS[reason]}" for reason, n in skipped.items() if n)


def _check_label_column(column: Column, pool: Pool, location: str) -> None:
    """After a typo in `--column`, rows that have a label would be suggested."""
    if not is_among(column, pool.names):
        raise InputError.at(
            location,
            None,
            f"there is no column '{names_of(column)[0]}' for the role 'label'. Correct "
            "`--column`, or leave it out if no row has a label.",
        )


def _run(
    predictor: Predictor, corpus: str, candidates: Sequence[Candidate]
) -> tuple[np.ndarray, np.ndarray]:
    roles, objective = predictor.shape.usual, predictor.objective
    assert isinstance(objective, TextClassification)
    logits, vectors, done = [], [], 0
    with progress.track("Predicting", len(candidates)) as update:
        for batch in chunks(candidates, _BATCH_ROWS):
            rows = table_of([each.input for each in batch], roles)
            outputs = predictor.run(partial(logits_and_vectors, objective=objective), rows, corpus)
            logits.append(outputs[0])
            vectors.append(outputs[1])
            update(done := done + len(batch), "rows")
    return np.concatenate(logits).astype(float), np.concatenate(vectors)


def _in_scope(predictor: Predictor, corpus: str, vectors: np.ndarray) -> np.ndarray | None:
    if (summary := InputSummary.read(predictor.export)) is None:
        return None
    reference = summary.references.get(reference_name(predictor.config, corpus))
    return in_scope_by_summary(vectors, summary.centres, reference)


def _thresholds(classifier: Classifier) -> np.ndarray | None:
    if not classifier.is_multi:
        return None
    return np.array(classifier.calibration.thresholds or DEFAULT_THRESHOLD)


def _columns_read(batches: Iterable[Rows]) -> Mapping[str, Column]:
    """The columns that gave the inputs, where they are not named like their roles."""
    return (batches.sources[0].options.columns or {}) if isinstance(batches, TableRows) else {}
