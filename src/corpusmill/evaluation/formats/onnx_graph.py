"""Writing one encoder as an ONNX graph, and checking that the graph computes what torch does."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes

from corpusmill.evaluation.formats.onnx_int8 import quantize
from corpusmill.models import hf
from corpusmill.models.runtimes import POSITIONS, PROMPT_MASK, Arrays
from corpusmill.models.runtimes.onnx_runtime import TOKENS_AXIS, Session
from corpusmill.models.runtimes.torch_runtime import encoder_logits, tensors_for
from corpusmill.models.sentence_encoder import SentenceEncoder
from corpusmill.models.types import ModelSpec
from corpusmill.objectives.text_classification.head_fitting import skip_unread_positions

_OPSET = 20  # The first in which GELU is one operator.
_TOLERANCE = 1e-3
"""Of the largest logit. Rounding alone gives about a hundredth of this."""
# A protobuf file cannot exceed 2 GiB, so larger weights go into a file beside the graph.
_MAX_INLINE_BYTES = 2_000_000_000
_CLASSIFIER, _MASKED_LM = "AutoModelForSequenceClassification", "AutoModelForMaskedLM"
_OUTPUT_AXES = {
    _CLASSIFIER: {0: "rows"},
    _MASKED_LM: {0: POSITIONS},
    "AutoModel": {0: "rows"},
    "AutoModelForTextEncoding": {0: "rows"},
    "AutoModelForQuestionAnswering": {0: "rows", 2: TOKENS_AXIS},
    "AutoModelForTokenClassification": {0: "rows", 1: TOKENS_AXIS},
    "AutoModelForPreTraining": {0: "rows", 1: TOKENS_AXIS},
}


def write_graph(
    model: hf.Model, spec: ModelSpec, file: Path, *, token_types: bool, longest: int, int8: bool
) -> None:
    """A trace records one path through the model's code, so it is compared at other shapes.

    `longest` is the number of tokens in the longest of those. The graph of an embedding model
    gives the finished vectors.
    """
    is_masked = spec.class_name == _MASKED_LM
    # Each list has the lengths of a batch's rows.
    traced, *others = (
        _batch(model.config, np.minimum(lengths, longest), token_types, is_masked)
        for lengths in ([7, 4, 6], [4], [9, 12, 3, 12, 5], [longest])
    )
    is_embedding = isinstance(model, SentenceEncoder)
    if isinstance(model, SentenceEncoder) and not model.conventions.include_prompt:
        traced, *others = map(_with_prompt, (traced, *others))
    with torch.no_grad():
        expected = [encoder_logits(model, tensors_for(model, batch)).numpy() for batch in others]
    if spec.class_name == _CLASSIFIER:
        skip_unread_positions(model)

    with TemporaryDirectory(dir=file.parent) as scratch:
        trace = Path(scratch, file.name)
        _trace(model, traced, _OUTPUT_AXES[spec.class_name], trace)
        _compare(Session(trace), others, expected)
        graph = ir.load(trace)
        passes.IdentityEliminationPass()(graph)
        if int8:
            quantize(graph, output_layer=is_masked or is_embedding)
        _save(graph, file)
    if not np.isfinite(Session(file).run(traced)).all():
        raise ValueError("its logits are not finite")


def _batch(config: hf.Config, lengths: np.ndarray, token_types: bool, is_masked: bool) -> Arrays:
    config, random = config.get_text_config(), np.random.default_rng(0)
    mask = np.arange(lengths.max()) < lengths[:, None]
    pad_id = config.pad_token_id or 0
    ids = random.choice(np.delete(np.arange(config.vocab_size), pad_id), mask.shape)
    batch = {"input_ids": np.where(mask, ids, pad_id), "attention_mask": mask}
    if token_types:
        has_two = getattr(config, "type_vocab_size", 0) > 1
        batch["token_type_ids"] = mask & (np.arange(lengths.max()) > 2) & has_two
    if is_masked:
        batch[POSITIONS] = np.flatnonzero(mask)[1::3][-16:]
    return {name: array.astype(np.int64) for name, array in batch.items()}


def _with_prompt(batch: Arrays) -> Arrays:
    mask = np.zeros_like(batch["attention_mask"])
    mask[:, :2] = 1
    return {**batch, PROMPT_MASK: mask}


class _Logits(torch.nn.Module):
    """The exporter passes inputs by position."""

    def __init__(self, model: hf.Model, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        # The exporter always turns its log on, and would print the whole graph if it failed.
        torch._C._jit_set_onnx_log_enabled(False)
        return encoder_logits(self.model, dict(zip(self._names, inputs, strict=True)))


def _trace(model: hf.Model, batch: Arrays, output_axes: dict[int, str], file: Path) -> None:
    axes = {name: {0: "rows", 1: TOKENS_AXIS} for name in batch}
    if POSITIONS in batch:
        axes[POSITIONS] = {0: POSITIONS}
    # The tracer warns of every branch in the model's code. `_compare` shows whether one matters.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Logits(model, list(batch)).eval(),
            tuple(tensors_for(model, batch).values()),
            str(file),
            input_names=list(batch),
            output_names=["logits"],
            dynamic_axes=axes | {"logits": output_axes},
            opset_version=_OPSET,
            # The exporter that is based on torch.export takes ten times as long.
            dynamo=False,
        )


def _compare(session: Session, batches: Sequence[Arrays], expected: Sequence[np.ndarray]) -> None:
    for batch, wanted in zip(batches, expected, strict=True):
        found, limit = session.run(batch), _TOLERANCE * np.abs(wanted).max()
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=limit):
            tokens = batch["input_ids"].shape[1]
            raise ValueError(f"for {tokens} tokens, its graph gives other logits than torch")


def _save(graph: ir.Model, file: Path) -> None:
    passes.RemoveUnusedNodesPass()(graph)
    passes.NameFixPass()(graph)
    # These may hold stack traces, with this machine's paths.
    passes.ClearMetadataAndDocStringPass()(graph)
    weights = (value.const_value for value in graph.graph.initializers.values())
    if sum(each.nbytes for each in weights if each is not None) > _MAX_INLINE_BYTES:
        ir.save(graph, file, external_data=f"{file.name}.data")
    else:
        ir.save(ir.external_data.load_to_model(graph), file)
