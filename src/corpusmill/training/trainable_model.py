"""The model that a recipe trains: its parts, with their adapters, as one module."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from corpusmill.config.training import Lora, Quantize
from corpusmill.models.devices import trains_in_bfloat16
from corpusmill.models.loading import Loaded, load_model, lora_token_options, model_type_of
from corpusmill.objectives.common.base import ModelSpec, Objective
from corpusmill.tokenizer.limits import Lengths
from corpusmill.training.spec import TrainingSpec
from corpusmill.utils.errors import InputError


class TrainableModel:
    """Equal specs give equal weights, so a frozen tensor never needs to be saved."""

    def __init__(self, spec: TrainingSpec, objective: Objective, device: torch.device) -> None:
        assert spec.recipe.model is not None
        self.settings = settings = spec.recipe.model
        self.objective = objective
        transformers.set_seed(spec.recipe.seed)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(spec.tokenizer)
        self.kinds = objective.model_specs(model_type_of(spec.base, settings.config))
        self.lengths = Lengths.load(spec.tokenizer)
        self.max_length = self.lengths.max_length
        self._loaded: dict[str, Loaded] = {}
        for name, kind in self.kinds.items():
            # A base that was exported with the same parts has each in its own folder.
            base = spec.base / name if spec.base and (spec.base / name).is_dir() else spec.base
            options = dict(kind.options)
            if base and settings.quantize:
                options |= _in_four_bits(settings.quantize, kind, base, device)
            self._loaded[name] = load_model(
                getattr(transformers, kind.auto_class),
                spec.tokenizer,
                base=base,
                config=settings.config and settings.config | self.lengths.config,
                **options,
            )
            if settings.quantize:
                _keep_trainable_layout(self._loaded[name].model)
        self.parts: dict[str, Any] = {name: each.model for name, each in self._loaded.items()}
        self.last = list(self._loaded.values())[-1]

    def add_adapters(self) -> None:
        if lora := self.settings.lora:
            for name, loaded in self._loaded.items():
                self.parts[name] = _with_adapters(loaded, self.kinds[name], lora)

    def assemble(self) -> Any:
        return self.objective.assemble(self.parts, self.tokenizer)

    def recompute_activations(self) -> None:
        for loaded in self._loaded.values():
            try:
                loaded.model.activation_checkpointing_enable({"use_reentrant": False})
            except ValueError as error:
                raise InputError(f"train.gradient_checkpointing: {error} Remove it.") from error

    @classmethod
    def in_plain_floats(cls, spec: TrainingSpec, objective: Objective) -> Self:
        """With the values that 4 bits stand for. On the CPU, as they may not fit the device."""
        trainee = cls(spec, objective, torch.device("cpu"))
        for loaded in trainee._loaded.values() if trainee.settings.quantize else ():
            layers = dict(loaded.model.named_modules())
            loaded.model.dequantize(dtype=torch.float32)
            for name, layer in layers.items():
                if getattr(layer, "source_cls", None) is Conv1D:
                    loaded.model.set_submodule(name, _as_conv1d(loaded.model.get_submodule(name)))
        return trainee


def _keep_trainable_layout(model: Any) -> None:
    """On a CPU with AVX-512 BF16, bitsandbytes would repack its weights for inference at the first
    validation, and for good."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False


def _as_conv1d(linear: torch.nn.Linear) -> torch.nn.Module:
    """GPT-2's layers come back as Linear, whose weights would be saved transposed."""
    with torch.device("meta"):
        layer = Conv1D(linear.out_features, linear.in_features)
    layer.weight, layer.bias = torch.nn.Parameter(linear.weight.data.T.contiguous()), linear.bias
    return layer


def _in_four_bits(
    settings: Quantize, kind: ModelSpec, base: Path, device: torch.device
) -> dict[str, Any]:
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(base)
        shape = getattr(transformers, kind.auto_class).from_config(config)
    # Heads may be new, or tied to the embeddings, and so must stay in floats.
    heads = [
        name
        for name, module in shape.named_modules()
        if isinstance(module, torch.nn.Linear)
        and ("pooler" in name or not any(part.isdecimal() for part in name.split(".")))
    ]
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=settings.type,
        bnb_4bit_use_double_quant=settings.double,
        # On a CPU, bfloat16 is twelve times slower.
        bnb_4bit_compute_dtype=torch.bfloat16 if trains_in_bfloat16() else torch.float32,
        llm_int8_skip_modules=heads,
    )
    return {"quantization_config": quantization, "device_map": {"": device}}


def _with_adapters(loaded: Loaded, kind: ModelSpec, lora: Lora) -> Any:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type=kind.peft_task,
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=lora.modules or "all-linear",
        # Layers that the base lacks start at random, so they train in full.
        modules_to_save=_layers_of(loaded.new_weights, loaded.model) or None,
        **lora_token_options(loaded.model, loaded.new_ids),
    )
    try:
        return get_peft_model(loaded.model, config)
    except ValueError as error:
        raise InputError(
            "model.lora.modules: These name no layer that LoRA can adapt. Use the last part of a "
            "layer's name, such as q or query, or leave the key out for all linear layers."
        ) from error


def _layers_of(weights: Iterable[str], model: Any) -> list[str]:
    layers = {name.removesuffix(".weight") for name in weights if name.endswith(".weight")}
    vocabulary = model.get_input_embeddings(), model.get_output_embeddings()
    return sorted(name for name in layers if model.get_submodule(name) not in vocabulary)
