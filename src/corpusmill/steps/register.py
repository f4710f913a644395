"""Register: the export becomes a version, and gets the alias if the gate passes. Never cached."""

import math
from typing import Literal, NamedTuple

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation import coverage
from corpusmill.evaluation.gate import ScoredModel, Verdict, judge
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.recipe.job import Job
from corpusmill.steps import champion_checks
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep, export_config
from corpusmill.steps.floor import score_floor
from corpusmill.tracking.alias import Alias, sync_alias
from corpusmill.tracking.model_card import has_all_data, model_card, origin_digest
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import ensure_intact
from corpusmill.tracking.version import Version


class Registration(NamedTuple):
    version: int
    promoted: bool
    reason: str
    outcome: Literal["promoted", "rejected", "pinned", "unchanged"]
    """`pinned`: a pin or an earlier rollback kept it from the alias. `unchanged`: an earlier run
    registered the same model, and it has the alias already, or stays out for the same reason."""
    metric: str
    """The metric that the gate decides by."""
    headline: str
    """One short line with the score and the outcome. It holds no text from the data."""


def rival_step(job: Job) -> RivalStep | None:
    """The step that scores the model to beat. A first model built from `config` has none.

    It is also None if MLflow is down. `register` then scores the rival itself.
    """
    with champion_checks.unless_mlflow_is_down("the rival"):
        registry = ModelRegistry(job.recipe.name, job.store)
        return _rival_step(job, registry, registry.holder(job.recipe.promote.alias))
    return None


def register(job: Job, inputs: Inputs, mlflow_run_id: str) -> Registration:
    registry = ModelRegistry(job.recipe.name, job.store)
    export, metric = inputs["finetune"], _deciding_metric(job, inputs)
    with registry.lock():
        version = registry.find(export) or _add(job, inputs, registry, mlflow_run_id)
        while True:
            alias = sync_alias(registry, job.recipe.promote.alias)
            if (holder := alias.holder) and holder.digest == version.digest:
                score, number = _score(inputs, metric, None), holder.number
                if holder.run_id == mlflow_run_id and not alias.pinned:
                    # An earlier attempt of this run promoted it.
                    headline = f"{score}: version {number} is the {alias.name}"
                    return Registration(number, True, holder.verdict, "promoted", metric, headline)
                reason = f"The model is unchanged: version {number} is already the {alias.name}."
                headline = f"{score}, unchanged: version {number} stays the {alias.name}"
                return Registration(number, False, reason, "unchanged", metric, headline)
            verdict = _judge(job, inputs, registry, holder, metric)
            obstacles = _obstacles(job, inputs, alias, version)
            if verdict.passed and not obstacles:
                version = ensure_intact(registry, registry.version(version.number), export)
            # Our lock does not stop someone from moving the alias in MLflow's UI meanwhile.
            if registry.holder(alias.name) == holder:
                break
        score, number = _score(inputs, metric, verdict.change if holder else None), version.number
        if obstacles:
            gate = f"The gate would {'have' if verdict.passed else 'not have'} promoted it:"
            reason = " ".join([*obstacles, gate, verdict.reason])
            headline = f"{score}: a rollback keeps version {number} from being the {alias.name}"
            result = Registration(number, False, reason, "pinned", metric, headline)
        elif verdict.passed:
            headline = f"{score}: version {number} is the {alias.name}"
            result = Registration(number, True, verdict.reason, "promoted", metric, headline)
        else:
            headline = f"{score}: version {number} is rejected ({verdict.fault})"
            result = Registration(number, False, verdict.reason, "rejected", metric, headline)
        repeated = result.reason == version.verdict and version.run_id != mlflow_run_id
        registry.record_verdict(version, result.reason)
        if result.promoted:
            alias.move(version, by_hand=False)
        elif repeated:
            score = _score(inputs, metric, None)
            headline = f"{score}, unchanged: version {number} is still not the {alias.name}"
            return result._replace(outcome="unchanged", headline=headline)
        return result


def _deciding_metric(job: Job, inputs: Inputs) -> str:
    cases = [result.case for result in scored(read_results(inputs["evaluate"].folder))]
    objective = export_config(inputs["finetune"]).objective()
    return job.recipe.evaluate.metric or objective.deciding_metric(cases)


def _score(inputs: Inputs, metric: str, change: float | None) -> str:
    """Such as "accuracy 0.91, up 0.02"."""
    score = inputs["evaluate"].read_json(METRICS)["metrics"].get(metric)
    if score is None:
        return f"no {metric}"
    text = f"{metric} {score:.4g}"
    if not change or not math.isfinite(change):
        return text
    return f"{text}, {'up' if change > 0 else 'down'} {float(f'{abs(change):.2g}'):g}"


def _add(job: Job, inputs: Inputs, registry: ModelRegistry, run_id: str) -> Version:
    files = champion_checks.rows_by_file(job, inputs["transform"])
    rows = {corpus: sum(counts.values()) for corpus, counts in files.items()}
    card = model_card(job, inputs) if has_all_data(job, inputs) else None
    return registry.add(
        inputs["finetune"], run_id, job.recipe.task, rows, card, origin_digest(job, inputs)
    )


def _obstacles(job: Job, inputs: Inputs, alias: Alias, version: Version) -> list[str]:
    """The pin and the earlier rollback that overrule the gate, if there are any."""
    option = "" if alias.name == "champion" else f" --alias {alias.name}"
    promote = f"corpusmill promote {job.recipe.name}"
    obstacles = []
    if alias.pinned:
        place = f" to version {alias.holder.number}" if alias.holder else ""
        obstacles.append(
            f"A rollback has pinned {alias.name}{place}; `{promote} --unpin{option}` ends the pin."
        )
    if withdrawn := alias.withdrawn_as(inputs["finetune"], origin_digest(job, inputs)):
        obstacles.append(
            f"The alias was taken from version {withdrawn} by hand, and the data and settings are "
            f"the same. If you want it live, run `{promote} {version.number}{option}`."
        )
    return obstacles


def _rival_step(job: Job, registry: ModelRegistry, holder: Version | None) -> RivalStep | None:
    if holder is None:
        return RivalStep(job, None) if job.base else None
    export = registry.export(holder)
    champion_checks.check_task(job, export_config(export).task)
    return RivalStep(job, export)


def _judge(
    job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None, metric: str
) -> Verdict:
    # The flow has cached these scores, unless the alias has moved since or MLflow was down.
    step = _rival_step(job.model_copy(update={"force": ()}), registry, holder)
    name = f"version {holder.number}" if holder else "the untuned base"
    config = export_config(inputs["finetune"])
    if holder and step and step.champion:
        # Checked before training too, but MLflow may have been down then.
        if problem := champion_checks.shrinkage(job, inputs["transform"], holder):
            return Verdict(False, problem.replace("\n", " "), "lost training rows")
        champion = export_config(step.champion)
        corpora = [corpus for corpus, rows in registry.training_rows(holder).items() if rows]
        lost = [
            *coverage.lost_classes(config, champion, name),
            *coverage.lost_languages(config, champion, name),
            *coverage.lost_corpora(job.recipe, PreparedData(inputs["transform"]), corpora, name),
        ]
        if lost:
            return Verdict(False, " ".join(lost), "covers less")

    results = read_results(inputs["evaluate"].folder)
    floor = rival = None
    if trivial := score_floor(job, inputs):
        floor = ScoredModel(trivial.read_json(METRICS)["name"], read_results(trivial.folder))
    # A rival has no results if it lacks the languages. For a base, that is no obstacle.
    if step and (rival_results := read_results(step.run(inputs)[0].folder)):
        rival = ScoredModel(name, rival_results)
    elif holder and results:
        return Verdict(
            False,
            f"It cannot be compared with {name}, which has other corpora or another kind of "
            "label. Use `corpusmill promote` if you want it live.",
            "not comparable",
        )
    return judge(config.objective(), metric, job.recipe.promote, results, floor=floor, rival=rival)
