"""The order of the steps, and running them without an orchestrator."""

from corpusmill.preprocessing.passes import PASSES
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Step
from corpusmill.steps.convertible import check_convertible
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.steps.export import export_steps
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.ingest import IngestStep
from corpusmill.steps.must_pass import MustPassStep
from corpusmill.steps.reference import reference_steps
from corpusmill.steps.tokenizer import TokenizerStep
from corpusmill.steps.transform import TransformStep
from corpusmill.steps.vocab import VocabStep
from corpusmill.store import Artifact
from corpusmill.utils.errors import InputError, suggest

KINDS = (
    *("ingest", *(each.kind for each in PASSES), "transform", "vocab", "tokenizer"),
    *("reference", "finetune", "evaluate", "export", "register"),
)


def check_kinds(*kinds: str | None) -> None:
    for kind in kinds:
        if kind is not None and kind not in KINDS:
            raise InputError(f"There is no step '{kind}'. {suggest(kind, KINDS)}")


def runs_step(kind: str, until: str | None) -> bool:
    """Whether a run that ends after the step `until` includes the step `kind`."""
    return until is None or KINDS.index(kind) <= KINDS.index(until)


def cached_steps(job: Job) -> list[Step]:
    """The flow's steps, except the two that depend on the registry: the rival's, and register."""
    steps: list[Step] = [IngestStep(job, corpus) for corpus in job.recipe.data]
    steps += [*pass_steps(job), TransformStep(job), VocabStep(job), TokenizerStep(job)]
    if job.recipe.model:
        steps += [*reference_steps(job), FinetuneStep(job)]
        if job.recipe.promote.must_pass:
            steps.append(MustPassStep(job))
        steps += [EvaluateStep(job), *export_steps(job)]
    return steps


def run_until(job: Job, last: str, *, check: bool = False) -> dict[str, Artifact]:
    """Run the steps up to the kind `last`, and return their artifacts by step name.

    The recipe's `checks` are enforced only if `check` is set.
    """
    artifacts: dict[str, Artifact] = {}
    with job.store.in_use(job.recipe.name, linger=True):
        for step in cached_steps(job):
            if runs_step(step.kind, last):
                if isinstance(step, FinetuneStep):
                    check_convertible(job, artifacts["transform"])
                artifacts[step.name], _ = step.run(artifacts)
                if check:
                    step.check(artifacts[step.name])
    return artifacts
