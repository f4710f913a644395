"""The flow."""

from collections.abc import Iterator

from corpusmill import tasks
from corpusmill.flows.outcome import Finished, run_stages
from corpusmill.flows.recipe_flow import recipe_flow
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.steps.champion import check_name
from corpusmill.steps.order import KINDS, check_kinds
from corpusmill.store import Store
from corpusmill.tasks.execution import Ref
from corpusmill.tasks.links import open_run
from corpusmill.tasks.routing import on_gpu_pool
from corpusmill.tasks.steps import register_with_card


def _stages(job: Job, gpu: str | None, score: bool) -> Iterator[list[Ref]]:
    """The DAG. It pauses after each step, so that a run can end there."""
    yield (corpora := [tasks.ingest(job, name) for name in job.recipe.data])
    yield [data := tasks.transform(job, corpora)]
    yield [words := tasks.vocab(job, data)]
    yield [pieces := tasks.tokenizer(job, data, words)]
    if job.recipe.model is None:
        return
    open_run(job, prepared := [*corpora, data, words, pieces])
    # In a deployment, the GPU pool does the next three tasks unless they are all cached.
    done = on_gpu_pool(job, gpu, [data, words, pieces], score=score) if gpu else {}
    yield [model := done.get("finetune") or tasks.finetune(job, data, words, pieces)]
    scores = done.get("evaluate") or tasks.evaluate(job, data, model)
    rival = done.get("evaluate_rival") or tasks.evaluate_rival(job, data)
    yield (scored := [scores, rival] if rival else [scores])
    yield [register_with_card(job, [*prepared, model, *scored])]


@recipe_flow
def mill(
    recipe: Recipe,
    until: str | None = None,
    force: list[str] | None = None,
    gpu_deployment: str | None = None,
) -> Finished:
    """Take a recipe's corpora to an evaluated, registered model.

    Args:
        recipe: The settings of this run. A change here does not change the deployment.
        until: The last step to run, such as tokenizer.
        force: Steps to compute even if they are cached, such as finetune.
        gpu_deployment: The deployment that trains and scores. Without one, this run does.
    """
    check_kinds(until, *force or [])
    with Store.from_environment().in_use(recipe.name):
        job = tasks.resolve(recipe, force or [])
        if recipe.model and KINDS.index(until or "register") >= KINDS.index("finetune"):
            check_name(job)
        return run_stages(job, _stages(job, gpu_deployment, score=until != "finetune"), until)
