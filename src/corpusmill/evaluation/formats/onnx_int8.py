"""Rewriting an ONNX graph to multiply in int8, with a scale for each token.

ONNX Runtime's `quantize_dynamic` takes one scale for a whole batch, so an answer depends on the
other rows. Its 8-bit `MatMulNBits` is slower in batches, and its rounding varies with their size.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from corpusmill.models.formats import MAX_INT8_WEIGHT

_MAX_INT8 = 127
_ZERO_POINT = 128
_ORT_DOMAIN = "com.microsoft"


def quantize(model: ir.Model, *, output_layer: bool) -> None:
    """Quantize the word embeddings, and the linear layers that run on every token.

    A classifier's head, which runs once a row, is a `Gemm` and stays in float32. A tagger's is a
    `MatMul` like the other layers, and stays in float32 unless `output_layer` is true.
    """
    graph = model.graph
    layers = [n for n in graph if n.op_type in ("MatMul", "Gemm") and _is_matrix(n.inputs[1])]
    lookups = [
        node
        for node in graph
        if node.op_type == "Gather"
        and _is_matrix(node.inputs[0])
        and node.attributes.get_int("axis", 0) == 0
    ]
    rewriter = _Rewriter(graph)
    for node in layers if output_layer else layers[:-1]:
        if node.op_type == "MatMul":
            rewriter.replace_product(node)
    if lookups:
        rewriter.replace_lookup(max(lookups, key=lambda node: len(_array(node.inputs[0]))))
    model.opset_imports[_ORT_DOMAIN] = 1


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._last_axis = self._constant(np.array([-1]))
        self._one = self._constant(np.array(1, np.float32))
        self._step = self._constant(np.array(1 / _MAX_INT8, np.float32))
        self._smallest = self._constant(np.array(1e-12, np.float32))
        self._zero_point = self._constant(np.array(_ZERO_POINT, np.uint8))
        # Queries, keys and values share their input, and ALBERT's layers share their weights.
        self._weights = cache(self._quantize_weights)
        self._activations: dict[ir.Value | None, tuple[ir.Value, ir.Value]] = {}

    def replace_product(self, node: ir.Node) -> None:
        tape, (given, matrix) = ir.tape.Tape(), node.inputs
        if given not in self._activations:
            largest = tape.op("ReduceMax", [tape.op("Abs", [given]), self._last_axis])
            scale = tape.op("Mul", [tape.op("Max", [largest, self._smallest]), self._step])
            scaled = tape.op("Div", [given, scale])
            rounded = tape.op("QuantizeLinear", [scaled, self._one, self._zero_point])
            self._activations[given] = rounded, scale
        tokens, token_scales = self._activations[given]
        weights, weight_scales = self._weights(matrix, axis=0, limit=MAX_INT8_WEIGHT)
        inputs = [tokens, weights, self._one, weight_scales, self._zero_point]
        product = tape.op("MatMulIntegerToFloat", inputs, domain=_ORT_DOMAIN)
        self._replace(node, tape, tape.op("Mul", [product, token_scales]))

    def replace_lookup(self, node: ir.Node) -> None:
        tape, (table, ids) = ir.tape.Tape(), node.inputs
        weights, scales = self._weights(table, axis=1, limit=_MAX_INT8)
        rows = tape.op("Cast", [tape.op("Gather", [weights, ids])], {"to": ir.DataType.FLOAT})
        row_scales = tape.op("Unsqueeze", [tape.op("Gather", [scales, ids]), self._last_axis])
        self._replace(node, tape, tape.op("Mul", [rows, row_scales]))

    def _quantize_weights(
        self, matrix: ir.Value, *, axis: int, limit: int
    ) -> tuple[ir.Value, ir.Value]:
        """Integers up to `limit`, and a scale for each vector along `axis`."""
        weights = _array(matrix)
        scales = np.abs(weights).max(axis, keepdims=True) / np.float32(limit)
        scales[scales == 0] = 1
        rounded = np.rint(weights / scales).astype(np.int8)
        return self._constant(rounded), self._constant(scales.squeeze(axis))

    def _constant(self, array: np.ndarray) -> ir.Value:
        name = f"int8_{len(self._graph.initializers)}"
        value = ir.val(name, const_value=ir.tensor(array, name=name))
        self._graph.register_initializer(value)
        return value

    def _replace(self, node: ir.Node, tape: ir.tape.Tape, output: ir.Value) -> None:
        ir.convenience.replace_nodes_and_values(
            self._graph, node, [node], tape.nodes, node.outputs, [output]
        )


def _is_matrix(value: ir.Value | None) -> bool:
    tensor = value.const_value if value is not None else None
    return tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) == 2


def _array(value: ir.Value | None) -> np.ndarray:
    assert value is not None and value.const_value is not None
    return value.const_value.numpy()
