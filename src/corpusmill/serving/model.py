"""One loaded version of a model, and the choice of its runtime."""

import copy
import json
import logging
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.inference.chatting import ChatSettings, Listener, complete_chat
from corpusmill.inference.example_input import example_input
from corpusmill.inference.fingerprint import fingerprint
from corpusmill.inference.inputs import Record
from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import TORCH, choose_runtime, runtime_of
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.base import Answer
from corpusmill.utils.errors import InputError, require_extra

logger = logging.getLogger(__name__)

_LIBRARIES = {"onnx": "onnxruntime", "ctranslate2": "ctranslate2", TORCH: "torch"}
# transformers changes global settings of torch while it loads a model.
_LOADING = threading.Lock()


class Input(NamedTuple):
    given: Mapping[str, Any]
    """The input as the client sent it, if that was an object."""
    record: Record
    size: int
    """In bytes."""


class Options(NamedTuple):
    corpus: str
    probabilities: bool
    input_type: str | None


class ServedModel:
    """Once constructed, it answers from memory, so its folder may be deleted."""

    def __init__(self, folder: Path, version: int | None, name: str = "") -> None:
        """`name` is that of the registered model."""
        self.version = version
        self.runtime = runtime_of(folder)
        self._predictor = Predictor(folder, version=f"{name}@{version}" if version else None)
        config = self._predictor.config
        self.gives_vectors = config.gives_vectors
        self.chats = isinstance(self._predictor.objective, CausalLM)
        self.name = self._predictor.origin.get("model_version")
        """For an embedding or chat model: NAME@3, or a folder's fingerprint."""
        if self.chats:
            self.name = f"{name}@{version}" if version else fingerprint(folder)
        self.loaded_at = int(time.time())
        example = example_input(config)
        corpora = list(config.corpora)
        self.example_request: dict[str, Any] = {"inputs": [example]}
        if config.corpora_differ:
            self.example_request["corpus"] = corpora[0]
        if self.gives_vectors:
            self.example_request["model"] = self.name
        # The first answer loads the weights, and a corpus's first answer loads its transforms.
        with _LOADING:
            for corpus in corpora if config.corpora_differ else corpora[:1]:
                [answer] = self._predictor.predict([example], corpus)
        self.dimensions = len(answer["prediction"]) if self.gives_vectors else None
        self._with_probabilities = None
        if self._predictor.objective.gives_probabilities():
            self._with_probabilities = copy.copy(self._predictor)  # It shares the weights.
            self._with_probabilities.add_probabilities()

    def options(self, corpus: str | None, probabilities: bool, input_type: str | None) -> Options:
        """Raises InputError if the model cannot answer in this way."""
        config = self._predictor.config
        if probabilities and not self._with_probabilities:
            raise InputError("`probabilities` needs a text classifier with classes.")
        self._predictor.shape.with_type(input_type)  # Only an embedding model takes one.
        if not config.corpora_differ:
            corpus = None  # Any name will do, and requests that differ in it can share a batch.
        elif corpus is None:
            raise InputError(
                "This model's corpora differ in their transforms or languages, so say which one "
                f"the text is like, with `corpus`. Choose from: {', '.join(config.corpora)}."
            )
        return Options(self._predictor.corpus_for(corpus), probabilities, input_type)

    def check_input(self, given: Any, options: Options) -> Input:
        try:
            size = len(json.dumps(given, ensure_ascii=False).encode())
        except UnicodeEncodeError:
            raise InputError(
                "The input has half of a surrogate pair, which is not text. It may have been cut "
                "in the middle of a character."
            ) from None
        record = self._predictor.shape.with_type(options.input_type).record(given)
        return Input(given if isinstance(given, dict) else {}, record, size)

    def answer(self, inputs: Sequence[Input], options: Options) -> list[Answer]:
        """The answers as `predict --json` prints them."""
        predictor = (options.probabilities and self._with_probabilities) or self._predictor
        answers = predictor.predict([each.record for each in inputs], options.corpus)
        return [
            predictor.shape.with_input(answer, each.record, each.given)
            for answer, each in zip(answers, inputs, strict=True)
        ]

    def chat_input(self, conversation: dict[str, Any]) -> dict[str, Any]:
        """A lone question is an instruction to a model that learnt those, with its transforms."""
        [first, *others] = conversation["messages"]
        is_lone = first["role"] == "user" and not others and not conversation["tools"]
        has_own_tools = "tools" in self._predictor.config.task_config
        if is_lone and self._predictor.shape.usual == ["source"] and not has_own_tools:
            return {"source": first["content"]}
        return conversation

    def chat(
        self, given: Input, options: Options, settings: ChatSettings, listener: Listener
    ) -> Answer:
        return complete_chat(self._predictor, given.record, options.corpus, settings, listener)


def usable_runtime(model: str, shipped: Collection[str], wanted: str | None) -> str:
    """`wanted`, or else the fastest runtime that the model shipped for and that is installed."""
    installed = [name for name in shipped if name in _LIBRARIES and find_spec(_LIBRARIES[name])]
    runtime = choose_runtime(model, shipped if wanted or not installed else installed, wanted)
    if runtime != TORCH:
        require_extra(_LIBRARIES[runtime], runtime, f"{model}, in the format {runtime},")
    elif runtime not in installed:
        raise InputError(
            f"{model} needs torch, which is not installed. Add a format with the recipe's "
            "`export.formats`, or serve it from a full installation."
        )
    fastest = choose_runtime(model, shipped, wanted)
    if runtime != fastest:
        _suggest_extra(fastest)
    return runtime


@cache
def _suggest_extra(runtime: str) -> None:
    logger.info("The model also shipped for %s, which is faster, and needs that extra.", runtime)
