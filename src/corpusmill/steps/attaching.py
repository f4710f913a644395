"""The part of `register` that brings a version's formats in line with the run's."""

from collections.abc import Iterator, Mapping

from corpusmill.evaluation.scores import METRICS
from corpusmill.models.layout import MODEL
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.steps.export import export_records, shipped_formats
from corpusmill.tracking.formats import set_formats
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import DIGEST, FormatScore


def attach_formats(job: Job, inputs: Inputs, registry: ModelRegistry) -> str:
    """Attach the formats that ship, and withdraw those that failed or left `export.formats`.

    Returns the changes, such as "onnx added". A recipe without `export` changes nothing, so that
    a run which skips the conversion does not take a format out of service.
    """
    if job.recipe.export is None:
        return ""
    shipped = {str(name): artifact for name, artifact in shipped_formats(job, inputs).items()}
    # A user's own flow may not have run the step.
    scored = {record["format"] for record in export_records(job, inputs)}
    unscored = set(job.recipe.formats) - scored
    changes = ""
    # There are several if one is a repaired copy, and any of them may have an alias.
    for version in registry.versions(DIGEST, inputs["finetune"].digest(MODEL)):
        if not version.erased:
            now = set_formats(registry, version, shipped, format_scores(job, inputs), keep=unscored)
            changes = ", ".join(_changes(version.formats, now.formats))
    return changes


def format_scores(job: Job, inputs: Inputs) -> dict[str, FormatScore]:
    """Those of the formats that ship."""
    return {
        record["format"]: FormatScore(
            metric=record["metric"],
            score=record["metrics"].get(record["metric"]),
            torch_score=inputs["evaluate"].read_json(METRICS)["metrics"].get(record["metric"]),
        )
        for record in export_records(job, inputs)
        if record["shipped"]
    }


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({*before, *after}):
        if name not in before:
            yield f"{name} added"
        elif name not in after:
            yield f"{name} withdrawn"
        elif before[name] != after[name]:
            yield f"{name} replaced"
