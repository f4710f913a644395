"""Writes into an export what it was trained on and what it started from."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.data.hashing import table_hashes
from corpusmill.data.prepared import PreparedData, Shard
from corpusmill.data.roles import GIVEN_TARGET
from corpusmill.data.shards import input_hashes, read_shard
from corpusmill.models.generation_settings import replace_settings, search_settings
from corpusmill.models.layout import (
    KNOWN_TARGETS,
    MODEL,
    TRAINED_ON,
    TRAINED_ROWS,
    TRANSFORMED_INPUTS,
    read_known_targets,
    read_trained_on,
    read_transformed_inputs,
    write_known_targets,
    write_trained_on,
    write_trained_rows,
    write_transformed_inputs,
)
from corpusmill.models.lineage import Lineage, Parent
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.warm_settings import corpus_digests, setting_digests
from corpusmill.store import Artifact, link_or_copy, write_json
from corpusmill.training.row_identity import row_hashes
from corpusmill.training.spec import SUMMARY
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER

GENERATOR = "the model that generates"
"""How the label of a generator starts in the keys of a model."""
_RECORDS = (TRAINED_ON, TRAINED_ROWS, TRANSFORMED_INPUTS, KNOWN_TARGETS)


def record(folder: Path, job: Job, data: Artifact, task_config: Mapping[str, Any]) -> None:
    """`folder` holds the weights and the summary of a training run."""
    model, summary = folder / MODEL, json.loads((folder / SUMMARY).read_bytes())
    (model / EXPORT_SUBFOLDER).mkdir(exist_ok=True)
    shards = PreparedData(data).shards("train") if job.recipe.train else []
    seen = [input_hashes(shard.path)[0] for shard in shards]
    seen += [read_trained_on(each.folder()) for each in (job.base, job.teacher) if each]
    parent = None
    if job.champion and "warm_start_version" in summary:
        seen.append(read_trained_on(job.champion.config_folder()))
        parent = Parent(
            version=job.champion.version,
            digest=job.champion.digest,
            new_rows=summary["new_rows"],
            replayed_rows=summary["replayed_rows"],
        )
    seen += [read_trained_on(each.config_folder()) for each in generators(job).values()]
    if len(targets := _known_targets(job, shards, is_warm=parent is not None)):
        write_known_targets(model, targets)
        seen.append(targets)  # `forget` knows a back-translated row only by its target.
    write_trained_on(model, np.concatenate([np.empty(0, np.uint64), *seen]))
    if shards:
        objective = job.recipe.objective(task_config)
        hashes = [row_hashes(shard.path, objective) for shard in shards]
        write_trained_rows(model, np.concatenate(hashes))
        _record_transformed_inputs(model, job, shards, is_warm=parent is not None)
        Lineage(
            settings=setting_digests(job),
            corpora=corpus_digests(job),
            generation=search_settings(model),
            parent=parent,
        ).write(model)


def generators(job: Job) -> dict[str, PinnedBase]:
    """By corpus, the models whose outputs are trained on. Like a teacher, they pass rows on."""
    generated = job.recipe.generated if job.recipe.train else {}
    return {corpus: job.pass_models[each.model] for corpus, each in generated.items()}


def _known_targets(job: Job, shards: Sequence[Shard], *, is_warm: bool) -> np.ndarray:
    parents = [each for each in (job.base, *generators(job).values()) if each and each.card_digest]
    hashes = [read_known_targets(each.config_folder()) for each in parents]
    if job.champion and is_warm:
        hashes.append(read_known_targets(job.champion.config_folder()))
    for corpus, generator in generators(job).items():
        if job.recipe.generated[corpus].role != "source":
            continue
        # It translates the other way, so its inputs are this model's targets.
        folder = generator.config_folder()
        hashes += [read_trained_on(folder), read_transformed_inputs(folder)]
        for shard in (each for each in shards if each.corpus == corpus):
            rows = read_shard(shard.path, ["target", GIVEN_TARGET])
            hashes += [np.asarray(rows[GIVEN_TARGET]), table_hashes(rows.select(["target"]))]
    return np.concatenate([np.empty(0, np.uint64), *hashes])


def _record_transformed_inputs(
    model: Path, job: Job, shards: Sequence[Shard], *, is_warm: bool
) -> None:
    recipe = job.recipe
    hashes = [
        table_hashes(recipe.objective.input_key(read_shard(shard.path)))
        for shard in shards
        if recipe.pipe(shard.corpus).for_inference().transforms
    ]
    if job.champion and is_warm:
        hashes.append(read_transformed_inputs(job.champion.config_folder()))
    if any(map(len, hashes)):
        write_transformed_inputs(model, np.concatenate(hashes))


def keep_champion(folder: Path, job: Job) -> None:
    """Fill `folder` with the champion as training left it, without what its recipe added later."""
    assert job.champion
    export = job.champion.export()
    for name in export.under(MODEL, SUMMARY):
        inner = name.removeprefix(f"{MODEL}/")
        if not inner.startswith(f"{EXPORT_SUBFOLDER}/") or inner in _RECORDS:
            link_or_copy(export.fetch(name), folder / name)
    if SUMMARY not in export.files:  # A version that was downloaded from MLflow has none.
        write_json(folder / SUMMARY, {"curve": []})
    lineage = Lineage.read(job.champion.config_folder())
    assert lineage
    lineage.write(folder / MODEL)
    replace_settings(folder / MODEL, lineage.generation)
