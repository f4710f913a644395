"""What masked and causal language models share: blocks of text, and scores from likelihoods."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from corpusmill.objectives.common.base import Case, Example, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.defaults import batch_for, epochs_for, rate_for
from corpusmill.objectives.common.per_token import PerToken
from corpusmill.objectives.common.ratios import measured, ratio
from corpusmill.objectives.common.unigram import unigram_losses
from corpusmill.objectives.common.unpacking import (
    join_passes,
    passes_to_run,
    rows_by_pass,
    split_passes,
)
from corpusmill.tokenizer.tokenized import TokenizedText

if TYPE_CHECKING:
    import torch

    from corpusmill.objectives.common.labels import SeenLabel
    from corpusmill.objectives.common.per_token import Batch
    from corpusmill.objectives.common.sections import RecipeSections

# Models that take 100,000 tokens would otherwise get blocks that fit no device.
_LONGEST_DEFAULT_BLOCK = 1024
_BATCH_TOKENS = 2048
_LARGEST_EXPONENT = 700


class LanguageModel(PerToken):
    # Bits per byte lead, because a loss per token favours the tokenizer with the shorter pieces.
    metrics: ClassVar[tuple[str, ...]] = ("bits_per_byte", "loss", "perplexity")
    lower_is_better = frozenset(metrics)
    settings = frozenset({"train.merge"})

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {
            "merge": (recipe.train and recipe.train.merge) or "concat",
            "block": (recipe.model and recipe.model.max_length) or _LONGEST_DEFAULT_BLOCK,
        }

    def block_length(self, max_length: int) -> int:
        return min(max_length, int(self.task_config["block"]))

    def collate(self, examples: Sequence[Example], tokenizer: Any) -> Batch:
        return join_passes([self.collate_pass(rows, tokenizer) for rows in rows_by_pass(examples)])

    def collate_pass(self, rows: Sequence[Example], tokenizer: Any) -> Batch:
        return super().collate(rows, tokenizer)

    def loss(self, model: Any, batch: Batch, smoothing: float) -> torch.Tensor:
        if self.task_config["merge"] != "pack":
            return self.pass_loss(model, batch, smoothing)
        passes = split_passes(batch)
        idle = passes_to_run(model, passes) - len(passes)
        losses = [self.pass_loss(model, each, smoothing) for each in passes]
        losses += [0 * self.pass_loss(model, passes[-1], smoothing) for _ in range(idle)]
        return sum(losses[1:], losses[0])

    def pass_loss(self, model: Any, batch: Batch, smoothing: float) -> torch.Tensor:
        return super().loss(model, batch, smoothing)

    def default_batch_size(self, mean_length: float) -> int:
        return batch_for(_BATCH_TOKENS, mean_length, most=32)

    def default_epochs(self, steps_per_epoch: int) -> float:
        return epochs_for(100, steps_per_epoch, most=10)

    def default_learning_rate(self, config: Any) -> float:
        return rate_for(config, 5e-5)

    def scored_bytes(self, cases: Sequence[Case]) -> np.ndarray:
        return measured(cases, "bytes")

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        nats = measured(cases, "loss")
        if metric == "bits_per_byte":
            # One guess of the unknown token must not buy a whole word: its text is spelt out.
            bits = nats / math.log(2) + 8 * measured(cases, "unknown_bytes")
            return ratio(bits, self.scored_bytes(cases))
        loss = ratio(nats, measured(cases, "tokens"))
        if metric == "perplexity":
            return lambda at: math.exp(min(loss(at), _LARGEST_EXPONENT))
        return loss

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        losses = unigram_losses(cases, data.token_counts())
        return TrivialAnswer(
            "a unigram model",
            [
                case._replace(measures={**case.measures, "loss": loss})
                for case, loss in zip(cases, losses, strict=True)
            ],
        )


def unknown_bytes(pieces: TokenizedText, scored: np.ndarray, tokenizer: Any) -> int:
    """How much of the scored text the tokenizer has no token for."""
    spans = pieces.offsets[scored & (pieces.ids == tokenizer.unk_token_id)]
    texts = (pieces.text[start:end].strip() for start, end in spans)
    return sum(len(text.encode()) for text in texts if text != tokenizer.unk_token)
