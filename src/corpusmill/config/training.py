"""The recipe's `model` and `train` sections."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from corpusmill.config.settings import Settings, UnitFraction, recipe_folder
from corpusmill.utils.errors import require_extra

# Trainer's arguments that corpusmill decides, each with what to use instead.
_OWN_ARGUMENTS = {
    "max_steps|num_train_epochs": "Use `train.steps` or `train.epochs`.",
    "per_device_.*|gradient_accumulation_steps|auto_find_batch_size": (
        "Use `train.batch_size`; a batch that does not fit is split by itself."
    ),
    "label_smoothing_factor": "Use `train.label_smoothing`.",
    "(gradient|activation)_checkpointing.*": "Use `train.gradient_checkpointing`.",
    "load_best_model_at_end|metric_for_best_model|eval_strategy": "Use `train.early_stopping`.",
    "save_.*|output_dir|resume_from_checkpoint|ignore_data_skip": "Use `train.checkpoint_seconds`.",
    "fsdp.*|deepspeed|ddp_.*": "Use `train.fsdp`.",
    "seed|data_seed": "Use `seed`.",
    "dataloader_.*|train_sampling_strategy": "Batches are grouped and prefetched already.",
    "hub_.*|push_to_hub|report_to": "Runs and models go to MLflow.",
}


def _anchor_folder(name: str, info: ValidationInfo) -> str:
    folder = recipe_folder(info) / Path(name).expanduser()
    return str(folder) if folder.is_dir() or name.startswith((".", "~")) else name


ModelName = Annotated[str, Field(min_length=1), AfterValidator(_anchor_folder)]


class Lora(Settings):
    """Low-rank adapters. They are merged into the exported weights."""

    rank: int = Field(default=16, ge=1)
    """The width of each adapter."""
    alpha: float = Field(default=8, gt=0)
    """An adapter's output is scaled by alpha / rank."""
    dropout: float = Field(default=0.05, ge=0, lt=1)
    """Dropout on the adapters' input."""
    modules: list[str] | None = None
    """The names of the layers to adapt. By default, all linear layers."""


class Quantize(Settings):
    """Keep the frozen base in 4 bits while its adapters train (QLoRA)."""

    type: Literal["nf4", "fp4"] = "nf4"
    """The 4-bit number format."""
    double: bool = True
    """Quantise the blocks' scales too."""


class Teacher(Settings):
    """A trained model whose outputs the new one learns, beside the labels."""

    base: ModelName
    """A Hugging Face name, a folder, or a registered model as NAME@ALIAS."""
    temperature: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """What both models' logits are divided by before they are compared."""
    alpha: UnitFraction = 0.5
    """The teacher's share of the loss; the rest is the labels'."""

    @model_validator(mode="before")
    @classmethod
    def _name_is_base(cls, value: Any) -> Any:
        return {"base": value} if isinstance(value, str) else value


class Model(Settings):
    """What training starts from."""

    base: ModelName | None = None
    """A Hugging Face name, a folder, or a registered model as NAME@ALIAS."""
    config: dict[str, Any] | None = None
    """Builds a new model instead: `model_type` and any settings of that type's configuration."""
    lora: Lora | None = None
    """Train adapters instead of all weights: `gold` or their settings."""
    quantize: Quantize | None = None
    """Hold the base in 4 bits: `gold` or its settings. It implies `lora`."""
    teacher: Teacher | None = None
    """Distil this model into the new one: its name or its settings."""
    max_length: int | None = Field(default=None, ge=4)
    """Tokens per side. By default the model's limit, or 2,048 for a model that has none."""
    stride: int | None = Field(default=None, ge=0)
    """Tokens that neighbouring windows of a long text share. By default 128, if there is room."""

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("quantize") not in (None, False):
            return value if value.get("lora") is not None else {**value, "lora": True}
        return {"base": value} if isinstance(value, str) else value

    @field_validator("lora", "quantize", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return {} if value is True else None if value is False else value

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.base is None) == (self.config is None):
            raise ValueError("Give either `base` or `config`.")
        if self.config is not None and "model_type" not in self.config:
            raise ValueError("`config` needs a `model_type`, such as mbart or bert.")
        if self.config is not None and self.lora:
            raise ValueError("`lora` adapts a trained `base`; a new model must train in full.")
        if self.quantize and not self.lora:
            raise ValueError("Weights in 4 bits cannot train, so `quantize` needs `lora`.")
        if self.quantize:
            require_extra("bitsandbytes", "quantize", "`quantize`")
        return self


class Train(Settings):
    """How to train. What is left out is chosen from the task, the model and the data's size."""

    epochs: float | None = Field(default=None, gt=0)
    """Passes over the training rows."""
    steps: int | None = Field(default=None, ge=1)
    """Optimiser steps, instead of `epochs`."""
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The peak rate. It rises over the warm-up, then falls linearly to 0."""
    batch_size: int | None = Field(default=None, ge=1)
    """The mean examples in a step, over all GPUs. Short ones make more: tokens are kept equal."""
    merge: Literal["concat", "pack", "none"] | None = None
    """For language models: chain all text (the default), pack whole rows, or keep rows apart."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of the steps over which the rate rises."""
    weight_decay: float = Field(default=0.01, ge=0)
    """AdamW's weight decay."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The share of each target's probability that is spread over all classes or tokens."""
    early_stopping: int | None = Field(default=None, ge=1)
    """Stop after this many validations without a lower loss, and export the best weights."""
    gradient_checkpointing: bool = False
    """Compute activations again in the backward pass: less memory, about a third more time."""
    compile: bool = False
    """Compile the model with torch.compile."""
    fsdp: bool = False
    """With several GPUs, spread weights and optimiser state over them instead of copying."""
    arguments: dict[str, Any] = Field(default={})
    """Any other of transformers' TrainingArguments, such as lr_scheduler_type."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """The time between checkpoints, which is the most work that a crash can lose."""

    @field_validator("arguments")
    @classmethod
    def _not_our_own(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in arguments:
            for pattern, hint in _OWN_ARGUMENTS.items():
                if re.fullmatch(pattern, name):
                    raise ValueError(f"corpusmill sets `{name}` itself. {hint}")
        return arguments

    @model_validator(mode="after")
    def _one_duration(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("Give `epochs` or `steps`, not both.")
        return self
