"""Taking a run to its end, and what it returns, which is what `corpusmill run --json` prints."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from corpusmill import tasks
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.scores import METRICS
from corpusmill.models.layout import MODEL
from corpusmill.recipe.job import Job
from corpusmill.steps.floor import score_floor
from corpusmill.store import Artifact
from corpusmill.tasks.execution import CheckFailedError, Ref, artifacts_of
from corpusmill.tasks.links import link_early

_NO_SCORES: dict[str, Any] = {
    **{key: {} for key in ("metrics", "metrics_by_corpus", "intervals", "intervals_by_corpus")},
    **{"signatures": {}, "test_rows": {}, "untested_classes": [], "unpredicted_classes": []},
}


@dataclass(frozen=True)
class Finished:
    job: Job
    """With the files as they were when the run began; the reports number them in that order."""
    outcome: dict[str, Any]

    def artifact(self, name: str) -> Artifact | None:
        return artifacts_of(ref for ref in self.outcome["steps"] if ref["name"] == name).get(name)


def run_stages(job: Job, stages: Iterable[list[Ref]], until: str | None) -> Finished:
    """Go through the stages up to the step `until`, and publish however they end."""
    link_early(job)
    done: list[Ref] = []
    try:
        for stage in stages:
            done += stage
            if stage[0]["step"] == until:
                break
    except BaseException as error:
        done += [error.ref] if isinstance(error, CheckFailedError) else []
        # The reports help to find the fault, but trouble with MLflow must not hide it.
        with suppress(Exception):
            tasks.publish.fn(job, done, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    return Finished(job, outcome(job, done, tasks.publish(job, done)))


def outcome(job: Job, finished: Sequence[Ref], mlflow_run_id: str) -> dict[str, Any]:
    artifacts = artifacts_of(finished)
    last: dict[str, Any] = dict(finished[-1])
    data, model, scores = map(artifacts.get, ("transform", "finetune", "evaluate"))
    floor = score_floor(job, artifacts)
    rivals = [
        {"name": name.removeprefix("evaluate "), **artifact.read_json(METRICS)}
        for name, artifact in artifacts.items()
        if name.startswith("evaluate ")
    ]
    return {
        "steps": [{k: v for k, v in ref.items() if k in Ref.__annotations__} for ref in finished],
        "rows": PreparedData(data).rows if data else {},
        **(scores.read_json(METRICS) if scores else copy.deepcopy(_NO_SCORES)),
        "rival": rivals[0] if rivals else None,
        "floor": floor.read_json(METRICS) if floor else None,
        "model": str(model.folder / MODEL) if model else None,
        "mlflow_run_id": mlflow_run_id,
        "version": last.get("version"),
        "promoted": last.get("promoted", False),
        "reason": last.get("reason", f"The run ended after the {last['step']} step."),
    }
