"""The recipe's `model` and `train` sections."""

import re
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from corpusmill.config.sections import Name
from corpusmill.config.settings import Settings, UnitFraction, recipe_folder
from corpusmill.utils.errors import require_extra

# Patterns for those of transformers' TrainingArguments that corpusmill sets, each with a hint.
_OWN_ARGUMENTS = {
    "max_steps|num_train_epochs": "Use `train.steps` or `train.epochs`.",
    "learning_rate": "Use `train.learning_rate`.",
    "warmup_.*": "Use `train.warmup`.",
    "weight_decay": "Use `train.weight_decay`.",
    "torch_compile.*": "Use `train.compile`.",
    "fp16.*|bf16.*|tf32": "Use `train.precision`.",
    "use_cpu": "Set CORPUSMILL_DEVICE=cpu.",
    "per_device_.*|gradient_accumulation_steps|auto_find_batch_size": (
        "Use `train.batch_size`; a batch that does not fit is split automatically."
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
_Scheduler = Literal[
    "linear",
    "cosine",
    "cosine_with_restarts",
    "cosine_with_min_lr",
    "cosine_warmup_with_min_lr",
    "polynomial",
    "constant",
    "constant_with_warmup",
    "inverse_sqrt",
    "warmup_stable_decay",
    "reduce_lr_on_plateau",
    "greedy",
]
_Optimizer = Literal[
    "adamw_torch_fused",
    "adamw_torch",
    "adafactor",
    "sgd",
    "adamw_8bit",
    "adamw_bnb_8bit",
    "paged_adamw_8bit",
    "paged_adamw_32bit",
]


def _resolve_folder(name: str, info: ValidationInfo) -> str:
    folder = recipe_folder(info) / Path(name).expanduser()
    return str(folder) if folder.is_dir() or name.startswith((".", "~")) else name


ModelName = Annotated[str, Field(min_length=1), AfterValidator(_resolve_folder)]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_ClassWeight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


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
    """The teacher's fraction of the loss; the rest is the labels'."""

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"base": value} if isinstance(value, str) else value


class Prompts(Settings):
    """What an embedding model reads before each text. One that is left out is the base's own."""

    query: str | None = None
    """Before a query, such as "query: "."""
    document: str | None = None
    """Before a document, such as "passage: "."""


class Model(Settings):
    """What training starts from."""

    base: ModelName | None = None
    """A Hugging Face name, a folder, or a registered model as NAME@ALIAS."""
    revision: str | None = Field(default=None, min_length=1)
    """The branch, tag or commit of a base on the Hugging Face Hub. By default `main`."""
    trust_remote_code: bool | None = None
    """Run the Python code that comes with the base. Read that code first."""
    config: dict[str, Any] | None = None
    """Builds a new model instead: `model_type` and any settings of that type's configuration."""
    lora: Lora | None = None
    """Train adapters instead of all weights: `true` or their settings."""
    quantize: Quantize | None = None
    """Hold the base in 4 bits: `true` or its settings. It implies `lora`."""
    teacher: Teacher | None = None
    """Distil this model into the new one: its name or its settings."""
    max_length: int | None = Field(default=None, ge=4)
    """Tokens per side. By default the model's limit, or 2,048 for a model that has none."""
    stride: int | None = Field(default=None, ge=0)
    """Tokens by which the windows of a long text overlap. By default 128, or 24 in a classifier."""
    prompts: Prompts | None = None
    """For embedding: the prompts of queries and documents. By default the base's own."""
    template_arguments: dict[_Variable, JsonValue] | None = Field(default=None, min_length=1)
    """Variables for the chat template, such as `enable_thinking`. They ship with the model."""

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("quantize") not in (None, False):
            return value if value.get("lora") is not None else {**value, "lora": True}
        return {"base": value} if isinstance(value, str) else value

    @field_validator("lora", "quantize", mode="before")
    @classmethod
    def _expand_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return value

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.base is None) == (self.config is None):
            raise ValueError("Give either `base` or `config`.")
        if self.config is not None and "model_type" not in self.config:
            raise ValueError("`config` needs a `model_type`, such as mbart or bert.")
        if self.config is not None and self.lora:
            raise ValueError("`lora` adapts a trained `base`; a new model must train in full.")
        if self.quantize and not self.lora:
            raise ValueError("4-bit weights cannot be trained, so `quantize` needs `lora`.")
        if self.quantize:
            require_extra("bitsandbytes", "quantize", "`quantize`")
        return self


class Arguments(Settings):
    """The options of transformers' TrainingArguments that the training loop supports."""

    lr_scheduler_type: _Scheduler | None = None
    """The learning-rate schedule. By default `linear`."""
    lr_scheduler_kwargs: dict[str, Any] | None = None
    """That schedule's own options, such as `min_lr`."""
    optim: _Optimizer | None = None
    """The optimiser. By default `adamw_torch_fused`. Those with `bit` need the `quantize` extra."""
    adam_beta1: float | None = Field(default=None, ge=0, lt=1)
    """The decay of AdamW's average of gradients. By default 0.9."""
    adam_beta2: float | None = Field(default=None, ge=0, lt=1)
    """The decay of AdamW's average of squared gradients. By default 0.999."""
    adam_epsilon: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """What AdamW adds to its denominator. By default 1e-8."""
    max_grad_norm: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The norm that gradients are clipped to. By default 1, and 0 turns clipping off."""
    neftune_noise_alpha: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The scale of the noise that NEFTune adds to the embeddings during training."""
    use_liger_kernel: bool | None = None
    """Use the fused GPU kernels of the liger-kernel package."""

    @property
    def schedules_by_validation(self) -> bool:
        """Whether the learning rate follows the validation loss instead of the step."""
        return self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy")

    @model_validator(mode="before")
    @classmethod
    def _refuse_own_arguments(cls, value: Any) -> Any:
        if isinstance(value, dict):
            for name, (pattern, hint) in product(value, _OWN_ARGUMENTS.items()):
                if re.fullmatch(pattern, str(name)):
                    raise ValueError(f"corpusmill sets `{name}` itself. {hint}")
        return value

    @model_validator(mode="after")
    def _check_packages(self) -> Self:
        if self.optim and self.optim.endswith("bit"):
            require_extra("bitsandbytes", "quantize", f"`{self.optim}`")
        if self.use_liger_kernel and not find_spec("liger_kernel"):
            raise ValueError("`use_liger_kernel` needs a package: pip install liger-kernel")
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
    """The mean number of examples in a step, over all GPUs. Batches have equal token counts."""
    warm_start: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    """An alias of this model, or a version such as `v3`, to go on training from."""
    class_weights: Literal["balanced"] | dict[Name, _ClassWeight] | None = None
    """The weight of each class in the loss. `balanced` is the inverse of its frequency."""
    hard_negatives: int | None = Field(default=None, ge=0, le=100)
    """How many negatives to mine for each row. By default 4 for reranking, and 0 for embedding."""
    beta: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """For preference: how closely the model keeps to the one it starts from. By default 0.1."""
    merge: Literal["concat", "pack", "none"] | None = None
    """For language models: chain all text (the default), pack whole rows, or keep rows apart."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The fraction of the steps over which the rate rises."""
    weight_decay: float = Field(default=0.01, ge=0)
    """AdamW's weight decay."""
    label_smoothing: float | None = Field(default=None, ge=0, lt=1)
    """The fraction of a target's probability that all classes or tokens share. By default 0.1
    for single-label classification, else 0."""
    early_stopping: int | None = Field(default=None, ge=1)
    """Stop after this many validations without a lower loss, and export the best weights."""
    precision: Literal["auto", "fp32", "bf16"] | None = None
    """What training computes in. `auto` is 16 bits on a GPU, and on a CPU that has bfloat16."""
    gradient_checkpointing: bool = False
    """Always compute activations again in the backward pass: less memory, a third more time."""
    compile: bool = False
    """Compile the model with torch.compile."""
    fsdp: bool = False
    """With several GPUs, shard weights and optimiser state across them instead of copying."""
    arguments: Arguments = Field(default_factory=Arguments)
    """The optimiser, the schedule and other options, named as in transformers."""
    checkpoint_seconds: float | None = Field(default=None, ge=0)
    """The time between checkpoints. By default 60, or ten times what one takes if that is more."""

    @field_validator("precision")
    @classmethod
    def _auto_is_unset(cls, value: str | None) -> str | None:
        """So that writing out the default retrains nothing."""
        return None if value == "auto" else value

    @model_validator(mode="after")
    def _one_duration(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("Give `epochs` or `steps`, not both.")
        return self
