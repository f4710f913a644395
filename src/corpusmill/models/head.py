"""Finding the output layer of a classifier or a tagger."""

import torch

from corpusmill.models import hf


def output_layer(model: hf.Model) -> tuple[str, torch.nn.Linear]:
    """The linear layer that gives the logits, and its name."""
    # XLM-R and CamemBERT declare their head before their body, so it is not the last layer of all.
    body = set(model.base_model.modules()) if model.base_model is not model else set()
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module not in body
    ][-1]
