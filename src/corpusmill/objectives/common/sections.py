"""The sections of a recipe that an objective may read."""

from typing import Literal, Protocol

from corpusmill.config.sections import Evaluate, Labels
from corpusmill.config.training import Model, Train


class RecipeSections(Protocol):
    """`Recipe` satisfies this. Objectives cannot import it, because it imports them."""

    @property
    def labels(self) -> Labels: ...
    @property
    def model(self) -> Model | None: ...
    @property
    def train(self) -> Train | Literal[False]: ...
    @property
    def evaluate(self) -> Evaluate: ...
