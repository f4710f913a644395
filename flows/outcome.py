"""The end of a run: publishing its steps, and the outcome that `corpusmill run --json` prints."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from corpusmill import tasks
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.run_caveats import run_caveats
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.steps.evaluate import without_weights
from corpusmill.store import Artifact, Store
from corpusmill.tasks.endings import ending_by
from corpusmill.tasks.execution import Ref, artifacts_of, downloading_on_demand, recording_steps
from corpusmill.tasks.links import open_run
from corpusmill.tasks.steps import Published, publish_with_scores
from corpusmill.tracking.reachability import check_reachable


@dataclass(frozen=True)
class Finished:
    job: Job
    """Lists the files as they were when the run began. The reports refer to them by position."""
    outcome: dict[str, Any]
    """With a store in S3, the folders that it names may lack files."""

    def for_caller(self) -> dict[str, Any]:
        """The outcome for `run --json` and `train`, whose callers may open its folders."""
        return with_complete_folders(self.outcome)

    def artifact(self, name: str) -> Artifact | None:
        return artifacts_of(ref for ref in self.outcome["steps"] if ref["name"] == name).get(name)


def products(outcome: Mapping[str, Any]) -> list[Artifact]:
    """What a run was for: its model, else the results of its last kind of step."""
    kind = "finetune" if outcome["model"] else outcome["steps"][-1]["step"]
    return list(artifacts_of(ref for ref in outcome["steps"] if ref["step"] == kind).values())


def with_complete_folders(outcome: Mapping[str, Any]) -> dict[str, Any]:
    """Download the run's products from S3. Other steps keep a `path` only if all files are here."""
    if Store.from_environment().backend.cache is None:
        return dict(outcome)
    artifacts = artifacts_of(outcome["steps"])
    shipped = [artifacts[f"export {r['format']}"] for r in outcome["exports"] if r["shipped"]]
    downloaded = [product.folder for product in (*products(outcome), *shipped)]
    paths = {
        name: str(artifact.path)
        for name, artifact in artifacts.items()
        if artifact.path in downloaded or artifact.is_local
    }
    steps = [{**ref, "path": paths.get(ref["name"])} for ref in outcome["steps"]]
    exports = [
        record if f"export {record['format']}" in paths else {**record, "path": None}
        for record in outcome["exports"]
    ]
    return {**outcome, "steps": steps, "exports": exports}


def run_and_publish(job: Job, run_steps: Callable[[], None]) -> Finished:
    """Call `run_steps`, then publish the steps that finished, also after an error or Ctrl-C."""
    open_run(job, [])  # At the start, so that a long run can be followed in both UIs.
    with downloading_on_demand(), recording_steps() as steps:
        try:
            run_steps()
        except BaseException as error:
            status, cause, _ = ending_by(error)
            # The reports help to find the cause, but an MLflow error must not hide it.
            with suppress(Exception):
                check_reachable()
                tasks.publish.fn(job, list(steps.values()), status, cause)
            raise
    finished = list(steps.values())
    return Finished(job, _outcome(job, finished, publish_with_scores(job, finished)))


def _outcome(job: Job, finished: Sequence[Ref], published: Published) -> dict[str, Any]:
    artifacts = artifacts_of(finished)
    refs: list[dict[str, Any]] = [dict(ref) for ref in finished]
    data, model = map(artifacts.get, ("transform", "finetune"))
    return {
        "steps": [{field: ref[field] for field in Ref.__annotations__} for ref in refs],
        "rows": PreparedData(data).rows if data else {},
        **published.scores,
        "warnings": [*_data_warnings(job, artifacts), *run_caveats(published.scores)],
        "model": str(without_weights(model)) if model else None,
        "mlflow_run_id": published.mlflow_run_id,
        "version": refs[-1].get("version"),
        "promoted": refs[-1].get("promoted", False),
        "reason": refs[-1].get("reason", f"The run ended after the {refs[-1]['step']} step."),
        "advice": refs[-1].get("advice") or None,
        "outcome": refs[-1].get("outcome"),
        "metric": refs[-1].get("metric"),
        "headline": refs[-1].get("headline", f"ended after the {refs[-1]['step']} step"),
    }


def _data_warnings(job: Job, artifacts: Mapping[str, Artifact]) -> list[str]:
    if (data := artifacts.get("transform")) is None:
        return []
    return list(
        DataReport(job, data, artifacts.get("vocab"), artifacts.get("tokenizer")).warnings()
    )
