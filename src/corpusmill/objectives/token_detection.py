"""ELECTRA's pre-training: a generator fills gaps, and a discriminator finds what it changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.objectives.common.base import (
    Case,
    Example,
    FloorData,
    ModelSpec,
    Scorer,
    TrivialAnswer,
)
from corpusmill.objectives.common.masking import Worded, swap_words
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.common.ratios import measured, ratio
from corpusmill.objectives.common.unigram import TARGET_IDS, unigram_losses
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.tokenizer.tokenized import check_tokenizer, tokenize

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.per_token import Batch

_DISCRIMINATOR_WEIGHT = 50


class TokenDetection(MaskedLM):
    """Scored on swapped words, not on its own generator's: a worse one would make that easier."""

    version = 2
    metrics = ("discriminator_loss", "f1", "generator_loss")
    lower_is_better = frozenset({"discriminator_loss", "generator_loss"})

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        one_output = {"id2label": {0: "replaced"}, "label2id": {"replaced": 0}}
        discriminator = (
            ModelSpec("AutoModelForPreTraining", None, {})
            if model_type == "electra"
            else ModelSpec("AutoModelForTokenClassification", "TOKEN_CLS", one_output)
        )
        return {"generator": super().model_specs(model_type)[""], "discriminator": discriminator}

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        from corpusmill.objectives.common.detection_pair import DetectionPair

        check_tokenizer(tokenizer, "mask")
        return DetectionPair(parts["generator"], parts["discriminator"])

    def corrupt(
        self, examples: list[Example], tokenizer: Any, random: np.random.Generator
    ) -> list[Example]:
        return [
            example | {"draws": random.random(self.loss_terms(example), np.float32)}
            for example in super().corrupt(examples, tokenizer, random)
        ]

    def collate_pass(self, rows: Sequence[Example], tokenizer: Any) -> Batch:
        import torch

        draws = np.concatenate([row.get("draws", ()) for row in rows])
        return super().collate_pass(rows, tokenizer) | {"draws": torch.tensor(draws).float()}

    def pass_loss(self, model: Any, batch: Batch, smoothing: float) -> torch.Tensor:
        from torch.nn import functional

        guesses, suspicions, replaced = model(**batch)
        generator = functional.cross_entropy(
            guesses, batch["targets"], reduction="sum", label_smoothing=smoothing
        )
        real = batch["attention_mask"].float()
        each = functional.binary_cross_entropy_with_logits(
            suspicions, replaced.float(), weight=real, reduction="none"
        )
        # An example's mean counts once for each masked token, as its generator loss does.
        means = each.sum(1) / real.sum(1)
        discriminator = means[batch["positions"] // real.shape[1]].sum()
        return generator + _DISCRIMINATOR_WEIGHT * discriminator

    def _word_logits(
        self, model: Any, tokenizer: Any, texts: list[Worded], max_length: int
    ) -> list[np.ndarray]:
        """A word is as suspect as the most suspect of its tokens."""

        def suspicions(batch: Batch) -> list[float]:
            return list(model.detect(**model_inputs(batch)).take(batch["positions"]).tolist())

        rows = tokenize(tokenizer, [each.text for each in texts])
        windows = self._windows(tokenizer, max_length)
        results = self.read(model, tokenizer, [windows(r.ids, r.ids) for r in rows], suspicions)
        return [
            np.array([max(found[own], default=0.0) for own in row.covering(text.spans)])
            for text, row, found in zip(texts, rows, results, strict=True)
        ]

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        texts, answers = [Worded.of(text) for text in rows["text"].to_pylist()], []
        by_row = self._word_logits(model, tokenizer, texts, max_length)
        for text, logits in zip(texts, by_row, strict=True):
            scores = np.exp(-np.logaddexp(0, -logits)).tolist()
            answers.append(
                {"prediction": text.at(logits > 0), "words": text.words, "scores": scores}
            )
        return answers

    def evaluate(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        filled = super().evaluate(model.generator, tokenizer, rows, languages, max_length)
        swapped = [swap_words(text) for text in rows["text"].to_pylist()]
        by_row = self._word_logits(model, tokenizer, [row for row, _ in swapped], max_length)
        answers = []
        for (row, changed), logits, gaps in zip(swapped, by_row, filled, strict=True):
            losses = np.logaddexp(0, np.where(changed, -logits, logits))
            answers.append(
                {
                    "prediction": row.at(logits > 0),
                    "hits": int((logits[changed] > 0).sum()),
                    "swapped": int(changed.sum()),
                    "discriminator_loss": float(losses.sum()),
                    "words": len(losses),
                    "generator_loss": gaps["loss"],
                    "tokens": gaps["tokens"],
                    TARGET_IDS: gaps[TARGET_IDS],
                }
            )
        return answers

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        swapped = map(swap_words, rows["text"].to_pylist())
        return list(enumerate(row.at(changed) for row, changed in swapped))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric == "f1":
            flagged = np.array([len(case.prediction) for case in cases])
            return ratio(2 * measured(cases, "hits"), flagged + measured(cases, "swapped"))
        terms = "tokens" if metric == "generator_loss" else "words"
        return ratio(measured(cases, metric), measured(cases, terms))

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        """Every word is equally suspect. For F1 all are flagged, since flagging none scores 0."""
        swapped, words = measured(cases, "swapped"), measured(cases, "words")
        rate = np.clip(swapped.sum() / max(1, words.sum()), 1e-6, 1 - 1e-6)
        losses = -swapped * np.log(rate) - (words - swapped) * np.log1p(-rate)
        guesses = unigram_losses(cases, data.token_counts())
        answers = []
        for case, loss, guess in zip(cases, losses.tolist(), guesses, strict=True):
            own = {"hits": case.measures["swapped"], "discriminator_loss": loss}
            measures = {**case.measures, **own, "generator_loss": guess}
            answers.append(Case([""] * case.measures["words"], case.reference, measures))
        return TrivialAnswer("suspecting every word alike", answers)
