"""The flow."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefect import Flow

from corpusmill import tasks
from corpusmill.flows.outcome import Finished, outcome
from corpusmill.recipe import Recipe
from corpusmill.steps.job import Job
from corpusmill.tasks.execution import CheckFailedError, Ref
from corpusmill.urls import redact_json


def _stages(job: Job) -> Iterator[list[Ref]]:
    """The DAG. It pauses after each step, so that a run can end there."""
    yield (corpora := [tasks.ingest(job, name) for name in job.recipe.data])
    yield [data := tasks.transform(job, corpora)]
    yield [words := tasks.vocab(job, data)]
    yield [pieces := tasks.tokenizer(job, data, words)]
    if job.recipe.model is None:
        return
    yield [model := tasks.finetune(job, data, words, pieces)]
    scores = tasks.evaluate(job, data, model)
    rival = tasks.evaluate_rival(job, data)
    yield [scores, rival] if rival else [scores]
    yield [tasks.register(job, data, model, scores)]


def _run(recipe: Recipe, until: str | None = None, force: list[str] | None = None) -> Finished:
    """Take a recipe's corpora to an evaluated, registered model."""
    job = tasks.resolve(recipe, force or [])
    done: list[Ref] = []
    try:
        for stage in _stages(job):
            done += stage
            if stage[0]["step"] == until:
                break
    except BaseException as error:
        done += [error.ref] if isinstance(error, CheckFailedError) else []
        # The reports help to find the fault, but trouble with MLflow must not hide it.
        with suppress(Exception):
            tasks.publish.fn(job, done, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    return Finished(job, outcome(done, tasks.publish(job, done)))


class _DiscreetFlow(Flow[..., Finished]):
    """Prefect stores and shows a run's parameters, and a recipe's URLs may hold passwords."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(redact_json(super().serialize_parameters(parameters)))


mill = _DiscreetFlow(_run, name="corpusmill", persist_result=False)
