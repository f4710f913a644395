"""Taking a run's export to the gate, with all that it is compared with."""

from collections.abc import Collection, Iterator

from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.gate import ScoredModel, Verdict, judge
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe.job import Job
from corpusmill.report.content import first_few, shortened, visible
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep, without_weights
from corpusmill.steps.floor import score_floor


def decide(
    job: Job,
    inputs: Inputs,
    step: RivalStep | None,
    holder: int | None,
    trained_corpora: Collection[str],
) -> Verdict:
    """`step` scores the rival. If that has the alias, `holder` is its version, and
    `trained_corpora` are those that it had training rows of."""
    card = ExportConfig.read(without_weights(inputs["finetune"]))
    name = f"version {holder}" if holder else "the untuned base"
    if step and step.champion:
        champion = ExportConfig.read(without_weights(step.champion))
        lost = [
            *_lost_classes(card, champion, name),
            *_lost_languages(card, champion, name),
            *_lost_corpora(job, inputs, trained_corpora, name),
        ]
        if lost:
            return Verdict(False, " ".join(lost))

    results = read_results(inputs["evaluate"].folder)
    floor = rival = None
    if trivial := score_floor(job, inputs):
        floor = ScoredModel(trivial.read_json(METRICS)["name"], read_results(trivial.folder))
    if step:
        rival = ScoredModel(name, read_results(step.run(inputs)[0].folder))
        if results and holder and not rival.results:
            return Verdict(
                False,
                f"It cannot be compared with {name}, which has other corpora or another kind of "
                "label. Use `corpusmill promote` if you want it live.",
            )
        if not rival.results:
            rival = None  # A base that lacks the languages has nothing to defend.
    objective = card.objective()
    cases = [result.case for result in scored(results)]
    metric = job.recipe.evaluate.metric or objective.deciding_metric(cases)
    return judge(objective, metric, job.recipe.promote, results, floor=floor, rival=rival)


def _lost_classes(card: ExportConfig, champion: ExportConfig, name: str) -> Iterator[str]:
    if lost := card.objective().lost_classes(champion.objective()):
        shown = first_few([f"'{visible(shortened(each, 60))}'" for each in lost])
        yield (
            f"It lacks {'classes' if lost[1:] else 'a class'} that {name} has: {shown}. Check that "
            "the data is whole. To drop or merge a class on purpose, name it in `labels.map`."
        )


def _lost_languages(card: ExportConfig, champion: ExportConfig, name: str) -> Iterator[str]:
    """Only those of corpora that are still in the recipe: to remove one drops it on purpose."""
    pairs = [corpus.languages for corpus in card.corpora.values()]
    for corpus, before in champion.corpora.items():
        pair, now = before.languages, card.corpora.get(corpus)
        if pair and now and now.languages and pair not in pairs:
            yield (
                f"It lacks {pair.source} to {pair.target}, which {name} has in '{corpus}'. To "
                "drop these languages on purpose, remove that corpus or give it another name."
            )


def _lost_corpora(
    job: Job, inputs: Inputs, trained_corpora: Collection[str], name: str
) -> Iterator[str]:
    data = PreparedData(inputs["transform"])
    for corpus in trained_corpora:
        if job.recipe.train and corpus in job.recipe.data and not data.shards("train", corpus):
            yield (
                f"It trained on no row of '{corpus}', as {name} did. To drop that corpus on "
                "purpose, remove it from the recipe or give its test rows another name."
            )
