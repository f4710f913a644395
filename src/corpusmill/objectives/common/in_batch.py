"""The interface of a task whose loss compares the texts of a batch with each other."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from corpusmill.models import hf
from corpusmill.models.types import Module, Tensor, Tensors
from corpusmill.objectives.common.base import Example, Objective
from corpusmill.objectives.common.batching import pad_inputs

_TARGET = "target_"


class Comparison(NamedTuple):
    texts: list[Example]
    """The batch's distinct texts, each of which the model turns into one vector."""
    targets: Tensors
    """What `loss_of_vectors` needs to know about those vectors."""


class InBatchObjective(Objective):
    """Its loss is no sum over micro-batches, so training splits only the making of the vectors."""

    @abstractmethod
    def learn_positives(self, shards: Iterable[Path]) -> None:
        """Read all rows once before training, to know which texts belong together."""

    @abstractmethod
    def identify(self, rows: pa.Table) -> pa.Table:
        """Add the columns by which `encode` knows each text after noise has changed it."""

    def texts_in(self, examples: Sequence[Example]) -> list[Example]:
        """An example has its encoded "texts", and all their tokens as its own "input_ids"."""
        return [text for example in examples for text in example["texts"]]

    @abstractmethod
    def compare(self, examples: Sequence[Example]) -> Comparison: ...

    @abstractmethod
    def loss_of_vectors(self, vectors: Tensor, targets: Tensors, smoothing: float) -> Tensor:
        """The sum over the batch's examples, given a vector for each text of its comparison."""

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        texts, targets = self.compare(examples)
        return pad_inputs(texts, tokenizer) | {_TARGET + k: v for k, v in targets.items()}

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        inputs = {k: v for k, v in batch.items() if not k.startswith(_TARGET)}
        targets = {k.removeprefix(_TARGET): v for k, v in batch.items() if k not in inputs}
        return self.loss_of_vectors(model(**inputs), targets, smoothing)
