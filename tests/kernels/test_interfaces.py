"""Each operation's three modules must have the functions that its typed interface declares."""

import inspect
from importlib import import_module

import pytest
from devices import make_device

from manystream.kernels.devices.base import Device, Operation

OPERATIONS = [name for name, value in vars(Device).items() if isinstance(value, Operation)]


def parameters_of(function):
    return [(parameter.name, parameter.default) for parameter in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("kind", ["reference", "cpu", "gpu"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_module_implements_its_interface(operation, kind):
    interface_name = Device.__annotations__[operation].removeprefix("Operation[").removesuffix("]")
    interface = getattr(import_module(f"manystream.kernels.{operation}"), interface_name)
    declared = {name: method for name, method in vars(interface).items() if not name.startswith("_")}
    assert declared
    module = getattr(make_device(kind), operation)
    for name, method in declared.items():
        assert parameters_of(getattr(module, name)) == parameters_of(method)[1:], name
