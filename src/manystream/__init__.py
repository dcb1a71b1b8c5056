"""Train the models of speech and text recognition many streams at a time."""

from typing import TYPE_CHECKING

from manystream.runtime.errors import (
    ClusterError,
    DataError,
    DeviceError,
    DivergenceError,
    InputError,
    ManystreamError,
    OptionError,
    OutputError,
)
from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.lm import LanguageModel

__version__ = "0.1.0"
__all__ = [
    "ClusterError",
    "DataError",
    "DeviceError",
    "DivergenceError",
    "InputError",
    "LanguageModel",
    "ManystreamError",
    "OptionError",
    "OutputError",
]
__getattr__ = on_first_use(__name__, lm="LanguageModel")
