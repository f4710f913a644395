"""The model that a recipe trains: one or more transformers models, with their LoRA adapters."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, cast

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from corpusmill.config.training import Lora, Quantize
from corpusmill.models import hf, own_code
from corpusmill.models.blocks import is_in_a_block
from corpusmill.models.dtypes import loading_options
from corpusmill.models.loading import Loaded, lora_token_options, starting_model
from corpusmill.models.memory import free_unused_memory
from corpusmill.models.pretrained import load_tokenizer, model_type_of, submodel_folder
from corpusmill.models.types import ModelSpec
from corpusmill.objectives.common.base import Objective
from corpusmill.tokenizer.limits import Lengths
from corpusmill.training.precision import Precision
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.warm_head import HeadChange
from corpusmill.training.weights import trainable
from corpusmill.utils.errors import InputError


class TrainableModel:
    """Equal specs give equal initial weights, so a checkpoint need not hold frozen tensors."""

    def __init__(
        self, spec: TrainingSpec, objective: Objective, device: torch.device, precision: Precision
    ) -> None:
        assert spec.recipe.model is not None
        self.settings = settings = spec.recipe.model
        self.objective = objective
        transformers.set_seed(spec.recipe.seed)
        self.tokenizer = load_tokenizer(spec.tokenizer)
        self.model_specs = objective.model_specs(model_type_of(spec.base, settings.config))
        self.lengths = Lengths.load(spec.tokenizer)
        self.max_length = self.lengths.max_length
        self._loaded: dict[str, Loaded] = {}
        for name, model_spec in self.model_specs.items():
            base = submodel_folder(spec.base, name) if spec.base else None
            options = dict(model_spec.options)
            if base:
                options |= loading_options(precision.base, device)
            if base and settings.quantize:
                options |= _quantization_options(
                    settings.quantize, model_spec, base, device, precision.compute
                )
            self._loaded[name] = starting_model(
                model_spec.auto_class,
                spec.tokenizer,
                base=base,
                config=None if base else (settings.config or {}) | self.lengths.config,
                **options,
            )
            if settings.quantize:
                _disable_cpu_repacking(self._loaded[name].model)
        self.parts = {name: each.model for name, each in self._loaded.items()}
        self.head_change = None
        if spec.champion and spec.base:
            self.head_change = HeadChange(spec.base, objective)
            self.head_change.apply(self.last.model)

    @property
    def last(self) -> Loaded:
        return list(self._loaded.values())[-1]

    def add_adapters(self) -> None:
        if lora := self.settings.lora:
            for name, loaded in self._loaded.items():
                self.parts[name] = _with_adapters(loaded, self.model_specs[name], lora)
                # A new head has the base's dtype, in which small updates would be lost.
                for parameter in trainable(self.parts[name]).values():
                    parameter.data = parameter.data.float()

    def release(self) -> None:
        """Free the weights' memory. The tokenizer and the settings stay."""
        self.parts.clear()
        self._loaded.clear()
        free_unused_memory()

    def assemble(self) -> hf.Model:
        return self.objective.assemble(self.parts, self.tokenizer)

    @property
    def supports_gradient_checkpointing(self) -> bool:
        return all(each.model.supports_gradient_checkpointing for each in self._loaded.values())

    def enable_gradient_checkpointing(self) -> None:
        for loaded in self._loaded.values():
            try:
                loaded.model.activation_checkpointing_enable({"use_reentrant": False})
            except ValueError as error:
                raise InputError(f"train.gradient_checkpointing: {error} Remove it.") from error

    @classmethod
    def dequantized(cls, spec: TrainingSpec, objective: Objective, dtype: torch.dtype) -> Self:
        """The model to export, all in `dtype`. It is on the CPU, as it may not fit a GPU."""
        model = cls(spec, objective, torch.device("cpu"), Precision(dtype, dtype, dtype))
        if model.settings.quantize:
            for loaded in model._loaded.values():
                _dequantize(loaded.model, dtype)
        return model


def _disable_cpu_repacking(model: Any) -> None:
    """With AVX-512 BF16, bitsandbytes would irreversibly repack the weights at first validation."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False


def _dequantize(model: hf.Model, dtype: torch.dtype) -> None:
    layers = dict(model.named_modules())
    model.dequantize(dtype=dtype)
    for name, layer in layers.items():
        # GPT-2's Conv1D layers come back as Linear, whose weights would be saved transposed.
        if getattr(layer, "source_cls", None) is Conv1D:
            linear = cast(torch.nn.Linear, model.get_submodule(name))
            with torch.device("meta"):
                conv = Conv1D(linear.out_features, linear.in_features)
            conv.weight = torch.nn.Parameter(linear.weight.data.T.contiguous())
            conv.bias = linear.bias
            model.set_submodule(name, conv)


def _quantization_options(
    settings: Quantize,
    model_spec: ModelSpec,
    base: Path,
    device: torch.device,
    compute: torch.dtype,
) -> dict[str, Any]:
    with torch.device("meta"):
        config = own_code.from_pretrained(transformers.AutoConfig, base)
        skeleton = own_code.from_config(model_spec.auto_class, config)
    # Heads may be new, or tied to the embeddings, and so must stay in floats.
    heads = [
        name
        for name, module in skeleton.named_modules()
        if isinstance(module, torch.nn.Linear) and ("pooler" in name or not is_in_a_block(name))
    ]
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=settings.type,
        bnb_4bit_use_double_quant=settings.double,
        # On a CPU, bfloat16 is twelve times slower.
        bnb_4bit_compute_dtype=compute if device.type == "cuda" else torch.float32,
        llm_int8_skip_modules=heads,
    )
    return {"quantization_config": quantization, "device_map": {"": device}}


def _with_adapters(loaded: Loaded, model_spec: ModelSpec, lora: Lora) -> hf.Model:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type=model_spec.peft_task,
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=lora.modules or "all-linear",
        # Layers that the base lacks start at random, so they train in full.
        modules_to_save=_new_layers(loaded.new_weights, loaded.model) or None,
        **lora_token_options(loaded.model, loaded.new_ids),
    )
    try:
        return cast(hf.Model, get_peft_model(loaded.model, config))
    except ValueError as error:
        raise InputError(
            "model.lora.modules: These name no layer that LoRA can adapt. Use the last part of a "
            "layer's name, such as q or query, or leave the key out for all linear layers."
        ) from error


def _new_layers(weights: Iterable[str], model: hf.Model) -> list[str]:
    layers = {name.removesuffix(".weight") for name in weights if name.endswith(".weight")}
    vocabulary = model.get_input_embeddings(), model.get_output_embeddings()
    return sorted(name for name in layers if model.get_submodule(name) not in vocabulary)
