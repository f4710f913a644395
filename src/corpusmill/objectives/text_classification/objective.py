"""One text or a pair in; a class, several classes or a number out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common import class_metrics
from corpusmill.objectives.common.base import (
    CALIBRATION,
    PROBABILITIES,
    TEACHER_OUTPUTS,
    Answer,
    Example,
    Objective,
)
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.explaining import Field
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel, without_test_labels
from corpusmill.objectives.common.merged_classes import RENAMED_OUTPUTS
from corpusmill.objectives.common.overflow import flag_truncated
from corpusmill.objectives.common.pretrained_head import classes_of, head_classes, match_classes
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.text_classification import (
    class_weights,
    confidence_metrics,
    label_kinds,
    long_rows,
)
from corpusmill.objectives.text_classification.answers import Classifier
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.objectives.text_classification.label_kinds import METRICS, PROBLEM_TYPES
from corpusmill.objectives.text_classification.settings import check_settings, label_settings
from corpusmill.utils.errors import InputError

_MAX_CLASSES = 10_000
_LABEL_SMOOTHING = 0.1


class TextClassification(Objective):
    version = 2
    roles = Roles(forms=(("text", "label"),), optional=("text_pair",))
    inputs = ("text", "text_pair")
    metrics = (*METRICS["single"], *METRICS["regression"], *confidence_metrics.METRICS)
    lower_is_better = frozenset({"rmse", "calibration_error"})
    settings = frozenset(
        {"model.stride", "model.teacher", "train.class_weights", "evaluate.abstain"}
    )
    # Two epochs are enough for a large corpus, because `init_head` has fitted the head.
    defaults = TrainingDefaults(
        steps=700, min_epochs=2, max_epochs=20, learning_rate=4e-5, width_exponent=1.4
    )

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._labels = LabelScheme.model_validate(task_config["labels"])
        self._classes: list[str] = task_config["classes"]
        self._ids = {name: number for number, name in enumerate(self._classes)}
        self._class_weights: list[float] | None = task_config.get(class_weights.CLASS_WEIGHTS)
        self._classifier = Classifier(
            is_multi=self._labels.kind == "multi",
            outputs=task_config.get(RENAMED_OUTPUTS, self._classes),
            calibration=Calibration.model_validate(task_config.get(CALIBRATION, {})),
        )

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        values = [label.value for label in without_test_labels(seen)]
        scheme = LabelScheme.infer(label_settings(recipe, seen, base_config), values)
        scheme.check(seen, closed=bool(recipe.labels.names))
        classes = head_classes(scheme.names, recipe, base_config)
        if scheme.kind == "single" and len(classes) < 2:
            raise InputError(
                f"Every row has the label '{scheme.names[0]}', so there is nothing to tell apart. "
                "Check `columns.label`."
            )
        if len(scheme.names) > _MAX_CLASSES:
            raise InputError(
                f"There are more than {_MAX_CLASSES:,} different labels. Check `columns.label`."
            )
        check_settings(recipe, scheme, classes)
        model = recipe.model
        teacher = model and model.teacher
        theirs = classes_of(base_config)
        has_head = len(theirs) == max(1, len(classes)) and match_classes(theirs, classes)
        return {
            "labels": scheme.model_dump(),
            "classes": classes,
            "trained_classes": scheme.trained_names(seen) if recipe.train else classes,
            "new_head": not has_head,
            # An adapter's files could not say that a weight of its base was replaced. A model
            # from a config learns sooner with its random pooler.
            "new_pooler": not has_head and not (model and (model.lora or model.config)),
            "distillation": teacher and teacher.model_dump(exclude={"base"}),
            long_rows.STRIDE: long_rows.stride_for(recipe),
        }

    @classmethod
    def cuts_long_rows(cls) -> bool:
        return True  # Windows have a limit too, and a row that fits the model is read whole.

    def reported_metrics(self) -> tuple[str, ...]:
        if self._labels.kind == "regression":
            return METRICS["regression"]
        return (*METRICS[self._labels.kind], *confidence_metrics.METRICS)

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        # If one class dominates, always predicting it is almost as accurate as a useful model.
        if self._labels.kind == "single" and class_metrics.is_imbalanced(cases):
            return "f1"
        return super().deciding_metric(cases)

    @property
    def label_scheme(self) -> LabelScheme:
        return self._labels

    def classes(self) -> list[str]:
        return self._classes

    def trained_classes(self) -> list[str] | None:
        return self.task_config.get("trained_classes")

    def rename_class(self, name: str) -> str | None:
        return self._labels.rename(name)

    def is_comparable(self, older: Objective) -> bool:
        # A corpus turns multi-label with the first row that has two classes.
        return set(older.reported_metrics()) == set(self.reported_metrics())

    def as_rival(self, older: Objective) -> Objective:
        if not isinstance(older, TextClassification) or older._labels == self._labels:
            return older
        config = dict(older.task_config)
        if (older._labels.kind, self._labels.kind) == ("multi", "single"):
            # Where every row has one class, a multi-label model answers with its best one.
            config["labels"] = {**config["labels"], "kind": "single"}
            config.pop(CALIBRATION, None)
        # Otherwise it could lose a row by splitting its vote between two merged classes, or by
        # answering with a class that no row has any more.
        if any(renamed := [self.rename_class(name) for name in older.classes()]):
            config[RENAMED_OUTPUTS] = renamed
        return type(older)(config)

    def rename_prediction(self, prediction: Any) -> Any:
        if isinstance(prediction, str) and self._labels.kind == "multi":
            prediction = [prediction]
        if isinstance(prediction, list):
            return list(dict.fromkeys(filter(None, map(self._labels.rename, prediction))))
        if isinstance(prediction, str):
            return self._labels.rename(prediction) or prediction
        return prediction

    def default_label_smoothing(self) -> float:
        return _LABEL_SMOOTHING if self._labels.kind == "single" else 0.0

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        names = self._classes or ["score"]
        options = {
            "id2label": dict(enumerate(names)),
            "label2id": {name: number for number, name in enumerate(names)},
            "problem_type": PROBLEM_TYPES[self._labels.kind],
        }
        return {"": ModelSpec("AutoModelForSequenceClassification", "SEQ_CLS", options)}

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        examples = self._encode_inputs(rows, tokenizer, max_length)
        for example, value in zip(examples, rows["label"].to_pylist(), strict=True):
            label = self._labels.read(value)
            if isinstance(label, list):
                # All rows share these two constants, where float() would make an object a class.
                example["label"] = [1.0 if name in label else 0.0 for name in self._classes]
            else:
                example["label"] = self._ids[label] if isinstance(label, str) else label
        if TEACHER_OUTPUTS in rows.column_names:
            for example, logits in zip(examples, rows[TEACHER_OUTPUTS].to_pylist(), strict=True):
                example["teacher"] = logits
        return examples

    def teacher_outputs(
        self, teacher: hf.Model, tokenizer: hf.Tokenizer, rows: pa.Table, max_length: int
    ) -> np.ndarray:
        from corpusmill.models.runtimes.torch_runtime import TorchRuntime

        theirs = [str(name) for _, name in sorted((teacher.config.id2label or {}).items())]
        matched = match_classes(theirs, self._classes)
        if not matched:
            raise InputError(
                f"model.teacher: Its labels ({', '.join(theirs[:10])}) do not include all of the "
                f"data's ({', '.join(self._classes[:10])}). Train the teacher on the same labels."
            )
        order = [matched.index(name) for name in self._classes]
        bundle = ModelBundle(TorchRuntime(teacher), tokenizer, None, max_length)
        return self.logits(bundle, rows)[:, order]

    def _encode_inputs(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, max_length: int, min_stride: int = 0
    ) -> list[Example]:
        texts = [rows[role].to_pylist() for role in self.inputs_in(rows)]
        if (stride := self.task_config.get(long_rows.STRIDE)) is not None:
            stride = max(stride, min_stride)
        return long_rows.encode(texts, tokenizer, max_length, stride)

    def _encode_to_answer(self, bundle: ModelBundle, rows: pa.Table) -> list[Example]:
        min_stride = getattr(bundle.encoder.config, long_rows.MIN_STRIDE, 0)
        return self._encode_inputs(rows, bundle.tokenizer, bundle.max_length, min_stride)

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        if examples:
            model.config.update({long_rows.MIN_STRIDE: long_rows.min_stride(examples)})

    def length(self, example: Example) -> int:
        return long_rows.length(example)

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        import torch

        batch = long_rows.collate(examples, tokenizer)
        for name in sorted(examples[0].keys() & {"label", "teacher"}):
            batch[name] = torch.tensor([example[name] for example in examples])
        return batch

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from torch.nn import functional

        inputs = {name: value for name, value in batch.items() if name not in ("label", "teacher")}
        logits = long_rows.row_logits(model, inputs, self._labels.kind)
        loss = label_kinds.summed_loss(
            self._labels.kind, logits, batch["label"], smoothing, self._class_weights
        )
        if "teacher" not in batch:
            return loss
        alpha: float = self.task_config["distillation"]["alpha"]
        temperature: float = self.task_config["distillation"]["temperature"]
        student = (logits / temperature).log_softmax(-1)
        teacher = (batch["teacher"] / temperature).log_softmax(-1)
        divergence = functional.kl_div(student, teacher, reduction="sum", log_target=True)
        return (1 - alpha) * loss + alpha * temperature**2 * divergence

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        from corpusmill.objectives.text_classification import head_fitting

        head_fitting.skip_unread_positions(model)
        head_fitting.exempt_head_from_autocast(model)
        if not self.task_config["new_head"]:
            return
        head_fitting.remove_head_dropout(model)
        if sample := examples():
            if self.task_config["new_pooler"]:
                head_fitting.reset_pooler(model)
            loss = partial(
                label_kinds.summed_loss, self._labels.kind, class_weights=self._class_weights
            )
            head_fitting.fit_last_layer(model, tokenizer, sample, loss)

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        return self._answers_and_logits(bundle, rows)[0]

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        answers, logits = self._answers_and_logits(bundle, rows)
        if self._labels.kind != "regression":
            confidence = self._classifier.confidence(logits.astype(float)).tolist()
            for answer, value in zip(answers, confidence, strict=True):
                answer[confidence_metrics.CONFIDENCE] = value
        return answers

    def gives_probabilities(self) -> bool:
        return self._labels.kind != "regression"

    def logits(self, bundle: ModelBundle, rows: pa.Table) -> np.ndarray:
        """A row for each of `rows`, and a column for each class."""
        examples = self._encode_to_answer(bundle, rows)
        return long_rows.logits_of(bundle, examples, self._labels.kind)

    def answers(self, logits: np.ndarray) -> list[Answer]:
        if self._labels.kind == "regression":
            return [{"prediction": value} for value in logits[:, 0].tolist()]
        probabilities = self.task_config.get(PROBABILITIES, False)
        return self._classifier.answers(logits.astype(float), probabilities=probabilities)

    def _answers_and_logits(
        self, bundle: ModelBundle, rows: pa.Table
    ) -> tuple[list[Answer], np.ndarray]:
        examples = self._encode_to_answer(bundle, rows)
        logits = long_rows.logits_of(bundle, examples, self._labels.kind)
        cut = [long_rows.CUT in example for example in examples]
        return list(map(flag_truncated, self.answers(logits), cut)), logits

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        return list(enumerate(map(self._labels.read, rows["label"].to_pylist())))

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if self._labels.kind == "regression":
            return class_metrics.regression_scorer(metric, cases)
        if metric in confidence_metrics.METRICS:
            return confidence_metrics.scorer(
                metric, cases, self.are_right(cases), self.learnt_classes()
            )
        return class_metrics.class_scorer(metric, cases)

    def precision_curves(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        abstention = self._classifier.calibration.abstention
        if self._labels.kind != "single" and not abstention:
            return None
        curves = confidence_metrics.precision_curves(
            cases, self.are_right(cases), self.learnt_classes()
        )
        if not curves:
            return None
        return {"curves": curves, "abstention": abstention and abstention.model_dump()}

    def learnt_classes(self) -> list[str]:
        """The classes that had training rows, after `labels.map`. Any other is out of scope."""
        return list(filter(None, map(self.rename_class, self.trained_classes() or self._classes)))

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        answer: Any
        if self._labels.kind == "regression":
            name, answer = "the mean", float(np.mean([case.reference for case in cases]))
        else:
            # An out-of-scope class is no answer that any model could give.
            learnt = confidence_metrics.in_scope(cases, self.learnt_classes()) or cases
            name, answer = "the most frequent class", class_metrics.most_frequent_label(learnt)
        return TrivialAnswer(name, [Case(answer, case.reference, {}) for case in cases])

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [label_kinds.is_right(self._labels.kind, case) for case in cases]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        return [label_kinds.error_score(self._labels.kind, case) for case in cases]

    def order_of_errors(self) -> str:
        return label_kinds.ORDER_OF_ERRORS[self._labels.kind]

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        texts = [Field(role, text) for role, text in given.items()]
        return texts + label_kinds.explain(self._labels.kind, case)

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        return [] if self._labels.kind == "regression" else class_metrics.class_scores(cases)

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        pairs = ((case.reference, case.prediction) for case in cases)
        return Counter(pairs if self._labels.kind == "single" else ())

    def confused_pairs(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        if self._labels.kind != "multi":
            return super().confused_pairs(cases)
        return Counter(pair for case in cases for pair in label_kinds.swapped_labels(case))
