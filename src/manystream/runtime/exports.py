"""Public names that are imported on first use, so that --help does not wait for NumPy."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(package: str, **names_by_module: str) -> Callable[[str], Any]:
    """A package's `__getattr__`. Each keyword is a module, and its value the names that it exports."""
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
