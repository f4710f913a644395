"""Gathers the evidence about a run's export, and asks the gate for its verdict."""

from pathlib import Path

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation import coverage
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.gate import Fault, ScoredModel, Verdict, judge
from corpusmill.evaluation.must_pass import must_pass_summary
from corpusmill.evaluation.results import read_results
from corpusmill.evaluation.scores import METRICS
from corpusmill.models.layout import MODEL
from corpusmill.objectives.reranking import Reranking
from corpusmill.recipe.job import Job
from corpusmill.steps import champion_checks
from corpusmill.steps.base import Inputs
from corpusmill.steps.baseline import baseline_step
from corpusmill.steps.evaluate import RivalStep, export_config
from corpusmill.steps.floor import FloorStep
from corpusmill.steps.must_pass import must_pass_outcome
from corpusmill.store import Artifact
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import Version
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER


def step_for_rival(job: Job, registry: ModelRegistry, holder: Version | None) -> RivalStep | None:
    if holder is None:
        return RivalStep(job, None) if _base_is_a_rival(job) else None
    export = registry.export(holder)
    champion_checks.check_task(job, export_config(export).task)
    return RivalStep(job, export)


def _base_is_a_rival(job: Job) -> bool:
    if not job.recipe.train:  # The model is its base, and could only tie with it.
        return False
    # A random head would take long to give what the floor is: the candidates in random order.
    if job.base and issubclass(job.recipe.objective, Reranking):
        return Reranking.is_reranker(job.base.config())
    return job.base is not None


def judge_export(
    job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None, metric: str
) -> Verdict:
    # The flow has cached these scores, unless the alias has moved since or MLflow was down.
    step = step_for_rival(job.model_copy(update={"force": ()}), registry, holder)
    champion = step.champion if step else None
    name = f"version {holder.number}" if holder else "the untuned base"
    if holder and champion and (loss := _loss(job, inputs, registry, holder, champion)):
        return loss
    must_pass = must_pass_outcome(job, inputs)
    if must_pass and must_pass["failures"]:
        return Verdict(False, must_pass_summary(must_pass), Fault.MUST_PASS)

    results, rival = read_results(inputs["evaluate"].folder), None
    # A rival has no results if it lacks the languages. For a base, that is no obstacle.
    if step and (rival_results := read_results(step.run(inputs)[0].folder)):
        rival = ScoredModel(name, rival_results)
    elif holder and results:
        return Verdict(
            False,
            f"It cannot be compared with {name}, which has other corpora or another kind of "
            "label. Use `corpusmill promote` if you want it live.",
            Fault.NOT_COMPARABLE,
        )
    rules, config, baseline = job.recipe.promote, export_config(inputs["finetune"]), None
    to_beat = baseline_step(job) if rules.beat_baseline else None
    if to_beat:
        baseline = _scored_model(to_beat.find_or_build(inputs))
    verdict = judge(
        config.objective(),
        metric,
        rules,
        results,
        floor=_scored_model(FloorStep(job).find_or_build(inputs)),
        baseline=baseline,
        rival=rival,
        same_weights=champion is not None and _has_same_weights(inputs["finetune"], champion),
        keep_coverage=champion is not None and _asks_for_no_more_precision(job, champion),
        custom=load_metrics(job.recipe.evaluate),
    )
    if verdict.passed and to_beat and baseline is None:
        reason = "There is no baseline to beat, because every training row is a test row too."
        return Verdict(False, reason, Fault.NOT_COMPARABLE)
    if champion and verdict.fault in (Fault.NO_GAIN, Fault.MAY_BE_WORSE):
        renamed = coverage.renamed_classes(config, export_config(champion), name)
        return verdict._replace(reason=" ".join([verdict.reason, *renamed]))
    if verdict.passed and must_pass:
        return verdict._replace(reason=f"{verdict.reason} {must_pass_summary(must_pass)}")
    return verdict


def _loss(
    job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version, champion: Artifact
) -> Verdict | None:
    """A failed verdict if rows, classes, languages or corpora of the champion's are missing."""
    # Checked before training too, but MLflow may have been down then.
    if problem := champion_checks.shrinkage(job, inputs["transform"], holder):
        return Verdict(False, problem.replace("\n", " "), Fault.LOST_ROWS)
    new, old = export_config(inputs["finetune"]), export_config(champion)
    name = f"version {holder.number}"
    corpora = [corpus for corpus, rows in registry.training_rows(holder).items() if rows]
    lost = [
        *coverage.lost_classes(new, old, name),
        *coverage.lost_languages(new, old, name),
        *coverage.lost_corpora(job.recipe, PreparedData(inputs["transform"]), corpora, name),
    ]
    return Verdict(False, " ".join(lost), Fault.COVERS_LESS) if lost else None


def _scored_model(scores: Artifact | None) -> ScoredModel | None:
    if scores is None:
        return None
    return ScoredModel(scores.read_json(METRICS)["name"], read_results(scores.folder))


def _asks_for_no_more_precision(job: Job, champion: Artifact) -> bool:
    """Whether both abstain, and the recipe's target is no higher than the champion's was."""
    ours = job.recipe.evaluate.abstain
    theirs = export_config(champion).target_precision
    return bool(ours and theirs and ours.precision <= theirs)


def _has_same_weights(export: Artifact, champion: Artifact) -> bool:
    """Whether the two differ only in how they answer: in beams, calibration or abstention."""
    # The answer settings are in our own folder, and in transformers' generation settings.
    own_folder = f"{MODEL}/{EXPORT_SUBFOLDER}/"

    def model_files(artifact: Artifact) -> dict[str, str]:
        return {
            name: digest
            for name, digest in artifact.under(MODEL).items()
            if not name.startswith(own_folder) and Path(name).name != "generation_config.json"
        }

    same_inputs = export_config(export).corpora == export_config(champion).corpora
    return same_inputs and model_files(export) == model_files(champion)
