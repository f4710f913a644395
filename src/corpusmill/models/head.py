"""Finding the output layer of a classifier or a tagger."""

import torch

from corpusmill.models import hf


def output_layer(model: hf.Model) -> tuple[str, torch.nn.Linear]:
    """The linear layer that gives the logits, and its name."""
    layers = [(n, each) for n, each in model.named_modules() if isinstance(each, torch.nn.Linear)]
    # XLM-R and CamemBERT declare their head before their body, so it is not the last layer of all.
    body = set(model.base_model.modules())
    in_head = [(name, layer) for name, layer in layers if layer not in body]
    return (in_head or layers)[-1]
