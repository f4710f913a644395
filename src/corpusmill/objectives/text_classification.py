"""One text or a pair in; a class, several classes or a number out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.errors import InputError
from corpusmill.objectives.base import (
    Case,
    Example,
    Objective,
    Part,
    Scorer,
    answer_by_length,
    pad_inputs,
)
from corpusmill.objectives.labels import LabelScheme, SeenLabel, head_classes
from corpusmill.roles import Roles

if TYPE_CHECKING:
    import torch

    from corpusmill.languages import Languages
    from corpusmill.recipe import Recipe

_METRICS = {
    "single": ("accuracy", "f1"),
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


class TextClassification(Objective):
    version = 1
    roles = Roles(forms=(("text", "label"),), optional=("text_pair",))
    inputs = ("text", "text_pair")
    metrics = tuple(dict.fromkeys(name for names in _METRICS.values() for name in names))
    lower_is_better = frozenset({"rmse"})

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._labels = LabelScheme.model_validate(facts["labels"])
        self._classes: list[str] = facts["classes"]
        self._ids = {name: number for number, name in enumerate(self._classes)}

    @classmethod
    def learn_facts(
        cls, recipe: Recipe, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        # Test labels stay out where possible, so that editing the test set retrains nothing.
        learnt = [label for label in seen if label.split != "test"] or seen
        scheme = LabelScheme.infer(recipe.labels, [label.value for label in learnt])
        check = scheme.require_known if recipe.labels.names else scheme.read
        for label in seen:
            try:
                check(label.value)
            except InputError as fault:
                raise InputError.at(label.file, label.line, str(fault)) from None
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
        return {"labels": scheme.model_dump(), "classes": classes}

    def reported_metrics(self) -> tuple[str, ...]:
        return _METRICS[self._labels.kind]

    def parts(self, model_type: str) -> dict[str, Part]:
        names = self._classes or ["score"]
        options = {
            "id2label": dict(enumerate(names)),
            "label2id": {name: number for number, name in enumerate(names)},
            "problem_type": _PROBLEM_TYPES[self._labels.kind],
        }
        return {"": Part("AutoModelForSequenceClassification", "SEQ_CLS", options)}

    def default_epochs(self, steps_per_epoch: int) -> float:
        # A new head needs a certain number of steps, however few the rows.
        return min(20, max(3, round(2400 / steps_per_epoch)))

    def default_learning_rate(self, config: Any) -> float:
        # Narrow models need far higher rates than the 5e-5 that suits BERT-base.
        return float(np.clip(5e-5 * (768 / config.hidden_size) ** 1.7, 1e-5, 1e-3))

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
        return examples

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

        labels = torch.tensor([example["label"] for example in examples])
        return {**pad_inputs(examples, tokenizer), "labels": labels}

    def loss(self, model: Any, batch: dict[str, torch.Tensor], smoothing: float) -> torch.Tensor:
        from torch.nn import functional

        labels = batch["labels"]
        logits = model(**{k: v for k, v in batch.items() if k != "labels"}).logits.float()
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
        def answer(examples: list[Example]) -> list[dict[str, Any]]:
            batch = {k: v.to(model.device) for k, v in pad_inputs(examples, tokenizer).items()}
            return [self._answer(row) for row in model(**batch).logits.float().cpu()]

        examples = self._encode_inputs(rows, tokenizer, max_length)
        return answer_by_length(examples, _PREDICTION_TOKENS, answer)

    def _answer(self, logits: torch.Tensor) -> dict[str, Any]:
        names = self._classes
        if self._labels.kind == "regression":
            return {"prediction": float(logits[0])}
        if self._labels.kind == "single":
            best = int(logits.argmax())
            return {"prediction": names[best], "score": float(logits.softmax(-1)[best])}
        ranked = sorted(zip(logits.sigmoid().tolist(), names, strict=True), reverse=True)
        chosen = {name: score for score, name in ranked if score > 0.5}
        return {"prediction": list(chosen), "scores": list(chosen.values())}

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        return list(enumerate(map(self._labels.read, rows["label"].to_pylist())))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        predictions, references, _ = zip(*cases, strict=True)
        if self._labels.kind == "regression":
            return _regression_scorer(metric, np.array(predictions), np.array(references))
        from sklearn.metrics import accuracy_score, f1_score
        from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer

        # By name, so that models with different label sets can be compared.
        encoder = MultiLabelBinarizer() if self._labels.kind == "multi" else LabelEncoder()
        encoder.fit([*predictions, *references])
        said, true = encoder.transform(predictions), encoder.transform(references)
        if metric == "accuracy":
            return lambda at: float(accuracy_score(true[at], said[at]))
        average = "micro" if metric == "micro_f1" else "macro"
        return lambda at: float(f1_score(true[at], said[at], average=average, zero_division=0))


def _regression_scorer(metric: str, said: np.ndarray, true: np.ndarray) -> Scorer:
    from scipy.stats import pearsonr, spearmanr
    from sklearn.metrics import root_mean_squared_error

    if metric == "rmse":
        return lambda at: float(root_mean_squared_error(true[at], said[at]))
    correlation = pearsonr if metric == "pearson" else spearmanr
    # Constant values have no correlation with anything.
    return lambda at: (
        float(correlation(true[at], said[at])[0]) if np.ptp(true[at]) and np.ptp(said[at]) else 0.0
    )
