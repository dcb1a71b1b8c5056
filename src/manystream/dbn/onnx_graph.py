"""Write a model as an ONNX graph. Sparse and 8-bit weights stay small in the file; a runtime expands them once."""

import json

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.storage import StoredModel
from manystream.kernels import LANES, glyphs
from manystream.runtime.files import FilePath
from manystream.runtime.onnx_writing import Graph, Operand, Port

_INPUT = "images"
_OUTPUT = "probabilities"
_ACTIVATIONS = {"linear": "Identity", "sigmoid": "Sigmoid", "relu": "Relu", "softmax": "Softmax"}


def _add_weights(graph: Graph, layer: Layer) -> Operand:
    """Add the nodes that expand a layer's stored values, and return its float32 matrix of [inputs, units]."""
    weights: Operand = layer.values
    if layer.scales is not None:
        weights = graph.cast(weights, np.float32)
    if layer.kept is not None:
        mask = layer.mask
        input_and_panel = np.argwhere(mask)[:, ::-1].astype(np.int32)
        indices = graph.cast(input_and_panel, np.int64)
        zeros = graph.add("ConstantOfShape", [layer.inputs, len(mask), LANES])
        blocks = graph.add("ScatterND", zeros, indices, weights)
        padded_matrix = graph.add("Reshape", blocks, [layer.inputs, -1])
        weights = graph.add("Slice", padded_matrix, [0], [layer.outputs], [1])
    if layer.scales is not None:
        weights = graph.add("Mul", weights, layer.scales)
    return weights


def _direction_filters() -> np.ndarray:
    """Return two 3 x 3 filters for each direction, as [2, direction, 1, 3, 3].

    A gradient's part along a direction is the lesser of their outputs, since x − |y| = min(x − y, x + y).
    """
    x = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    y = x.T
    straight = [(along - across, along + across) for along, across in ((x, y), (-x, y), (y, x), (-y, x))]
    diagonal = [(2**0.5 * a, 2**0.5 * b) for a in (x, -x) for b in (y, -y)]
    return np.array(straight + diagonal).swapaxes(0, 1)[:, :, None]


def _add_directions(graph: Graph, pixels: str, shape: glyphs.Shape) -> str:
    """Add the nodes that compute what `kernels.glyphs.reference.directions` does, and return the features."""
    height, width = shape
    images = graph.add("Reshape", pixels, [-1, 1, height, width])
    filtered = [graph.add("Conv", images, filters, pads=[1, 1, 1, 1]) for filters in _direction_filters()]
    amounts = graph.add("Relu", graph.add("Min", *filtered))
    y_windows, x_windows = glyphs.blur_windows(shape)
    blurred_along_x = graph.add("MatMul", amounts, x_windows[:, :width].T)
    blurred = graph.add("MatMul", y_windows[:, :height], blurred_along_x)
    return graph.add("Sqrt", blurred)


def _build_graph(model: StoredModel) -> Graph:
    graph = Graph()
    values = graph.add("Div", graph.cast(_INPUT, np.float32), 255.0)
    if model.features == "directions":
        values = _add_directions(graph, values, model.frame.shape)
    values = graph.add("Flatten", values)
    for layer in model.layers:
        sums = graph.add("Gemm", values, _add_weights(graph, layer), layer.bias)
        if layer.unit == "softmax" and model.knows_non_characters:
            sums = graph.add("Slice", sums, [0], [len(model.labels)], [1])
        values = graph.add(_ACTIVATIONS[layer.unit], sums)
    graph.name_output(values, _OUTPUT)
    return graph


def export(model: StoredModel, path: FilePath) -> None:
    """Write the graph, which takes bytes of [batch, height, width] and gives probabilities of [batch, label]."""
    images = Port(_INPUT, np.uint8, ["batch", *model.frame.shape])
    probabilities = Port(_OUTPUT, np.float32, ["batch", len(model.labels)])
    metadata = {"labels": json.dumps(model.labels, ensure_ascii=False)}
    _build_graph(model).save(path, "dbn", [images], [probabilities], metadata)
