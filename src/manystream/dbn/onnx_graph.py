"""Write a model as an ONNX graph. Sparse and 8-bit weights stay small in the file; a runtime expands them once."""

import json
from typing import Any

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.storage import StoredModel
from manystream.kernels import LANES, glyphs
from manystream.runtime.errors import OptionError
from manystream.runtime.families import ONNX
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import creating

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise OptionError('exporting needs ONNX; run pip install onnx, or pip install ".[onnx]" in a clone') from None

_OPSET, _IR_VERSION = 13, 7
_OPERATORS = {"linear": "Identity", "sigmoid": "Sigmoid", "relu": "Relu", "softmax": "Softmax"}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _name(self, value: Any) -> str:
        if not isinstance(value, str):
            array = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else None)
            self.constants.append(numpy_helper.from_array(array, value := f"c{len(self.constants)}"))
        return value

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(operator, list(map(self._name, inputs)), [f"n{len(self.nodes)}"], **attributes)
        )
        return self.nodes[-1].output[0]


def _weights(node: _Graph, layer: Layer) -> Any:
    values = layer.values if layer.scales is None else node("Cast", layer.values, to=TensorProto.FLOAT)
    if layer.kept is not None:
        places = node("Cast", np.argwhere(layer.mask)[:, ::-1].astype(np.int32), to=TensorProto.INT64)
        zeros = node("ConstantOfShape", [*layer.mask.shape[::-1], LANES])
        values = node("Reshape", node("ScatterND", zeros, places, values), [layer.inputs, -1])
        values = node("Slice", values, [0], [len(layer.bias)], [1])
    return values if layer.scales is None else node("Mul", values, layer.scales)


def _directions(node: _Graph, pixels: str, shape: glyphs.Shape) -> str:
    """As `kernels.glyphs.reference.directions`. Each plane is the lesser of two filters, as x − |y| = min(x ∓ y)."""
    x = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    y, root = x.T, 2**0.5
    pairs = [(a - b, a + b) for a, b in ((x, y), (-x, y), (y, x), (-y, x))]
    pairs += [(root * a, root * b) for a in (x, -x) for b in (y, -y)]
    image, windows = node("Reshape", pixels, [-1, 1, *shape]), glyphs.blur_windows(shape)
    filtered = (node("Conv", image, np.array(own)[:, None], pads=[1] * 4) for own in zip(*pairs, strict=True))
    planes = node("Relu", node("Min", *filtered))
    return node("Sqrt", node("MatMul", windows[0, :, : shape[0]], node("MatMul", planes, windows[1, :, : shape[1]].T)))


def export(model: StoredModel, path: FilePath) -> None:
    node = _Graph()
    values = node("Div", node("Cast", "images", to=TensorProto.FLOAT), 255.0)
    values = node("Flatten", _directions(node, values, model.frame.shape) if model.features == "directions" else values)
    for layer in model.layers:
        values = node(_OPERATORS[layer.unit], node("Gemm", values, _weights(node, layer), layer.bias))
    node.nodes[-1].output[0] = "probabilities"
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *model.frame.shape])
    chances = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(model.labels)])
    graph = helper.make_graph(node.nodes, "dbn", [images], [chances], node.constants)
    made = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="manystream"
    )
    helper.set_model_props(made, {"labels": json.dumps(model.labels, ensure_ascii=False)})
    with creating(path, ONNX) as file:
        file.write(made.SerializeToString())
