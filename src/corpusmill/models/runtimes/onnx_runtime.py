"""Running an encoder's ONNX graphs with ONNX Runtime, on the CPU."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.models import converted, hf
from corpusmill.models.runtimes import POSITIONS, Arrays, EncoderRuntime
from corpusmill.utils.environment import inference_threads
from corpusmill.utils.errors import InputError, require_extra

GRAPH = "model.onnx"
TOKENS_AXIS = "tokens"
_WIDTH_STEP = 4
_FATAL_ONLY = 4


class Session:
    """One loaded graph."""

    def __init__(self, graph: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = inference_threads()
        # Threads that go on spinning after a run take the cores that a server needs for requests.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # It would log each error that it also raises.
        options.log_severity_level = _FATAL_ONLY
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self._input_names = [each.name for each in self._session.get_inputs()]
        axes = self._session.get_outputs()[0].shape
        self.tokens_axis: int | None = axes.index(TOKENS_AXIS) if TOKENS_AXIS in axes else None

    def run(self, inputs: Arrays) -> np.ndarray:
        # A graph has no input for what its model ignores. Token types default to 0, as in torch.
        feed = {
            name: inputs[name] if name in inputs else np.zeros_like(inputs["input_ids"])
            for name in self._input_names
        }
        [logits] = self._session.run(None, feed)
        return np.asarray(logits)


class OnnxRuntime(EncoderRuntime):
    """Each row is padded to a width that follows from its own length, and runs with its equals.

    That computes little padding. It also keeps the other rows from changing a row's float rounding,
    which int8 would amplify.
    """

    def __init__(self, folder: Path, submodels: Iterable[str], tokenizer: hf.Tokenizer) -> None:
        require_extra("onnxruntime", "onnx", "An ONNX export")
        self._config = converted.load_config(folder)
        self._pad_id: int = tokenizer.pad_token_id
        self._max_length: int = tokenizer.model_max_length
        self._sessions = {name: _load(folder / name / GRAPH) for name in submodels}

    @property
    def config(self) -> Any:
        return self._config

    def logits(self, inputs: Arrays, submodel: str = "") -> np.ndarray:
        session = self._sessions[submodel]
        given_width = inputs["input_ids"].shape[1]
        widths = np.array([self._width_for(n) for n in inputs["attention_mask"].sum(1).tolist()])
        outputs, places = [], []
        for width in sorted(set(widths.tolist())):
            rows = output_rows = np.flatnonzero(widths == width)
            group = self._resized(inputs, rows, width)
            if POSITIONS in inputs:
                row, column = np.divmod(inputs[POSITIONS], given_width)
                output_rows = np.flatnonzero(widths[row] == width)
                row_in_group = np.searchsorted(rows, row[output_rows])
                group[POSITIONS] = row_in_group * width + column[output_rows]
            logits = session.run(group)
            if session.tokens_axis is not None:
                # Back to the given width. What this drops or repeats stands for padding.
                logits = logits.take(np.arange(given_width), session.tokens_axis, mode="clip")
            outputs.append(logits)
            places.append(output_rows)
        if len(outputs) == 1:
            return outputs[0]
        return np.concatenate(outputs)[np.argsort(np.concatenate(places))]

    def likelihoods(
        self, inputs: Arrays, targets: np.ndarray, submodel: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = self.logits(inputs, submodel)
        logits -= logits.max(-1, keepdims=True)
        nll = np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(targets)), targets]
        return nll, logits.argmax(-1)

    def _width_for(self, length: int) -> int:
        rounded_up = math.ceil(length / _WIDTH_STEP) * _WIDTH_STEP
        # The model may have no position embeddings beyond its limit.
        return max(length, min(rounded_up, self._max_length))

    def _resized(self, inputs: Arrays, rows: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """These rows, with padding added or removed so that they have this width."""
        group = {}
        for name in inputs.keys() - {POSITIONS}:
            kept = inputs[name][rows, :width]
            filler = self._pad_id if name == "input_ids" else 0
            group[name] = np.full((len(rows), width), filler, np.int64)
            group[name][:, : kept.shape[1]] = kept
        return group


def _load(graph: Path) -> Session:
    try:
        return Session(graph)
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        raise InputError(
            f"ONNX Runtime cannot load {graph}: {str(error).rstrip('.')}. Copy the export again, "
            "or upgrade onnxruntime."
        ) from None
