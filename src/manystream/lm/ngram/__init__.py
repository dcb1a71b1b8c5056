"""Back-off n-gram models: ARPA files, estimation and batched look-up."""

from manystream.lm.ngram.model import NgramModel, estimate_ngram

__all__ = ["NgramModel", "estimate_ngram"]
