"""The recipe's `train` section, with what it leaves open decided, as Trainer's arguments."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from corpusmill.config.training import Train
from corpusmill.models.devices import trains_in_bfloat16
from corpusmill.training.batches import Batches
from corpusmill.training.ranks import Ranks
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.utils.errors import InputError, suggest

_ADAPTER_RATE = 2e-3
_NEW_MODEL_RATE = 1e-3
_LOSS_POINTS = 100
_VALID_POINTS = 5
_VALID_POINTS_TO_STOP_EARLY = 20


def training_arguments(
    train: Train,
    trainee: TrainableModel,
    batches: Batches,
    ranks: Ranks,
    *,
    seed: int,
    scratch: Path,
    validate: bool,
) -> TrainingArguments:
    epochs = train.epochs or trainee.objective.default_epochs(batches.steps_per_epoch)
    steps = train.steps or math.ceil(epochs * batches.steps_per_epoch)
    between_validations = math.ceil(steps / _VALID_POINTS)
    if train.early_stopping:
        often = math.ceil(steps / _VALID_POINTS_TO_STOP_EARLY)
        between_validations = min(often, batches.steps_per_epoch)
    ours: dict[str, Any] = {
        "output_dir": str(scratch),
        "seed": seed,
        "max_steps": steps,
        "learning_rate": train.learning_rate or _default_rate(trainee),
        "warmup_steps": int(train.warmup * steps),
        "weight_decay": train.weight_decay,
        "optim": "adamw_torch_fused",
        "use_cpu": ranks.device.type == "cpu",
        "bf16": trains_in_bfloat16() and not train.arguments.get("fp16"),
        "torch_compile": train.compile,
        "logging_steps": math.ceil(steps / _LOSS_POINTS),
        "logging_nan_inf_filter": False,
        "eval_strategy": "steps" if validate else "no",
        "eval_steps": between_validations,
        "save_strategy": "no",
        "ignore_data_skip": True,
        "disable_tqdm": True,
        "report_to": "none",
    }
    known = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    for name in train.arguments:
        if name not in known:
            raise InputError(f"train.arguments: There is no '{name}'. {suggest(name, known)}")
    try:
        arguments = TrainingArguments(**ours | train.arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"train.arguments: {error}") from error
    # With several GPUs in sight of one rank, Trainer would wrap the model in DataParallel.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _default_rate(trainee: TrainableModel) -> float:
    if trainee.settings.config:
        return _NEW_MODEL_RATE
    tuning = trainee.objective.default_learning_rate(trainee.last.model.config)
    return min(_ADAPTER_RATE, 10 * tuning) if trainee.settings.lora else tuning
