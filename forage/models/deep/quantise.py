"""Post-training quantisation: the costly part of an exported network, in 8-bit integers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from forage.models.deep.predictor import Graph, runtime

_FIRST_WEIGHTS, _END_WEIGHTS = "backbone.stem", "segmenter.edges"
"""The edges and the vote need their precision."""
_OPERATORS = ("Conv", "Add", "Relu", "MaxPool", "Resize", "BatchNormalization")
_DEAD_WEIGHT = 1e-6


def quantised(graph: Graph, crops: NDArray[np.uint8]) -> Graph:
    """The (n, side, side, 3) `crops` set the range of each layer. Only a ResNet is quantised."""
    model = onnx.load_from_string(graph.onnx)
    nodes = model.graph.node
    first, end = (
        next((index for index, node in enumerate(nodes) if any(name in each for each in node.input)), None)
        for name in (_FIRST_WEIGHTS, _END_WEIGHTS)
    )
    if first is None or end is None:
        return graph
    names = [node.name for node in nodes[first:end] if node.op_type in _OPERATORS]
    _fold_stem(model.graph, first)

    runtime()
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({"rgb": np.ascontiguousarray(crop.transpose(2, 0, 1)[None])} for crop in crops)
    with TemporaryDirectory() as folder, _without_root_logging():
        (path := Path(folder, "network.onnx")).write_bytes(model.SerializeToString())
        quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            nodes_to_quantize=names,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            reduce_range=True,  # With all 8 bits of the weights, sums overflow on a CPU without VNNI.
        )
        return replace(graph, onnx=path.read_bytes())


def _fold_stem(graph: onnx.GraphProto, index: int) -> None:
    """Rewrite a 7x7 convolution of stride 2 as its equal: a 4x4 one over the 12 values of each 2x2 pixels.

    With only three channels, 8 bits would be slower than floats.
    """
    stem = graph.node[index]
    stored = next(each for each in graph.initializer if each.name == stem.input[1])
    weights = np.pad(numpy_helper.to_array(stored), [(0, 0), (0, 0), (1, 0), (1, 0)])
    weights[abs(weights) < _DEAD_WEIGHT] = (
        0  # or their filter's bias would be scaled to the brink of overflow
    )
    folded = weights.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4)
    stored.CopyFrom(numpy_helper.from_array(folded, stored.name))
    folding = helper.make_node("SpaceToDepth", stem.input[:1], ["folded"], "folding", blocksize=2)
    stem.CopyFrom(
        helper.make_node("Conv", ["folded", *stem.input[1:]], stem.output, stem.name, pads=[2, 2, 1, 1])
    )
    graph.node.insert(index, folding)
    del graph.value_info[:]  # which has the old shapes


@contextmanager
def _without_root_logging() -> Iterator[None]:
    """The quantiser gives advice through the root logger, which would set that up for the user's program."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
