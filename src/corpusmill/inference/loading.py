"""Loading an export with the runtime that its folder is for."""

from pathlib import Path
from typing import Any, cast

from corpusmill.models import converted, hf, pretrained
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.models.generation_settings import settings_of
from corpusmill.models.layout import is_export
from corpusmill.models.quiet import without_loading_reports
from corpusmill.models.runtimes import Runtime
from corpusmill.models.types import ModelBundle, ModelSpec, Module
from corpusmill.objectives import Objective
from corpusmill.tokenizer.encoding import length_limit


def load_export(folder: Path, objective: Objective, max_length: int | None) -> ModelBundle:
    if runtime_of(folder) == TORCH:
        return _load_torch(folder, objective, max_length, untuned=False)
    tokenizer = converted.load_tokenizer(folder)
    runtime = _converted_runtime(folder, objective, tokenizer)
    return ModelBundle(runtime, tokenizer, None, tokenizer.model_max_length)


def load_untuned(base: Path, objective: Objective, max_length: int | None) -> ModelBundle:
    """A base model, set up for the objective's task."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # It may lack a head, which then starts at random.
        return _load_torch(base, objective, max_length, untuned=True)


def _converted_runtime(folder: Path, objective: Objective, tokenizer: hf.Tokenizer) -> Runtime:
    if runtime_of(folder) == "ctranslate2":
        from corpusmill.models.runtimes.ctranslate2_runtime import CTranslate2Runtime

        return CTranslate2Runtime(folder)
    from corpusmill.models.runtimes.onnx_runtime import OnnxRuntime

    submodels = objective.model_specs(converted.load_config(folder).model_type)
    return OnnxRuntime(folder, submodels, tokenizer)


def _load_torch(
    folder: Path, objective: Objective, max_length: int | None, *, untuned: bool
) -> ModelBundle:
    from corpusmill.models.devices import choose_device
    from corpusmill.models.runtimes.torch_runtime import TorchRuntime

    with without_loading_reports():
        tokenizer = pretrained.load_tokenizer(folder)
        models = {
            name: _load_module(pretrained.submodel_folder(folder, name), spec, tokenizer, untuned)
            for name, spec in objective.model_specs(pretrained.model_type_of(folder)).items()
        }
    model_config = list(models.values())[-1].config
    if untuned and not is_export(folder):
        # The base gets as much of each row as the model that it is compared with.
        default = objective.default_max_length(tokenizer, model_config)
        tokenizer.model_max_length = max_length or default
    max_length = length_limit(tokenizer, model_config, max_length)
    model = objective.assemble(models, tokenizer)
    cast(Module, model).to(choose_device()).eval()
    return ModelBundle(TorchRuntime(model), tokenizer, None, max_length)


def _load_module(folder: Path, spec: ModelSpec, tokenizer: hf.Tokenizer, untuned: bool) -> hf.Model:
    import torch
    from transformers import GenerationConfig

    from corpusmill.models.devices import choose_device
    from corpusmill.models.dtypes import frozen_options

    # An export's settings are filtered too, because the first release kept its base's.
    options: dict[str, Any] = {"generation_config": GenerationConfig(**settings_of(folder))}
    options |= frozen_options(folder, torch.device(choose_device()))
    if untuned:
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        options |= spec.options
        options |= {"ignore_mismatched_sizes": True}
    model, _ = pretrained.load_pretrained(folder, spec.auto_class, **options)
    if untuned:
        for config in (model.config, model.config.get_text_config()):
            config.pad_token_id = tokenizer.pad_token_id
    return model
