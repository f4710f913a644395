"""What runs a loaded model: torch, ONNX Runtime or CTranslate2.

A runtime takes token ids and returns numbers. The objectives encode the text before it and make
the answers after it, with the same code for every runtime.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from corpusmill.models.generation_settings import GenerationSettings

Arrays = Mapping[str, np.ndarray]
"""A batch that is padded on the right: `input_ids`, `attention_mask` and maybe `token_type_ids`."""

POSITIONS = "positions"
"""A masked language model's further input: the indices into the flattened `input_ids` at which to
compute logits. Those of every position would take most of the time and memory."""

PROMPT_MASK = "prompt_mask"
"""A further input of an embedding model that does not pool its prompts: 1 at their tokens."""


class Runtime(Protocol):
    @property
    def config(self) -> Any:
        """The settings in the model's config.json, as attributes."""

    def inference_mode(self) -> AbstractContextManager[Any]:
        """The context in which to run the model."""
        return nullcontext()


class EncoderRuntime(Runtime, Protocol):
    """`submodel` is a name in the objective's `model_specs`."""

    def logits(self, inputs: Arrays, submodel: str = "") -> np.ndarray:
        """The model's logits in float32. With `POSITIONS`, there is a row for each position.

        Those of question answering have the shape (examples, 2, tokens): starts, then ends.
        An embedding model gives its finished vectors.
        """

    def likelihoods(
        self, inputs: Arrays, targets: np.ndarray, submodel: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        """At each of `POSITIONS`, the target's negative log-likelihood and the likeliest token."""


class Seq2SeqRuntime(Runtime, Protocol):
    @property
    def generation_settings(self) -> GenerationSettings:
        """Those that were saved with the model."""

    def generate(self, inputs: Arrays, options: Mapping[str, int]) -> list[list[int]]:
        """Each input's output, from the decoder's start token to the end token or the limit.

        Padding may follow it. `options` replace saved settings, under transformers' names, and
        include `max_new_tokens`.
        """
