"""What the steps share that start from a model's answers, and run no model themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import Shard
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.custom_metrics import load_metrics, metric_settings
from corpusmill.evaluation.results import RESULTS, Result, read_results, scored, write_results
from corpusmill.evaluation.scores import METRICS, point_scores
from corpusmill.models.layout import MODEL
from corpusmill.objectives import Objective
from corpusmill.objectives.common.scoring import Case
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.evaluate import METRIC_LIBRARIES, task_version
from corpusmill.store import Artifact, Key, write_json

_SAMPLED_SHARDS = 16


class AfterScoringStep(Step):
    """It has no Prefect task: whatever needs its result calls `find_or_build`."""

    needs = ("transform", "finetune", "evaluate")

    def find_or_build(self, inputs: Inputs) -> Artifact | None:
        """None if the run has not scored a model, or if this step has nothing to add."""
        if not inputs.keys() >= set(self.needs):
            return None
        output, _ = self.run({name: inputs[name] for name in self.needs})
        return output if output.files else None

    def _key(self, version: int, inputs: Inputs, digests: dict[str, str], **settings: Any) -> Key:
        settings = {
            "task": task_version(self.recipe),
            "checks": {"remove_overlap": self.recipe.checks.remove_overlap},
            **metric_settings(self.recipe.evaluate),
            **settings,
        }
        digests = {
            "the model": inputs["finetune"].digest(MODEL),
            "its answers": inputs["evaluate"].digest(RESULTS, METRICS),
            **digests,
        }
        return Key(self.kind, version, settings, digests, libraries=METRIC_LIBRARIES)

    def _scored(self, inputs: Inputs) -> list[Result]:
        """The model's results on the rows that count in its scores."""
        results = read_results(inputs["evaluate"].folder)
        return scored(results, overlap_allowed=not self.recipe.checks.remove_overlap)

    def _write_other_answers(
        self,
        folder: Path,
        objective: Objective,
        results: Sequence[Result],
        cases: Sequence[Case],
        **about: Any,
    ) -> list[Result]:
        """Write the results and the scores of something else that gave `cases` on these rows."""
        answers = [
            replace(result, prediction=case.prediction, measures=dict(case.measures))
            for result, case in zip(results, cases, strict=True)
        ]
        write_results(answers, folder)
        scores = point_scores(objective, answers, load_metrics(self.recipe.evaluate))
        write_json(folder / METRICS, {**about, **scores})
        return answers


def sample_rows(
    shards: Sequence[Shard], max_bytes: int, max_rows: int | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """A random sample, always the same, of evenly spaced shards. Each part names its corpus."""
    chosen = shards[:: len(shards) // _SAMPLED_SHARDS + 1]
    # The sizes come first, so that a small shard and a large one give the same fraction.
    sizes = np.array([(len(t), t.nbytes) for t in (read_shard(each.path) for each in chosen)])
    if not len(sizes):
        return
    total_rows, total_bytes = sizes.sum(axis=0)
    fraction = min(max_bytes / total_bytes, (max_rows or total_rows) / total_rows)
    random = np.random.default_rng(0)
    for shard in chosen:
        rows = read_shard(shard.path)
        kept = random.permutation(len(rows))[: int(np.ceil(fraction * len(rows)))]
        yield shard.corpus, rows.take(np.sort(kept))
