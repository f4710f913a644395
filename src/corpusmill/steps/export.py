"""The export step: the model converted to another format, and scored as it will run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpusmill.config.exporting import FormatName
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation import formats
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.formats.shipping import Scores, agreement, excess_loss, metrics_to_hold
from corpusmill.evaluation.formats.summary import not_shipped_warning
from corpusmill.evaluation.must_pass import check_answers, must_pass_summary
from corpusmill.evaluation.results import RESULTS, Result, read_results, scored
from corpusmill.evaluation.scores import METRICS, sign_of
from corpusmill.models import own_code
from corpusmill.models.layout import MODEL
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.preprocessing.must_pass import MUST_PASS, MUST_PASS_LINES
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.evaluate import EvaluateStep, collections_of, export_config
from corpusmill.steps.must_pass import MustPassStep, must_pass_outcome
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_VERSION = 1
_COMPARISON = "comparison.json"


class ExportStep(Step):
    """Its artifact has the converted export in `model/`, and its answers and scores beside that.

    The conversion and the scores are also cached apart, so new test rows convert nothing. Whether
    the format ships is decided whenever the result is read, so `max_loss` is in no key.
    """

    kind = "export"
    needs = ("transform", "finetune", "evaluate")

    def __init__(self, job: Job, format_name: FormatName) -> None:
        super().__init__(job)
        if job.recipe.export is None or format_name not in job.recipe.formats:
            raise InputError(f"export.formats: The recipe does not list '{format_name}'. Add it.")
        self.format = format_name
        self.settings = job.recipe.export

    @property
    def name(self) -> str:
        return f"export {self.format}"

    def key(self, inputs: Inputs) -> Key:
        conversion, scoring = self._conversion_key(inputs), EvaluateStep(self.job).key(inputs)
        settings = {**scoring.settings, **conversion.settings}
        settings["code"] = [conversion.version, scoring.version]
        digests = {**scoring.inputs, "the torch model's output": inputs["evaluate"].digest(RESULTS)}
        if self.recipe.promote.must_pass:
            digests[MustPassStep.split_label] = inputs["transform"].digest(MUST_PASS)
        libraries = sorted({*scoring.libraries, *conversion.libraries})
        return Key(self.kind, _VERSION, settings, digests, libraries=libraries)

    def run(self, inputs: Inputs) -> tuple[Artifact, bool]:
        output, computed = super().run(inputs)
        record = self.record({**inputs, self.name: output})
        if not record["shipped"]:
            logger.warning("%s", not_shipped_warning(record))
        return output, computed

    def reuse(self, inputs: Inputs) -> str:
        """For `plan`: what a run would not have to do again."""
        is_converted = self.job.store.backend.find(self._conversion_key(inputs).name) is not None
        return "the conversion is cached" if is_converted else ""

    def _conversion_key(self, inputs: Inputs) -> Key:
        return Key(
            "converted",
            formats.VERSION,
            {"export": {"format": self.format, "int8": self.settings.int8}},
            {"the model": inputs["finetune"].digest(MODEL)},
            libraries=formats.libraries_of(self.format),
        )

    def build(self, folder: Path, inputs: Inputs) -> None:
        converted = self.cached(self._conversion_key(inputs), lambda to: self._convert(to, inputs))
        for name in converted.files:
            link_or_copy(converted.folder / name, folder / name)
        scoring = {**inputs, "converted": converted}
        scores, _ = _EvaluateFormat(self).run(scoring)
        for name in (RESULTS, METRICS):
            link_or_copy(scores.fetch(name), folder / name)
        if self.recipe.promote.must_pass:
            answers, _ = _MustPassFormat(self).run(scoring)
            link_or_copy(answers.fetch(RESULTS), folder / MUST_PASS / RESULTS)
        torch = self._scored(inputs["evaluate"])
        objective = export_config(inputs["finetune"]).objective()
        comparison = {
            "format": 1,
            "bytes": sum((folder / name).stat().st_size for name in converted.files),
            "agreement": agreement(torch, self._scored(scores)),
            "default_metric": objective.deciding_metric([each.case for each in scored(torch)]),
        }
        write_json(folder / _COMPARISON, comparison)

    def _convert(self, folder: Path, inputs: Inputs) -> None:
        export = inputs["finetune"].fetch(MODEL)
        logger.info("Converting the model to %s.", self.format)
        with own_code.consent_of(self.recipe.model):
            formats.convert(export, folder / MODEL, self.format, int8=self.settings.int8)

    def _scored(self, scores: Artifact) -> list[Result]:
        results = read_results(scores.fetch(RESULTS).parent)
        if issubclass(self.recipe.objective, Retrieval):
            # Two runtimes seldom order a hundred documents alike, so only the first is compared.
            results = [replace(result, prediction=result.prediction[:1]) for result in results]
        return scored(results, overlap_allowed=not self.recipe.checks.remove_overlap)

    def record(self, inputs: Inputs) -> dict[str, Any]:
        """This format's entry in `exports` of `run --json`. `inputs` has its artifact too."""
        output = inputs[self.name]
        comparison = output.read_json(_COMPARISON)
        metric = self.recipe.evaluate.metric or comparison["default_metric"]
        reason = self._why_not_shipped(inputs, metric)
        return {
            "format": self.format,
            "int8": self.settings.int8,
            "path": str(output.path / MODEL),
            "bytes": comparison["bytes"],
            "metric": metric,
            "metrics": output.read_json(METRICS)["metrics"],
            "agreement": comparison["agreement"],
            "shipped": reason is None,
            "reason": reason,
        }

    def _why_not_shipped(self, inputs: Inputs, deciding: str) -> str | None:
        torch, ours = (inputs[s].read_json(METRICS)["metrics"] for s in ("evaluate", self.name))
        objective = export_config(inputs["finetune"]).objective()
        custom = load_metrics(self.recipe.evaluate)
        without_int8 = ["set `export.int8: false`"] if self.settings.int8 else []
        for metric in metrics_to_hold(deciding, torch):
            lower_is_better = sign_of(objective, metric, custom) < 0
            scores = Scores(metric, torch.get(metric), ours.get(metric), lower_is_better)
            if problem := excess_loss(scores, self.settings.max_loss):
                if scores.torch is None:
                    return f"{problem} Add test rows, or choose another `evaluate.metric`."
                can_relax = scores.torch and scores.converted is not None
                relax = ["raise `export.max_loss`"] if can_relax else []
                return _with_hints(problem, [*without_int8, *relax])
        if failed := self._new_must_pass_failures(inputs):
            problem = f"{must_pass_summary(failed)} The torch model does not."
            return _with_hints(problem, without_int8)
        return None

    def _new_must_pass_failures(self, inputs: Inputs) -> dict[str, Any] | None:
        """As `must_pass_outcome`, with the rows that only this format fails. None if none."""
        if (torch := must_pass_outcome(self.job, inputs)) is None:
            return None
        ours = check_answers(
            export_config(inputs["finetune"]).objective(),
            read_results(inputs[self.name].fetch(MUST_PASS)),
            torch["file"],
            inputs["transform"].read_json(MUST_PASS_LINES),
            collections_of(PreparedData(inputs["transform"])),
        )
        known = [(each["line"], each["input"]) for each in torch["failures"]]
        failures = [each for each in ours["failures"] if (each["line"], each["input"]) not in known]
        return {**ours, "failures": failures} if failures else None


def _with_hints(problem: str, hints: list[str]) -> str:
    return f"{problem} To ship it, {' or '.join(hints)}." if hints else problem


class _EvaluateFormat(EvaluateStep):
    """Scores the converted export, which it finds among its inputs under "converted"."""

    def __init__(self, parent: ExportStep) -> None:
        super().__init__(parent.job)
        self._parent = parent

    @property
    def name(self) -> str:
        return f"{super().name} {self._parent.format}"

    @property
    def forced(self) -> bool:
        return self._parent.forced

    def _answers_key(self, inputs: Inputs) -> Key:
        key = super()._answers_key(inputs)
        return replace(
            key,
            inputs={**key.inputs, "the converted model": inputs["converted"].digest(MODEL)},
            libraries=sorted({*key.libraries, *formats.libraries_of(self._parent.format)}),
        )

    def _answering_folder(self, inputs: Inputs) -> Path:
        return inputs["converted"].folder / MODEL


class _MustPassFormat(_EvaluateFormat, MustPassStep):
    """The converted export's answers to the must-pass rows."""


def export_steps(job: Job) -> list[ExportStep]:
    return [ExportStep(job, name) for name in job.recipe.formats]


def export_records(job: Job, inputs: Inputs) -> list[dict[str, Any]]:
    """`exports` of `run --json`: a record for each format whose step is among `inputs`."""
    return [step.record(inputs) for step in export_steps(job) if step.name in inputs]


def shipped_formats(job: Job, inputs: Inputs) -> dict[FormatName, Artifact]:
    """The artifacts of the formats that ship. Each has the converted export in `model/`."""
    return {
        step.format: inputs[step.name]
        for step in export_steps(job)
        if step.name in inputs and step.record(inputs)["shipped"]
    }
