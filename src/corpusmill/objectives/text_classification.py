"""One text or a pair in; a class, several classes or a number out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.common import class_metrics
from corpusmill.objectives.common.base import (
    TEACHER_OUTPUTS,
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
from corpusmill.objectives.common.labels import (
    LabelScheme,
    SeenLabel,
    classes_of,
    head_classes,
    under_our_names,
)
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.sections import RecipeSections

_METRICS = {
    "single": ("accuracy", "f1", "micro_f1"),
    "multi": ("micro_f1", "f1", "accuracy"),
    "regression": ("pearson", "spearman", "rmse"),
}
_PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}
_PREDICTION_TOKENS = 4096
_MOST_CLASSES = 10_000
_RANKED_CLASSES = 5
_HEAD_PENALTY = 10.0


class TextClassification(Objective):
    version = 2
    roles = Roles(forms=(("text", "label"),), optional=("text_pair",))
    inputs = ("text", "text_pair")
    metrics = tuple(dict.fromkeys(name for names in _METRICS.values() for name in names))
    lower_is_better = frozenset({"rmse"})
    settings = frozenset({"model.teacher"})

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._labels = LabelScheme.model_validate(task_config["labels"])
        self._classes: list[str] = task_config["classes"]
        self._ids = {name: number for number, name in enumerate(self._classes)}

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        # Test labels stay out where possible, so that editing the test set retrains nothing.
        learnt = [label for label in seen if label.split != "test"] or seen
        scheme = LabelScheme.infer(recipe.labels, [label.value for label in learnt])
        scheme.check(seen, closed=bool(recipe.labels.names))
        classes = head_classes(scheme.names, recipe, base_config)
        if scheme.kind == "single" and len(classes) < 2:
            raise InputError(
                f"Every row has the label '{scheme.names[0]}', so there is nothing to tell apart. "
                "Check `columns.label`."
            )
        if len(scheme.names) > _MOST_CLASSES:
            raise InputError(
                f"There are more than {_MOST_CLASSES:,} different labels. Check `columns.label`."
            )
        if recipe.evaluate.metric not in (None, *_METRICS[scheme.kind]):
            raise InputError(
                f"evaluate.metric: {recipe.evaluate.metric} does not apply to `labels.kind: "
                f"{scheme.kind}`. Choose from: {', '.join(_METRICS[scheme.kind])}."
            )
        teacher = recipe.model and recipe.model.teacher
        if teacher and scheme.kind != "single":
            raise InputError("model.teacher: Distillation needs one label a row. Remove this key.")
        return {
            "labels": scheme.model_dump(),
            "classes": classes,
            "trained_classes": scheme.trained_names(seen) if recipe.train else classes,
            "new_head": not _has_head_for(classes, base_config),
            "distillation": teacher and teacher.model_dump(exclude={"base"}),
        }

    def reported_metrics(self) -> tuple[str, ...]:
        return _METRICS[self._labels.kind]

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        # Where one class dominates, a useful model's accuracy is hardly above always answering it.
        if self._labels.kind == "single" and class_metrics.is_imbalanced(cases):
            return "f1"
        return super().deciding_metric(cases)

    def classes(self) -> list[str]:
        return self._classes

    def trained_classes(self) -> list[str] | None:
        return self.task_config.get("trained_classes")

    def rename_class(self, name: str) -> str | None:
        return self._labels.rename(name)

    def rename_classes(self, prediction: Any) -> Any:
        if isinstance(prediction, list):
            return list(dict.fromkeys(filter(None, map(self._labels.rename, prediction))))
        if isinstance(prediction, str):
            return self._labels.rename(prediction) or prediction
        return prediction

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        names = self._classes or ["score"]
        options = {
            "id2label": dict(enumerate(names)),
            "label2id": {name: number for number, name in enumerate(names)},
            "problem_type": _PROBLEM_TYPES[self._labels.kind],
        }
        return {"": ModelSpec("AutoModelForSequenceClassification", "SEQ_CLS", options)}

    def default_epochs(self, steps_per_epoch: int) -> float:
        # Few rows need more passes; with a fitted head, many need only two.
        return min(20, max(2, round(700 / steps_per_epoch)))

    def default_learning_rate(self, config: Any) -> float:
        # Narrow models need far higher rates than the 4e-5 that suits BERT-base.
        return float(np.clip(4e-5 * (768 / config.hidden_size) ** 1.4, 1e-5, 1e-3))

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        examples = self._encode_inputs(rows, tokenizer, max_length)
        for example, value in zip(examples, rows["label"].to_pylist(), strict=True):
            meaning = self._labels.read(value)
            if isinstance(meaning, list):
                example["label"] = [float(name in meaning) for name in self._classes]
            else:
                example["label"] = self._ids[meaning] if isinstance(meaning, str) else meaning
        if TEACHER_OUTPUTS in rows.column_names:
            for example, logits in zip(examples, rows[TEACHER_OUTPUTS].to_pylist(), strict=True):
                example["teacher"] = logits
        return examples

    def teacher_outputs(
        self, teacher: Any, tokenizer: Any, rows: pa.Table, max_length: int
    ) -> np.ndarray:
        theirs = [str(teacher.config.id2label[n]) for n in range(teacher.config.num_labels)]
        order = _positions_among(theirs, self._classes)
        logits = self._logits(teacher, tokenizer, rows, max_length)
        return np.stack([row.numpy()[order] for row in logits])

    def _encode_inputs(self, rows: pa.Table, tokenizer: Any, max_length: int) -> list[Example]:
        texts = [rows[role].to_pylist() for role in self.inputs_in(rows)]
        encoded = tokenizer(
            *texts, truncation=True, max_length=max_length, return_attention_mask=False
        )
        examples = [
            dict(zip(encoded, values, strict=True))
            for values in zip(*encoded.values(), strict=True)
        ]
        # Without start and end tokens, as in GPT-2, an empty text would give the head nothing.
        return [e if e["input_ids"] else {"input_ids": [tokenizer.pad_token_id]} for e in examples]

    def collate(self, examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]:
        import torch

        targets = {
            name: torch.tensor([example[name] for example in examples])
            for name in ("label", "teacher")
            if name in examples[0]
        }
        return pad_inputs(examples, tokenizer) | targets

    def loss(self, model: Any, batch: dict[str, torch.Tensor], smoothing: float) -> torch.Tensor:
        from torch.nn import functional

        inputs = {name: value for name, value in batch.items() if name not in ("label", "teacher")}
        logits = model(**inputs).logits.float()
        loss = self._label_loss(logits, batch["label"], smoothing)
        if "teacher" not in batch:
            return loss
        alpha, temperature = (
            self.task_config["distillation"][name] for name in ("alpha", "temperature")
        )
        student, teacher = (
            (each / temperature).log_softmax(-1) for each in (logits, batch["teacher"])
        )
        divergence = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        return (1 - alpha) * loss + alpha * temperature**2 * divergence  # type: ignore[no-any-return]

    def start_head(self, model: Any, tokenizer: Any, examples: Callable[[], list[Example]]) -> None:
        import torch

        from corpusmill.objectives.common import head_fitting

        head_fitting.skip_unread_positions(model)
        if not self.task_config["new_head"]:
            return
        head_fitting.remove_head_dropout(model)
        if some := examples():
            labels = torch.tensor([example["label"] for example in some])
            head_fitting.fit_last_layer(
                model, tokenizer, some, lambda z: self._label_loss(z, labels, 0.0), _HEAD_PENALTY
            )

    def _label_loss(
        self, logits: torch.Tensor, labels: torch.Tensor, smoothing: float
    ) -> torch.Tensor:
        from torch.nn import functional

        if self._labels.kind == "regression":
            return functional.mse_loss(logits[:, 0], labels, reduction="sum")
        if self._labels.kind == "multi":
            softened = labels * (1 - smoothing) + smoothing / 2
            return functional.binary_cross_entropy_with_logits(logits, softened, reduction="sum")
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        logits = self._logits(model, tokenizer, rows, max_length)
        texts = [rows[role] for role in self.inputs_in(rows)]
        return [
            self._answer(row) | ({"truncated": True} if cut else {})
            for row, cut in zip(
                logits, TokenCounter(tokenizer).too_long(texts, max_length), strict=True
            )
        ]

    def _logits(
        self, model: Any, tokenizer: Any, rows: pa.Table, max_length: int
    ) -> list[torch.Tensor]:
        def answer(examples: list[Example]) -> list[torch.Tensor]:
            batch = inputs_for(model, examples, tokenizer)
            return list(model(**batch).logits.float().cpu())

        examples = self._encode_inputs(rows, tokenizer, max_length)
        return answer_by_length(examples, _PREDICTION_TOKENS, answer)

    def _answer(self, logits: torch.Tensor) -> dict[str, Any]:
        names = self._classes
        if self._labels.kind == "regression":
            return {"prediction": float(logits[0])}
        if self._labels.kind == "single":
            scores, ids = logits.softmax(-1).topk(min(_RANKED_CLASSES, len(names)))
            best = [
                [names[n], score] for n, score in zip(ids.tolist(), scores.tolist(), strict=True)
            ]
            return {"prediction": best[0][0], "score": best[0][1], "ranking": best}
        ranked = sorted(zip(logits.sigmoid().tolist(), names, strict=True), reverse=True)
        chosen = {name: score for score, name in ranked if score > 0.5}
        return {"prediction": list(chosen), "scores": list(chosen.values())}

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        return list(enumerate(map(self._labels.read, rows["label"].to_pylist())))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if self._labels.kind == "regression":
            return class_metrics.regression_scorer(metric, cases)
        return class_metrics.class_scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        answer: Any
        if self._labels.kind == "regression":
            name, answer = "the mean", float(np.mean([case.reference for case in cases]))
        else:
            name, answer = "the most frequent class", class_metrics.most_frequent_label(cases)
        return TrivialAnswer(name, [Case(answer, case.reference, {}) for case in cases])

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        if self._labels.kind == "regression":
            return [abs(case.prediction - case.reference) for case in cases]
        if self._labels.kind == "multi":
            return [len(set(case.prediction) ^ set(case.reference)) for case in cases]
        # The surest mistakes first: they are often wrong labels.
        return [c.measures.get("score", 1) * (-1) ** (c.prediction == c.reference) for c in cases]

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        return [] if self._labels.kind == "regression" else class_metrics.class_scores(cases)

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        pairs = ((case.reference, case.prediction) for case in cases)
        return Counter(pairs if self._labels.kind == "single" else ())


def _has_head_for(classes: list[str], base_config: Mapping[str, Any]) -> bool:
    theirs = classes_of(base_config)
    return len(theirs) == max(1, len(classes)) and bool(under_our_names(theirs, classes))


def _positions_among(theirs: list[str], ours: list[str]) -> list[int]:
    """Where a teacher has each of our classes."""
    if classes := under_our_names(theirs, ours):
        return [classes.index(name) for name in ours]
    raise InputError(
        f"model.teacher: Its labels ({', '.join(theirs[:10])}) do not include all of the data's "
        f"({', '.join(ours[:10])}). Train the teacher on the same labels."
    )
