"""Validate: one model's answers to the raw validation rows, by which a sweep ranks it."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from corpusmill.data.prepared import AS_READ, PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.results import Result
from corpusmill.objectives import Objective
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.store import Artifact


class ValidateStep(EvaluateStep):
    """It takes the rows as they were read. The prepared ones will not do: they have been
    through the transforms, and a variant whose filter drops the hard rows would look better."""

    kind = "validate"

    def check(self, output: Artifact) -> None:
        """There are no scores yet to warn about."""

    def _rows_digests(self, inputs: Inputs) -> dict[str, str]:
        return {"the validation rows": inputs["transform"].digest(AS_READ)}

    def _rows(self, inputs: Inputs, corpus: str) -> pa.Table | None:
        shards = PreparedData(inputs["transform"]).shards(AS_READ, corpus)
        return pa.concat_tables(read_shard(shard.path) for shard in shards) if shards else None

    def _report(
        self, objective: Objective, results: Sequence[Result], classes: list[str], folder: Path
    ) -> None:
        """The scores wait until it is known which rows all variants share."""
