"""A question and a context in; the span of the context that answers it out, or nothing."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common.base import CALIBRATION, Answer, Example, Objective
from corpusmill.objectives.common.batching import input_arrays, pad_inputs, run_in_batches
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE, Field, Mark
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.scoring import LANGUAGE, Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.question_answering import no_answer, passages, squad
from corpusmill.tokenizer.token_counts import TokenCounter

_PREDICTION_TOKENS = 2048
_DEFAULT_ANSWER_TOKENS = 30
_NO_ANSWER = "(no answer)"
# Keys in the model's own configuration, so that models tuned from it inherit them.
_ABSTAINS, _ANSWER_TOKENS = "answer_may_be_empty", "max_answer_tokens"
_NO_ANSWER_SCORE = "min_no_answer_score"
# A third-party model may never have learnt to abstain, yet rank "no answer" first when unsure. So
# it abstains only if P(start) * P(end) of "no answer" is at least this.
_THIRD_PARTY_NO_ANSWER_SCORE = 0.5 * 0.5
# A base that can find spans already needs fewer steps than one with a new head.
_TRAINED_HEAD_EPOCHS = TrainingDefaults(steps=100, min_epochs=2, max_epochs=10)


class _Reading(NamedTuple):
    """What the model made of one row."""

    window: passages.Passage
    span: passages.Candidate
    null: passages.Candidate

    @property
    def margin(self) -> float:
        return self.span.logit - self.null.logit

    def answer(self, found: passages.Candidate) -> Answer:
        text = self.window.context.text[found.start : found.end].lstrip()
        start, text = found.end - len(text), text.rstrip()
        answer = {"prediction": text, "score": found.probability}
        answer |= {"start": start, "end": start + len(text)}
        return flag_truncated(answer, self.window.question_was_cut)


class QuestionAnswering(Objective):
    version = 3
    calibration_version = 1
    roles = Roles(forms=(("question", "context", "answers"),))
    inputs = ("question", "context")
    split_by = ("context",)
    metrics = ("f1", "exact_match")
    settings = frozenset({"model.stride"})
    required_tokens = ("pad",)
    defaults = TrainingDefaults(
        steps=300, max_epochs=40, batch_tokens=4096, max_batch_size=16, learning_rate=3e-5
    )

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = base_config.get("architectures") or ()
        has_head = any(name.endswith("ForQuestionAnswering") for name in names)
        return {"stride": recipe.model and recipe.model.stride, "new_head": not has_head}

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        """A context is read in windows, but a question can be cut and an answer can be too long."""
        cut, lost = passages.cut_questions_and_lost_answers(rows, counter.tokenizer, max_length)
        example = rows["answers"][int(lost.argmax())].as_py()[0]["text"] if lost.any() else ""
        return Overflow(cut, lost, example, wording={"inputs": "questions"})

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        # There is no peft task, because the wrapper for QUESTION_ANS drops `token_type_ids`.
        labels = {"id2label": {0: "start", 1: "end"}, "label2id": {"start": 0, "end": 1}}
        return {"": ModelSpec("AutoModelForQuestionAnswering", None, labels)}

    def default_epochs(self, steps_per_epoch: int) -> float:
        defaults = self.defaults if self.task_config["new_head"] else _TRAINED_HEAD_EPOCHS
        return defaults.epochs(steps_per_epoch)

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        from corpusmill.objectives.question_answering.head_fitting import fit_span_head

        if self.task_config["new_head"] and (sample := examples()):
            fit_span_head(model, tokenizer, sample)

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        examples = []
        spans, stride = passages.first_answers(rows), self.task_config["stride"]
        by_row = passages.passages_of(rows, tokenizer, max_length, stride, spans)
        for windows, span in zip(by_row, spans, strict=True):
            if passages.answer_fits_no_window(windows, span):
                continue
            [tokens] = windows[0].context.covering([span]) if span else [slice(0, 0)]
            answer_info = {"unanswerable": not span, "answer_tokens": tokens.stop - tokens.start}
            examples += [{**w.inputs, "target": w.target(tokens), **answer_info} for w in windows]
        return examples

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        import torch

        targets = torch.tensor([example["target"] for example in examples])
        return {**pad_inputs(examples, tokenizer), "targets": targets}

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from corpusmill.models.runtimes.torch_runtime import encoder_logits

        logits = encoder_logits(model, {k: v for k, v in batch.items() if k != "targets"})
        # Padding is masked, or an example's loss would depend on the lengths in its batch.
        padding = batch["attention_mask"][:, None] == 0
        nll = -logits.masked_fill(padding, -np.inf).log_softmax(-1).masked_fill(padding, 0)
        on_target = nll.gather(-1, batch["targets"][..., None]).sum()
        uniform = (nll.sum(-1) / (~padding).sum(-1)).sum()
        return ((1 - smoothing) * on_target + smoothing * uniform) / 2

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        settings = _settings(model.config)
        if examples:
            longest = max(_DEFAULT_ANSWER_TOKENS, *(each["answer_tokens"] for each in examples))
            abstains = any(each["unanswerable"] for each in examples)
            settings = {_ABSTAINS: abstains, _ANSWER_TOKENS: longest, _NO_ANSWER_SCORE: 0.0}
        model.config.update(settings)

    def extreme_rows(self, shards: Iterable[pa.Table]) -> Iterable[pa.Table]:
        """Of each shard, the row with the longest answer, and the one with the shortest or none."""
        for rows in shards:
            lengths = [len(each[0]["text"]) if each else 0 for each in rows["answers"].to_pylist()]
            yield rows.take([int(np.argmin(lengths)), int(np.argmax(lengths))])

    def calibration_outputs(self, bundle: ModelBundle, rows: pa.Table) -> Sequence[Any]:
        """Each row's best span and its margin. A model that must answer needs no threshold."""
        if not _settings(bundle.encoder.config)[_ABSTAINS]:
            return [("", np.nan)] * len(rows)
        readings = self._read(bundle, rows)
        return [(each.answer(each.span)["prediction"], each.margin) for each in readings]

    def fit_calibration(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        margins, gains = [], []
        for (span, margin), references, measures in cases:
            answered, empty = (squad.f1(t, references, measures[LANGUAGE]) for t in (span, ""))
            margins.append(margin)
            gains.append(answered - empty)
        threshold = no_answer.choose_margin(margins, gains)
        return None if threshold is None else {no_answer.MARGIN: threshold}

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        settings = _settings(bundle.encoder.config)
        threshold = self.task_config.get(CALIBRATION, {}).get(no_answer.MARGIN)

        def abstains(reading: _Reading) -> bool:
            if not settings[_ABSTAINS]:
                return False
            if threshold is not None:
                return bool(reading.margin < threshold)
            return reading.margin < 0 and reading.null.probability >= settings[_NO_ANSWER_SCORE]

        return [r.answer(r.null if abstains(r) else r.span) for r in self._read(bundle, rows)]

    def _read(self, bundle: ModelBundle, rows: pa.Table) -> Iterator[_Reading]:
        runtime, tokenizer, max_length = bundle.encoder, bundle.tokenizer, bundle.max_length

        def run(examples: list[Example]) -> list[np.ndarray]:
            both = zip(runtime.logits(input_arrays(examples, tokenizer)), examples, strict=True)
            return [logits[:, : len(example["input_ids"])] for logits, example in both]

        longest = _settings(runtime.config)[_ANSWER_TOKENS]
        by_row = list(passages.passages_of(rows, tokenizer, max_length, self.task_config["stride"]))
        examples = [window.inputs for windows in by_row for window in windows]
        logits = iter(run_in_batches(examples, _PREDICTION_TOKENS, run))
        for windows in by_row:
            row_logits = [next(logits) for _ in windows]
            yield _Reading(windows[0], *passages.best_answer(windows, row_logits, longest))

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        by_row = rows["answers"].to_pylist()
        return list(enumerate(list(dict.fromkeys(a["text"] for a in row)) for row in by_row))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return squad.scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        return TrivialAnswer("never answering", [Case("", case.reference, {}) for case in cases])

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [
            bool(squad.exact_match(predicted, references, measures.get(LANGUAGE)))
            for predicted, references, measures in cases
        ]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        # Many answers have an F1 of 0. The confidence is scaled so that it only breaks such ties.
        errors = zip(super().error_scores(cases), cases, strict=True)
        return [error + 1e-6 * case.measures.get("score", 0) for error, case in errors]

    def order_of_errors(self) -> str:
        return "The answers with the lowest F1 come first, and of those the most confident."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        context, marks = given["context"], []
        near = case.measures.get("start", 0)
        if span := _nearest_span(context, [case.prediction], near):
            marks.append(Mark(*span, "wrong", "predicted"))
        if span := _nearest_span(context, case.reference, near):
            marks.append(Mark(*span, "missed", "expected"))
        return [
            Field("question", given["question"]),
            Field(PREDICTION, case.prediction or _NO_ANSWER),
            Field(REFERENCE, "\n".join(case.reference) or _NO_ANSWER),
            Field("context", context, marks),
        ]


def _nearest_span(context: str, answers: Sequence[str], near: int) -> tuple[int, int] | None:
    """Where one of the answers is in the raw context, whose offsets the transforms may shift."""
    patterns = (re.escape(answer) for answer in answers if answer)
    spans = [found.span() for each in patterns for found in re.finditer(each, context, re.I)]
    return min(spans, key=lambda span: abs(span[0] - near), default=None)


def _settings(config: hf.Config) -> dict[str, Any]:
    """The answering settings in the model's configuration, with defaults for missing ones."""
    defaults = {
        _ABSTAINS: True,
        _ANSWER_TOKENS: _DEFAULT_ANSWER_TOKENS,
        _NO_ANSWER_SCORE: 0.0 if hasattr(config, _ABSTAINS) else _THIRD_PARTY_NO_ANSWER_SCORE,
    }
    return {name: getattr(config, name, default) for name, default in defaults.items()}
