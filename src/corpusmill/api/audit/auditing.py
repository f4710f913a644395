"""From a recipe to its suspect training rows. Nothing but the data steps is stored."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from corpusmill.api.audit.doubts import too_rare_to_judge
from corpusmill.api.audit.examples import Examples, check_size, encode_examples, read_examples
from corpusmill.api.audit.folds import FOLDS, Fold, make_folds
from corpusmill.api.audit.listing import Listing, column_names
from corpusmill.api.audit.rows import TrainingRows
from corpusmill.config.training import Train
from corpusmill.data.prepared import PreparedData
from corpusmill.inference.features import load_encoder
from corpusmill.models import own_code, pretrained
from corpusmill.models.layout import read_trained_on, read_transformed_inputs
from corpusmill.objectives import Objective
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_classification import TokenClassification
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.report.conflicts import conflicting_rows
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    """The fields other than `columns` are the keys of `audit --json`."""

    training_rows: int
    suspect_rows: int
    conflicts: dict[str, int]
    """The number of `inputs` that have different labels, and of their `rows`."""
    similar_classes: list[dict[str, Any]]
    unjudged_classes: list[str]
    rows: list[dict[str, Any]]
    columns: list[str]


def audit_job(recipe: Recipe) -> Job:
    """Check that the recipe can be audited, and pin its files and its base model."""
    if not issubclass(recipe.objective, TextClassification | TokenClassification):
        raise InputError(
            f"audit checks classes and tags, and {recipe.task} has neither. It takes "
            "text-classification and token-classification."
        )
    if not recipe.has_split("train"):
        raise InputError("audit checks training rows, and no corpus has `train` files.")
    recipe = _without_generated_rows(recipe)
    if not (recipe.model and recipe.model.base):
        raise InputError(
            "audit reads the rows with a pretrained model, and the recipe has no `model.base`. "
            "Name one, as in --set model=sentence-transformers/all-MiniLM-L6-v2."
        )
    # A teacher and a warm start matter only to training, and looking them up would need MLflow.
    model = recipe.model.model_copy(update={"teacher": None})
    return resolve_job(recipe.model_copy(update={"model": model, "train": Train()}))


def _without_generated_rows(recipe: Recipe) -> Recipe:
    """A generated label is in no file, so nobody could correct it."""
    data = dict(recipe.data)
    for name in recipe.generated:
        data[name] = data[name].model_copy(update={"train": None, "generate": None})
    recipe = recipe.model_copy(update={"data": {n: c for n, c in data.items() if c.splits}})
    if not recipe.has_split("train"):
        raise InputError("audit checks the labels in files, and a model generates all of these.")
    return recipe


def audit(job: Job) -> Audit:
    """`job` comes from `audit_job`."""
    with job.store.in_use(job.recipe.name), own_code.consent_of(job.recipe.model):
        assert job.base
        artifacts = run_until(job, "transform")
        objective = job.recipe.objective(infer_config(job, artifacts["transform"]))
        scheme = LabelScheme.model_validate(objective.task_config["labels"])
        if scheme.kind == "regression":
            raise InputError(
                "audit checks classes and tags, and these labels are scores. If they are "
                "classes, set `labels.kind: single`."
            )
        width = pretrained.config_of(job.base.config_folder()).get_text_config().hidden_size
        check_size(PreparedData(artifacts["transform"]).rows["train"], scheme, width)
        rows = TrainingRows(job, artifacts)
        examples = read_examples(rows, objective, scheme, width)
        folds = _folds(rows, examples)
        return _judge(rows, examples, folds, _vectors(job, objective, rows, examples))


def _folds(rows: TrainingRows, examples: Examples) -> list[Fold]:
    """The folds, as masks over the examples."""
    folds = make_folds(rows.input_hashes(), rows.group_hashes(), examples.rarest_classes())
    if not all(fold.judged.any() and fold.trained.any() for fold in folds):
        raise InputError(
            f"audit splits the training rows into {FOLDS} folds, and they have too few distinct "
            "inputs, or values of `holdout.group_by`, for that. Add rows."
        )
    return [Fold(*map(examples.spread, fold)) for fold in folds]


def _vectors(job: Job, objective: Objective, rows: TrainingRows, examples: Examples) -> np.ndarray:
    assert job.base
    assert job.recipe.model
    folder = job.base.folder()
    seen = np.concatenate([read_trained_on(folder), read_transformed_inputs(folder)])
    if np.isin(rows.input_hashes(), seen).any():
        logger.warning(
            "%s was trained on some of these rows, so it may have learnt their wrong labels. To "
            "find those, audit with the model that it started from: --set model.base=NAME.",
            job.base.location,
        )
    encoder = load_encoder(folder, job.recipe.model.max_length)
    if job.recipe.model.max_length is None:
        default = objective.default_max_length(encoder.tokenizer, encoder.model.config)
        encoder = encoder._replace(max_length=min(default, encoder.max_length))
    return encode_examples(rows, examples, objective, encoder)


def _judge(rows: TrainingRows, examples: Examples, folds: list[Fold], vectors: np.ndarray) -> Audit:
    from corpusmill.api.audit.ranking import rank_labels

    gold, names, inputs = examples.gold, examples.scheme.names, rows.input_hashes()
    is_multi = examples.scheme.kind == "multi"
    # A word that has no token of its own has no vector, so nothing can be said about it.
    has_vector = vectors.any(1)
    folds = [Fold(fold.judged, fold.trained & has_vector) for fold in folds]
    rare = too_rare_to_judge(gold, examples.spread(inputs), folds)
    classes = examples.class_names()
    found, similar = rank_labels(vectors, gold, rare, folds, classes, is_multi=is_multi)
    found.scores[~has_vector] = 0
    in_conflict, others = conflicting_rows(inputs, examples.label_ids)
    conflicts = dict(zip(in_conflict.tolist(), others.tolist(), strict=True))
    listing = Listing(examples, found, conflicts, similar)
    listed = listing.rows(rows)
    columns = column_names(examples, listed)
    return Audit(
        training_rows=len(inputs),
        suspect_rows=listing.suspect_count,
        conflicts={"inputs": len(np.unique(inputs[in_conflict])), "rows": len(in_conflict)},
        similar_classes=[
            {"classes": [pair.first, pair.second], "overlap": round(pair.overlap, 2)}
            for pair in similar
        ],
        unjudged_classes=[names[number] for number in np.flatnonzero(rare.any(0))],
        rows=[{name: row.get(name) for name in columns} for row in listed],
        columns=columns,
    )
