"""The optimiser and the learning-rate schedule that a recipe's `train` section asks for."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
import transformers
from transformers.trainer_pt_utils import get_parameter_names

from corpusmill.config.training import Arguments, Train
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.training.weights import trainable
from corpusmill.utils.errors import InputError

_MAX_ADAPTER_RATE = 2e-3
_MAX_RAISED_RATE = 1e-3
_NEW_MODEL_RATE = 1e-3
_LOSS_POINTS = 100
_VALIDATIONS = 5
_VALIDATIONS_TO_STOP_EARLY = 20
# Patterns for the names of biases and normalisation weights, which get no weight decay.
_NO_DECAY = ["bias", "layernorm", "rmsnorm", r"(?:^|\.)norm(?:$|\.)", r"_norm(?:$|\.)"]


@dataclass(frozen=True)
class Schedule:
    """The length and peak rate of a run, and the steps between its reports."""

    steps: int
    learning_rate: float
    log_every: int
    validate_every: int

    @classmethod
    def of(cls, train: Train, model: TrainableModel, steps_per_epoch: int) -> Self:
        """Fill in what the recipe leaves open from the task, the model and the data's size."""
        epochs = train.epochs or model.objective.default_epochs(steps_per_epoch)
        steps = train.steps or math.ceil(epochs * steps_per_epoch)
        validate_every = math.ceil(steps / _VALIDATIONS)
        if train.early_stopping:
            validate_every = min(math.ceil(steps / _VALIDATIONS_TO_STOP_EARLY), steps_per_epoch)
        rate = train.learning_rate or _default_rate(model, steps)
        return cls(steps, rate, math.ceil(steps / _LOSS_POINTS), validate_every)


def _default_rate(model: TrainableModel, steps: int) -> float:
    if model.settings.config:
        return _NEW_MODEL_RATE
    rate = model.objective.default_learning_rate(model.last.model.config)
    raised = rate * model.objective.defaults.rate_factor(steps)
    rate = max(rate, min(raised, _MAX_RAISED_RATE))
    return min(_MAX_ADAPTER_RATE, 10 * rate) if model.settings.lora else rate


def create_optimizer(model: torch.nn.Module, train: Train, rate: float) -> torch.optim.Optimizer:
    decayed = set(get_parameter_names(model, [torch.nn.LayerNorm], _NO_DECAY))
    named = trainable(model).items()
    # A checkpoint identifies parameters by position, so this order is part of its format.
    groups: list[dict[str, Any]] = [
        {"params": [p for name, p in named if name in decayed], "weight_decay": train.weight_decay},
        {"params": [p for name, p in named if name not in decayed], "weight_decay": 0.0},
    ]
    adam = {"lr": rate, **_adam_options(train.arguments)}
    match name := train.arguments.optim:
        case None | "adamw_torch_fused":
            return torch.optim.AdamW(groups, fused=True, **adam)
        case "adamw_torch":
            return torch.optim.AdamW(groups, **adam)
        case "adafactor":
            return transformers.Adafactor(groups, rate, scale_parameter=False, relative_step=False)
        case "sgd":
            return torch.optim.SGD(groups, rate)
        case _:
            return _bitsandbytes_adamw(name, model, groups, adam)


def _adam_options(arguments: Arguments) -> dict[str, Any]:
    beta1 = 0.9 if arguments.adam_beta1 is None else arguments.adam_beta1
    beta2 = 0.999 if arguments.adam_beta2 is None else arguments.adam_beta2
    return {"betas": (beta1, beta2), "eps": arguments.adam_epsilon or 1e-8}


def _bitsandbytes_adamw(
    name: str, model: torch.nn.Module, groups: list[dict[str, Any]], adam: dict[str, Any]
) -> torch.optim.Optimizer:
    import bitsandbytes

    optim: Any = bitsandbytes.optim
    # Embeddings train unstably with 8-bit optimiser state.
    manager = optim.GlobalOptimManager.get_instance()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Embedding):
            manager.register_module_override(layer, "weight", {"optim_bits": 32})
    optimizer: torch.optim.Optimizer = optim.AdamW(
        groups, optim_bits=8 if "8bit" in name else 32, is_paged="paged" in name, **adam
    )
    return optimizer


def create_scheduler(optimizer: torch.optim.Optimizer, train: Train, steps: int) -> Any:
    try:
        return transformers.get_scheduler(
            train.arguments.lr_scheduler_type or "linear",
            optimizer,
            num_warmup_steps=int(train.warmup * steps),
            num_training_steps=steps,
            scheduler_specific_kwargs=train.arguments.lr_scheduler_kwargs,
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"train.arguments.lr_scheduler_kwargs: {error}") from error
