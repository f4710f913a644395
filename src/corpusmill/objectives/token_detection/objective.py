"""ELECTRA's pre-training: a generator fills masks, and a discriminator finds what it replaced."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa

from corpusmill.models import hf
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common import scoring, unpacking
from corpusmill.objectives.common.base import CALIBRATION, Answer, Example
from corpusmill.objectives.common.explaining import Field, Mark, plain_fields
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.masking import Words, swap_words
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.common.unigram import TARGET_IDS, unigram_losses
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.objectives.token_detection.calibration import WordCalibration
from corpusmill.tokenizer.tokenized import check_tokenizer, tokenize

_DISCRIMINATOR_WEIGHT = 50
_TOKENS_IN_A_PASS = 1024


class TokenDetection(MaskedLM):
    """Evaluation uses swapped words, since a worse generator's samples are easier to detect."""

    version = 3
    calibration_version = 1
    metrics = ("discriminator_loss", "f1", "generator_loss")
    lower_is_better = frozenset({"discriminator_loss", "generator_loss"})
    masked_model = "generator"

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        is_electra = "ElectraForPreTraining" in (base_config.get("architectures") or ())
        has_head = is_electra or base_config.get("label2id") == {"replaced": 0}
        return super().infer_config(recipe, seen, base_config) | {"new_head": not has_head}

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        one_output = {"id2label": {0: "replaced"}, "label2id": {"replaced": 0}}
        discriminator = ModelSpec("AutoModelForTokenClassification", "TOKEN_CLS", one_output)
        if model_type == "electra":
            discriminator = ModelSpec("AutoModelForPreTraining", None, {})
        return {"generator": super().model_specs(model_type)[""], "discriminator": discriminator}

    def assemble(self, models: Mapping[str, hf.Model], tokenizer: hf.Tokenizer) -> hf.Model:
        from corpusmill.objectives.token_detection.pair import DetectionPair

        check_tokenizer(tokenizer, *self.required_tokens)
        return cast(hf.Model, DetectionPair(models["generator"], models["discriminator"]))

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        from corpusmill.objectives.token_detection.head_fitting import fit_detection_head
        from corpusmill.objectives.token_detection.pair import DetectionPair

        if not (self.task_config["new_head"] and (sample := examples())):
            return
        sample = [sample[n] for n in np.random.default_rng(0).permutation(len(sample))]
        size = max(1, _TOKENS_IN_A_PASS // max(map(self.length, sample)))
        groups = (sample[start : start + size] for start in range(0, len(sample), size))
        passes = (rows for group in groups for rows in unpacking.rows_by_pass(group))
        batches = (self.collate_pass(rows, tokenizer) for rows in passes)
        fit_detection_head(cast(DetectionPair, model), batches)

    def corrupt(
        self, examples: list[Example], tokenizer: hf.Tokenizer, random: np.random.Generator
    ) -> list[Example]:
        # "draws" has a uniform random number for each mask, which picks the generator's sample.
        return [
            example | {"draws": random.random(self.loss_terms(example), np.float32)}
            for example in super().corrupt(examples, tokenizer, random)
        ]

    def with_fixed_samples(self, examples: list[Example]) -> list[Example]:
        """Every mask gets token 0. Rounding can change a real sample, and with it the loss."""
        return [example | {"draws": np.zeros_like(example["draws"])} for example in examples]

    def collate_pass(self, rows: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        import torch

        draws = np.concatenate([row.get("draws", ()) for row in rows])
        return super().collate_pass(rows, tokenizer) | {"draws": torch.tensor(draws).float()}

    def pass_loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from torch.nn import functional

        generator_logits, detection_logits, replaced = model(**batch)
        generator = functional.cross_entropy(
            generator_logits, batch["targets"], reduction="sum", label_smoothing=smoothing
        )
        real = batch["attention_mask"].float()
        each = functional.binary_cross_entropy_with_logits(
            detection_logits, replaced.float(), weight=real, reduction="none"
        )
        # An example's mean counts once for each masked token, as its generator loss does.
        means = each.sum(1) / real.sum(1)
        discriminator = means[batch["positions"] // real.shape[1]].sum()
        return generator + _DISCRIMINATOR_WEIGHT * discriminator

    def _word_logits(self, bundle: ModelBundle, texts: list[Words]) -> list[np.ndarray]:
        """For each word, the logit that it was replaced: the highest among its tokens, or NaN."""

        def detection_logits(batch: Arrays) -> list[float]:
            logits = bundle.encoder.logits(model_inputs(batch), "discriminator")
            return list(logits.flatten()[batch["positions"]].tolist())

        rows = tokenize(bundle.tokenizer, [each.text for each in texts])
        windows = self._windows(bundle)
        examples = [windows(row.ids, row.ids) for row in rows]
        results = self.run_windows(bundle.tokenizer, examples, detection_logits)
        return [
            np.array([max(found[word], default=np.nan) for word in row.covering(text.spans)])
            for text, row, found in zip(texts, rows, results, strict=True)
        ]

    def calibration_outputs(self, bundle: ModelBundle, rows: pa.Table) -> Sequence[Any]:
        """For each row, its words' logits after some were swapped, and which ones those were."""
        swapped = [swap_words(text) for text in rows["text"].to_pylist()]
        by_row = self._word_logits(bundle, [row for row, _ in swapped])
        return [(logits, changed) for logits, (_, changed) in zip(by_row, swapped, strict=True)]

    def fit_calibration(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        logits, changed = zip(*(case.prediction for case in cases), strict=True)
        fitted = WordCalibration.fit(np.concatenate(logits), np.concatenate(changed))
        return fitted.model_dump() if fitted else None

    @cached_property
    def _calibration(self) -> WordCalibration:
        return WordCalibration.model_validate(self.task_config.get(CALIBRATION, {}))

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        texts, answers = [Words.of(text) for text in rows["text"].to_pylist()], []
        for text, logits in zip(texts, self._word_logits(bundle, texts), strict=True):
            scores = np.exp(-np.logaddexp(0, -self._calibration.scaled(logits))).tolist()
            replaced = text.at(self._calibration.flags(logits))
            answers.append({"prediction": replaced, "words": text.words, "scores": scores})
        return answers

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        filled = super().evaluate(bundle, rows)
        swapped = [swap_words(text) for text in rows["text"].to_pylist()]
        by_row = self._word_logits(bundle, [row for row, _ in swapped])
        answers = []
        for (row, changed), logits, masked in zip(swapped, by_row, filled, strict=True):
            scaled, flags = self._calibration.scaled(logits), self._calibration.flags(logits)
            losses = np.logaddexp(0, np.where(changed, -scaled, scaled))
            answers.append(
                {
                    "prediction": row.at(flags),
                    "flagged": np.flatnonzero(flags).tolist(),
                    "hits": int(flags[changed].sum()),
                    "swapped": int(changed.sum()),
                    "discriminator_loss": float(losses.sum()),
                    "words": len(losses),
                    "generator_loss": masked["loss"],
                    "tokens": masked["tokens"],
                    TARGET_IDS: masked[TARGET_IDS],
                }
            )
        return answers

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        swapped = map(swap_words, rows["text"].to_pylist())
        return list(enumerate(row.at(changed) for row, changed in swapped))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric == "f1":
            flagged = np.array([len(case.prediction) for case in cases])
            hits, swapped = scoring.measured(cases, "hits"), scoring.measured(cases, "swapped")
            return scoring.ratio(2 * hits, flagged + swapped)
        terms = "tokens" if metric == "generator_loss" else "words"
        return scoring.ratio(scoring.measured(cases, metric), scoring.measured(cases, terms))

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        """Every word gets the same probability. For F1 all are flagged, as none would score 0."""
        swapped, words = scoring.measured(cases, "swapped"), scoring.measured(cases, "words")
        rate = np.clip(swapped.sum() / max(1, words.sum()), 1e-6, 1 - 1e-6)
        losses = -swapped * np.log(rate) - (words - swapped) * np.log1p(-rate)
        unigram = unigram_losses(cases, data.token_counts())
        answers = []
        for case, loss, unigram_loss in zip(cases, losses.tolist(), unigram, strict=True):
            measures = {**case.measures, "hits": case.measures["swapped"]}
            measures |= {"discriminator_loss": loss, "generator_loss": unigram_loss}
            answers.append(Case([""] * case.measures["words"], case.reference, measures))
        return TrivialAnswer("suspecting every word alike", answers)

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [len(c.prediction) == c.measures["hits"] == c.measures["swapped"] for c in cases]

    def order_of_errors(self) -> str:
        return "Some words of each text were swapped for others. The highest loss comes first."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        (text, spans), changed = swap_words(given["text"])
        score = self.score_field("discriminator_loss", case)
        if case.measures["words"] != len(spans):  # A transform has changed the words.
            return [*plain_fields(given, case), score]
        flagged, marks = set(case.measures["flagged"]), []
        for position, span in enumerate(spans):
            if changed[position] and position in flagged:
                marks.append(Mark(*span, "right", "found swap"))
            elif changed[position]:
                marks.append(Mark(*span, "missed", "missed swap"))
            elif position in flagged:
                marks.append(Mark(*span, "wrong", "wrongly flagged"))
        return [Field("text", text, marks), score]
