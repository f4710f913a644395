"""The memory and disk that each step of a job will need on this machine. No weights are loaded."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch

from corpusmill.corpora.sources import DataSource
from corpusmill.models.dtypes import StoredWeights
from corpusmill.objectives.causal_lm.next_tokens import is_plain
from corpusmill.objectives.common.language_model import LanguageModel
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_detection import TokenDetection
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.preview import first_batch
from corpusmill.steps.reference import reference_steps
from corpusmill.tokenizer.limits import MAX_AUTO_LENGTH, position_limit
from corpusmill.training.footprint import (
    LIBRARIES_MEMORY,
    BatchShape,
    ModelShape,
    scoring_bytes,
    training_footprint,
)

# These two are measured. Data steps hold a few shards at a time, however large a corpus is.
_DATA_STEP_MEMORY = 1e9
_STORED_PER_BYTE_OF_TEXT = 1.2

_COPIES_IN_A_CONVERSION = 4
_BYTES_PER_TOKEN = 4
_ASSUMED_ROW_TOKENS = 128


class Need(NamedTuple):
    """In bytes. `memory` and `gpu_memory` are for one rank, and `disk` is the most at one time."""

    step: str
    memory: int
    gpu_memory: int
    disk: int


def data_needs(job: Job) -> list[Need]:
    sources = [source for splits in job.parts.values() for s in splits.values() for source in s]
    stored = int(_STORED_PER_BYTE_OF_TEXT * sum(map(_size, sources)))
    disk = {"ingest": stored, "transform": stored, "vocab": 0, "tokenizer": 0}
    return [Need(step, int(_DATA_STEP_MEMORY), 0, size) for step, size in disk.items()]


def model_needs(job: Job, device: torch.device) -> list[Need]:
    """Raises UnknownModelError if the model cannot be built from its config alone."""
    model, train = job.recipe.model, job.recipe.train
    assert model
    shape = _shape(job, job.base)
    copies = 2 if issubclass(job.recipe.objective, TokenDetection) else 1
    batch, export = _batch(job, shape), copies * shape.file_bytes
    scoring = training = copies * scoring_bytes(shape, batch, device)
    disk: float = export + _download(job.base, shape)
    if train:
        footprint = training_footprint(shape, model, train, batch, device)
        training = copies * (footprint.weights + footprint.batch)
        disk += 2 * copies * footprint.checkpoint  # One stays until the next is complete.
        if job.teacher:
            teacher = _shape(job, job.teacher)
            training += teacher.frozen_bytes(device)
            disk += _download(job.teacher, teacher)

    def need(step: str, on_device: float, disk: float) -> Need:
        if device.type == "cuda":
            return Need(step, int(LIBRARIES_MEMORY + export), int(on_device), int(disk))
        return Need(step, int(LIBRARIES_MEMORY + on_device), 0, int(disk))

    # A conversion runs on the CPU, in float32. It may write that copy before it quantizes it.
    float32 = shape.stored.size * torch.float32.itemsize
    converting = int(LIBRARIES_MEMORY + _COPIES_IN_A_CONVERSION * float32)
    passes = []
    for step in pass_steps(job):
        if pinned := step.corpus_pass.model():
            own = _pass_shape(pinned)
            passes.append(need(step.name, own.frozen_bytes(device), _download(pinned, own)))
    return [
        *passes,
        *(need(step.name, scoring, 0) for step in reference_steps(job)),
        need("finetune", training, disk),
        need("evaluate", scoring, 0),
        *(Need(f"export {name}", converting, 0, 2 * float32) for name in job.recipe.formats),
        Need("register", int(_DATA_STEP_MEMORY), 0, export),
    ]


def _shape(job: Job, pinned: PinnedBase | None) -> ModelShape:
    assert job.recipe.model
    settings = pinned.config() if pinned else dict(job.recipe.model.config or {})
    if not pinned:
        settings["vocab_size"] = job.recipe.tokenizer.size
    shape = ModelShape.of(settings, job.recipe.objective)
    if pinned and not (pinned.hub_files or pinned.stored):
        # The files' headers are more reliable than the dtype that the config names.
        dtype = StoredWeights.in_folder(Path(pinned.location)).dtype
        return shape._replace(stored=shape.stored._replace(dtype=dtype))
    return shape


def _pass_shape(pinned: PinnedBase) -> ModelShape:
    settings = pinned.config()
    is_seq2seq = settings.get("is_encoder_decoder")
    return ModelShape.of(settings, Seq2Seq if is_seq2seq else TextClassification)


def _download(pinned: PinnedBase | None, shape: ModelShape) -> int:
    return shape.file_bytes if pinned and pinned.hub_files else 0


def _batch(job: Job, shape: ModelShape) -> BatchShape:
    model, train, objective = job.recipe.model, job.recipe.train, job.recipe.objective
    assert model
    rows = _first_rows(job)
    length = max(1, rows.nbytes / len(rows) / _BYTES_PER_TOKEN) if rows else _ASSUMED_ROW_TOKENS
    is_plain_text = issubclass(objective, LanguageModel) and rows and is_plain(rows)
    if is_plain_text and not (train and train.merge == "none"):
        # An example is then a block of many rows.
        length = objective.infer_config(job.recipe, [], {})["block"]
    length = min(length, model.max_length or position_limit(shape.config) or MAX_AUTO_LENGTH)
    batch_size = (train and train.batch_size) or objective.defaults.batch_size(length)
    batch_size *= 1 + job.recipe.hard_negatives
    return BatchShape.of(batch_size * length, length, shape, objective)


def _first_rows(job: Job) -> pa.Table | None:
    """The first batch of the first training file, for the kind and length of the rows."""
    for name, splits in job.parts.items():
        for source in splits.get("train", ()):
            if rows := first_batch(job.recipe, name, source):
                return rows
    return None


def _size(source: DataSource) -> int:
    return sum(file.size() for file in source.files)
