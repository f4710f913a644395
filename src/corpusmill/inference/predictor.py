"""Running an exported model. Evaluation, `corpusmill predict` and MLflow all go through this."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from corpusmill.data.shards import roles_only
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.fingerprint import fingerprint
from corpusmill.inference.inputs import table_of
from corpusmill.inference.loading import load_export, load_untuned
from corpusmill.inference.search_inputs import shape_of
from corpusmill.inference.unredacting import in_own_text
from corpusmill.models import hf
from corpusmill.models.formats import TORCH, runtime_name, runtime_of
from corpusmill.models.layout import is_export
from corpusmill.models.memory import free_unused_memory
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.common.base import PROBABILITIES, Answer
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError, OutOfScopeError, suggest

logger = logging.getLogger(__name__)
_Method = Callable[[ModelBundle, pa.Table], list[Answer]]
T = TypeVar("T")


class Predictor:
    def __init__(
        self, export: Path, *, untuned: Path | None = None, version: str | None = None
    ) -> None:
        """`export` is a torch export or a converted one. Its weights load at the first answer.

        `untuned` is a base model to run in the export's place. It gets the export's transforms,
        unless it is an export for this task and has its own. `version` is NAME@3, if it has one.
        """
        self.config = ExportConfig.read(export)
        self.objective = self.config.objective()
        self.shape = shape_of(self.config, self.objective)
        self.export = export
        self.untuned = untuned
        self.runtime = TORCH if untuned else runtime_of(export)
        self._version = version
        self._pipes: dict[str, Pipe] = {}

    @cached_property
    def origin(self) -> dict[str, str]:
        """What each vector is labelled with, because those of two versions cannot be mixed."""
        if not self.config.gives_vectors:
            return {}
        version = self._version or fingerprint(self.export)
        return {"model_version": version, "runtime": runtime_name(self.export)}

    def set_input_type(self, input_type: str | None) -> None:
        """From now on, take an embedding model's plain texts for queries, or for documents."""
        self.shape = self.shape.with_type(input_type)

    def add_probabilities(self) -> None:
        """From now on, give every class's probability in each answer."""
        if not self.objective.gives_probabilities():
            raise InputError(
                "Only a text classifier with classes has a probability for each. Ask without them."
            )
        self.objective = type(self.objective)({**self.objective.task_config, PROBABILITIES: True})

    def corpus_for(self, corpus: str | None) -> str:
        """The corpus whose prefix and languages to use. Where all agree, any name will do."""
        corpora = self.config.corpora
        if corpus in corpora:
            return str(corpus)
        if not self.config.corpora_differ:
            return next(iter(corpora))
        if corpus is None:
            raise InputError(
                "This model's corpora differ in their transforms or languages, so say which one "
                f"the text is like, with --corpus. Choose from: {', '.join(corpora)}."
            )
        raise OutOfScopeError(f"This model has no corpus '{corpus}'. {suggest(corpus, corpora)}")

    def predict(self, inputs: Iterable[Any], corpus: str | None = None) -> list[Answer]:
        if isinstance(inputs, str | Mapping):
            inputs = [inputs]
        records = [self.shape.record(given) for given in inputs]
        answers = []
        for _, group in groupby(records, tuple):
            rows = table_of(list(group), self.shape.roles)
            answers += self._answer(self.objective.predict, rows, corpus)
        if answers:
            redactions = self._pipes[self.corpus_for(corpus)].redactions
            answers = [
                in_own_text(*pair, redactions) for pair in zip(answers, records, strict=True)
            ]
        return [each | self.origin for each in map(self.objective.with_offsets, answers, records)]

    def evaluate_rows(self, rows: pa.Table, corpus: str) -> list[Answer]:
        """Answers for test rows, which have their references too."""
        if self.objective.roles.are_for_search:
            # A collection comes in many chunks, so the scores report once what was cut.
            return self.run(self.objective.evaluate, roles_only(rows), corpus)
        return self._answer(self.objective.evaluate, roles_only(rows), corpus)

    def answer_rows(self, method: _Method, rows: pa.Table, corpus: str) -> list[Answer]:
        """Answers by a method of the caller's, with the transforms applied and undone."""
        return self._answer(method, rows, corpus)

    def pipe(self, corpus: str | None) -> Pipe:
        corpus = self.corpus_for(corpus)
        if corpus not in self._pipes:
            self._pipes[corpus] = self._pipe_for(corpus)
        return self._pipes[corpus]

    def loaded(self) -> tuple[hf.Model, hf.Tokenizer]:
        """A torch export's model, in evaluation mode, and its tokenizer."""
        return self._bundle.model, self._bundle.tokenizer

    def bundle(self) -> ModelBundle:
        """The loaded model, for rows that have been through the transforms already."""
        return self._bundle

    def close(self) -> None:
        """Free the model's memory. Another prediction loads it again."""
        if self.__dict__.pop("_bundle", None) is not None and self.runtime == TORCH:
            free_unused_memory()

    def run(
        self, method: Callable[[ModelBundle, pa.Table], T], rows: pa.Table, corpus: str | None
    ) -> T:
        """Call `method` with the loaded model, and with raw `rows` after the transforms."""
        corpus, pipe = self.corpus_for(corpus), self.pipe(corpus)
        bundle = self._bundle._replace(languages=self.config.corpora[corpus].languages)
        rows = pipe.infer(rows)
        with bundle.runtime.inference_mode():
            return method(bundle, rows)

    def _answer(self, method: _Method, rows: pa.Table, corpus: str | None) -> list[Answer]:
        answers = self.run(method, rows, corpus)
        # An untuned base seldom ends its output, which says nothing about the user's model or rows.
        if not self.untuned:
            self._warn_of_truncation(answers)
        if not self.objective.answers_in_text:
            return answers
        pipe = self._pipes[self.corpus_for(corpus)]
        # Where calls are scored, a prediction lists turns, and transforms do not touch calls.
        in_text = [answer for answer in answers if isinstance(answer["prediction"], str)]
        texts = pipe.undo([answer["prediction"] for answer in in_text])
        for answer, text in zip(in_text, texts, strict=True):
            answer["prediction"] = text
        return answers

    def _warn_of_truncation(self, answers: list[Answer]) -> None:
        cut = sum("truncated" in answer for answer in answers)
        if cut and self.objective.answers_in_text:
            logger.warning("Rows whose input or output was cut at the token limit: %d.", cut)
        elif cut:
            logger.warning("Inputs cut to the model's %d tokens: %d.", self._bundle.max_length, cut)

    def _pipe_for(self, corpus: str) -> Pipe:
        if self.untuned and is_export(self.untuned):
            base = ExportConfig.read(self.untuned)
            has_corpus = corpus in base.corpora or not base.corpora_differ
            if base.task == self.config.task and has_corpus:
                name = corpus if corpus in base.corpora else next(iter(base.corpora))
                return base.pipe(name, self.untuned)
        return self.config.pipe(corpus, self.export)

    @cached_property
    def _bundle(self) -> ModelBundle:
        if self.untuned:
            return load_untuned(self.untuned, self.objective, self.config.max_length)
        return load_export(self.export, self.objective, self.config.max_length)
