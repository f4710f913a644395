"""Sends the steps that run a model to the GPU pool, in a child run that survives its parent."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_table_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments import run_deployment
from prefect.states import Cancelling

from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.champion_checks import check_before_training
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.must_pass import MustPassStep
from corpusmill.steps.order import runs_step
from corpusmill.steps.reference import reference_steps
from corpusmill.steps.register import rival_step
from corpusmill.store import Key, Store, write_json
from corpusmill.tasks import execution
from corpusmill.tasks.attempts import close_attempt
from corpusmill.tasks.execution import Ref, retried
from corpusmill.tasks.links import Owner
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import RunError

logger = logging.getLogger(__name__)

_JOB_FILE = "job.json"
_POLL_SECONDS = 2


@retried(2, 10, 30, run_name="gpu pool")
def on_gpu_pool(job: Job, deployment: str, inputs: Sequence[Ref], *, score: bool) -> list[Ref]:
    """Train and score, and return those steps. If all are cached, start nothing and return none."""
    artifacts = execution.artifacts_of(inputs)
    if _is_all_stored(_model_steps(job, score), artifacts):
        execution.mark_cached()
        return []
    check_before_training(job, artifacts["transform"])
    return _run(job, deployment, inputs, score=score)


@retried(2, 10, 30, run_name="gpu pool: reference")
def reference_on_gpu_pool(job: Job, deployment: str, inputs: Sequence[Ref]) -> list[Ref]:
    """Like `on_gpu_pool`, for a run that ends after the reference step."""
    if _is_all_stored(reference_steps(job), execution.artifacts_of(inputs)):
        execution.mark_cached()
        return []
    return _run(job, deployment, inputs, score=False, last_pass="reference")


def passes_on_gpu_pool(
    job: Job, deployment: str, corpora: Sequence[Ref], until: str | None
) -> list[Ref]:
    """Like `on_gpu_pool`, for the corpus passes. If none runs a model, there is no task."""
    with_model = (step for step in pass_steps(job) if step.corpus_pass.model())
    kinds = [step.kind for step in with_model if runs_step(step.kind, until)]
    return _send_passes(job, deployment, corpora, kinds[-1]) if kinds else []


@retried(2, 10, 30, run_name="gpu pool: {last_pass}")
def _send_passes(job: Job, deployment: str, corpora: Sequence[Ref], last_pass: str) -> list[Ref]:
    steps = (step for step in pass_steps(job) if runs_step(step.kind, last_pass))
    if _is_all_stored(steps, execution.artifacts_of(corpora)):
        execution.mark_cached()
        return []
    return _run(job, deployment, corpora, score=False, last_pass=last_pass)


def _run(job: Job, deployment: str, inputs: Sequence[Ref], **work: object) -> list[Ref]:
    """Run `deployment`, with `work` among its parameters, and return its steps.

    Prefect's server cancels the GPU run when this flow run is cancelled.
    """
    artifacts, owner = execution.artifacts_of(inputs), Owner.current()
    parameters = {
        "job": _store_job(job),
        # The same in every attempt and on every worker, so that a retry recognises the GPU run.
        "inputs": [
            {**ref, "state": "cached", "seconds": 0, "path": artifacts[ref["name"]].name}
            for ref in inputs
        ],
        **work,
        "owner_id": owner.id,
        "owner_name": owner.name,
    }
    with get_client(sync_client=True) as client:
        earlier = _earlier_run(client, owner, parameters)
        run = earlier or _start(client, deployment, owner, parameters)
        state = _wait(client, run.id)
        if state.is_completed():
            return _read_results(client, run.id)
        if state.is_crashed():
            close_attempt(client, run.id)
            raise RunError(f"The GPU run crashed: {state.message}")
    # A run that failed has used up its own tasks' retries.
    cause = state.message if state.is_failed() else None
    raise execution.PermanentError(cause or f"The GPU run ended as {state.name}.")


def gpu_run_name(parent_name: str) -> str:
    return f"{parent_name}, GPU run"


def load_job(path: str) -> Job:
    return Job.model_validate(Store.from_environment().open(path).read_json(_JOB_FILE))


def write_results(steps: Sequence[Ref]) -> None:
    """Attach the GPU run's steps to it as a table, which the parent run reads."""
    create_table_artifact([dict(ref) for ref in steps], description="The steps of this run")


def _read_results(client: SyncPrefectClient, run_id: UUID) -> list[Ref]:
    tables = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [run_id]}, "type": {"any_": ["table"]}}
    )
    steps: list[Ref] = json.loads(str(client.read_artifacts(artifact_filter=tables)[0].data))
    for ref in steps:
        execution.record(ref)
    return steps


def _model_steps(job: Job, score: bool) -> Iterator[Step]:
    yield from reference_steps(job)
    yield FinetuneStep(job)
    if not score:
        return
    if job.recipe.promote.must_pass:
        yield MustPassStep(job)
    yield EvaluateStep(job)
    # Looked up only once the others are known to be stored, because it needs MLflow.
    if rival := rival_step(job):
        yield rival


def _is_all_stored(steps: Iterable[Step], inputs: Inputs) -> bool:
    artifacts = dict(inputs)
    for step in steps:
        if step.forced or not (found := step.job.store.find(step.key(artifacts))):
            return False
        artifacts[step.name] = found
    return True


def _store_job(job: Job) -> str:
    """Put the job in the store. It lists every file, so may be too large for a flow parameter."""
    content = job.model_dump(mode="json")
    # As text, because the order of the corpora matters.
    key = Key("job", 1, inputs={"the job": digest_json(json.dumps(content))})
    return job.store.ensure(key, lambda folder: write_json(folder / _JOB_FILE, content))[0].name


def _earlier_run(
    client: SyncPrefectClient, owner: Owner, parameters: dict[str, Any]
) -> FlowRun | None:
    """The unfinished GPU run of an earlier attempt, if it has the same parameters.

    It closes or cancels the others.
    """
    children = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [owner.id]}})
    found = None
    for run in client.read_flow_runs(flow_run_filter=children):
        if not run.state or run.parameters.keys() != parameters.keys():
            continue
        if run.state.is_crashed():
            close_attempt(client, run.id)
        elif run.state.is_final() or run.state.is_cancelling():
            continue
        elif run.parameters == parameters:
            # It may be running, queued again, or dead and not yet marked Crashed.
            logger.info("Waiting for the GPU run that an earlier attempt started.")
            found = run
        else:
            logger.info("Cancelling the GPU run of an earlier attempt: its data is out of date.")
            client.set_flow_run_state(run.id, Cancelling())
    return found


def _start(
    client: SyncPrefectClient, deployment: str, owner: Owner, parameters: dict[str, Any]
) -> FlowRun:
    name = gpu_run_name(owner.name)
    run = run_deployment(deployment, parameters=parameters, flow_run_name=name, timeout=0)
    assert isinstance(run, FlowRun) and run.parent_task_run_id
    # Prefect lists the sub-run among the tasks too, under a random name.
    client.set_task_run_name(run.parent_task_run_id, "GPU run")
    logger.info("Sent to the GPU pool. The sub-run has the log and the progress.")
    return run


def _wait(client: SyncPrefectClient, run_id: UUID) -> State:
    while not ((state := client.read_flow_run(run_id).state) and state.is_final()):
        time.sleep(_POLL_SECONDS)
    return state
