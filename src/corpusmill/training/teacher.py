"""Distillation: a frozen model's outputs, as a column beside the training rows."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from corpusmill.data.shards import read_shard
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.common.base import TEACHER_OUTPUTS, Objective
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.transforms.inherited import RAW, TEACHER_CORPUS
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError


class Teacher:
    """It has its own tokenizer, so it may be of another family than the student."""

    def __init__(
        self, folder: Path, objective: Objective, device: torch.device, scratch: Path
    ) -> None:
        (kind,) = objective.model_specs(
            transformers.AutoConfig.from_pretrained(folder).model_type
        ).values()
        model, loading = getattr(transformers, kind.auto_class).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise InputError(
                "model.teacher: This model has no trained head for the task, so it has nothing to "
                "teach. Train it with a recipe of its own first, and name that as NAME@ALIAS."
            )
        self._model: Any = model.to(device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._folder = folder
        self._objective = objective
        self._scratch = scratch
        self._pipes: dict[str, Pipe] = {}
        self._kept: dict[Path, Path] = {}

    @torch.inference_mode()
    def outputs(self, rows: pa.Table) -> np.ndarray:
        limit = length_limit(self._tokenizer, self._model.config, None)
        if TEACHER_CORPUS in rows.column_names:
            rows = self._through_own_transforms(rows)
        return self._objective.teacher_outputs(self._model, self._tokenizer, rows, limit)

    def _through_own_transforms(self, rows: pa.Table) -> pa.Table:
        corpus = rows[TEACHER_CORPUS][0].as_py()
        if corpus not in self._pipes:
            self._pipes[corpus] = ExportConfig.read(self._folder).pipe(corpus, self._folder)
        raw = {role: rows[RAW + role] for role in self._objective.inputs_in(rows)}
        return self._pipes[corpus].infer(pa.table(raw))

    def outputs_for_shard(self, shard: Path) -> np.ndarray:
        """Computed on first use, and kept on disk for the later epochs."""
        if shard not in self._kept:
            self._scratch.mkdir(parents=True, exist_ok=True)
            self._kept[shard] = self._scratch / f"{len(self._kept)}.npy"
            np.save(self._kept[shard], self.outputs(read_shard(shard)))
        return np.load(self._kept[shard], mmap_mode="r")  # type: ignore[no-any-return]


def with_outputs(rows: pa.Table, outputs: np.ndarray) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1])
    return rows.append_column(TEACHER_OUTPUTS, column)
