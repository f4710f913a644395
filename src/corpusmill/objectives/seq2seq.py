"""Text in, text out, with an encoder-decoder model: translation, summaries, rewriting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from corpusmill.objectives import text_metrics
from corpusmill.objectives.base import (
    IGNORED,
    Case,
    Example,
    FloorData,
    Objective,
    Part,
    Scorer,
    TrivialAnswer,
    answer_by_length,
    inputs_for,
    pad,
    pad_inputs,
)
from corpusmill.objectives.defaults import epochs_for, new_tokens_for
from corpusmill.roles import Roles

if TYPE_CHECKING:
    import torch

    from corpusmill.languages import Languages

_PREDICTION_TOKENS = 1024


class Seq2Seq(Objective):
    version = 1
    roles = Roles(forms=(("source", "target"),), optional=("features",))
    inputs = ("source",)
    architecture = "encoder-decoder"
    metrics = ("chrf", "bleu", "rouge1", "rouge2", "rouge_l")
    settings = frozenset({"evaluate.beams", "evaluate.max_new_tokens"})
    answers_in_text = True

    def parts(self, model_type: str) -> dict[str, Part]:
        return {"": Part("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", {})}

    def default_epochs(self, steps_per_epoch: int) -> float:
        return epochs_for(150, steps_per_epoch, most=20)

    def default_learning_rate(self, config: Any) -> float:
        # T5 was trained with Adafactor, which left its weights large.
        return 5e-4 if "t5" in config.model_type else 5e-5

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        from corpusmill.tokenizer.encoding import encode_sources, encode_targets

        sources = encode_sources(tokenizer, rows["source"].to_pylist(), languages, max_length)
        targets = encode_targets(tokenizer, rows["target"].to_pylist(), languages, max_length)
        return [{"input_ids": s, "labels": t} for s, t in zip(sources, targets, strict=True)]

    def length(self, example: Example) -> int:
        return len(example["input_ids"]) + len(example["labels"])

    def loss_terms(self, example: Example) -> int:
        return len(example["labels"])

    def collate(self, examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]:
        labels = pad([example["labels"] for example in examples], IGNORED)
        return {**pad_inputs(examples, tokenizer), "labels": labels}

    def loss(self, model: Any, batch: dict[str, torch.Tensor], smoothing: float) -> torch.Tensor:
        from torch.nn import functional

        labels = batch["labels"]
        # Given labels, each family shifts them into decoder inputs in its own way.
        output = model(**batch, use_cache=False)
        if not smoothing:
            mean: torch.Tensor = output.loss
            return mean * (labels != IGNORED).sum()
        logits = output.logits.flatten(0, 1).float()
        return functional.cross_entropy(
            logits, labels.flatten(), reduction="sum", label_smoothing=smoothing
        )

    def prepare_export(self, model: Any, examples: Sequence[Example], max_length: int) -> None:
        # Saved with the model, so that plain `generate` stops where the scored one did.
        longest = max((len(example["labels"]) for example in examples), default=max_length)
        model.generation_config.max_new_tokens = new_tokens_for(longest, max_length)
        model.generation_config.max_length = None

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        from corpusmill.tokenizer.encoding import decode, encode_sources, generation_options

        wanted, own = self.facts.get("answering", {}), model.generation_config
        longest = wanted.get("max_new_tokens") or own.max_new_tokens or min(max_length - 1, 256)
        beams = wanted.get("beams") or own.num_beams or 1
        options = {
            "max_new_tokens": longest,
            "num_beams": beams,
            "do_sample": False,
            **generation_options(tokenizer, languages),
        }

        def answer(examples: list[Example]) -> list[dict[str, Any]]:
            batch = inputs_for(model, examples, tokenizer)
            generated = model.generate(**batch, **options).tolist()
            return [{"prediction": text} for text in decode(tokenizer, generated)]

        sources = encode_sources(tokenizer, rows["source"].to_pylist(), languages, max_length)
        examples = [{"input_ids": ids} for ids in sources]
        return answer_by_length(examples, _PREDICTION_TOKENS // beams, answer)

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """One case for each distinct source, with all its targets as references."""
        pooled: dict[str, tuple[int, list[str]]] = {}
        pairs = zip(rows["source"].to_pylist(), rows["target"].to_pylist(), strict=True)
        for position, (source, target) in enumerate(pairs):
            references = pooled.setdefault(source, (position, []))[1]
            if target not in references:
                references.append(target)
        return list(pooled.values())

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return text_metrics.scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        sources = (given["source"] for given in data.inputs)
        copied = [case._replace(prediction=text) for case, text in zip(cases, sources, strict=True)]
        return TrivialAnswer("copying the source", copied)

    def signatures(self, cases: Sequence[Case]) -> dict[str, str]:
        return text_metrics.signatures(cases)
