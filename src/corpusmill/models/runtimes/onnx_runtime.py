"""Running an encoder's ONNX graphs with ONNX Runtime, on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.models import converted
from corpusmill.models.runtimes import Arrays, EncoderRuntime

GRAPH = "model.onnx"


class OnnxRuntime(EncoderRuntime):
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        self._config = converted.load_config(folder)
        self._sessions = {"": onnxruntime.InferenceSession(folder / GRAPH)}

    @property
    def config(self) -> Any:
        return self._config

    def logits(self, inputs: Arrays, submodel: str = "") -> np.ndarray:
        return np.asarray(self._sessions[submodel].run(None, dict(inputs))[0])

    def likelihoods(
        self, inputs: Arrays, targets: np.ndarray, submodel: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = self.logits(inputs, submodel)
        shifted = logits - logits.max(-1, keepdims=True)
        nll = np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(targets)), targets]
        return nll, logits.argmax(-1)
