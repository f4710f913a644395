"""Distillation: a frozen model's outputs, as a column beside the training rows."""

from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import torch

from corpusmill.data.shards import read_shard
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.dtypes import float32_products, frozen_options
from corpusmill.models.layout import is_export
from corpusmill.models.pretrained import load_pretrained, load_tokenizer, model_type_of
from corpusmill.models.types import Module
from corpusmill.objectives.common.base import TEACHER_OUTPUTS, Objective
from corpusmill.objectives.text_classification.long_rows import STRIDE
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.transforms.inherited import RAW, TEACHER_CORPUS
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError


class Teacher:
    """A teacher has its own tokenizer, so it may be of another family than the student."""

    def __init__(
        self, folder: Path, objective: Objective, device: torch.device, scratch: Path
    ) -> None:
        [spec] = objective.model_specs(model_type_of(folder)).values()
        options = frozen_options(folder, device)
        self._model, new_weights = load_pretrained(folder, spec.auto_class, **options)
        if new_weights:
            raise InputError(
                "model.teacher: This model has no trained head for the task, so it has nothing to "
                "teach. Train it with a recipe of its own first, and name that as NAME@ALIAS."
            )
        cast(Module, self._model).to(device).eval()
        self._tokenizer = load_tokenizer(folder)
        self._folder = folder
        # It reads long rows as it did when it was scored, whatever its student does.
        theirs = ExportConfig.read(folder).task_config if is_export(folder) else {}
        self._objective = type(objective)({**objective.task_config, STRIDE: theirs.get(STRIDE)})
        self._scratch = scratch
        self._pipes: dict[str, Pipe] = {}
        self._cached: dict[Path, Path] = {}
        self.offsets: np.ndarray | None = None
        """What is added to the student's logits in training. Ours need it too, to be comparable."""

    @torch.inference_mode()
    def outputs(self, rows: pa.Table) -> np.ndarray:
        limit = length_limit(self._tokenizer, self._model.config, None)
        if TEACHER_CORPUS in rows.column_names:
            rows = self._through_own_transforms(rows)
        with float32_products(self._model):
            outputs = self._objective.teacher_outputs(self._model, self._tokenizer, rows, limit)
        return outputs if self.offsets is None else outputs + self.offsets

    def _through_own_transforms(self, rows: pa.Table) -> pa.Table:
        corpus = rows[TEACHER_CORPUS][0].as_py()
        if corpus not in self._pipes:
            self._pipes[corpus] = ExportConfig.read(self._folder).pipe(corpus, self._folder)
        raw = {role: rows[RAW + role] for role in self._objective.inputs_in(rows)}
        return self._pipes[corpus].infer(pa.table(raw))

    def outputs_for_shard(self, shard: Path) -> np.ndarray:
        """Computed on first use, and cached on disk for the later epochs."""
        if shard not in self._cached:
            self._scratch.mkdir(parents=True, exist_ok=True)
            self._cached[shard] = self._scratch / f"{len(self._cached)}.npy"
            np.save(self._cached[shard], self.outputs(read_shard(shard)))
        return np.load(self._cached[shard], mmap_mode="r")  # type: ignore[no-any-return]


def with_outputs(rows: pa.Table, outputs: np.ndarray) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1])
    return rows.append_column(TEACHER_OUTPUTS, column)
