"""Post-training quantisation: the costly middle of an exported network, in 8-bit integers."""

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

from forage.models.deep.predictor import Graph, runtime

_FIRST_WEIGHTS, _END_WEIGHTS = "backbone.stages", "segmenter.edges"
"""The stem is quicker as it is, and the edges and the vote need their precision."""
_OPERATORS = ("Conv", "Add", "Relu", "Resize", "BatchNormalization")


def quantised(graph: Graph, crops: NDArray[np.uint8]) -> Graph:
    """The (n, side, side, 3) `crops` set the range of each layer. Only a ResNet has such a middle."""
    nodes = onnx.load_from_string(graph.onnx).graph.node
    first, end = (
        next((index for index, node in enumerate(nodes) if any(name in each for each in node.input)), None)
        for name in (_FIRST_WEIGHTS, _END_WEIGHTS)
    )
    if first is None or end is None:
        return graph

    runtime()
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({"rgb": np.ascontiguousarray(crop.transpose(2, 0, 1)[None])} for crop in crops)
    with TemporaryDirectory() as folder, _without_root_logging():
        (path := Path(folder, "network.onnx")).write_bytes(graph.onnx)
        quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            nodes_to_quantize=[node.name for node in nodes[first:end] if node.op_type in _OPERATORS],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            reduce_range=True,  # With all 8 bits of the weights, sums overflow on a CPU without VNNI.
        )
        return replace(graph, onnx=path.read_bytes())


@contextmanager
def _without_root_logging() -> Iterator[None]:
    """The quantiser gives advice through the root logger, which would set that up for the user's program."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
