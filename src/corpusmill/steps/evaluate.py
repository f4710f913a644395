"""Evaluate: one model, loaded afresh and scored on the raw test rows."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import COLLECTION, PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.answering import answer_corpora
from corpusmill.evaluation.custom_metrics import load_metrics, metric_settings
from corpusmill.evaluation.results import RESULTS, Result, read_results, scored, write_results
from corpusmill.evaluation.scores import METRICS, caveats, summarise, with_custom_metrics
from corpusmill.evaluation.searching import Collections
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.predictor import Predictor
from corpusmill.models import own_code
from corpusmill.models.layout import MODEL, TRAINED_ON, read_trained_on
from corpusmill.objectives import Objective
from corpusmill.objectives.causal_lm.scoring import TOOL_CALLS
from corpusmill.objectives.common.bm25 import BM25_LIBRARIES, BM25_VERSION
from corpusmill.objectives.common.collection import Collection
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.document_vectors import StoredVectors
from corpusmill.steps.finetune import infer_config, objective_settings, write_export_config
from corpusmill.steps.trained_inputs import trained_inputs
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.utils.errors import OutOfScopeError
from corpusmill.utils.plugins import plugin_source_digest

logger = logging.getLogger(__name__)

_VERSION = 8
METRIC_LIBRARIES = ("rouge-score", "sacrebleu", "scikit-learn", "scipy", "seqeval")
_LIBRARIES = (*METRIC_LIBRARIES, "tokenizers", "torch", "transformers")
COLLECTION_LABEL = "the collection"


class EvaluateStep(Step):
    """Scores the run's own export.

    The key holds only the model and the test set, so the scores stay cached when the model
    becomes the champion and is the rival of a later run. With `evaluate.metrics`, the result
    without them is a sub-artifact, so that adding or editing a metric runs no model.
    """

    kind = "evaluate"
    needs: tuple[str, ...] = ("transform", "finetune")
    split, split_label = "test", "the test rows"

    def key(self, inputs: Inputs) -> Key:
        key = self._answers_key(inputs)
        return replace(key, settings={**key.settings, **self._metric_settings()})

    def build(self, folder: Path, inputs: Inputs) -> None:
        if not self._metric_settings():
            return self._answer(folder, inputs)
        answers = self.cached(self._answers_key(inputs), lambda into: self._answer(into, inputs))
        link_or_copy(answers.fetch(RESULTS), folder / RESULTS)
        kept = scored(read_results(folder), overlap_allowed=not self.recipe.checks.remove_overlap)
        custom = load_metrics(self.recipe.evaluate)
        summary = with_custom_metrics(answers.read_json(METRICS), kept, custom)
        return write_json(folder / METRICS, summary)

    def _metric_settings(self) -> dict[str, Any]:
        # Only the test rows get scores in this step.
        return metric_settings(self.recipe.evaluate) if self.split == "test" else {}

    def _answers_key(self, inputs: Inputs) -> Key:
        export = self._export(inputs)
        # An export only names its transforms, so the key includes the installed code's version.
        model = without_weights(export)
        config = ExportConfig.read(model)
        transforms = {c: config.pipe(c, model).fingerprint("fixed") for c in config.corpora}
        return self._key(inputs, {"transforms": transforms}, {"the model": export.digest(MODEL)})

    def _answer(self, folder: Path, inputs: Inputs) -> None:
        model, data = self._answering_folder(inputs), PreparedData(inputs["transform"])
        with own_code.consent_of(self.recipe.model), closing(Predictor(model)) as predictor:
            # Only the torch export records the training rows. This loads none of its weights.
            trained = Predictor(without_weights(self._export(inputs)))
            self._score(predictor, trained_inputs(trained, data, self.split), folder, inputs)

    def _answering_folder(self, inputs: Inputs) -> Path:
        return self._export(inputs).folder / MODEL

    def check(self, output: Artifact) -> None:
        for caveat in caveats(output.read_json(METRICS)):
            logger.warning("%s", caveat)

    def _export(self, inputs: Inputs) -> Artifact:
        return inputs["finetune"]

    def _key(self, inputs: Inputs, settings: dict[str, Any], digests: dict[str, str]) -> Key:
        data = inputs["transform"]
        task_config = infer_config(self.job, data)
        settings = {
            "task": task_version(self.recipe),
            "corpora": PreparedData(data).corpora,
            # The recipe's settings that apply to every model, so that their scores compare.
            "scored as": {
                "labels": [task_config.get("labels"), task_config.get("prefixed")],
                "answer_pattern": task_config["answering"].get("answer_pattern"),
                "languages": {corpus: self._language(corpus) for corpus in self.recipe.data},
                "remove_overlap": bool(self.recipe.checks.remove_overlap),
            },
            **settings,
        }
        if task_config.get(TOOL_CALLS):
            settings["scored as"][TOOL_CALLS] = True
        digests = {**digests, self.split_label: data.digest(self.split)}
        libraries: tuple[str, ...] = _LIBRARIES
        if issubclass(self.recipe.objective, Retrieval):
            digests[COLLECTION_LABEL] = data.digest(COLLECTION)
            settings["bm25"] = BM25_VERSION
            libraries += (*BM25_LIBRARIES, "pytrec-eval-terrier")
        return Key(self.kind, _VERSION, settings, digests, libraries=libraries)

    def _vector_cache(self, inputs: Inputs) -> StoredVectors:
        model, data = self._vector_key(inputs), PreparedData(inputs["transform"])
        # Subclasses score other models too: a champion, the base or a converted export.
        export = inputs.get("finetune")
        is_export = export and model.inputs == {"the model": export.digest(MODEL)}
        equal_models = []
        if is_export and _exports_the_base_as_it_is(self.job, data):
            equal_models = [RivalStep(self.job, None)._vector_key(inputs)]
        return StoredVectors(self, model, data.shards(COLLECTION), equal_models)

    def _vector_key(self, inputs: Inputs) -> Key:
        answers, searched = self._answers_key(inputs), (self.split_label, COLLECTION_LABEL)
        model = {name: digest for name, digest in answers.inputs.items() if name not in searched}
        return replace(answers, inputs=model)

    def _language(self, corpus: str) -> str | None:
        languages = self.recipe.data[corpus].languages
        return languages.target if languages else None

    def _score(
        self, predictor: Predictor, trained_on: np.ndarray, folder: Path, inputs: Inputs
    ) -> None:
        objective = self.recipe.objective(infer_config(self.job, inputs["transform"]))
        predictor.objective = objective.as_rival(with_pattern_of(objective, predictor.objective))
        data = PreparedData(inputs["transform"])
        tables, collections = read_split(data, self.split), collections_of(data)
        if not objective.is_comparable(predictor.objective):
            logger.warning("The rival is not scored: it answers with another kind of label.")
            tables = {}
        results = answer_corpora(
            predictor,
            objective,
            tables,
            settings=self.recipe.model,
            languages={corpus: self._language(corpus) for corpus in tables},
            trained_on=trained_on,
            title=self.name.capitalize(),
            cannot_answer=self._cannot_answer,
            collections=collections,
            vector_cache=self._vector_cache(inputs) if collections else None,
        )
        write_results(results, folder)
        renamed = map(objective.rename_class, predictor.objective.classes())
        self._report(objective, results, list(dict.fromkeys(filter(None, renamed))), folder)

    def _report(
        self, objective: Objective, results: Sequence[Result], classes: list[str], folder: Path
    ) -> None:
        allowed = not self.recipe.checks.remove_overlap
        summary = summarise(objective, results, classes=classes, overlap_allowed=allowed)
        write_json(folder / METRICS, summary)

    def _cannot_answer(self, corpus: str, error: OutOfScopeError) -> None:
        raise error


class RivalStep(EvaluateStep):
    """Scores the model to beat: a registered export if one is given, else the untuned base."""

    needs = ("transform",)

    def __init__(self, job: Job, champion: Artifact | None) -> None:
        super().__init__(job)
        self.champion = champion
        self.rival = self.recipe.promote.alias if champion else "base"

    @property
    def name(self) -> str:
        return f"evaluate {self.rival}"

    def _answers_key(self, inputs: Inputs) -> Key:
        if self.champion:
            return super()._answers_key(inputs)
        assert self.job.base and self.recipe.model
        settings = objective_settings(self.job, inputs["transform"])
        settings["max_length"] = self.recipe.model.max_length
        return self._key(inputs, settings, {"the base model": self.job.base.digest})

    def _answer(self, folder: Path, inputs: Inputs) -> None:
        if self.champion:
            return super()._answer(folder, inputs)
        config_only = folder.with_name("export-config")
        write_export_config(config_only, self.job, inputs["transform"])
        assert self.job.base
        base = self.job.base.folder()
        with (
            own_code.consent_of(self.recipe.model),
            closing(Predictor(config_only, untuned=base)) as predictor,
        ):
            return self._score(predictor, read_trained_on(base), folder, inputs)

    def check(self, output: Artifact) -> None:
        if seen := output.read_json(METRICS)["test_rows"]["trained_on"]:
            logger.info("The rival trained on %d of the test rows, which are left out.", seen)

    def _export(self, inputs: Inputs) -> Artifact:
        assert self.champion
        return self.champion

    def _cannot_answer(self, corpus: str, error: OutOfScopeError) -> None:
        # A corpus or a language that is new since the rival was made.
        logger.warning("The comparison leaves out %s: %s", corpus, error)


def _exports_the_base_as_it_is(job: Job, data: PreparedData) -> bool:
    recipe = job.recipe
    # A base that is itself an export runs its own transforms as a rival.
    if recipe.train or not (job.base and recipe.model) or job.base.card_digest:
        return False
    return recipe.tokenizer.mode == "keep" and not data.specials() and not recipe.model.quantize


def task_version(recipe: Recipe) -> list[Any]:
    """For cache keys: the task, and the version of its code."""
    return [recipe.task, recipe.objective.version, plugin_source_digest(recipe.objective)]


def read_rows(data: PreparedData, split: str, corpus: str) -> pa.Table | None:
    shards = data.shards(split, corpus)
    return pa.concat_tables(read_shard(shard.path) for shard in shards) if shards else None


def read_split(data: PreparedData, split: str) -> dict[str, pa.Table]:
    """The rows of each corpus that has any."""
    return {c: rows for c in data.corpora if (rows := read_rows(data, split, c)) is not None}


def collections_of(data: PreparedData) -> Collections:
    by_corpus = {corpus: data.shards(COLLECTION, corpus) for corpus in data.corpora}
    return {c: Collection([s.path for s in shards]) for c, shards in by_corpus.items() if shards}


def with_pattern_of(current: Objective, own: Objective) -> Objective:
    """A model's own objective, with the `answer_pattern` of the current recipe."""
    pattern = current.task_config["answering"].get("answer_pattern")
    generation = {**own.task_config.get("answering", {}), "answer_pattern": pattern}
    return type(own)({**own.task_config, "answering": generation})


def without_weights(export: Artifact) -> Path:
    """The model's folder, with its `ExportConfig`. From an object store, no weights are fetched."""
    return export.fetch(f"{MODEL}/{Path(TRAINED_ON).parent}").parent


def export_config(export: Artifact) -> ExportConfig:
    return ExportConfig.read(without_weights(export))
