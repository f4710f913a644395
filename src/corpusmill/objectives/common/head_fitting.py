"""Fitting a classifier's last layer on frozen features, before all weights are tuned.

A random head sends noise into the encoder for hundreds of steps. This is a convex problem that
takes one forward pass and about a second, and tuning then starts from a working classifier.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from corpusmill.objectives.common.base import Example, answer_by_length, inputs_for
from corpusmill.objectives.common.projection import after_last_attention

_TOKENS_AT_ONCE = 2048
_ITERATIONS = 60


def skip_unread_positions(model: Any) -> None:
    """After the last attention, compute only the first position: BERT-like heads read no other."""
    if rest := after_last_attention(model):
        rest.register_forward_pre_hook(lambda _, given: tuple(x[:, :1] for x in given))


def remove_head_dropout(model: Any) -> None:
    """A fitted head reads small differences on top of large means, which dropout would drown."""
    body = set(model.base_model.modules())
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout) and module not in body:
            module.p = 0.0


def fit_last_layer(
    model: Any,
    tokenizer: Any,
    examples: Sequence[Example],
    summed_loss: Callable[[torch.Tensor], torch.Tensor],
    penalty: float,
) -> None:
    """`summed_loss` takes a row of logits for each example."""
    layer = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    if layer.out_features != model.config.num_labels:
        return
    features = _features(model, layer, tokenizer, examples)
    # Standardised, because a pooler's outputs differ between texts only in the second decimal.
    centre = features.mean(0) if layer.bias is not None else torch.zeros(features.shape[1])
    spread = (features - centre).square().mean(0).sqrt()
    # A saturated feature would get a huge weight, and its first change would swamp the rest.
    spread = spread.clamp(min=max(float(spread.mean()) / 2, 1e-4))
    features = (features - centre) / spread
    weight = torch.zeros(layer.weight.shape, requires_grad=True)
    bias = torch.zeros(layer.out_features, requires_grad=layer.bias is not None)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> torch.Tensor:
        solver.zero_grad()
        loss = summed_loss(features @ weight.T + bias) + penalty * weight.square().sum()
        (loss / len(features)).backward()
        return loss.detach() / len(features)

    solver.step(objective)
    with torch.no_grad():
        layer.weight.copy_(weight / spread)
        if layer.bias is not None:
            layer.bias.copy_(bias - (weight / spread) @ centre)


@torch.no_grad()
def _features(model: Any, layer: Any, tokenizer: Any, examples: Sequence[Example]) -> torch.Tensor:
    seen: list[torch.Tensor] = []

    def answer(some: list[Example]) -> list[torch.Tensor]:
        batch = inputs_for(model, some, tokenizer)
        model(**batch)
        features = seen.pop()
        if features.dim() == 3:  # A decoder scores every position, and takes the last.
            features = features[range(len(some)), batch["attention_mask"].sum(1) - 1]
        return list(features.float().cpu())

    # With the encoder's dropout, or the head would rely on differences that training drowns.
    model.train()
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return torch.stack(answer_by_length(examples, _TOKENS_AT_ONCE, answer))
