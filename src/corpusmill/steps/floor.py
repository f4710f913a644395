"""The floor step: scores a trivial baseline on the same test rows as the run's model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.results import RESULTS, read_results, scored, write_results
from corpusmill.evaluation.scores import METRICS, summarise
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import own_code
from corpusmill.models.layout import MODEL
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives import Objective
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.scoring import FloorData
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.evaluate import METRIC_LIBRARIES, without_weights
from corpusmill.store import Artifact, Key, write_json
from corpusmill.utils.plugins import plugin_source_digest

_VERSION = 1
# About two million tokens. More would hardly improve a unigram model.
_COUNTED_BYTES = 8 << 20
_COUNTED_SHARDS = 16


def score_floor(job: Job, inputs: Inputs) -> Artifact | None:
    """The floor's artifact; None if no row was scored, or if the task has no trivial answer."""
    if not inputs.keys() >= set(FloorStep.needs):
        return None
    floor, _ = FloorStep(job).run({name: inputs[name] for name in FloorStep.needs})
    return floor if floor.read_json(METRICS) else None


class FloorStep(Step):
    """It runs no model, so it has no Prefect task: whatever needs the floor calls `score_floor`."""

    kind = "floor"
    needs = ("transform", "finetune", "evaluate")

    def key(self, inputs: Inputs) -> Key:
        objective = self.recipe.objective
        settings = {
            "task": [self.recipe.task, objective.version, plugin_source_digest(objective)],
            "checks": {"remove_overlap": self.recipe.checks.remove_overlap},
        }
        digests = {
            "the model": inputs["finetune"].digest(MODEL),
            "its answers": inputs["evaluate"].digest(RESULTS),
            "the training rows": inputs["transform"].digest("train"),
        }
        return Key(self.kind, _VERSION, settings, digests, libraries=METRIC_LIBRARIES)

    def build(self, folder: Path, inputs: Inputs) -> None:
        objective = ExportConfig.read(without_weights(inputs["finetune"])).objective()
        allowed = not self.recipe.checks.remove_overlap
        results = scored(read_results(inputs["evaluate"].folder), overlap_allowed=allowed)
        data = FloorData([r.input for r in results], lambda: _token_counts(objective, inputs))
        with own_code.consent_of(self.recipe.model):
            trivial = objective.trivial_answer([r.case for r in results], data) if results else None
        if trivial is None:
            return write_json(folder / METRICS, {})
        answers = [
            replace(result, prediction=case.prediction, measures=dict(case.measures))
            for result, case in zip(results, trivial.cases, strict=True)
        ]
        write_results(answers, folder)
        summary = summarise(objective, answers, overlap_allowed=allowed)
        scores = {key: summary[key] for key in ("metrics", "metrics_by_corpus")}
        return write_json(folder / METRICS, {"name": trivial.name, **scores})


def _token_counts(objective: Objective, inputs: Inputs) -> np.ndarray:
    """How often each token id is a target, in an evenly spaced sample of the training rows."""
    tokenizer = load_tokenizer(inputs["finetune"].fetch(MODEL))
    counts = np.zeros(len(tokenizer), np.int64)
    shards = PreparedData(inputs["transform"]).shards("train")
    shards = shards[:: len(shards) // _COUNTED_SHARDS + 1]
    for shard in shards:
        rows = read_shard(shard.path)
        step = rows.nbytes * len(shards) // _COUNTED_BYTES + 1
        sample = rows.take(np.arange(0, len(rows), step))
        examples = objective.encode(sample, tokenizer, None, tokenizer.model_max_length)
        for example in examples:
            ids = np.asarray(example.get("labels", example["input_ids"]), np.int64)
            np.add.at(counts, ids[ids != IGNORED], 1)
    return counts
