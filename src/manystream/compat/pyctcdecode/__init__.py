"""Stands in for pyctcdecode 0.5: `from manystream.compat.pyctcdecode import build_ctcdecoder`."""

from manystream.compat.pyctcdecode.alphabet import Alphabet
from manystream.compat.pyctcdecode.decoder import BeamSearchDecoderCTC, build_ctcdecoder
from manystream.compat.pyctcdecode.language_model import LanguageModel

__all__ = ["Alphabet", "BeamSearchDecoderCTC", "LanguageModel", "build_ctcdecoder"]
