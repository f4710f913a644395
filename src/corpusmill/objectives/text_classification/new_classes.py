"""Fitting the outputs of new classes on frozen features, while the head's other outputs stay."""

from collections.abc import Callable, Sequence

import torch

from corpusmill.models import hf
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.text_classification.head_fitting import _features as head_features

_L2_PENALTY = 10.0
_ITERATIONS = 60


def fit_outputs(
    model: hf.Model,
    tokenizer: hf.Tokenizer,
    examples: Sequence[Example],
    summed_loss: Callable[..., torch.Tensor],
    outputs: list[int],
) -> None:
    """A fitted head's weights are large, so the optimiser's small steps would never get there."""
    layer = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    features = head_features(model, layer, tokenizer, examples)
    labels = torch.tensor([example["label"] for example in examples])
    centre = features.mean(0) if layer.bias is not None else torch.zeros(features.shape[1])
    scale = (features - centre).square().mean(0).sqrt()
    scale = scale.clamp(min=max(float(scale.mean()) / 2, 1e-4))
    standardised = (features - centre) / scale
    weight = torch.zeros(len(outputs), features.shape[1], requires_grad=True)
    bias = torch.zeros(len(outputs), requires_grad=layer.bias is not None)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> torch.Tensor:
        solver.zero_grad()
        logits = before.index_add(1, torch.tensor(outputs), standardised @ weight.T + bias)
        loss = summed_loss(logits, labels=labels) + _L2_PENALTY * weight.square().sum()
        (loss / len(features)).backward()
        return loss.detach() / len(features)

    with torch.autocast("cpu", enabled=False):
        before = features @ layer.weight.detach().float().cpu().T
        if layer.bias is not None:
            before += layer.bias.detach().float().cpu()
        solver.step(objective)
        offset = (weight / scale) @ centre
    with torch.no_grad():
        layer.weight[outputs] += (weight / scale).to(layer.weight)
        if layer.bias is not None:
            layer.bias[outputs] += (bias - offset).to(layer.bias)
