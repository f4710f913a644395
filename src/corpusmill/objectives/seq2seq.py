"""Text in, text out, with an encoder-decoder model: translation, summaries, rewriting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.common import text_metrics
from corpusmill.objectives.common.base import (
    IGNORED,
    Case,
    Example,
    FloorData,
    ModelSpec,
    Objective,
    Scorer,
    TrivialAnswer,
    answer_by_length,
    inputs_for,
    pad,
    pad_inputs,
)
from corpusmill.objectives.common.defaults import epochs_for, new_tokens_for

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages

__all__ = ["Seq2Seq"]

_PREDICTION_TOKENS = 1024
# For a model without training targets to go by: an export that is not trained, and a bare base.
_UNTRAINED_NEW_TOKENS = 512
_FEWEST_NEW_TOKENS = 256


class Seq2Seq(Objective):
    """The `seq2seq` task. It is public: a task of your own may extend `metrics` and `scorer`."""

    version = 2
    roles = Roles(forms=(("source", "target"),), optional=("features",))
    inputs = ("source",)
    architecture = "encoder-decoder"
    metrics = ("chrf", "bleu", "rouge1", "rouge2", "rouge_l")
    settings = frozenset({"evaluate.beams", "evaluate.max_new_tokens"})
    answers_in_text = True

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        return {"": ModelSpec("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", {})}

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
        targets = encode_targets(tokenizer, rows["target"].to_pylist(), languages)
        # A cut target would teach the model to stop in mid-sentence.
        pairs = zip(sources, targets, strict=True)
        return [{"input_ids": s, "labels": t} for s, t in pairs if len(t) <= max_length]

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
        from corpusmill.tokenizer.limits import position_limit

        # Saved with the model, so that plain `generate` stops where the scored one did.
        own, room = model.generation_config, position_limit(model.config, "decoder")
        if examples:
            longest = max(len(example["labels"]) for example in examples)
            # The decoder's start token takes nothing from the room that a target has.
            wanted = new_tokens_for(longest, max_length + 1)
        else:
            wanted = own.max_new_tokens or min(max_length - 1, _UNTRAINED_NEW_TOKENS)
        own.max_new_tokens, own.max_length = min(wanted, room or wanted), None

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        from corpusmill.tokenizer.encoding import decode, encode_sources, generation_options
        from corpusmill.tokenizer.limits import position_limit
        from corpusmill.tokenizer.token_counts import TokenCounter

        wanted, own = self.task_config.get("answering", {}), model.generation_config
        new_tokens = wanted.get("max_new_tokens") or own.max_new_tokens
        room = position_limit(model.config, "decoder")
        beams = wanted.get("beams") or own.num_beams or 1
        options = {
            "num_beams": beams,
            "do_sample": False,
            **generation_options(tokenizer, languages),
        }

        def answer(examples: list[Example]) -> list[tuple[str, bool]]:
            batch = inputs_for(model, examples, tokenizer)
            limit = new_tokens or _new_tokens_by_source(batch["input_ids"].shape[1], max_length)
            limit = min(limit, room or limit)
            generated = model.generate(**batch, max_new_tokens=limit, **options).tolist()
            stopped = [_stopped_at_limit(ids, limit, own) for ids in generated]
            return list(zip(decode(tokenizer, generated), stopped, strict=True))

        sources = encode_sources(tokenizer, rows["source"].to_pylist(), languages, max_length)
        examples = [{"input_ids": ids} for ids in sources]
        outputs = answer_by_length(examples, _PREDICTION_TOKENS // beams, answer)
        counter = TokenCounter(tokenizer, "source", languages, translates=True)
        cut_inputs = counter.too_long([rows["source"]], max_length)
        return [
            {"prediction": text} | ({"truncated": True} if cut or stopped else {})
            for (text, stopped), cut in zip(outputs, cut_inputs, strict=True)
        ]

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


def _new_tokens_by_source(source_length: int, max_length: int) -> int:
    return max(new_tokens_for(source_length, max_length), min(max_length - 1, _FEWEST_NEW_TOKENS))


def _stopped_at_limit(generated: list[int], limit: int, settings: Any) -> bool:
    """`generated` begins with the decoder's start token, which may be the end token too."""
    ends = settings.eos_token_id
    ends = {ends} if isinstance(ends, int) else set(ends or ())
    # BART and Marian force an end token into the last place, where it then shows nothing.
    chosen = limit - (settings.forced_eos_token_id is not None)
    return len(generated) > limit and ends.isdisjoint(generated[1 : 1 + chosen])
