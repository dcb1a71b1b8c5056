"""Train the models of speech and text recognition many streams at a time."""

from typing import TYPE_CHECKING, Any

from manystream.runtime.errors import (
    DeviceError,
    DivergenceError,
    InputError,
    ManystreamError,
    OptionError,
    OutputError,
)

if TYPE_CHECKING:
    from manystream.lm import LanguageModel

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "DivergenceError",
    "InputError",
    "LanguageModel",
    "ManystreamError",
    "OptionError",
    "OutputError",
]


def __getattr__(name: str) -> Any:
    if name == "LanguageModel":  # imported on first use, so that --help does not wait for NumPy
        from manystream.lm import LanguageModel

        return LanguageModel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
