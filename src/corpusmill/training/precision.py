"""The dtypes of a training run: what it computes in, holds its base in, and exports."""

from typing import NamedTuple, Self

import torch

from corpusmill.models.devices import trains_in_bfloat16
from corpusmill.models.dtypes import StoredWeights
from corpusmill.training.spec import TrainingSpec

NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


class Precision(NamedTuple):
    """Weights that train are in float32, whatever these are."""

    compute: torch.dtype
    """Of matrix products. Losses are computed in float32."""
    base: torch.dtype
    """Of the base while it is in memory."""
    export: torch.dtype

    @classmethod
    def of(cls, spec: TrainingSpec, device: torch.device) -> Self:
        model, train = spec.recipe.model, spec.recipe.train
        assert model and train
        stored = StoredWeights.in_folder(spec.base) if spec.base else StoredWeights()
        frozen = stored if model.lora else StoredWeights()
        if train.precision:
            compute = torch.bfloat16 if train.precision == "bf16" else torch.float32
        else:
            compute = _automatic(frozen, device)
        # A 16-bit base takes the dtype of the products, or autocast would keep a copy of it.
        base = torch.float32 if frozen.dtype == torch.float32 else compute
        return cls(compute, base, stored.dtype)

    @property
    def rounds_base(self) -> bool:
        """Whether the base in memory has lost digits that the export must have."""
        return self.base not in (torch.float32, self.export)


def _automatic(frozen: StoredWeights, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if trains_in_bfloat16() else torch.float16
    return frozen.dtype_on(device)
