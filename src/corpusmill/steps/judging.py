"""Taking a run's export to the gate, with all that it is compared with."""

from corpusmill.card import Card, read_trained_on
from corpusmill.evaluation.gate import Contender, Verdict, judge
from corpusmill.evaluation.scores import METRICS, read_results
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep, without_weights
from corpusmill.steps.job import Job


def decide(job: Job, inputs: Inputs, step: RivalStep | None, holder: int | None) -> Verdict:
    """`step` scores the rival, and `holder` is its version if it has the alias."""
    model = without_weights(inputs["finetune"])
    objective = Card.read(model).objective()
    candidate = Contender("it", read_results(inputs["evaluate"].folder), read_trained_on(model))
    rival = None
    if step:
        name = f"version {holder}" if holder else "the untuned base"
        scores, _ = step.run(inputs)
        rival = Contender(name, read_results(scores.folder), step.trained_on())
        measured = tuple(scores.read_json(METRICS)["metrics"])
        if holder and candidate.results and measured != objective.reported_metrics():
            return Verdict(
                False,
                f"It cannot be compared with {name}, which has other corpora, another kind of "
                "label or no answer pattern. Use `corpusmill promote` if you want it live.",
            )
        if not rival.results:
            rival = None  # A base that lacks the languages has nothing to defend.
    metric = job.recipe.evaluate.metric or objective.reported_metrics()[0]
    return judge(objective, metric, job.recipe.promote, candidate, rival)
