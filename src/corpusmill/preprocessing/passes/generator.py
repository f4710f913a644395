"""The model of `data.NAME.generate`: whether it suits the role, and how to load it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from corpusmill.config.languages import Languages
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.loading import load_export, load_untuned
from corpusmill.models.types import ModelBundle
from corpusmill.objectives import OBJECTIVES, Objective
from corpusmill.objectives.common.base import PROBABILITIES
from corpusmill.objectives.common.pretrained_head import classes_of
from corpusmill.objectives.text_classification.label_kinds import PROBLEM_TYPES
from corpusmill.recipe.job import Job
from corpusmill.transforms.affixes import Prefix
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import InputError, suggest


class LoadedGenerator(NamedTuple):
    objective: Objective
    bundle: ModelBundle
    pipe: Pipe


class Generator:
    """An export, or a plain transformers model. Only `load` reads its weights."""

    def __init__(self, job: Job, corpus: str) -> None:
        self._corpus, self._data = corpus, job.recipe.data[corpus]
        assert self._data.generate
        self.options = self._data.generate
        self.pinned = job.pass_models[self.options.model]
        self._task = "text-classification" if self.options.role == "label" else "seq2seq"

    @cached_property
    def export(self) -> ExportConfig | None:
        return ExportConfig.read(self.pinned.config_folder()) if self.pinned.card_digest else None

    def check(self) -> None:
        """Refuse a model that cannot fill the role, and options that do not apply to it."""
        if self.export:
            self._check_export(self.export)
        else:
            self._check_plain_model(self.pinned.config())
        if self.options.min_score is not None and self._gives_numbers():
            raise self.error("It predicts a number, which has no probability. Remove `min_score`.")

    def settings(self) -> dict[str, Any]:
        """For cache keys: all that changes an answer and that the pinned digests leave out."""
        languages = self._languages()
        return {
            **self.options.model_dump(include={"role", "prefix", "beams"}),
            "languages": languages and languages.model_dump(),
            "task": OBJECTIVES.find(self.export.task if self.export else self._task).version,
            "transforms": self._pipe().fingerprint("fixed"),
            "calibration": digest_json(self.export and self.export.calibration),
        }

    def load(self) -> LoadedGenerator:
        folder = self.pinned.folder()
        objective = self._objective()
        if self.export:
            bundle = load_export(folder, objective, self.export.max_length)
        else:
            bundle = load_untuned(folder, objective, None)
        bundle = bundle._replace(languages=self._languages())
        return LoadedGenerator(objective, bundle, self._pipe())

    def error(self, problem: str) -> InputError:
        return InputError(f"data.{self._corpus}.generate: {self.pinned.location}: {problem}")

    def _check_export(self, export: ExportConfig) -> None:
        if not issubclass(OBJECTIVES.find(export.task), OBJECTIVES.find(self._task)):
            raise self.error(
                f"It is a model for {export.task}, and the role '{self.options.role}' needs one "
                f"for {self._task}. Name another model."
            )
        if self.options.prefix is not None:
            raise self.error("An export applies its own transforms. Remove `prefix`.")
        theirs, wanted = self._languages(), self._wanted_languages()
        if theirs and wanted and theirs != wanted and theirs == _reversed(wanted):
            raise self.error(
                f"It translates {theirs.source} to {theirs.target}, and the role "
                f"'{self.options.role}' needs a model for the other direction."
            )

    def _check_plain_model(self, config: Mapping[str, Any]) -> None:
        hint = "Train one with a recipe of its own first, and name that as NAME@ALIAS."
        if self.options.corpus:
            raise self.error("Only a model that corpusmill exported has corpora. Remove `corpus`.")
        if self.options.role == "label":
            if not classes_of(config):
                raise self.error(f"It has no trained head for text classification. {hint}")
            return
        heads = [name.partition("For")[2] for name in config.get("architectures") or ()]
        has_decoder = config.get("is_encoder_decoder") or "decoder_start_token_id" in config
        if not has_decoder or set(heads) - {"", "ConditionalGeneration"}:
            raise self.error(f"It is no encoder-decoder model that writes text. {hint}")
        tasks = (config.get("task_specific_params") or {}).values()
        prefixes = [repr(task["prefix"].strip()) for task in tasks if task.get("prefix")]
        if prefixes and self.options.prefix is None:
            raise self.error(
                f"A prefix tells it what to do. Set `prefix` to one of {', '.join(prefixes)}, or "
                "to '' if it needs none."
            )

    def _gives_numbers(self) -> bool:
        return self.options.role == "label" and not self._objective().gives_probabilities()

    def _objective(self) -> Objective:
        if self.export:
            objective = self.export.objective()
        else:
            task_config = _classifier_config(self.pinned.config())
            objective = OBJECTIVES.find(self._task)(task_config)
        generation = dict(objective.task_config.get("answering", {}))
        if self.options.beams:
            generation["beams"] = self.options.beams
        return type(objective)(
            {**objective.task_config, "answering": generation, PROBABILITIES: True}
        )

    def _pipe(self) -> Pipe:
        if self.export:
            return self.export.pipe(self._own_corpus(self.export), self.pinned.config_folder())
        prefix = self.options.prefix
        return Pipe([Prefix(src_prefix=prefix)] if prefix else [], self._corpus)

    def _languages(self) -> Languages | None:
        if self.export:
            return self.export.corpora[self._own_corpus(self.export)].languages
        return self._wanted_languages()

    def _wanted_languages(self) -> Languages | None:
        languages = self._data.languages
        return _reversed(languages) if languages and self.options.role == "source" else languages

    def _own_corpus(self, export: ExportConfig) -> str:
        """The export's corpus that the rows are like."""
        if name := self.options.corpus:
            if name not in export.corpora:
                raise self.error(f"It has no corpus '{name}'. {suggest(name, export.corpora)}")
            return name
        if not export.corpora_differ:
            return next(iter(export.corpora))
        wanted = self._wanted_languages()
        matching = [name for name, each in export.corpora.items() if each.languages == wanted]
        if len(matching) != 1:
            raise self.error(
                "Its corpora differ in their transforms or languages. Set `corpus` to the one that "
                f"these rows are like: {', '.join(export.corpora)}."
            )
        return matching[0]


def _reversed(languages: Languages) -> Languages:
    return Languages(source=languages.target, target=languages.source)


def _classifier_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The task config for a plain model, from its config.json. It is empty for no classifier."""
    if not (classes := classes_of(config)):
        return {}
    kind = "multi" if config.get("problem_type") == PROBLEM_TYPES["multi"] else "single"
    if len(classes) == 1 and kind == "single":
        kind, classes = "regression", []
    return {"labels": {"kind": kind, "names": classes}, "classes": classes}
