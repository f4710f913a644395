"""What masked and causal language models share: blocks of text, and scores from likelihoods."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from corpusmill.models import hf
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import ModelBundle, Module, Tensor, Tensors
from corpusmill.objectives.common import scoring, unpacking
from corpusmill.objectives.common.base import Answer, Example
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.per_token import PerToken, model_inputs
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.common.unigram import TARGET_IDS, unigram_losses
from corpusmill.tokenizer.tokenized import TokenizedText

T = TypeVar("T")
# Models that take 100,000 tokens would otherwise get blocks that fit no device.
_LONGEST_DEFAULT_BLOCK = 1024
_LARGEST_EXPONENT = 700  # math.exp overflows soon after.


class LanguageModel(PerToken):
    # Bits per byte comes first, because a loss per token favours tokenizers with shorter tokens.
    metrics: ClassVar[tuple[str, ...]] = ("bits_per_byte", "loss", "perplexity")
    lower_is_better = frozenset(metrics)
    settings = frozenset({"train.merge"})
    defaults = TrainingDefaults(steps=100, max_epochs=10, batch_tokens=2048)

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

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        passes = unpacking.rows_by_pass(examples)
        return unpacking.join_passes([self.collate_pass(rows, tokenizer) for rows in passes])

    def collate_pass(self, rows: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        """The tensors of one forward pass. Only `train.merge: pack` has several in a batch."""
        return super().collate(rows, tokenizer)

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        if self.task_config["merge"] != "pack":
            return self.pass_loss(model, batch, smoothing)
        passes = unpacking.split_passes(batch)
        idle = unpacking.passes_to_run(model, passes) - len(passes)
        losses = [self.pass_loss(model, each, smoothing) for each in passes]
        losses += [0 * self.pass_loss(model, passes[-1], smoothing) for _ in range(idle)]
        return sum(losses[1:], losses[0])

    def pass_loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from corpusmill.objectives.common.cross_entropy import summed_cross_entropy

        losses = self.map_logits(model, batch, partial(summed_cross_entropy, smoothing=smoothing))
        return sum(losses[1:], losses[0])

    def map_logits(
        self, model: Module, batch: Tensors, measure: Callable[[Tensor, Tensor], T]
    ) -> list[T]:
        """`measure` of the logits and their targets, for each chunk of the positions."""
        return [measure(self.logits(model, batch), batch["targets"])]

    def logits(self, model: Module, batch: Tensors) -> Tensor:
        from corpusmill.models.projection import logits_at

        options = {"use_cache": False} if self.architecture == "decoder" else {}
        return logits_at(model, batch["positions"], **model_inputs(batch), **options)

    @abstractmethod
    def token_likelihoods(
        self, bundle: ModelBundle, batch: Arrays
    ) -> tuple[np.ndarray, np.ndarray]:
        """At each of `positions`, the target's negative log-likelihood and the likeliest token."""

    def likelihoods(
        self, bundle: ModelBundle, rows: Sequence[Sequence[Example]]
    ) -> Iterator[tuple[Answer, list[int]]]:
        """For each row's windows, the measures that `scorer` reads, and the most likely tokens."""

        def measure(batch: Arrays) -> list[tuple[float, int, int]]:
            nll, best = self.token_likelihoods(bundle, batch)
            return list(zip(nll.tolist(), batch["targets"].tolist(), best.tolist(), strict=True))

        shares = self.architecture == "decoder" and self.shares_prefixes(bundle.model)
        for tokens in self.run_windows(bundle.tokenizer, rows, measure, shares_prefix=shares):
            nll, targets, predicted = ([token[n] for token in tokens] for n in range(3))
            yield {"loss": sum(nll), "tokens": len(nll), TARGET_IDS: targets}, predicted

    def scored_bytes(self, cases: Sequence[Case]) -> np.ndarray:
        return scoring.measured(cases, "bytes")

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        nats = scoring.measured(cases, "loss")
        if metric == "bits_per_byte":
            # Charge 8 bits per byte mapped to <unk>, or unknown words would cost almost nothing.
            bits = nats / math.log(2) + 8 * scoring.measured(cases, "unknown_bytes")
            return scoring.ratio(bits, self.scored_bytes(cases))
        loss = scoring.ratio(nats, scoring.measured(cases, "tokens"))
        if metric == "perplexity":
            return lambda at: math.exp(min(loss(at), _LARGEST_EXPONENT))
        return loss

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        losses = unigram_losses(cases, data.token_counts())
        answers = [
            case._replace(measures={**case.measures, "loss": loss})
            for case, loss in zip(cases, losses, strict=True)
        ]
        return TrivialAnswer("a unigram model", answers)


def unknown_bytes(tokens: TokenizedText, scored: np.ndarray, tokenizer: hf.Tokenizer) -> int:
    """How much of the scored text the tokenizer has no token for."""
    spans = tokens.offsets[scored & (tokens.ids == tokenizer.unk_token_id)]
    texts = (tokens.text[start:end].strip() for start, end in spans)
    return sum(len(text.encode()) for text in texts if text != tokenizer.unk_token)
