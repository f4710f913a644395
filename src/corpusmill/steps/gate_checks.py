"""Refuses, before any training, the gate's rules and the metrics that the data cannot meet."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.baselines import LEARNT_BASELINES
from corpusmill.evaluation.custom_metrics import CustomMetric, load_metrics
from corpusmill.objectives import Objective
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.causal_lm.call_scores import CALL_METRICS
from corpusmill.objectives.common.collection import DOCUMENT, Collection, document_hashes, in_hex
from corpusmill.objectives.common.retrieval import Retrieval, ideal_ranking
from corpusmill.objectives.common.scoring import Case, FloorData
from corpusmill.preprocessing.must_pass import MUST_PASS, MUST_PASS_LINES
from corpusmill.recipe.gate_rules import TASKS_WITH_BASELINE
from corpusmill.recipe.job import Job
from corpusmill.report.content import counted, shortened, visible
from corpusmill.report.twins import too_few_units
from corpusmill.steps.evaluate import collections_of, read_rows, read_split
from corpusmill.steps.finetune import infer_config
from corpusmill.store import Artifact
from corpusmill.utils.errors import InputError, suggest
from corpusmill.utils.urls import without_secrets

logger = logging.getLogger(__name__)

_Fault = Callable[[int, str], InputError]
"""From a must-pass row's position and its problem to the error."""


def check_gate(job: Job, data: Artifact) -> None:
    recipe, prepared = job.recipe, PreparedData(data)
    rules, settings = recipe.promote, recipe.evaluate
    if recipe.model is None:
        return
    if rules.beat_baseline and recipe.task in LEARNT_BASELINES and not prepared.rows["train"]:
        raise InputError(
            "promote.beat_baseline: The baseline learns from training rows, and there are none. "
            "Give a corpus `train` files, or remove this key."
        )
    if settings.metric in CALL_METRICS:
        _check_call_metric(job, data, settings.metric)
    needs_recall = rules.min_class_recall is not None
    if not (needs_recall or rules.must_pass or settings.metrics or settings.answer_pattern):
        return
    objective = recipe.objective(infer_config(job, data))
    if needs_recall and not objective.classes():
        raise InputError("promote.min_class_recall: These labels have no classes. Remove this key.")
    for key, value in (
        ("promote.must_pass", rules.must_pass),
        ("evaluate.metrics", settings.metrics),
    ):
        if value and recipe.task == "causal-lm" and not _scores_answers(objective):
            raise InputError(
                f"{key}: A language model generates no answers to score without "
                "`evaluate.answer_pattern`. Set that, such as '(?s).+' for the whole response."
            )
    for corpus in prepared.corpora:
        if (rows := read_rows(prepared, "test", corpus)) is not None:
            objective.check_references(corpus, rows)
            _try_metrics(job, objective, rows)
        if (rows := read_rows(prepared, MUST_PASS, corpus)) is not None:
            _check_must_pass(job, objective, prepared, corpus, rows)


def _check_call_metric(job: Job, data: Artifact, metric: str) -> None:
    objective = job.recipe.objective(infer_config(job, data))
    tables = read_split(PreparedData(data), "test").values()
    perfect = [Case(said, said, {}) for rows in tables for _, said in objective.cases(rows)]
    is_reported = metric in objective.reported_metrics()
    if not is_reported or np.isnan(objective.scorer(metric, perfect)(np.arange(len(perfect)))):
        turns = "without a call" if metric == "false_call_rate" else "with a tool call"
        raise InputError(
            f"evaluate.metric: {metric} needs data with tools, and test rows that have an "
            f"assistant's turn {turns}. Add some, or remove this key."
        )


def _scores_answers(objective: Objective) -> bool:
    return isinstance(objective, CausalLM) and objective.scores_answers


def check_evidence(data: Artifact) -> None:
    """Stop before training if near twins leave the gate too few test inputs."""
    if problem := too_few_units(PreparedData(data).twins):
        raise InputError(
            f"{problem} To train a model that is neither scored nor promoted, set `holdout: false` "
            "and give no `test` files."
        )


def _try_metrics(job: Job, objective: Objective, rows: pa.Table) -> None:
    """Call each custom metric on the trivial answer, where that needs no tokenizer."""
    metrics = load_metrics(job.recipe.evaluate)
    if not metrics or job.recipe.task not in TASKS_WITH_BASELINE:
        return
    found = objective.cases(rows)
    inputs = rows.select(objective.inputs_in(rows)).take([row for row, _ in found]).to_pylist()
    cases = [Case(None, reference, {}) for _, reference in found]
    perfect = _perfect(objective, job.recipe.task, cases)
    trivial = objective.trivial_answer(perfect, FloorData(inputs, lambda: np.empty(0)))
    assert trivial
    for name, metric in metrics.items():
        score = metric.scorer(trivial.cases)(np.arange(len(cases)))
        if name == job.recipe.evaluate.metric:
            _check_direction(name, metric, score, perfect)


def _perfect(objective: Objective, task: str, cases: list[Case]) -> list[Case]:
    if isinstance(objective, Retrieval):
        return [case._replace(prediction=ideal_ranking(case.reference)) for case in cases]
    if task == "preference":
        return [case._replace(prediction="chosen") for case in cases]
    if task not in ("question-answering", "seq2seq"):
        return [case._replace(prediction=case.reference) for case in cases]
    # A reference is the list of right texts, which is empty for a question without an answer.
    return [case._replace(prediction=next(iter(case.reference), "")) for case in cases]


def _check_direction(name: str, metric: CustomMetric, trivial: float, perfect: list[Case]) -> None:
    """With the direction of its metric wrong, the gate would promote only the worst models."""
    best = metric.scorer(perfect)(np.arange(len(perfect)))
    if best > trivial if metric.lower_is_better else best < trivial:
        raise InputError(
            f"evaluate.metric: {metric.target} gives perfect answers {best:.4g} and the trivial "
            f"answer {trivial:.4g}, but {'lower' if metric.lower_is_better else 'higher'} counts "
            f"as better. Add `{name}.lower_is_better = {not metric.lower_is_better}` to its module."
        )


def _check_must_pass(
    job: Job, objective: Objective, data: PreparedData, corpus: str, rows: pa.Table
) -> None:
    """Raise InputError at the first row that no model of this recipe could get right."""
    file = without_secrets(str(job.recipe.promote.must_pass))
    places = data.artifact.read_json(MUST_PASS_LINES)

    def fault(row: int, problem: str) -> InputError:
        return InputError(f"{file}, {places['unit']} {places['lines'][row]}: {problem}")

    if missing := [role for role in data.inputs if role not in rows.column_names]:
        raise InputError.at(file, None, f"The model also needs '{missing[0]}'. Add that column.")
    if "label" in rows.column_names and not objective.classes():
        raise InputError(
            "promote.must_pass: A predicted number is never exactly right. Remove this key, and "
            "set `promote.min` instead."
        )
    for cause, count in places["left_out"].items():
        logger.warning("%s: The gate leaves out %s: %s.", file, counted(count, "row"), cause)
    if objective.classes():
        _check_classes(objective, rows, fault)
    elif isinstance(objective, Retrieval):
        _check_documents(collections_of(data)[corpus], corpus, rows, fault)
    elif _scores_answers(objective):
        _check_responses(objective, rows, fault)


def _check_classes(objective: Objective, rows: pa.Table, fault: _Fault) -> None:
    known = objective.classes()
    first: dict[int, Any] = {}
    for row, input_hash in enumerate(rows["_input"].to_pylist()):
        try:
            [(_, reference)] = objective.cases(rows.slice(row, 1))
        except InputError as error:
            raise fault(row, str(error)) from None
        for each in objective.class_scores([Case(reference, reference, {})]):
            if (name := each["class"]) not in known:
                shown, hint = visible(shortened(name, 60)), suggest(name, known)
                raise fault(row, f"The training data has no class '{shown}'. {hint}")
        if first.setdefault(input_hash, reference) != reference:
            raise fault(row, "An earlier row has this input with another answer. Remove one.")


def _check_documents(collection: Collection, corpus: str, rows: pa.Table, fault: _Fault) -> None:
    wanted = in_hex(document_hashes(rows[DOCUMENT]))
    known = collection.texts_of(wanted)
    for row, document in enumerate(wanted):
        if document not in known:
            raise fault(
                row,
                f"No document of the corpus {corpus} has this text, so no search can find it. "
                "Copy the document's whole text into `positive`.",
            )


def _check_responses(objective: Objective, rows: pa.Table, fault: _Fault) -> None:
    references = dict(objective.cases(rows))
    for row in range(len(rows)):
        reference = references.get(row, "")
        if objective.are_right([Case(reference, reference, {})])[0]:
            continue
        if CALL_METRICS[0] in objective.reported_metrics():
            raise fault(row, "It has no assistant's turn to check. Add the one that is expected.")
        raise fault(row, "`evaluate.answer_pattern` finds no answer in its last response.")
