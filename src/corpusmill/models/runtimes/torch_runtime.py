"""Running a torch module."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import DynamicCache, EncoderDecoderCache

from corpusmill.models import hf
from corpusmill.models.dtypes import float32_products
from corpusmill.models.generation_settings import GenerationSettings, outgrows_default_cache
from corpusmill.models.projection import logits_at
from corpusmill.models.runtimes import POSITIONS, Arrays, EncoderRuntime, Seq2SeqRuntime
from corpusmill.models.types import Module, Tensors


class TorchRuntime(EncoderRuntime, Seq2SeqRuntime):
    def __init__(self, model: hf.Model) -> None:
        self.model = model

    @property
    def config(self) -> Any:
        return self.model.config

    @contextmanager
    def inference_mode(self) -> Iterator[None]:
        with torch.inference_mode(), float32_products(self.model):
            yield

    def logits(self, inputs: Arrays, submodel: str = "") -> np.ndarray:
        return self._logits(inputs, submodel).cpu().numpy()

    def likelihoods(
        self, inputs: Arrays, targets: np.ndarray, submodel: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = self._logits(inputs, submodel)
        return nll_and_best(logits, torch.from_numpy(targets).to(logits.device))

    @property
    def generation_settings(self) -> GenerationSettings:
        return GenerationSettings.of(vars(self.model.generation_config))

    def generate(self, inputs: Arrays, options: Mapping[str, int]) -> list[list[int]]:
        arguments: dict[str, Any] = {**tensors_for(self.model, inputs), **options}
        if outgrows_default_cache(self.config):
            # A cache that is made without a config adds layers as they are needed.
            arguments["cache"] = EncoderDecoderCache(DynamicCache(), DynamicCache())
        generated = self.model.generate(**arguments, do_sample=False)  # type: ignore[operator]
        return list(generated.tolist())

    def _logits(self, inputs: Arrays, submodel: str) -> torch.Tensor:
        model = self.model.get_submodule(submodel)
        return encoder_logits(model, tensors_for(model, inputs)).detach()


def tensors_for(model: Module, arrays: Arrays) -> Tensors:
    """The arrays, on the model's device."""
    device = next(model.parameters()).device
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def nll_and_best(logits: torch.Tensor, targets: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """These are computed on the device, because the logits are as wide as the vocabulary."""
    nll = functional.cross_entropy(logits.detach().float(), targets, reduction="none")
    return nll.cpu().numpy(), logits.argmax(-1).cpu().numpy()


def encoder_logits(model: Module, inputs: Tensors) -> torch.Tensor:
    """What `EncoderRuntime.logits` computes. An ONNX graph is a trace of this function."""
    if POSITIONS in inputs:
        return logits_at(model, **inputs).float()
    output = model(**inputs)
    if isinstance(output, torch.Tensor):  # An embedding model's vectors.
        return output
    if "start_logits" in output:
        return torch.stack([output.start_logits, output.end_logits], dim=1).float()
    logits: torch.Tensor = output.logits
    return logits.float()
