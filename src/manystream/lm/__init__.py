"""Recurrent language models. The names here are the public interface; the modules below are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manystream.lm.model import Evaluation, LanguageModel
    from manystream.lm.options import TrainOptions
    from manystream.lm.stepper import State
    from manystream.lm.training import TrainingResult, train

__all__ = ["Evaluation", "LanguageModel", "State", "TrainOptions", "TrainingResult", "train"]
_MODULES = dict(zip(__all__, ["model", "model", "stepper", "options", "training", "training"], strict=True))


def __getattr__(name: str) -> Any:
    if name in _MODULES:  # imported on first use, so that --help does not wait for NumPy
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
