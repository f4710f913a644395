"""Fitting a new span head on frozen features, before all weights are tuned.

As with a classifier, a random head would send noisy gradients into the encoder.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from corpusmill.models import hf
from corpusmill.models.head import output_layer
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.linear_probe import layer_inputs, random_examples

# The features of every token are held in memory: 200 MB at BERT-base's width.
_MAX_TOKENS = 2**16
_L2_PENALTY = 30.0
_ITERATIONS = 40


def fit_span_head(model: hf.Model, tokenizer: hf.Tokenizer, examples: Sequence[Example]) -> None:
    _, layer = output_layer(model)
    if layer.out_features != 2:  # Such a model has separate layers for starts and ends.
        return
    examples = random_examples(examples, _MAX_TOKENS)

    def without_padding(features: torch.Tensor, example: Example) -> torch.Tensor:
        return features[: len(example["input_ids"])]

    by_example = layer_inputs(model, layer, tokenizer, examples, without_padding)
    lengths = torch.tensor([len(each) for each in by_example])
    is_real = torch.arange(int(lengths.max())) < lengths[:, None]
    targets = torch.tensor([example["target"] for example in examples])
    features = torch.cat(by_example)
    # The centre needs no bias to undo it, because a softmax over positions ignores a constant.
    scale = features.std(0).mean().clamp(min=1e-4)
    features.sub_(features.mean(0)).div_(scale)
    weight = torch.zeros(layer.in_features, 2, requires_grad=True)
    solver = torch.optim.LBFGS([weight], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        solver.zero_grad()
        logits = torch.full((*is_real.shape, 2), -torch.inf)
        logits[is_real] = features @ weight
        loss = functional.cross_entropy(logits, targets, reduction="sum")
        loss = (loss + _L2_PENALTY * weight.square().sum()) / len(targets)
        loss.backward()
        return loss

    with torch.autocast("cpu", enabled=False):
        solver.step(objective)
    with torch.no_grad():
        layer.weight.copy_(weight.T / scale)
