"""Rescore a recogniser's output, and count its errors. The names here are the public interface."""

from typing import TYPE_CHECKING

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.rescoring.error_rates import Comparison, ErrorRate, align, compare, error_rate, oracle_rate
    from manystream.rescoring.features import TextScorer
    from manystream.rescoring.huggingface import HuggingFaceScorer
    from manystream.rescoring.lattices import Lattice, read_lattices, write_lattices
    from manystream.rescoring.nbest import NBest
    from manystream.rescoring.nbest_files import read_nbest
    from manystream.rescoring.rescorer import Rescorer, Tuning
    from manystream.rescoring.transcripts import read_transcripts, write_transcripts
    from manystream.rescoring.weights import Weights

__all__ = [
    "Comparison", "ErrorRate", "HuggingFaceScorer", "Lattice", "NBest", "Rescorer", "TextScorer", "Tuning", "Weights",
    "align", "compare", "error_rate", "oracle_rate", "read_lattices", "read_nbest", "read_transcripts",
    "write_lattices", "write_transcripts",
]  # fmt: skip
__getattr__ = on_first_use(
    __name__,
    error_rates="Comparison ErrorRate align compare error_rate oracle_rate",
    features="TextScorer",
    huggingface="HuggingFaceScorer",
    lattices="Lattice read_lattices write_lattices",
    nbest="NBest",
    nbest_files="read_nbest",
    rescorer="Rescorer Tuning",
    transcripts="read_transcripts write_transcripts",
    weights="Weights",
)
