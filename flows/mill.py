"""The main flow: from a recipe's corpora to an evaluated, registered model."""

from corpusmill import tasks
from corpusmill.flows.outcome import Finished, run_and_publish
from corpusmill.flows.recipe_flow import recipe_flow
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.steps.champion_checks import check_name
from corpusmill.steps.convertible import check_extras
from corpusmill.steps.order import check_kinds, runs_step
from corpusmill.store import Store
from corpusmill.tasks.execution import Ref
from corpusmill.tasks.links import open_run
from corpusmill.tasks.routing import on_gpu_pool, passes_on_gpu_pool, reference_on_gpu_pool
from corpusmill.tasks.steps import evaluate_must_pass, register_with_card, run_passes, run_reference


def run_steps(job: Job, until: str | None, gpu_deployment: str | None) -> None:
    corpora = [tasks.ingest(job, name) for name in job.recipe.data]
    if until == "ingest":
        return
    passes = passes_on_gpu_pool(job, gpu_deployment, corpora, until) if gpu_deployment else []
    corpora += [*passes, *run_passes(job, [*corpora, *passes], until)]
    if not runs_step("transform", until):
        return
    data = tasks.transform(job, corpora)
    if until == "transform":
        return
    vocab = tasks.vocab(job, data)
    if until == "vocab":
        return
    tokenizer = tasks.tokenizer(job, data, vocab)
    if until == "tokenizer" or job.recipe.model is None:
        return
    if until == "reference":
        if not (gpu_deployment and reference_on_gpu_pool(job, gpu_deployment, [data, tokenizer])):
            run_reference(job, data, tokenizer)
        return
    prepared = [*corpora, data, vocab, tokenizer]
    open_run(job, prepared)
    inputs, score = [data, vocab, tokenizer], until != "finetune"
    trained = on_gpu_pool(job, gpu_deployment, inputs, score=score) if gpu_deployment else []
    if not trained:  # There is no GPU pool, or all its work is cached.
        trained = train_and_score(job, data, vocab, tokenizer, score=score)
    if until in ("finetune", "evaluate"):
        return
    by_name = {ref["name"]: ref for ref in trained}
    model, scores = by_name["finetune"], by_name["evaluate"]
    # Not on the GPU pool: a format is scored on a CPU, as it will run.
    formats = [tasks.export(job, name, data, model, scores) for name in job.recipe.formats]
    if until == "export":
        return
    register_with_card(job, [*prepared, *trained, *formats])


def train_and_score(job: Job, data: Ref, vocab: Ref, tokenizer: Ref, *, score: bool) -> list[Ref]:
    margins = run_reference(job, data, tokenizer)
    model = tasks.finetune(job, data, vocab, tokenizer, margins)
    if not score:
        return [*margins, model]
    must_pass = evaluate_must_pass(job, data, model) if job.recipe.promote.must_pass else None
    scores = tasks.evaluate(job, data, model)
    rival = tasks.evaluate_rival(job, data)
    return [step for step in (*margins, model, must_pass, scores, rival) if step]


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
        gpu_deployment: The deployment that runs the models. Without one, this run does.
    """
    check_kinds(until, *force or [])
    with Store.from_environment().in_use(recipe.name):
        job = tasks.resolve(recipe, force or [])
        if recipe.model and runs_step("finetune", until):
            check_name(job)
            check_extras(job)
        return run_and_publish(job, lambda: run_steps(job, until, gpu_deployment))
