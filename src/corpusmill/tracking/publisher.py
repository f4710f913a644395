"""Copies the steps' artifacts to an MLflow run. Publishing twice changes nothing."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.mlflow_tags import (
    MLFLOW_LOGGED_ARTIFACTS,
    MLFLOW_PARENT_RUN_ID,
    MLFLOW_SOURCE_NAME,
)

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.reports import REPORTS
from corpusmill.evaluation.run_caveats import distinct_baseline
from corpusmill.evaluation.scores import METRICS
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.store import Artifact
from corpusmill.tracking import earlier_runs, logged_models, run_page, runs
from corpusmill.tracking.connection import connect
from corpusmill.tracking.datasets import datasets_of
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.model_card import MODEL_CARD, model_card, public_settings
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.utils.digests import digest_json
from corpusmill.vocab.stored import VOCAB_FILES

logger = logging.getLogger(__name__)

_MAX_VALUE_LENGTH = 5000
_SECONDS_BETWEEN_LIVE_WRITES = 3


class Publisher:
    """Writes to the MLflow run that `runs.find_run` picks, unless that run is read-only."""

    def __init__(
        self,
        job: Job,
        flow_run_id: str,
        flow_run_name: str,
        artifacts: Mapping[str, Artifact] | None = None,
        *,
        training: str | None = None,
        failed: bool = False,
    ) -> None:
        """`artifacts` are the finished steps by name. `training` is a running finetune's key."""
        self._job = job
        self._client = connect()
        self._settings = public_settings(job.recipe)
        self._params = {_key(name): _text(value) for name, value in _flatten(self._settings)}
        tags = _digests(job, artifacts or {}) | {runs.SETTINGS: digest_json(self._settings)}
        if training:
            tags[runs.TRAINING] = training
        with job.store.lock(f"experiment-{job.recipe.name}"):
            experiment = experiment_id(job.recipe.name)
            earlier = runs.runs_of(experiment, flow_run_id)
            run, self._read_only = runs.find_run(earlier, self._params, tags, failed=failed)
            if run is None:
                runs.end_abandoned(earlier)
                tags[runs.FLOW_RUN] = flow_run_id
                tags[run_page.PREFECT_NAME] = flow_run_name
                run = runs.create(experiment, tags)
            self.run_id: str = run.info.run_id
            self.tag({name: value for name, value in tags.items() if name not in run.data.tags})
        self.has_ended_with_data = run.info.status != "RUNNING" and any(
            name.startswith("digest.ingest ") for name in run.data.tags
        )
        self._start_time: int = run.info.start_time
        self._earlier_metrics = set(run.data.metrics)
        self._logged_steps: dict[str, set[int]] = {}

    def publish(
        self,
        artifacts: Mapping[str, Artifact],
        *,
        scores: Mapping[str, Any] | None = None,
        reports: Artifact | None = None,
        with_card: bool = True,
    ) -> None:
        """`artifacts` are those of the finished steps, and `scores` is their `run_scores`."""
        if self._read_only:
            return
        self._publish_settings()
        self.tag(_digests(self._job, artifacts))
        if "transform" in artifacts:
            self._publish_data(artifacts)
        if "finetune" in artifacts:
            training = artifacts["finetune"].read_json("training.json")
            self.log_curve((point["step"], point["values"]) for point in training.pop("curve"))
            self.tag({f"training.{name}": value for name, value in training.items()})
        if "evaluate" in artifacts:
            summary = artifacts["evaluate"].read_json(METRICS)
            self._log_metrics(summary, "")
            signatures = summary["signatures"]
            self.tag({f"signature.{name}": text for name, text in signatures.items()})
            if "finetune" in artifacts:
                self._link_model(artifacts)
        if reports:
            self._publish_reports(reports)
        if scores:
            self._publish_comparisons(scores)
        if "finetune" in artifacts and with_card:
            self._publish_card(artifacts, scores)

    def as_parent(self, name: str) -> AbstractContextManager[None]:
        """A run that is created inside this block is nested under this one, and has this name."""
        return runs.as_variant(self.run_id, name)

    def log_evaluation_page(self, page: str) -> None:
        if not self._read_only:
            self._client.log_text(self.run_id, page, f"{REPORTS}/evaluation.html")

    def log_table(self, table: Mapping[str, Any], path: str) -> None:
        """Log the run's only table. MLflow's own `log_table` would append to it on a retry."""
        self._client.log_dict(self.run_id, dict(table), path)
        self._show_as_tables([path])

    def log_curve(
        self, points: Iterable[tuple[int, Mapping[str, float]]], timestamp: int | None = None
    ) -> None:
        if self._read_only:
            return
        now = timestamp or int(time.time() * 1000)
        metrics = []
        for step, values in points:
            for name, value in values.items():
                if name not in self._logged_steps:
                    self._logged_steps[name] = self._earlier_steps(name)
                # MLflow would keep both values of a step that a resumed run repeats.
                if step not in self._logged_steps[name]:
                    self._logged_steps[name].add(step)
                    metrics.append(Metric(name, value, now, step))
        self._client.log_batch(self.run_id, metrics=metrics)

    def tag(self, values: Mapping[str, Any]) -> None:
        tags = [RunTag(_key(name), _text(value)) for name, value in values.items()]
        if tags and not self._read_only:
            self._client.log_batch(self.run_id, tags=tags)

    def compare_with_earlier_runs(self, cached_step: str | None) -> None:
        """Say what has changed, and nest a run that only repeats another under that one.

        `cached_step` is the name of the run's last step, if the run has computed nothing.
        """
        run = self._client.get_run(self.run_id)
        if run_page.SWEEP in run.data.tags:
            return
        changes = earlier_runs.changes(run)
        if changes is not None:
            self.tag({run_page.CHANGED: ", ".join(changes) or "same data and settings"})
        # Source is the only default column of MLflow's table that takes free text. It is narrow,
        # so a setting is named without its section.
        short = ", ".join(re.sub(r"^\S*\.", "", change) for change in changes or ())
        source = "first run" if changes is None else short or "no change"
        self.tag({MLFLOW_SOURCE_NAME: source})
        if cached_step and (first := earlier_runs.repeated_run(run, _key(f"digest.{cached_step}"))):
            self.tag({MLFLOW_PARENT_RUN_ID: first})

    def set_status(self, status: str, cause: str = "") -> None:
        if not self._read_only:
            run_page.set_status(self.run_id, status, cause)

    def _earlier_steps(self, metric: str) -> set[int]:
        if metric not in self._earlier_metrics:
            return set()
        return {point.step for point in self._client.get_metric_history(self.run_id, metric)}

    def _publish_settings(self) -> None:
        self._client.log_batch(self.run_id, params=[Param(*pair) for pair in self._params.items()])
        text = json.dumps(self._settings, indent=2, ensure_ascii=False)
        self._client.log_text(self.run_id, text, "recipe.json")

    def _publish_data(self, artifacts: Mapping[str, Artifact]) -> None:
        data = artifacts["transform"]
        vocab, tokenizer = artifacts.get("vocab"), artifacts.get("tokenizer")
        page = DataReport(self._job, data, vocab, tokenizer).html()
        self._client.log_text(self.run_id, page, "reports/data.html")
        self._client.log_inputs(self.run_id, datasets_of(self._job, data))
        rows = PreparedData(data).rows
        self.log_curve([(0, {f"rows.{split}": count for split, count in rows.items()})])
        if vocab:
            for name in vocab.under(*VOCAB_FILES):
                self._client.log_artifact(self.run_id, str(vocab.fetch(name)), "vocab")
        if tokenizer:
            for name in tokenizer.files:
                destination = Path(name).parent.name or "reports/tokenizer"
                self._client.log_artifact(self.run_id, str(tokenizer.folder / name), destination)

    def _publish_comparisons(self, scores: Mapping[str, Any]) -> None:
        others = {name: scores[name] for name in ("rival", "floor", "fusion")}
        for name, summary in (others | {"baseline": distinct_baseline(scores)}).items():
            if summary:
                self._log_metrics(summary, f"{name}.")
        if deploy := scores["deploy"]:
            self.tag({"deploy": deploy["choice"] or "unclear", "deploy.reason": deploy["reason"]})
        if twins := scores["near_twins"]:
            without = twins["metrics"] if twins["in_train"] else {}
            named = {f"without_twins.{name}": value for name, value in without.items()}
            self.log_curve([(0, {"twins_in_train": twins["in_train"], **named})], self._start_time)
        for record in scores["exports"]:
            values = record["metrics"] | {name: record[name] for name in ("agreement", "bytes")}
            named = {f"{record['format']}.{name}": v for name, v in values.items() if v is not None}
            self.log_curve([(0, named)], self._start_time)
            self.tag({f"{record['format']}.shipped": record["shipped"]})
        if must_pass := scores["must_pass"]:
            counts = {"must_pass.rows": must_pass["rows"]}
            counts["must_pass.failures"] = len(must_pass["failures"])
            self.log_curve([(0, counts)], self._start_time)
            self._client.log_dict(self.run_id, must_pass, f"{REPORTS}/must_pass.json")

    def _log_metrics(self, summary: Mapping[str, Any], prefix: str) -> None:
        values = {f"{prefix}{name}": value for name, value in summary["metrics"].items()}
        if len(summary["metrics_by_corpus"]) > 1:
            for corpus, metrics in summary["metrics_by_corpus"].items():
                values |= {_key(f"{prefix}{name}.{corpus}"): v for name, v in metrics.items()}
        self.log_curve([(0, values)], self._start_time)

    def _publish_reports(self, reports: Artifact) -> None:
        names = reports.under(REPORTS)
        for name in names:
            self._client.log_artifact(self.run_id, str(reports.fetch(name)), REPORTS)
        self._show_as_tables(name for name in names if name.endswith(".json"))

    def _show_as_tables(self, paths: Iterable[str]) -> None:
        self.tag({MLFLOW_LOGGED_ARTIFACTS: [{"path": path, "type": "table"} for path in paths]})

    def _link_model(self, artifacts: Mapping[str, Artifact]) -> None:
        """Tie this run and its scores to the logged model of the export's version, if any."""
        name = self._job.recipe.name
        version = ModelRegistry(name, self._job.store).find(artifacts["finetune"])
        if version and (model := logged_models.link(name, version)):
            scores = artifacts["evaluate"].read_json(METRICS)["metrics"]
            logged_models.log_use(self.run_id, model, scores)

    def _publish_card(
        self, artifacts: Mapping[str, Artifact], scores: Mapping[str, Any] | None
    ) -> None:
        card = model_card(self._job, artifacts, scores)
        self._client.log_text(self.run_id, card, MODEL_CARD)
        ModelRegistry(self._job.recipe.name, self._job.store).describe(artifacts["finetune"], card)


class LiveCurve:
    """Logs losses to MLflow during training. Errors are ignored, because the trainer stores the
    whole curve and `Publisher.publish` logs the missing points afterwards."""

    def __init__(self, open_run: Callable[[], Publisher]) -> None:
        self._open_run = open_run
        self._publisher: Publisher | None = None
        self._pending: list[tuple[int, Mapping[str, float]]] = []
        self._next_write = 0.0

    def __call__(self, step: int, values: Mapping[str, float]) -> None:
        self._pending.append((step, values))
        if time.monotonic() < self._next_write:
            return
        try:
            self._publisher = self._publisher or self._open_run()
            self._publisher.log_curve(self._pending)
        except Exception:
            logger.warning("MLflow did not take the loss curve. It is sent again after training.")
            self._next_write = float("inf")
        else:
            self._next_write = time.monotonic() + _SECONDS_BETWEEN_LIVE_WRITES
        self._pending.clear()


def _digests(job: Job, artifacts: Mapping[str, Artifact]) -> dict[str, str]:
    tags = {_key(f"digest.{name}"): artifact.digest() for name, artifact in artifacts.items()}
    if job.base:
        tags["digest.base"] = job.base.digest
    if "finetune" in artifacts:
        tags[runs.TRAINING] = artifacts["finetune"].path.name
    return tags


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
        return
    for key, inner in value.items():
        yield from _flatten(inner, f"{name}.{key}" if name else key)


def _key(name: str) -> str:
    """Replace the characters that MLflow does not allow in a key."""
    return re.sub(r"[^\w .-]", "_", name)[:250]


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_MAX_VALUE_LENGTH]
