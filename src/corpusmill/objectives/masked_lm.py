"""Masked language modelling: BERT's pre-training, on your own corpus."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.runtimes import POSITIONS, Arrays
from corpusmill.models.types import ModelBundle, ModelSpec
from corpusmill.objectives.common.base import IGNORED, Answer, Example
from corpusmill.objectives.common.explaining import Field, Mark, plain_fields
from corpusmill.objectives.common.language_model import LanguageModel, unknown_bytes
from corpusmill.objectives.common.masking import hidden_words, mask_tokens
from corpusmill.objectives.common.merging import cut, merge
from corpusmill.objectives.common.per_token import model_inputs, softmax
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.tokenizer.tokenized import special_ids, surrounding_ids, token_ids, tokenize

_CANDIDATES = 5


class MaskedLM(LanguageModel):
    version = 2
    roles = Roles(forms=(("text",),))
    inputs = ("text",)
    required_tokens = ("mask",)
    masked_model = ""
    """The name in `model_specs` of the model that fills masks."""

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        return {"": ModelSpec("AutoModelForMaskedLM", None, {})}

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        how, limit = self.task_config["merge"], self.block_length(max_length)
        head, tail = surrounding_ids(tokenizer)
        texts = token_ids(tokenizer, rows["text"].to_pylist())
        if how != "concat":  # Cut here, so that each chunk of a long row gets its special tokens.
            texts = [chunk for ids in texts for chunk in cut(ids, limit - len(head) - len(tail))]
        framed = [head + ids + tail for ids in texts if ids]
        return [block.example() for block in merge(framed, how, limit)]

    def corrupt(
        self, examples: list[Example], tokenizer: hf.Tokenizer, random: np.random.Generator
    ) -> list[Example]:
        return mask_tokens(examples, tokenizer, random)

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        tokenizer = bundle.tokenizer
        specials = special_ids(tokenizer)

        def candidates(batch: Arrays) -> list[list[dict[str, Any]]]:
            logits = bundle.encoder.logits(_masked_inputs(batch), self.masked_model)
            # Some models have more outputs than their tokenizer has tokens.
            scores = softmax(logits)[:, : len(tokenizer)]
            scores[:, specials] = 0
            ids, best = _top_k(scores, min(_CANDIDATES, len(tokenizer) - len(specials)))
            return [
                [{"token": _word(tokenizer, [n]), "score": s} for n, s in zip(*row, strict=True)]
                for row in zip(ids.tolist(), best.tolist(), strict=True)
            ]

        # Case is ignored, because a transform may have changed it.
        mask = re.compile(rf"{re.escape(tokenizer.mask_token)}|\[MASK\]|<mask>", re.IGNORECASE)
        texts = [mask.split(text) for text in rows["text"].to_pylist()]
        # The space before a mask belongs to the token that fills it.
        marked = [tokenizer.mask_token.join(map(str.rstrip, segments)) for segments in texts]
        windows = self._windows(bundle)
        examples = [
            windows(row.ids, np.where(row.ids == tokenizer.mask_token_id, row.ids, IGNORED))
            for row in tokenize(tokenizer, marked)
        ]
        results, answers = self.run_windows(tokenizer, examples, candidates), []
        for (first, *rest), masks in zip(texts, results, strict=True):
            filled = (best[0]["token"] + text for best, text in zip(masks, rest, strict=True))
            answers.append({"prediction": first + "".join(filled), "candidates": masks})
        return answers

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        tokenizer = bundle.tokenizer
        texts = tokenize(tokenizer, rows["text"].to_pylist())
        hidden = [hidden_words(row.text).spans for row in texts]
        flags = [row.within(spans) for row, spans in zip(texts, hidden, strict=True)]
        windows = self._windows(bundle)
        examples = [
            windows(np.where(at, tokenizer.mask_token_id, row.ids), np.where(at, row.ids, IGNORED))
            for row, at in zip(texts, flags, strict=True)
        ]
        results, answers = self.likelihoods(bundle, examples), []
        for row, spans, at, (measures, best) in zip(texts, hidden, flags, results, strict=True):
            filled = row.ids.copy()
            filled[at] = best
            words = [_word(tokenizer, filled[word]) for word in row.covering(spans)]
            measures["bytes"] = sum(len(row.text[start:end].encode()) for start, end in spans)
            measures["unknown_bytes"] = unknown_bytes(row, at, tokenizer)
            answers.append({"prediction": words, **measures})
        return answers

    def token_likelihoods(
        self, bundle: ModelBundle, batch: Arrays
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs = _masked_inputs(batch)
        return bundle.encoder.likelihoods(inputs, batch["targets"], self.masked_model)

    def _windows(self, bundle: ModelBundle) -> partial[list[Example]]:
        limit = self.block_length(bundle.max_length)
        return partial(labelled_windows, max_length=limit, frame=surrounding_ids(bundle.tokenizer))

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        return list(enumerate(hidden_words(text).words for text in rows["text"].to_pylist()))

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [list(map(_fold, c.prediction)) == list(map(_fold, c.reference)) for c in cases]

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        text, spans = hidden_words(given["text"])
        score = self.score_field("bits_per_byte", case)
        if len(case.prediction) != len(spans):  # A transform has changed the words.
            return [*plain_fields(given, case), score]
        marks = [
            Mark(*span, "right", "right")
            if _fold(predicted) == _fold(word)
            else Mark(*span, "missed", f"predicted: {predicted}")
            for span, predicted, word in zip(spans, case.prediction, case.reference, strict=True)
        ]
        return [Field("text", text, marks), score]

    def order_of_errors(self) -> str:
        return f"The marked words were hidden from the model. {super().order_of_errors()}"


def _masked_inputs(batch: Arrays) -> Arrays:
    return model_inputs(batch) | {POSITIONS: batch[POSITIONS]}


def _top_k(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of each row's highest scores, the highest first."""
    columns = np.argpartition(scores, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(scores, columns, axis=1), axis=1)
    columns = np.take_along_axis(columns, order, axis=1)
    return columns, np.take_along_axis(scores, columns, axis=1)


def _fold(word: str) -> str:
    """Without case, accents and spaces, which a tokenizer may drop or add when it decodes."""
    letters = unicodedata.normalize("NFD", word.casefold())
    return re.sub(r"[\s\u0300-\u036f]", "", letters)


def _word(tokenizer: hf.Tokenizer, ids: list[int] | np.ndarray) -> str:
    return str(tokenizer.decode(ids)).strip().removeprefix("##")
