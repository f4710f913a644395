"""An exported model, loaded afresh. Evaluation, `predict` and MLflow all answer through this."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpusmill.data.shards import roles_only
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.inputs import InputShape, table_of
from corpusmill.models.generation_settings import settings_of
from corpusmill.models.layout import is_export
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError, OutOfScopeError, suggest

logger = logging.getLogger(__name__)


class Predictor:
    def __init__(self, export: Path, *, untuned: Path | None = None) -> None:
        """`untuned` is a base model to run in the export's place.

        It gets the export's transforms, unless it is an export for this task and has its own.
        """
        self.card = ExportConfig.read(export)
        self.objective = self.card.objective()
        self.shape = InputShape(self.objective, self.card.inputs)
        self.export = export
        self._untuned = untuned
        self._pipes: dict[str, Pipe] = {}
        self._model: Any = None

    def corpus_for(self, corpus: str | None) -> str:
        """The corpus whose prefix and languages to use. Where all agree, any name will do."""
        corpora = self.card.corpora
        if corpus in corpora:
            return str(corpus)
        if not self.card.corpora_differ:
            return next(iter(corpora))
        if corpus is None:
            raise InputError(
                "This model's corpora differ in their transforms or languages, so say which one "
                f"the text is like, with --corpus. Choose from: {', '.join(corpora)}."
            )
        raise OutOfScopeError(f"This model has no corpus '{corpus}'. {suggest(corpus, corpora)}")

    def predict(self, inputs: Iterable[Any], corpus: str | None = None) -> list[dict[str, Any]]:
        if isinstance(inputs, str | Mapping):
            inputs = [inputs]
        records = [self.shape.record(given) for given in inputs]
        answers = []
        for _, alike in groupby(records, tuple):
            answers += self._answer(self.objective.predict, table_of(list(alike)), corpus)
        return answers

    def evaluate_rows(self, rows: pa.Table, corpus: str) -> list[dict[str, Any]]:
        """Answers for test rows, which have their references too."""
        return self._answer(self.objective.evaluate, roles_only(rows), corpus)

    def loaded(self) -> tuple[Any, Any]:
        """The model, in evaluation mode, and its tokenizer."""
        if self._model is None:
            with _without_loading_reports():
                self._load()
        return self._model, self._tokenizer

    def _answer(
        self, ask: Callable[..., list[dict[str, Any]]], rows: pa.Table, corpus: str | None
    ) -> list[dict[str, Any]]:
        corpus = self.corpus_for(corpus)
        if corpus not in self._pipes:
            self._pipes[corpus] = self._pipe_for(corpus)
        model, tokenizer = self.loaded()
        import torch

        pipe, languages = self._pipes[corpus], self.card.corpora[corpus].languages
        rows = pipe.infer(rows)
        with torch.inference_mode():
            answers = ask(model, tokenizer, rows, languages, self._max_length)
        if cut := sum("truncated" in answer for answer in answers):
            logger.warning("Inputs cut to the model's %d tokens: %d.", self._max_length, cut)
        if not self.objective.answers_in_text:
            return answers
        texts = pipe.undo([answer["prediction"] for answer in answers])
        return [{**answer, "prediction": text} for answer, text in zip(answers, texts, strict=True)]

    def _pipe_for(self, corpus: str) -> Pipe:
        if self._untuned and is_export(self._untuned):
            own = ExportConfig.read(self._untuned)
            if own.task == self.card.task and (corpus in own.corpora or not own.corpora_differ):
                name = corpus if corpus in own.corpora else next(iter(own.corpora))
                return own.pipe(name, self._untuned)
        return self.card.pipe(corpus, self.export)

    def _load(self) -> None:
        import torch
        import transformers

        from corpusmill.models.devices import choose_device
        from corpusmill.objectives.common.defaults import default_max_length
        from corpusmill.tokenizer.encoding import length_limit

        folder = self._untuned or self.export
        options: dict[str, Any] = {}
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if self._untuned:
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            options = {
                "ignore_mismatched_sizes": True,
                "pad_token_id": self._tokenizer.pad_token_id,
            }
        model_type = transformers.AutoConfig.from_pretrained(folder).model_type
        parts = {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # For the head that an untuned base lacks.
            for name, part in self.objective.model_specs(model_type).items():
                source = folder / name if (folder / name).is_dir() else folder
                parts[name] = last = getattr(transformers, part.auto_class).from_pretrained(
                    source,
                    dtype=torch.float32,
                    # Also for an export, since the first release left its base's settings there.
                    generation_config=transformers.GenerationConfig(**settings_of(source)),
                    **({**part.options, **options} if self._untuned else {}),
                )
        if self._untuned and not is_export(self._untuned):
            # The base gets as much of each row as the model that it is compared with.
            self._tokenizer.model_max_length = self.card.max_length or default_max_length(
                type(self.objective), self._tokenizer, last.config
            )
        self._max_length = length_limit(self._tokenizer, last.config, self.card.max_length)
        model = self.objective.assemble(parts, self._tokenizer)
        self._model = model.to(choose_device()).eval()


@contextmanager
def _without_loading_reports() -> Iterator[None]:
    """transformers would warn of the head that an untuned base lacks, as if training had failed."""
    from transformers.utils import logging as reports

    level, with_bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()
    reports.disable_progress_bar()
    try:
        yield
    finally:
        reports.set_verbosity(level)
        if with_bars:
            reports.enable_progress_bar()
