"""Fitting a model's last layer on frozen features, before all weights are tuned.

A random head sends noisy gradients into the encoder for hundreds of steps. Fitting it first is a
convex problem that takes one forward pass and about a second.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from corpusmill.models import hf
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import inputs_for, run_in_batches

# A CPU is fastest while the activations stay in its cache.
_BATCH_TOKENS_ON_A_CPU, _BATCH_TOKENS = 768, 8192
_L2_PENALTY = 10.0
_ITERATIONS = 60
# The loss keeps several copies of its logits, which for all rows and thousands of classes would
# take more memory than the model. Chunks are smaller still, because large ones fragment the heap.
_LOGITS_AT_ONCE, _LOGITS_IN_A_CHUNK = 2**22, 2**19


def random_examples(examples: Sequence[Example], max_tokens: int) -> list[Example]:
    """As many as have `max_tokens`, for a head whose features are held for every token."""
    shuffled = [examples[n] for n in np.random.default_rng(0).permutation(len(examples))]
    tokens = np.cumsum([len(example["input_ids"]) for example in shuffled])
    return shuffled[: max(1, int(np.searchsorted(tokens, max_tokens)))]


@torch.no_grad()
def layer_inputs(
    model: hf.Model,
    layer: torch.nn.Linear,
    tokenizer: hf.Tokenizer,
    examples: Sequence[Example],
    select: Callable[[torch.Tensor, Example], torch.Tensor],
) -> list[torch.Tensor]:
    """For each example, what `select` keeps of the padded features that reach `layer`."""
    seen: list[torch.Tensor] = []

    def run(group: list[Example]) -> list[torch.Tensor]:
        model(**inputs_for(model, group, tokenizer))
        both = zip(seen.pop().float().cpu(), group, strict=True)
        return [select(features, example).clone() for features, example in both]

    # Dropout stays on, so that the head is fitted to the features that it will see in training.
    model.train()
    tokens = _BATCH_TOKENS_ON_A_CPU if model.device.type == "cpu" else _BATCH_TOKENS
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return run_in_batches(examples, tokens, run)


def fit_layer(
    layer: torch.nn.Linear,
    features: torch.Tensor,
    labels: torch.Tensor,
    summed_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    only: Sequence[int] = (),
) -> None:
    """`summed_loss` takes rows of logits, and their labels.

    With `only`, a correction to just those outputs is fitted, and the rest of the layer stays.
    """
    # The features are standardised, because a pooler's outputs differ very little between texts.
    centre = features.mean(0) if layer.bias is not None else torch.zeros(features.shape[1])
    scale = (features - centre).square().mean(0).sqrt()
    # An almost constant feature would get a huge weight, which would blow up once it changes.
    scale = scale.clamp(min=max(float(scale.mean()) / 2, 1e-4))
    if only:
        with torch.no_grad():
            logits_before = layer(features.to(layer.weight)).float().cpu()
    features = (features - centre) / scale
    weight = torch.zeros(len(only) or layer.out_features, layer.in_features, requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=layer.bias is not None)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    size = len(features)
    if size * layer.out_features > _LOGITS_AT_ONCE:
        size = max(1, _LOGITS_IN_A_CHUNK // layer.out_features)

    def objective() -> torch.Tensor:
        solver.zero_grad()
        total = torch.zeros(())
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            logits = features[rows] @ weight.T + bias
            if only:
                logits = logits_before[rows].index_add(1, torch.tensor(only), logits)
            loss = summed_loss(logits, labels[rows])
            if start == 0:
                loss = loss + _L2_PENALTY * weight.square().sum()
            (loss / len(features)).backward()
            total += loss.detach()
        return total / len(features)

    with torch.autocast("cpu", enabled=False):
        solver.step(objective)
        offset = (weight / scale) @ centre
    with torch.no_grad():
        for parameter, fitted in ((layer.weight, weight / scale), (layer.bias, bias - offset)):
            if parameter is not None and only:
                parameter[list(only)] += fitted.to(parameter)
            elif parameter is not None:
                parameter.copy_(fitted)
