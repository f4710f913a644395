"""Carrying a champion's classification head over to the classes of today's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import hf
from corpusmill.models.head import output_layer
from corpusmill.objectives import Objective
from corpusmill.training.row_identity import label_scheme


class HeadChange:
    """Matches classes by name, through `labels.map`. It is empty for a task without classes."""

    def __init__(self, champion: Path, objective: Objective) -> None:
        self._champion = champion
        self._sources: list[list[int]] = []
        """For each of our classes, the champion's outputs that become it."""
        self.to_fit: list[int] = []
        """Our classes that the champion never learnt, or that merge several of its own."""
        if not (scheme := label_scheme(objective)):
            return
        ours, theirs = objective.task_config, ExportConfig.read(champion).task_config
        learnt = set(theirs.get("trained_classes") or theirs["classes"])
        sources: dict[str | None, list[int]] = {}
        for number, name in enumerate(theirs["classes"]):
            sources.setdefault(scheme.rename(name), []).append(number)
        for number, name in enumerate(ours["classes"]):
            self._sources.append(sources.get(name, []))
            is_learnt = [theirs["classes"][each] in learnt for each in self._sources[-1]]
            if is_learnt != [True] and name in ours["trained_classes"]:
                self.to_fit.append(number)

    @torch.no_grad()
    def apply(self, model: hf.Model) -> None:
        """A merged class starts as the mean of its parts, and a new one as the mean of all."""
        if not self._sources:
            return
        layer_name, layer = output_layer(model)
        for name, parameter in layer.named_parameters(prefix=layer_name):
            old = self._stored(name).float()
            rows = [(old[numbers] if numbers else old).mean(0) for numbers in self._sources]
            parameter.copy_(torch.stack(rows))

    def _stored(self, name: str) -> torch.Tensor:
        # From the files, because transformers does not load a tensor whose shape has changed.
        for path in sorted(self._champion.glob("model*.safetensors")):
            with safe_open(path, "pt") as file:
                names = file.keys()
                if name in names:
                    return torch.as_tensor(file.get_tensor(name))
        raise KeyError(f"The weights in {self._champion} lack {name}.")


def prior_offsets(in_mix: np.ndarray, in_data: np.ndarray, *, multi_label: bool) -> torch.Tensor:
    """The log of each class's excess in the mix, given the fractions of rows that have it.

    A new class fills far more of the mix than of the data. Added to the logits in training, this
    term explains that excess, so the weights do not learn it and the class does not take over its
    neighbours' rows. This is logit adjustment (Menon et al., 2021).
    """
    fractions = torch.tensor(np.stack([in_mix, in_data])).float().clamp(1e-9, 1 - 1e-6)
    logs = fractions.logit() if multi_label else fractions.log()
    return torch.where(torch.tensor(in_mix > 0), logs[0] - logs[1], 0)


@contextmanager
def offset_in_training(model: torch.nn.Module, offsets: torch.Tensor) -> Iterator[None]:
    def add(module: torch.nn.Module, _: Any, output: Any) -> None:
        if module.training:
            output.logits = output.logits + offsets.to(output.logits.device)

    with model.register_forward_hook(add):
        yield
