"""Fitting a classifier's last layer on frozen features, before all weights are tuned.

A random head sends noisy gradients into the encoder for hundreds of steps. Fitting it first is a
convex problem that takes one forward pass and about a second.
"""

from collections.abc import Callable, Sequence

import torch

from corpusmill.models import hf
from corpusmill.models.blocks import is_in_a_block
from corpusmill.models.head import output_layer
from corpusmill.models.projection import after_last_attention
from corpusmill.models.types import Module
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import inputs_for, run_in_batches

# A CPU is fastest while the activations stay in its cache.
_BATCH_TOKENS_ON_A_CPU, _BATCH_TOKENS = 768, 8192
_L2_PENALTY = 10.0
_ITERATIONS = 60
# The loss keeps several copies of its logits, which for all rows and thousands of classes would
# take more memory than the model. Chunks are smaller still, because large ones fragment the heap.
_LOGITS_AT_ONCE, _LOGITS_IN_A_CHUNK = 2**22, 2**19


def skip_unread_positions(model: hf.Model) -> None:
    """After the last attention, compute only the first position: BERT-like heads read no other."""
    if rest := after_last_attention(model):
        rest.register_forward_pre_hook(lambda _, given: tuple(x[:, :1] for x in given))


def remove_head_dropout(model: hf.Model) -> None:
    """A fitted head relies on small differences between large values, which dropout would hide."""
    body = set(model.base_model.modules())
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout) and module not in body:
            module.p = 0.0


class _UnroundedLinear(torch.nn.Linear):
    """Computes in the dtype of its weights, even under autocast."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))


def exempt_head_from_autocast(model: hf.Model) -> None:
    """16 bits would round those small differences away. The pooler counts as part of the head."""
    for name, module in model.named_modules():
        if type(module) is torch.nn.Linear and not is_in_a_block(name):
            # Unlike a replaced `forward`, a class survives peft's copying of the head.
            module.__class__ = _UnroundedLinear


def fit_last_layer(
    model: hf.Model,
    tokenizer: hf.Tokenizer,
    examples: Sequence[Example],
    summed_loss: Callable[..., torch.Tensor],
    only: Sequence[int] = (),
) -> None:
    """`summed_loss` takes rows of logits, and their `labels`.

    With `only`, a correction to just those outputs is fitted, and the rest of the layer stays.
    """
    _, layer = output_layer(model)
    if layer.out_features != model.config.num_labels:
        return
    features = _features(model, layer, tokenizer, examples)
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
    labels = torch.tensor([example["label"] for example in examples])

    def objective() -> torch.Tensor:
        solver.zero_grad()
        total = torch.zeros(())
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            logits = features[rows] @ weight.T + bias
            if only:
                logits = logits_before[rows].index_add(1, torch.tensor(only), logits)
            loss = summed_loss(logits, labels=labels[rows])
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


@torch.no_grad()
def _features(
    model: hf.Model, layer: Module, tokenizer: hf.Tokenizer, examples: Sequence[Example]
) -> torch.Tensor:
    seen: list[torch.Tensor] = []

    def run(group: list[Example]) -> list[torch.Tensor]:
        batch = inputs_for(model, group, tokenizer)
        model(**batch)
        features = seen.pop()
        if features.dim() == 3:  # A decoder scores every position, and takes the last.
            features = features[range(len(group)), batch["attention_mask"].sum(1) - 1]
        return list(features.float().cpu())

    # Dropout stays on, so that the head is fitted to the features that it will see in training.
    model.train()
    tokens = _BATCH_TOKENS_ON_A_CPU if model.device.type == "cpu" else _BATCH_TOKENS
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return torch.stack(run_in_batches(examples, tokens, run))
