"""Which of the gate's rules, and of the recipe's own metrics, suit which task."""

from collections.abc import Iterator

from corpusmill.config.sections import Evaluate, Promote
from corpusmill.objectives import Objective
from corpusmill.objectives.common.retrieval import Retrieval

TASKS_WITH_BASELINE = (
    "text-classification",
    "token-classification",
    "question-answering",
    "seq2seq",
    "embedding",
    "reranking",
    "preference",
)
# Their test rows are plain text, which the task itself masks or changes.
_TASKS_WITHOUT_ANSWERS = ("masked-lm", "token-detection")


def gate_errors(
    task: str, objective: type[Objective], evaluate: Evaluate, promote: Promote
) -> Iterator[str]:
    """What the recipe alone shows. `steps/gate_checks.py` has the checks that need the data."""
    has_baseline = task in TASKS_WITH_BASELINE or issubclass(objective, Retrieval)
    if promote.beat_baseline and not has_baseline:
        yield (
            f"promote.beat_baseline: {task} has no baseline. Remove this key; the model must "
            "still beat the trivial answer."
        )
    for key, value in (
        ("promote.must_pass", promote.must_pass),
        ("evaluate.metrics", evaluate.metrics),
    ):
        if value and task in _TASKS_WITHOUT_ANSWERS:
            yield f"{key}: {task} has no right or wrong answers. Remove this key."
    has_classes = {"label", "tags"} & set(objective.roles.allowed)
    if promote.min_class_recall is not None and not has_classes:
        yield f"promote.min_class_recall: {task} has no classes. Remove this key."
    for name in evaluate.custom_metrics:
        if name in objective.metrics:
            yield f"evaluate.metrics: {task} has a metric '{name}' already. Rename the function."
