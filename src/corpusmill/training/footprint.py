"""Estimating the bytes that training and scoring take, from a model's config alone."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from corpusmill.config.training import Model, Train
from corpusmill.models.dtypes import StoredWeights

_FLOAT32 = 4
_QUANTIZED = 0.53  # Four bits, and the scales of their blocks.
# Bytes of optimiser state for each weight. AdamW has 8.
_OPTIMIZER_STATE = {
    "adafactor": 0,
    "sgd": 0,
    "adamw_8bit": 2,
    "adamw_bnb_8bit": 2,
    "paged_adamw_8bit": 2,
}
# The logits, their log-softmax, and the gradients of both.
_BYTES_PER_LOGIT = 4 * _FLOAT32
# Measured. The training process keeps freed blocks, which later tensors do not always fit.
_CPU_FRAGMENTATION = 1.5


class UnknownModelError(Exception):
    """The model cannot be built from its config alone."""


class ModelShape(NamedTuple):
    stored: StoredWeights
    largest: int
    """The number of weights in the largest matrix."""
    linear: list[tuple[str, int, int]]
    """The name, inputs and outputs of each linear layer in the transformer's blocks."""
    config: Any
    """The config of its text model."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], auto_class: Any) -> Self:
        """Builds the model on the meta device, where tensors have shapes but take no memory."""
        kind = settings.get("model_type")
        try:
            config = transformers.AutoConfig.for_model(**settings)
            named = config.dtype or config.get_text_config().dtype
            with torch.device("meta"):
                model = auto_class.from_config(config, trust_remote_code=False)
        except (ValueError, TypeError) as error:
            raise UnknownModelError(
                f"Training is not estimated: transformers cannot build a {kind} "
                "model for this task by itself. Unless it has its own code, check `model`."
            ) from error
        linear = []
        for name, layer in model.named_modules():
            if any(part.isdecimal() for part in name.split(".")):
                if isinstance(layer, torch.nn.Linear):
                    linear.append((name, layer.in_features, layer.out_features))
                elif isinstance(layer, Conv1D):
                    linear.append((name, layer.nx, layer.nf))
        dtype = named if isinstance(named, torch.dtype) else torch.float32
        sizes = [weight.numel() for weight in model.parameters()]
        return cls(StoredWeights(dtype, sum(sizes)), max(sizes), linear, config.get_text_config())

    @property
    def file_bytes(self) -> int:
        return self.stored.size * self.stored.dtype.itemsize

    def frozen_bytes(self, device: torch.device) -> int:
        return self.stored.size * self.stored.dtype_on(device).itemsize


class BatchShape(NamedTuple):
    tokens: float
    row_length: float
    logits: float
    """How many are held at once."""


class Footprint(NamedTuple):
    """In bytes, on one device."""

    weights: float
    """With their gradients and optimiser state."""
    batch: float
    checkpoint: float


def training_footprint(
    shape: ModelShape, model: Model, train: Train, batch: BatchShape, device: torch.device
) -> Footprint:
    frozen_width, width = _widths(shape, model, train, device)
    inputs = sum(size for _, size, _ in shape.linear)
    outputs = sum(size for _, _, size in shape.linear)
    # What the backward pass needs of attention, norms and activations grows with the outputs.
    per_token = 1.5 * outputs * width
    frozen = 0.0
    if model.lora:
        suffixes = tuple(f".{name}" for name in model.lora.modules or ())
        adapted = [layer for layer in shape.linear if layer[0].endswith(suffixes or "")]
        trained = model.lora.rank * sum(ins + outs for _, ins, outs in adapted)
        quantized = sum(ins * outs for _, ins, outs in shape.linear) if model.quantize else 0
        frozen = (shape.stored.size - quantized) * frozen_width + quantized * _QUANTIZED
        # Each adapter keeps its own copy of the input, and a dropout mask.
        mask = (1 if device.type == "cuda" else _FLOAT32) if model.lora.dropout else 0
        per_token += sum(ins for _, ins, _ in adapted) * (width + mask)
    else:
        trained = shape.stored.size
        per_token += 0.6 * inputs * width
    if width < _FLOAT32 and (frozen_width == _FLOAT32 and not model.quantize):
        frozen += shape.stored.size * width  # Autocast's copy of the float32 weights.
    layers = getattr(shape.config, "num_hidden_layers", 1)
    if device.type != "cuda" and _has_attention_dropout(shape.config):
        # With dropout a CPU keeps the attention matrix, its mask and their product.
        per_token += 3 * _FLOAT32 * layers * shape.config.num_attention_heads * batch.row_length
    if train.gradient_checkpointing:
        per_token = per_token / layers + layers * shape.config.hidden_size * _FLOAT32
    state = _OPTIMIZER_STATE.get(train.arguments.optim or "", 8)
    saved = trained * (_FLOAT32 + state + (_FLOAT32 if train.early_stopping else 0))
    in_use = batch.tokens * per_token + _temporary(shape, batch, width, device)
    return Footprint(
        weights=frozen + trained * (2 * _FLOAT32 + state),
        batch=in_use * (_CPU_FRAGMENTATION if device.type == "cpu" else 1),
        checkpoint=saved,
    )


def scoring_bytes(shape: ModelShape, batch: BatchShape, device: torch.device) -> float:
    width = shape.stored.dtype_on(device).itemsize
    layers = getattr(shape.config, "num_hidden_layers", 1)
    one_layer = math.ceil(sum(size for _, _, size in shape.linear) / layers) * _FLOAT32
    temporary = _temporary(shape, batch, width, device)
    return shape.frozen_bytes(device) + batch.tokens * one_layer + temporary


def _widths(shape: ModelShape, model: Model, train: Train, device: torch.device) -> tuple[int, int]:
    """The bytes of a number in the base, and in the activations. This follows `Precision`."""
    frozen = shape.stored if model.lora else StoredWeights()
    if train.precision:
        width = _FLOAT32 if train.precision == "fp32" else 2
    else:
        width = 2 if device.type == "cuda" else frozen.dtype_on(device).itemsize
    return (_FLOAT32 if frozen.dtype == torch.float32 else width), width


def _temporary(shape: ModelShape, batch: BatchShape, width: int, device: torch.device) -> float:
    # A CPU converts each 16-bit matrix to float32 for its product.
    converted = shape.largest * _FLOAT32 if width < _FLOAT32 and device.type == "cpu" else 0
    return batch.logits * _BYTES_PER_LOGIT + converted


def _has_attention_dropout(config: Any) -> bool:
    names = ("attention_probs_dropout_prob", "attention_dropout", "attn_pdrop", "dropout_rate")
    return any(getattr(config, name, 0) for name in names)
