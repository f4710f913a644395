"""The must-pass step: the model's answers to the rows of `promote.must_pass`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.must_pass import check_answers
from corpusmill.evaluation.results import Result, read_results
from corpusmill.objectives import Objective
from corpusmill.preprocessing.must_pass import MUST_PASS, MUST_PASS_LINES
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import EvaluateStep, collections_of, export_config
from corpusmill.store import Artifact
from corpusmill.utils.urls import without_secrets


class MustPassStep(EvaluateStep):
    """The transform step has stored the rows, so this one needs no access to their file."""

    split, split_label = MUST_PASS, "the must-pass rows"

    @property
    def name(self) -> str:
        return "evaluate must-pass"

    def check(self, output: Artifact) -> None:
        """A wrong answer does not stop the run: the gate rejects the version."""

    def _report(
        self, objective: Objective, results: Sequence[Result], classes: list[str], folder: Path
    ) -> None:
        """The answers are checked later, when the current line of each row is known."""


def must_pass_outcome(job: Job, inputs: Inputs) -> dict[str, Any] | None:
    """`must_pass` of `run --json`. None without such rows, or before the model is scored."""
    file = job.recipe.promote.must_pass
    if not file or not inputs.keys() >= {*MustPassStep.needs, "evaluate"}:
        return None
    # The main flow has cached the answers. A user's own flow may not have.
    step = MustPassStep(job.model_copy(update={"force": ()}))
    answers, _ = step.run({name: inputs[name] for name in step.needs})
    places = inputs["transform"].read_json(MUST_PASS_LINES)
    objective, results = export_config(inputs["finetune"]).objective(), read_results(answers.folder)
    collections = collections_of(PreparedData(inputs["transform"]))
    return check_answers(objective, results, without_secrets(file), places, collections)
