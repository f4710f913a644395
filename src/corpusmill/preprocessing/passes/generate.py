"""The pass of `data.NAME.generate`: back-translation, distillation and pseudo-labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.corpora.converting.values import STRINGS
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.common.base import IGNORED, Answer, Example
from corpusmill.objectives.common.batching import inputs_for, pad, run_in_batches
from corpusmill.preprocessing.generated_rows import EMPTY, FLAW, SCORE, TRUNCATED, UNKNOWN
from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.preprocessing.passes.generator import Generator, LoadedGenerator
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.tokenizer.encoding import encode_sources, encode_targets

# Few, because each token's logits are as wide as the vocabulary.
_SCORED_TOKENS = 512


class GeneratePass(CorpusPass[LoadedGenerator]):
    """Adds the generated role, its `SCORE`, and any `FLAW` for which the row will be left out."""

    kind = "generate"
    version = 1
    chunk_rows = 500

    def __init__(self, job: Job, corpus: str) -> None:
        super().__init__(job, corpus)
        self._generator = Generator(job, corpus)
        self._role = self._generator.options.role

    @classmethod
    def corpora(cls, job: Job) -> list[str]:
        return list(job.recipe.generated)

    def check(self) -> None:
        self._generator.check()

    def model(self) -> PinnedBase:
        return self._generator.pinned

    def settings(self) -> dict[str, Any]:
        return {"generate": self._generator.settings()}

    def reads(self, rows: pa.Table) -> pa.Table:
        if self._role == "source":
            return pa.table({"source": rows["target"]})
        inputs, export = self.job.recipe.objective.inputs_in(rows), self._generator.export
        if export and set(export.inputs) != set(inputs):
            raise self._generator.error(
                f"It reads {' and '.join(export.inputs)}, and these rows have "
                f"{' and '.join(inputs)}. Check `columns`."
            )
        # An export's transforms may read the source's features too.
        return rows

    def prepare(self, shards: Iterator[pa.Table]) -> LoadedGenerator:
        return self._generator.load()

    def apply(self, rows: pa.Table, state: LoadedGenerator) -> pa.Table:
        rows = state.pipe.infer(rows)
        with state.bundle.runtime.inference_mode():
            answers = state.objective.predict(state.bundle, rows)
            if self._role == "label":
                return _labels(answers)
            texts = [answer["prediction"] for answer in answers]
            scores = _token_probabilities(state.bundle, rows["source"].to_pylist(), texts)
        texts = [text.strip() for text in state.pipe.undo(texts)]
        # A model may write an address that it remembers from its own training.
        for redaction in self.job.recipe.pipe(self.corpus).redactions:
            texts = list(map(redaction.redact_text, texts))
        flaws = [_flaw(*each, state.bundle) for each in zip(texts, answers, strict=True)]
        return _table(self._role, pa.array(texts, pa.string()), scores, flaws)


def _flaw(text: str, answer: Answer, bundle: ModelBundle) -> str | None:
    """Why a text would make a bad pair, if it would."""
    if not text:
        return EMPTY
    if "truncated" in answer:
        return TRUNCATED
    unknown = bundle.tokenizer.unk_token
    return UNKNOWN if unknown and unknown in answer["prediction"] else None


def _labels(answers: Sequence[Answer]) -> pa.Table:
    predictions = [answer["prediction"] for answer in answers]
    scores: Sequence[float | None]
    if isinstance(predictions[0], list):
        labels, scores = pa.array(predictions, STRINGS), list(map(_probability_of_set, answers))
    elif isinstance(predictions[0], float):
        # Beside labels with a decimal comma, "2.125" could have a thousands separator.
        numbers = [np.format_float_positional(each, min_digits=4) for each in predictions]
        labels, scores = pa.array(numbers, pa.string()), [None] * len(answers)
    else:
        labels, scores = pa.array(predictions, pa.string()), [each["score"] for each in answers]
    return _table("label", labels, scores, [None] * len(answers))


def _probability_of_set(answer: Answer) -> float:
    """Multi-label: the probability that every class is decided rightly."""
    by_class = answer["probabilities"].items()
    return float(math.prod(p if name in answer["prediction"] else 1 - p for name, p in by_class))


def _token_probabilities(bundle: ModelBundle, sources: list[str], texts: list[str]) -> list[float]:
    """The geometric mean of the probabilities of each text's tokens, from one forward pass."""
    from torch.nn import functional

    model, tokenizer, languages = bundle.model, bundle.tokenizer, bundle.languages

    def score(batch: list[Example]) -> list[float]:
        labels = pad([example["labels"] for example in batch], IGNORED).to(model.device)
        logits = model(**inputs_for(model, batch, tokenizer), labels=labels, use_cache=False).logits
        nll = functional.cross_entropy(logits.float().transpose(1, 2), labels, reduction="none")
        return list((-nll.sum(1) / (labels != IGNORED).sum(1).clamp(min=1)).exp().tolist())

    encoded = zip(
        encode_sources(tokenizer, sources, languages, bundle.max_length),
        encode_targets(tokenizer, texts, languages),
        strict=True,
    )
    examples = [
        {"input_ids": ids, "labels": labels[: bundle.max_length]} for ids, labels in encoded
    ]
    return run_in_batches(examples, _SCORED_TOKENS, score)


def _table(
    role: str, values: pa.Array, scores: Sequence[float | None], flaws: Sequence[str | None]
) -> pa.Table:
    columns = {SCORE: pa.array(scores, pa.float64()), FLAW: pa.array(flaws, pa.string())}
    return pa.table({role: values, **columns})
