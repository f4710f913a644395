"""Validate: one model's answers to the raw validation rows, by which a sweep ranks it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.digests import digest_json
from corpusmill.evaluation.scores import Result
from corpusmill.hashing import row_hashes
from corpusmill.objectives import Objective
from corpusmill.shards.files import read_shard
from corpusmill.shards.holdout import divide
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import EvaluateStep


class ValidateStep(EvaluateStep):
    """It takes the rows as they were ingested. The prepared ones will not do: they have been
    through the transforms, and a variant whose filter drops the hard rows would look better."""

    kind = "validate"

    @property
    def needs(self) -> tuple[str, ...]:
        return (*(f"ingest {corpus}" for corpus in self.recipe.data), *super().needs)

    def _rows_digests(self, inputs: Inputs) -> dict[str, str]:
        digests = {f"the rows of {c}": inputs[f"ingest {c}"].digest() for c in self.recipe.data}
        holdout = self.recipe.holdout
        choice = [
            self._held_out(inputs),
            holdout and holdout.max_rows,
            self.recipe.objective.split_by,
        ]
        return {**digests, "the hold-out": digest_json(choice)}

    def _rows(self, inputs: Inputs, corpus: str) -> pa.Table | None:
        ingested, task, shares = (
            inputs[f"ingest {corpus}"],
            self.recipe.objective,
            self._held_out(inputs),
        )
        names = ingested.under("train" if shares else "valid")
        shards = (read_shard(ingested.fetch(name)) for name in names)
        if not names:
            return None
        if shares and self.recipe.holdout:
            rows = pa.concat_tables(divide(shard, task, shares)["valid"] for shard in shards)
            lowest = np.argsort(rows["_rank"].to_numpy(), kind="stable")
            rows = rows.take(np.sort(lowest[: self.recipe.holdout.max_rows]))
        else:
            rows = pa.concat_tables(shards)
        if not len(rows):
            return None
        return rows.append_column("_input", pa.array(row_hashes(rows, task.inputs_in(rows))))

    def _held_out(self, inputs: Inputs) -> dict[str, float]:
        held_out = inputs["transform"].read_json("report.json")["held_out"]
        return {split: share for split, share in held_out.items() if split == "valid"}

    def _report(self, objective: Objective, results: Sequence[Result], folder: Path) -> None:
        """The scores wait until it is known which rows all variants share."""
