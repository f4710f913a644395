"""Validate: one model's answers to the raw validation rows, by which a sweep ranks it."""

from collections.abc import Sequence
from pathlib import Path

from corpusmill.data.prepared import RAW_VALID
from corpusmill.evaluation.results import Result
from corpusmill.objectives import Objective
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.store import Artifact


class ValidateStep(EvaluateStep):
    """Uses the rows before transforms, or a variant that filters hard rows would look better."""

    kind = "validate"
    split, split_label = RAW_VALID, "the validation rows"

    def check(self, output: Artifact) -> None:
        """There are no scores yet to warn about."""

    def _report(
        self, objective: Objective, results: Sequence[Result], classes: list[str], folder: Path
    ) -> None:
        """The sweep computes the scores later, on the rows that all variants have in common."""
