"""The flow."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefect import flow

from corpusmill import tasks
from corpusmill.flows.outcome import outcome
from corpusmill.recipe import Recipe
from corpusmill.steps.job import Job
from corpusmill.tasks import Ref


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


@flow(name="corpusmill", persist_result=False)
def mill(
    recipe: Recipe, until: str | None = None, force: list[str] | None = None
) -> dict[str, Any]:
    """Take a recipe's corpora to an evaluated, registered model."""
    job = tasks.resolve(recipe, force or [])
    finished: list[Ref] = []
    try:
        for stage in _stages(job):
            finished += stage
            if stage[0]["step"] == until:
                break
    except BaseException as error:
        # The reports help to find the fault, but trouble with MLflow must not hide it.
        with suppress(Exception):
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            tasks.publish.fn(job, finished, status)
        raise
    return outcome(finished, tasks.publish(job, finished))
