"""Register: the export becomes a version, and gets the alias if the gate passes. Never cached."""

import math
from typing import Literal, NamedTuple

from corpusmill.evaluation.advice import advice_for
from corpusmill.evaluation.gate import Fault
from corpusmill.evaluation.must_pass import must_pass_summary
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.recipe.job import Job
from corpusmill.steps import champion_checks
from corpusmill.steps.attaching import attach_formats
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep, export_config
from corpusmill.steps.judging import judge_export, step_for_rival
from corpusmill.steps.must_pass import must_pass_outcome
from corpusmill.steps.search_baseline import search_scores
from corpusmill.steps.twin_scores import twin_scores
from corpusmill.tracking import decisions
from corpusmill.tracking.alias import Alias, sync_alias
from corpusmill.tracking.alias_history import alias_option, unpin_command
from corpusmill.tracking.experiments import check_experiment
from corpusmill.tracking.model_card import has_all_data, model_card, origin_digest
from corpusmill.tracking.reachability import check_reachable
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import ensure_intact
from corpusmill.tracking.version import Version

Outcome = Literal["promoted", "rejected", "pinned", "unchanged"]


class Registration(NamedTuple):
    version: int
    promoted: bool
    reason: str
    outcome: Outcome
    """`pinned`: a pin or an earlier rollback kept it from the alias. `unchanged`: an earlier run
    registered the same model, and it has the alias already, or stays out for the same reason."""
    metric: str
    """The metric that the gate decides by."""
    headline: str
    """One short line with the score and the outcome. It holds no text from the data."""
    advice: str = ""
    """After a rejection, what the user can do next, if there is an obvious step."""


class _Scores:
    """The candidate's score in the metric that decides."""

    def __init__(self, job: Job, inputs: Inputs) -> None:
        cases = [result.case for result in scored(read_results(inputs["evaluate"].folder))]
        objective = export_config(inputs["finetune"]).objective()
        self.metric = job.recipe.evaluate.metric or objective.deciding_metric(cases)
        self._score = inputs["evaluate"].read_json(METRICS)["metrics"].get(self.metric)

    def text(self, change: float | None = None) -> str:
        """Such as "accuracy 0.91, up 0.02"."""
        if self._score is None:
            return f"no {self.metric}"
        text = f"{self.metric} {self._score:.4g}"
        if not change or not math.isfinite(change):
            return text
        rounded = float(f"{abs(change):.2g}")
        return f"{text}, {'up' if change > 0 else 'down'} {rounded:g}"


def rival_step(job: Job) -> RivalStep | None:
    """The step that scores the model to beat. A first model may have none.

    It is also None if MLflow is down. `register` then scores the rival itself.
    """
    with champion_checks.unless_mlflow_is_down("the rival"):
        check_reachable()
        registry = ModelRegistry(job.recipe.name, job.store)
        return step_for_rival(job, registry, registry.holder(job.recipe.promote.alias))
    return None


def register(job: Job, inputs: Inputs, mlflow_run_id: str) -> Registration:
    registry = ModelRegistry(job.recipe.name, job.store)
    with registry.lock():
        known = registry.find(inputs["finetune"])
        version = known or _add(job, inputs, registry, mlflow_run_id)
        # Before the alias moves, so that a server which follows it finds the formats at once.
        changes = attach_formats(job, inputs, registry)
        registration = _decide(job, inputs, registry, version, mlflow_run_id)
    if not changes or not known:
        return registration
    return registration._replace(
        reason=f"{registration.reason} Its formats changed: {changes}.",
        headline=f"{registration.headline}; {changes}",
    )


def _decide(
    job: Job, inputs: Inputs, registry: ModelRegistry, version: Version, mlflow_run_id: str
) -> Registration:
    """Ask the gate, and move the alias or record why not."""
    export, origin = inputs["finetune"], origin_digest(job, inputs)
    scores = _Scores(job, inputs)
    while True:
        alias = sync_alias(registry, job.recipe.promote.alias)
        if (holder := alias.holder) and holder.digest == version.digest:
            registration = _has_alias(alias, holder, scores, mlflow_run_id)
            return _with_must_pass_failures(registration, job, inputs)
        verdict = judge_export(job, inputs, registry, holder, scores.metric)
        obstacles = _obstacles(job, alias, version, alias.withdrawn_as(export, origin))
        if verdict.passed and not obstacles:
            version = ensure_intact(registry, registry.version(version.number), export)
        # Our lock does not stop someone from moving the alias in MLflow's UI meanwhile.
        if registry.holder(alias.name) == holder:
            break
    score = scores.text(verdict.change if holder else None)
    if verdict.passed and not obstacles:
        alias.move(version, "by the gate", verdict.reason, score=score, run_id=mlflow_run_id)
        return _has_alias(alias, version, scores, mlflow_run_id)
    number, advice = version.number, ""
    outcome: Outcome = "pinned" if obstacles else "rejected"
    if obstacles:
        gate = f"The gate would {'have' if verdict.passed else 'not have'} promoted it:"
        reason = " ".join([*obstacles, gate, verdict.reason])
        detail = ": alias was pinned" if alias.pinned else ": withdrawn before"
        short = decisions.verdict("Held back", alias.name, detail)
        headline = f"{score}: a rollback keeps version {number} from being the {alias.name}"
    else:
        reason = verdict.reason
        advice = advice_for(verdict.fault, _promote_command(job, version))
        short = decisions.verdict("Rejected", alias.name, f": {verdict.fault}")
        headline = f"{score}: version {number} is rejected ({verdict.fault})"
    repeats = not registry.record_verdict(number, short, reason)
    if repeats and version.run_id != mlflow_run_id:
        outcome = "unchanged"
        headline = f"{scores.text()}, unchanged: version {number} is still not the {alias.name}"
    return Registration(number, False, reason, outcome, scores.metric, headline, advice)


def _has_alias(alias: Alias, holder: Version, scores: _Scores, run_id: str) -> Registration:
    """Promoted if this run, in any of its attempts, gave the version the alias. Else unchanged."""
    number = holder.number
    if move := alias.promotion_by(run_id):
        headline = f"{move.score}: version {number} is the {alias.name}"
        return Registration(number, True, move.reason, "promoted", scores.metric, headline)
    reason = f"The model is unchanged: version {number} is already the {alias.name}."
    headline = f"{scores.text()}, unchanged: version {number} stays the {alias.name}"
    return Registration(number, False, reason, "unchanged", scores.metric, headline)


def _with_must_pass_failures(registration: Registration, job: Job, inputs: Inputs) -> Registration:
    """The champion keeps its alias if it fails a row that was added later, but the run says so."""
    must_pass = must_pass_outcome(job, inputs)
    if not (must_pass and must_pass["failures"]):
        return registration
    return registration._replace(
        reason=f"{registration.reason} {must_pass_summary(must_pass)}",
        headline=f"{registration.headline} ({Fault.MUST_PASS})",
        advice=advice_for(Fault.MUST_PASS),
    )


def _add(job: Job, inputs: Inputs, registry: ModelRegistry, run_id: str) -> Version:
    check_experiment(job.recipe.name)  # MLflow may have been down before training.
    files = champion_checks.rows_by_file(job, inputs["transform"])
    rows = {corpus: sum(counts.values()) for corpus, counts in files.items()}
    card = _card(job, inputs, registry) if has_all_data(job, inputs) else None
    scores = inputs["evaluate"].read_json(METRICS)["metrics"]
    origin = origin_digest(job, inputs)
    return registry.add(inputs["finetune"], run_id, job.recipe.task, rows, card, origin, scores)


def _card(job: Job, inputs: Inputs, registry: ModelRegistry) -> str:
    scores = {"near_twins": twin_scores(job, inputs), "rival": None}
    if issubclass(job.recipe.objective, Retrieval):
        # The flow has cached the rival's scores, and the gate needs them next in any case.
        holder = registry.holder(job.recipe.promote.alias)
        if step := step_for_rival(job.model_copy(update={"force": ()}), registry, holder):
            scores["rival"] = {"name": step.rival, **step.run(inputs)[0].read_json(METRICS)}
        scores |= search_scores(job, inputs, scores["rival"])
    return model_card(job, inputs, scores)


def _obstacles(job: Job, alias: Alias, version: Version, withdrawn: int | None) -> list[str]:
    """The pin and the earlier rollback that overrule the gate, if there are any."""
    name, obstacles = job.recipe.name, []
    if alias.pinned:
        place = f" to version {alias.holder.number}" if alias.holder else ""
        unpin = unpin_command(name, alias.name)
        obstacles.append(f"A rollback has pinned {alias.name}{place}; `{unpin}` ends the pin.")
    if withdrawn:
        promote = _promote_command(job, version)
        obstacles.append(
            f"The alias was taken from version {withdrawn} by hand, and the data and settings are "
            f"the same. If you want it live, run `{promote}`."
        )
    return obstacles


def _promote_command(job: Job, version: Version) -> str:
    option = alias_option(job.recipe.promote.alias)
    return f"corpusmill promote {job.recipe.name} {version.number}{option}"
