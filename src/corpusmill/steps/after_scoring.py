"""What the steps share that start from a model's answers, and run no model themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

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
    shards: Sequence[Shard], *, max_shards: int, max_bytes: int, max_rows: int | None = None
) -> Iterator[pa.Table]:
    """The same random fraction of each shard, or of evenly spaced ones if there are too many."""
    chosen = shards[:: len(shards) // max_shards + 1]
    footers = [pq.read_metadata(shard.path) for shard in chosen]
    total_rows = sum(footer.num_rows for footer in footers)
    total_bytes = sum(
        footer.row_group(number).total_byte_size
        for footer in footers
        for number in range(footer.num_row_groups)
    )
    if not total_rows:
        return
    fraction = min(max_bytes / total_bytes, (max_rows or total_rows) / total_rows)
    random = np.random.default_rng(0)
    for shard in chosen:
        rows = read_shard(shard.path)
        kept = random.permutation(len(rows))[: max(1, int(fraction * len(rows)))]
        yield rows.take(np.sort(kept))
