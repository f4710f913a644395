"""The baseline step of the search tasks: BM25, and its fusion with the run's model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from corpusmill.data.prepared import COLLECTION, PreparedData
from corpusmill.evaluation.comparison import Comparison
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.scores import METRICS, sign_of
from corpusmill.evaluation.search_choice import BM25, FUSION, PAIRS, fused, what_to_deploy
from corpusmill.objectives.common.bm25 import BM25_LIBRARIES, BM25_VERSION, bm25_search
from corpusmill.objectives.common.collection import QUERY
from corpusmill.objectives.common.retrieval import DEPTH, Retrieval
from corpusmill.objectives.common.scoring import Case
from corpusmill.recipe.job import Job
from corpusmill.steps.after_scoring import AfterScoringStep
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import COLLECTION_LABEL, collections_of, export_config, read_split
from corpusmill.store import Artifact, Key, write_json

_VERSION = 1
_RANKINGS, _COMPARISONS, _FUSION_FOLDER = "rankings.json", "comparisons.json", "fusion"


def search_scores(job: Job, inputs: Inputs, rival: Mapping[str, Any] | None) -> dict[str, Any]:
    """`baseline`, `fusion` and `deploy` of `run --json`. Empty if nothing was searched."""
    if (artifact := SearchBaselineStep(job).find_or_build(inputs)) is None:
        return {}
    summaries = {
        "model": inputs["evaluate"].read_json(METRICS),
        "bm25": artifact.read_json(METRICS),
        "fusion": artifact.read_json(f"{_FUSION_FOLDER}/{METRICS}"),
    }
    compared = artifact.read_json(_COMPARISONS)
    metric, sign, wins = compared["metric"], compared["sign"], None
    if compared["better"]:
        fractions = zip(PAIRS, compared["better"], strict=True)
        wins = [pair for pair, better in fractions if better >= job.recipe.promote.confidence]
    scores = {name: summary["metrics"][metric] for name, summary in summaries.items()}
    deploy = {"metric": metric, **what_to_deploy(metric, scores, wins)}
    theirs = rival["metrics"].get(metric) if rival else None
    if rival and theirs is not None and sign * theirs > sign * scores["model"]:
        name = "untuned base" if rival["name"] == "base" else rival["name"]
        deploy["reason"] += f" The {name} scores better than this model, at {theirs:.3f}."
    beaten = None if wins is None else ("model", "bm25") in wins
    return {
        "baseline": {**summaries["bm25"], "beaten": beaten},
        "fusion": summaries["fusion"],
        "deploy": deploy,
    }


class SearchBaselineStep(AfterScoringStep):
    """BM25's rankings are a sub-artifact that depends only on the data."""

    kind = "baseline"

    def find_or_build(self, inputs: Inputs) -> Artifact | None:
        searches = issubclass(self.recipe.objective, Retrieval)
        return super().find_or_build(inputs) if searches else None

    def key(self, inputs: Inputs) -> Key:
        rankings = _rankings_key(inputs["transform"])
        about = {"metric": self.recipe.evaluate.metric, "bm25": rankings.digest}
        return self._key(_VERSION, inputs, dict(rankings.inputs), **about)

    def build(self, folder: Path, inputs: Inputs) -> None:
        if not (results := self._scored(inputs)):
            return
        data, objective = inputs["transform"], export_config(inputs["finetune"]).objective()
        stored = self.cached(_rankings_key(data), lambda into: self._search(into, data))
        by_query = stored.read_json(_RANKINGS)
        bm25 = [by_query[result.corpus][result.input[QUERY]] for result in results]

        def write(into: Path, name: str, rankings: Sequence[list[str]]) -> list[Result]:
            into.mkdir(exist_ok=True)
            cases = [
                Case(found, r.reference, {}) for found, r in zip(rankings, results, strict=True)
            ]
            return self._write_other_answers(into, objective, results, cases, name=name)

        fusion = list(map(fused, (result.prediction for result in results), bm25))
        answers = {
            "model": results,
            "bm25": write(folder, BM25, bm25),
            "fusion": write(folder / _FUSION_FOLDER, FUSION, fusion),
        }
        custom, metric = load_metrics(self.recipe.evaluate), self.recipe.evaluate.metric
        summaries = [inputs["evaluate"].read_json(METRICS)]
        summaries += [
            json.loads((each / METRICS).read_bytes()) for each in (folder, folder / _FUSION_FOLDER)
        ]
        # The recipe's own metric may be undefined for one of the three.
        if metric is None or any(metric not in summary["metrics"] for summary in summaries):
            metric = objective.deciding_metric([result.case for result in results])
        compared = [Comparison(objective, metric, answers[a], answers[b], custom) for a, b in PAIRS]
        better = [each.fraction_better() for each in compared if each.is_possible]
        sign = sign_of(objective, metric, custom)
        write_json(folder / _COMPARISONS, {"metric": metric, "sign": sign, "better": better})

    def _search(self, folder: Path, artifact: Artifact) -> None:
        data, rankings = PreparedData(artifact), {}
        collections = collections_of(data)
        for corpus, rows in read_split(data, "test").items():
            queries = rows[QUERY].unique().to_pylist()
            found = bm25_search(queries, collections[corpus], DEPTH)
            rankings[corpus] = dict(zip(queries, found, strict=True))
        write_json(folder / _RANKINGS, rankings)


def _rankings_key(data: Artifact) -> Key:
    digests = {"the test rows": data.digest("test"), COLLECTION_LABEL: data.digest(COLLECTION)}
    settings = {"corpora": PreparedData(data).corpora, "depth": DEPTH}
    return Key("baseline-rankings", BM25_VERSION, settings, digests, libraries=BM25_LIBRARIES)
