"""The settings under which DPO could not compare a model with the one that it started from."""

from collections.abc import Iterator, Mapping

from corpusmill.config.training import Model, Train
from corpusmill.transforms.pipe import Pipe


def preference_errors(model: Model, train: Train, pipes: Mapping[str, Pipe]) -> Iterator[str]:
    if model.config:
        yield (
            "model.config: preference adjusts a model that answers already. Train one with "
            "`task: causal-lm`, and name it here as NAME@champion."
        )
    if train.warm_start:
        yield (
            "train.warm_start: preference is measured against the model that it starts from. "
            "Remove this key. To go on from a version, name it under `model`, as NAME@3."
        )
    if train.arguments.neftune_noise_alpha:
        yield (
            "train.arguments.neftune_noise_alpha: The reference model would not see this noise. "
            "Remove this key."
        )
    for pipe in pipes.values():
        for name, transform in zip(pipe.names, pipe.transforms, strict=True):
            if transform.is_random:
                yield (
                    f"transforms: '{name}' changes the rows in every epoch, and the reference "
                    "model reads them only once. Remove it."
                )
