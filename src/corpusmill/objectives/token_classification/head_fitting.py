"""Fitting a tagger's last layer on frozen features, before all weights are tuned."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from corpusmill.models import hf
from corpusmill.models.head import output_layer
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.linear_probe import fit_layer, layer_inputs, random_examples

# The features of all these tokens are held in memory.
_MAX_TOKENS = 60_000


def fit_tag_layer(model: hf.Model, tokenizer: hf.Tokenizer, examples: Sequence[Example]) -> None:
    _, layer = output_layer(model)
    if layer.out_features != model.config.num_labels:
        return
    examples = random_examples(examples, _MAX_TOKENS)

    def of_tagged_tokens(features: torch.Tensor, example: Example) -> torch.Tensor:
        return features[np.flatnonzero(example["labels"] != IGNORED)]

    features = torch.cat(layer_inputs(model, layer, tokenizer, examples, of_tagged_tokens))
    labels = torch.from_numpy(np.concatenate([example["labels"] for example in examples]))
    loss = partial(functional.cross_entropy, reduction="sum")
    fit_layer(layer, features, labels[labels != IGNORED], loss)
