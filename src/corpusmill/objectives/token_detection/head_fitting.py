"""Fitting a new discriminator's last layer on frozen features, before all weights are tuned.

Its loss counts 50 times, so a random head would wreck what both models know before it learnt.
"""

from collections.abc import Iterable

import torch
from sklearn.linear_model import LogisticRegression

from corpusmill.models.head import output_layer
from corpusmill.models.types import Tensors
from corpusmill.objectives.token_detection.pair import DetectionPair

# The features of every token are held in memory: 100 MB at BERT-base's width.
_MAX_TOKENS = 2**15
_INVERSE_L2_PENALTY = 0.01


def fit_detection_head(pair: DetectionPair, batches: Iterable[Tensors]) -> None:
    _, layer = output_layer(pair.discriminator)
    features, replaced = _features(pair, layer, batches)
    if replaced.all() or not replaced.any():
        return
    centre, scale = features.mean(0), features.std(0).mean().clamp(min=1e-4)
    solver = LogisticRegression(C=_INVERSE_L2_PENALTY, max_iter=1000)
    solver.fit(features.sub_(centre).div_(scale).numpy(), replaced.numpy())
    weight = torch.tensor(solver.coef_).float() / scale
    with torch.no_grad():
        layer.weight.copy_(weight)
        if layer.bias is not None:
            layer.bias.fill_(float(solver.intercept_[0]) - float((weight * centre).sum()))


@torch.no_grad()
def _features(
    pair: DetectionPair, layer: torch.nn.Linear, batches: Iterable[Tensors]
) -> tuple[torch.Tensor, torch.Tensor]:
    """What the layer is given for each token, and whether the generator replaced that token."""
    seen: list[torch.Tensor] = []
    features, labels = [], []
    # Dropout stays on, so that the head is fitted to the features that it will see in training.
    pair.train()
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        for batch in batches:
            inputs = {name: values.to(layer.weight.device) for name, values in batch.items()}
            *_, replaced = pair(**inputs)
            is_real = inputs["attention_mask"].bool()
            features.append(seen.pop()[is_real].float().cpu())
            labels.append(replaced[is_real].cpu())
            if sum(map(len, labels)) >= _MAX_TOKENS:
                break
    return torch.cat(features), torch.cat(labels)
