"""The model card: which data, settings and code made an export."""

import re
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any

import yaml

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.scores import METRICS
from corpusmill.models.layout import MODEL
from corpusmill.models.lineage import Lineage
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.store import Artifact
from corpusmill.store.artifact import MANIFEST
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
from corpusmill.utils.digests import digest_json
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.utils.urls import redact_json

MODEL_CARD = "model_card.yaml"
_SECRET_KEY = re.compile(r"(?i)(hub|hf|auth|access|api)_?(token|key)$|^token$|password|secret")


def public_settings(recipe: Recipe) -> dict[str, Any]:
    return dict(_without_secrets(redact_json(recipe.model_dump(mode="json", exclude_none=True))))


def has_all_data(job: Job, artifacts: Mapping[str, Artifact]) -> bool:
    """Whether every corpus is among the artifacts, so that the card would list all files."""
    return all(f"ingest {corpus}" in artifacts for corpus in job.recipe.data)


def origin_digest(job: Job, artifacts: Mapping[str, Artifact]) -> str | None:
    """A digest of the data and settings behind a model, which no library upgrade changes."""
    if not has_all_data(job, artifacts):
        return None
    ingested = [artifacts[f"ingest {corpus}"] for corpus in job.recipe.data]
    recipe = job.recipe
    if recipe.train:
        # Data that made a model worth withdrawing is no better after another kind of start.
        cold = recipe.train.model_copy(update={"warm_start": None})
        recipe = recipe.model_copy(update={"train": cold})
    # Defaults are left out, so that a key which a later release adds changes nothing.
    settings = recipe.model_dump(
        mode="json", exclude_defaults=True, exclude={"promote", "export", "schedule"}
    )
    models = [job.base, job.teacher, *job.pass_models.values()]
    return digest_json(
        {
            "files": [artifact.read_json(MANIFEST)["key"]["files"] for artifact in ingested],
            "models": [pinned.digest for pinned in models if pinned],
            "plugins": dict(_plugins(job)),
            "settings": settings,
            # These hold the digests of the files that transforms name.
            "transforms": [
                [each["settings"] for each in job.recipe.pipe(corpus).fingerprint("fixed")]
                for corpus in job.recipe.data
            ],
        }
    )


def model_card(
    job: Job, artifacts: Mapping[str, Artifact], run_scores: Mapping[str, Any] | None = None
) -> str:
    """Build the card from the artifacts, as the data files may have changed since ingestion.

    `run_scores` is as in `run --json`: `near_twins`, and what a search model is compared with.
    """
    keys = {name: artifact.read_json(MANIFEST)["key"] for name, artifact in artifacts.items()}
    data, scores = artifacts.get("transform"), artifacts.get("evaluate")
    near_twins = run_scores["near_twins"] if run_scores else None
    libraries = {name: v for key in keys.values() for name, v in key["libraries"].items()}
    card = {
        "format": 1,
        "name": job.recipe.name,
        "task": job.recipe.task,
        "digest": artifacts["finetune"].digest(MODEL),
        **{role: _model(pinned) for role, pinned in job if isinstance(pinned, PinnedBase)},
        **_similarity_models(job),
        **warm_start_of(artifacts["finetune"]),
        "scores": scores.read_json(METRICS)["metrics"] if scores else {},
        **(_search(run_scores) if run_scores else {}),
        **({"near_twins": _near_twins(near_twins)} if near_twins else {}),
        "rows": PreparedData(data).rows if data else {},
        **_generated(job, data),
        "code": {
            "corpusmill": metadata.version("corpusmill"),
            "libraries": dict(sorted(libraries.items())),
            "plugins": dict(_plugins(job)),
        },
        "data": {
            corpus: _files(job, corpus, artifacts[name], keys[name]["files"])
            for corpus in job.recipe.data
            if (name := f"ingest {corpus}") in artifacts
        },
        "settings": _without_empty_lists(public_settings(job.recipe)),
    }
    return yaml.safe_dump(redact_json(card), allow_unicode=True, sort_keys=False, width=200)


def _search(scores: Mapping[str, Any]) -> dict[str, Any]:
    """The card's entry `search`: the other ways to search, in the deciding metric."""
    if not (deploy := scores.get("deploy")):
        return {}
    others = {"BM25": scores["baseline"], "fusion": scores["fusion"]}
    if rival := scores["rival"]:
        others[rival["name"]] = rival
    found = {name: each["metrics"].get(deploy["metric"]) for name, each in others.items()}
    beside = {name: score for name, score in found.items() if score is not None}
    return {"search": {"metric": deploy["metric"], "beside": beside, "deploy": deploy["reason"]}}


def _near_twins(twins: Mapping[str, Any]) -> dict[str, Any]:
    """It keeps only the deciding metric, because a version's description has little room."""
    if not twins["in_train"]:
        return {key: twins[key] for key in ("test_inputs", "in_train")}
    return dict(twins) | {
        kind: {name: value for name, value in twins[kind].items() if name == twins["metric"]}
        for kind in ("metrics", "intervals")
    }


def _similarity_models(job: Job) -> dict[str, Any]:
    """The card's entry `similarity`, if an encoder has chosen any corpus's training pairs."""
    names = {corpus: job.recipe.similarity_model(corpus) for corpus in job.recipe.data}
    models = {corpus: _model(job.pass_models[name]) for corpus, name in names.items() if name}
    return {"similarity": models} if models else {}


def _model(pinned: PinnedBase) -> dict[str, str]:
    commit = {"commit": pinned.commit} if pinned.commit else {}
    return {"name": pinned.location, **commit, "digest": pinned.digest}


def _generated(job: Job, data: Artifact | None) -> dict[str, Any]:
    """The card's entry `generated`, if a model has filled any training rows."""
    if not (job.recipe.generated and data):
        return {}
    report = data.read_json("report.json")["corpora"]
    by_corpus = {
        corpus: {
            "role": generate.role,
            "model": _model(job.pass_models[generate.model]),
            "rows": report[corpus]["splits"]["train"]["rows"],
        }
        for corpus, generate in job.recipe.generated.items()
    }
    return {"generated": by_corpus}


def warm_start_of(export: Artifact) -> dict[str, Any]:
    """The card's entry `warm_start`. A model that started cold has none."""
    lineage = Lineage.read(export.fetch(f"{MODEL}/{EXPORT_SUBFOLDER}").parent)
    return {"warm_start": lineage.parent.model_dump()} if lineage and lineage.parent else {}


def _files(job: Job, corpus: str, ingested: Artifact, digests: list[str]) -> dict[str, Any]:
    reports, in_order = ingested.read_json("report.json"), iter(digests)
    return {
        split: [
            {
                "file": str(file),
                "digest": next(in_order),
                # The rows of a BEIR split are those of its qrels, the first of its files.
                "rows": 0 if source.is_beir and position else report["rows"],
            }
            for source, report in zip(sources, reports[split], strict=True)
            for position, file in enumerate(source.files)
        ]
        for split, sources in job.parts[corpus].items()
    }


def _plugins(job: Job) -> Iterator[tuple[str, str]]:
    """The digest of each plug-in's source, by its name in the recipe."""
    found = [(job.recipe.task, plugin_source_digest(job.recipe.objective))]
    for corpus, splits in job.parts.items():
        found += [(t["name"], t["source"]) for t in job.recipe.pipe(corpus).fingerprint("fixed")]
        readers = (source.fingerprint() for sources in splits.values() for source in sources)
        found += [(reader.get("format", ""), reader["reader_source"]) for reader in readers]
    return ((name, digest) for name, digest in found if digest)


def _without_empty_lists(settings: dict[str, Any]) -> dict[str, Any]:
    """Each split has an empty list for every unused role, which would clutter the card."""
    return {
        key: _without_empty_lists(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if value != []
    }


def _without_secrets(value: Any, key: str = "") -> Any:
    """Mask credentials, which plug-ins can take as settings."""
    if isinstance(value, list):
        return [_without_secrets(inner) for inner in value]
    if isinstance(value, dict):
        return {name: _without_secrets(inner, name) for name, inner in value.items()}
    return "***" if isinstance(value, str) and _SECRET_KEY.search(key) else value
