"""Setting up a classifier's head for training, and fitting a new one on frozen features."""

from collections.abc import Callable, Sequence

import torch

from corpusmill.models import hf
from corpusmill.models.blocks import is_in_a_block
from corpusmill.models.head import output_layer
from corpusmill.models.projection import after_last_attention
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.linear_probe import fit_layer, layer_inputs

# At this scale the pooler's tanh is almost linear.
_POOLER_SCALE = 0.1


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


@torch.no_grad()
def reset_pooler(model: hf.Model) -> None:
    """Let BERT's pooler pass the first token's state on, as it was trained to drop most of it."""
    layer = getattr(getattr(model.base_model, "pooler", None), "dense", None)
    if model.config.model_type == "bert" and isinstance(layer, torch.nn.Linear):
        torch.nn.init.eye_(layer.weight).mul_(_POOLER_SCALE)
        layer.bias.zero_()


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
    summed_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    only: Sequence[int] = (),
) -> None:
    """`summed_loss` and `only` are those of `fit_layer`."""
    _, layer = output_layer(model)
    if layer.out_features != model.config.num_labels:
        return

    def pooled(features: torch.Tensor, example: Example) -> torch.Tensor:
        # A decoder scores every position, and takes the last.
        return features[len(example["input_ids"]) - 1] if features.dim() == 2 else features

    features = torch.stack(layer_inputs(model, layer, tokenizer, examples, pooled))
    labels = torch.tensor([example["label"] for example in examples])
    fit_layer(layer, features, labels, summed_loss, only)
