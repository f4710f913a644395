"""A question and a context in; the part of the context that answers it out, or nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.common.base import (
    Case,
    Example,
    FloorData,
    ModelSpec,
    Objective,
    Scorer,
    TrivialAnswer,
    answer_by_length,
    inputs_for,
    pad_inputs,
)
from corpusmill.objectives.common.defaults import batch_for, epochs_for, rate_for
from corpusmill.objectives.question_answering import squad
from corpusmill.objectives.question_answering.passages import (
    best_answer,
    first_answers,
    is_lost,
    passages_of,
)
from corpusmill.tokenizer.tokenized import check_tokenizer

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.labels import SeenLabel
    from corpusmill.objectives.common.sections import RecipeSections

_PREDICTION_TOKENS = 2048
_USUAL_ANSWER_TOKENS = 30
# Kept in the model's own configuration, so that they pass to a model that has it as its base.
_ABSTAINS, _ANSWER_TOKENS = "answer_may_be_empty", "max_answer_tokens"
_NO_ANSWER_SCORE = "min_no_answer_score"
# A model from elsewhere does not say whether it learnt to abstain. One that did not may still rank
# "no answer" first when it is unsure, so it must give that even odds, as start and as end.
_EVEN_ODDS = 0.5 * 0.5


class QuestionAnswering(Objective):
    version = 2
    roles = Roles(forms=(("question", "context", "answers"),))
    inputs = ("question", "context")
    split_by = ("context",)
    metrics = ("f1", "exact_match")
    settings = frozenset({"model.stride"})

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"stride": recipe.model and recipe.model.stride}

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        # Not peft's QUESTION_ANS, whose wrapper drops `token_type_ids`.
        two_ends = {"id2label": {0: "start", 1: "end"}, "label2id": {"start": 0, "end": 1}}
        return {"": ModelSpec("AutoModelForQuestionAnswering", None, two_ends)}

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        check_tokenizer(tokenizer)
        return parts[""]

    def default_batch_size(self, mean_length: float) -> int:
        return batch_for(4096, mean_length, most=16)

    def default_epochs(self, steps_per_epoch: int) -> float:
        return epochs_for(300, steps_per_epoch, most=40)

    def default_learning_rate(self, config: Any) -> float:
        return rate_for(config, 3e-5)

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        examples = []
        spans = first_answers(rows)
        by_row = passages_of(rows, tokenizer, max_length, self.task_config["stride"], spans)
        for passages, span in zip(by_row, spans, strict=True):
            if is_lost(passages, span):
                continue
            [tokens] = passages[0].context.covering([span]) if span else [slice(0, 0)]
            about = {"unanswerable": not span, "answer_tokens": tokens.stop - tokens.start}
            examples += [{**p.inputs, "target": p.target(tokens), **about} for p in passages]
        return examples

    def collate(self, examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]:
        import torch

        targets = torch.tensor([example["target"] for example in examples])
        return {**pad_inputs(examples, tokenizer), "targets": targets}

    def loss(self, model: Any, batch: dict[str, torch.Tensor], smoothing: float) -> torch.Tensor:
        logits = _logits(model, {k: v for k, v in batch.items() if k != "targets"})
        # Padding is no candidate, or an example's loss would depend on its neighbours' lengths.
        padding = batch["attention_mask"][:, None] == 0
        nll = -logits.masked_fill(padding, -np.inf).log_softmax(-1).masked_fill(padding, 0)
        on_target = nll.gather(-1, batch["targets"][..., None]).sum()
        spread = (nll.sum(-1) / (~padding).sum(-1)).sum()
        return ((1 - smoothing) * on_target + smoothing * spread) / 2

    def prepare_export(self, model: Any, examples: Sequence[Example], max_length: int) -> None:
        settings = _settings(model.config)
        if examples:
            longest = max(_USUAL_ANSWER_TOKENS, *(each["answer_tokens"] for each in examples))
            abstains = any(each["unanswerable"] for each in examples)
            settings = {_ABSTAINS: abstains, _ANSWER_TOKENS: longest, _NO_ANSWER_SCORE: 0.0}
        model.config.update(settings)

    @staticmethod
    def extreme_rows(rows: pa.Table) -> pa.Table:
        """A row with the longest answer and one with the shortest or none: samples miss them."""
        lengths = [len(each[0]["text"]) if each else 0 for each in rows["answers"].to_pylist()]
        return rows.take([int(np.argmin(lengths)), int(np.argmax(lengths))])

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        def read(examples: list[Example]) -> list[np.ndarray]:
            batch = inputs_for(model, examples, tokenizer)
            both = zip(_logits(model, batch).cpu().numpy(), examples, strict=True)
            return [logits[:, : len(example["input_ids"])] for logits, example in both]

        settings = _settings(model.config)
        by_row = list(passages_of(rows, tokenizer, max_length, self.task_config["stride"]))
        examples = [passage.inputs for passages in by_row for passage in passages]
        logits = iter(answer_by_length(examples, _PREDICTION_TOKENS, read))
        answers = []
        for passages in by_row:
            own = [next(logits) for _ in passages]
            span, nothing = best_answer(passages, own, settings[_ANSWER_TOKENS])
            may_abstain = settings[_ABSTAINS] and nothing.probability >= settings[_NO_ANSWER_SCORE]
            found = nothing if may_abstain and nothing.strength > span.strength else span
            text = passages[0].context.text[found.start : found.end].lstrip()
            start, text = found.end - len(text), text.rstrip()
            answer = {"prediction": text, "score": found.probability}
            answer |= {"start": start, "end": start + len(text)}
            answers.append(answer | ({"truncated": True} if passages[0].question_was_cut else {}))
        return answers

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        by_row = rows["answers"].to_pylist()
        return list(enumerate(list(dict.fromkeys(a["text"] for a in row)) for row in by_row))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return squad.scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        return TrivialAnswer("never answering", [Case("", case.reference, {}) for case in cases])


def _settings(config: Any) -> dict[str, Any]:
    """How the model answers. Neither the rows that it is asked about nor their answers count."""
    from_elsewhere = not hasattr(config, _ABSTAINS)
    defaults = {
        _ABSTAINS: True,
        _ANSWER_TOKENS: _USUAL_ANSWER_TOKENS,
        _NO_ANSWER_SCORE: _EVEN_ODDS if from_elsewhere else 0.0,
    }
    return {name: getattr(config, name, default) for name, default in defaults.items()}


def _logits(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """By example, then start or end, then position."""
    import torch

    output = model(**inputs)
    return torch.stack([output.start_logits, output.end_logits], dim=1).float()
