"""Build ONNX graphs and write them. Importing this module needs the onnx extra."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from manystream.runtime.errors import OptionError, install_line
from manystream.runtime.families import ONNX
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import creating

try:
    from onnx import NodeProto, TensorProto, helper, numpy_helper
except ImportError:
    raise OptionError(f"exporting needs the onnx extra; run {install_line('onnx')}") from None

MOST_BYTES = 2**31 - 2**24  # of a graph's constants; a protocol buffer holds under 2 GB
_OPSETS = {"": 13, "com.microsoft": 1}  # by the domain of the operators
_IR_VERSION = 7

Operand: TypeAlias = str | np.ndarray | np.generic | list[int] | float  # a value's name, or a constant


class Port(NamedTuple):
    """An input or output of a graph. An axis of any length is given by a name."""

    name: str
    dtype: type
    shape: Sequence[int | str]

    def declaration(self) -> Any:
        return helper.make_tensor_value_info(self.name, _element_type(self.dtype), self.shape)


def _element_type(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Collects nodes and constants, and names them."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        (output,) = self.add_with_outputs(1, operator, *operands, **attributes)
        return output

    def add_with_outputs(self, count: int, operator: str, *operands: Operand, **attributes: Any) -> list[str]:
        """Add a node, and return the names of its outputs. An empty name stands for an operand that is left out."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [f"n{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def cast(self, value: Operand, dtype: type) -> str:
        """Add a node that converts a value to a NumPy type."""
        return self.add("Cast", value, to=_element_type(dtype))

    def constant(self, value: Operand) -> str:
        """Add a constant, and return its name. Real numbers become float32."""
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def name_output(self, value: str, name: str) -> None:
        """Make a value available under the name of one of the graph's outputs."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))

    def save(
        self, path: FilePath, name: str, inputs: list[Port], outputs: list[Port], metadata: Mapping[str, str]
    ) -> None:
        """Write the graph as a model file."""
        declared_inputs = [port.declaration() for port in inputs]
        declared_outputs = [port.declaration() for port in outputs]
        domains = sorted({node.domain for node in self._nodes})
        model = helper.make_model(
            helper.make_graph(self._nodes, name, declared_inputs, declared_outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="manystream",
        )
        helper.set_model_props(model, dict(metadata))
        with creating(path, ONNX) as file:
            file.write(model.SerializeToString())
