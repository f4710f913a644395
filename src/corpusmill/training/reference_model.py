"""The model that DPO starts from, loaded as training loads it, to compute its margins."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from corpusmill.config.training import Lora
from corpusmill.models.devices import choose_device
from corpusmill.models.dtypes import StoredWeights, float32_products
from corpusmill.models.pretrained import config_of
from corpusmill.models.types import Module
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.preference import Preference
from corpusmill.training.kernels import faster_layers
from corpusmill.training.losses import autocast
from corpusmill.training.precision import Precision
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.trainable_model import TrainableModel


class ReferenceModel:
    """It has training's tokenizer, new embeddings, quantisation and precision, and no dropout."""

    def __init__(self, spec: TrainingSpec, objective: Preference) -> None:
        model, train = spec.recipe.model, spec.recipe.train
        assert model and train and spec.base
        self._objective, self._device = objective, torch.device(choose_device())
        # Its weights are frozen, as under LoRA, so `model.lora` has no say in its margins.
        frozen = model.model_copy(update={"lora": Lora()})
        stored, config = StoredWeights.in_folder(spec.base), config_of(spec.base)
        self._precision = Precision.choose(frozen, train, stored, config, self._device)
        loaded = TrainableModel(spec, objective, self._device, self._precision)
        self._tokenizer = loaded.tokenizer
        self._model = cast(Module, loaded.assemble()).to(self._device).eval()

    @torch.no_grad()
    def margins(self, examples: Sequence[Example]) -> np.ndarray:
        with (
            float32_products(self._model),
            faster_layers(self._model, self._device),
            autocast(self._device, self._precision.compute),
        ):
            return self._objective.reference_margins(self._model, self._tokenizer, examples)
