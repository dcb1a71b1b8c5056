"""Language models. The names here are the public interface; the modules below are not."""

from typing import TYPE_CHECKING

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.lm.base import Evaluation, Model
    from manystream.lm.completion import Completion, complete
    from manystream.lm.loading import load
    from manystream.lm.mixture import Mixture
    from manystream.lm.model import LanguageModel
    from manystream.lm.ngram_model import NgramModel, estimate_ngram
    from manystream.lm.options import TrainOptions
    from manystream.lm.scoring.steps import State
    from manystream.lm.text.normalizer import Normalizer
    from manystream.lm.text.tokenizer import Tokenizer
    from manystream.lm.trainer import TrainingResult, train

__all__ = [
    "Completion", "Evaluation", "LanguageModel", "Mixture", "Model", "NgramModel", "Normalizer", "State", "Tokenizer",
    "TrainOptions", "TrainingResult", "complete", "estimate_ngram", "load", "train",
]  # fmt: skip
__getattr__ = on_first_use(
    __name__,
    base="Evaluation Model",
    completion="Completion complete",
    loading="load",
    mixture="Mixture",
    model="LanguageModel",
    ngram_model="NgramModel estimate_ngram",
    options="TrainOptions",
    trainer="TrainingResult train",
    **{"scoring.steps": "State", "text.normalizer": "Normalizer", "text.tokenizer": "Tokenizer"},
)
