"""A stand-in for python-crfsuite. Import it with `from manystream.compat import pycrfsuite`."""

from manystream.compat.pycrfsuite.items import ItemSequence
from manystream.compat.pycrfsuite.tagger import Tagger
from manystream.compat.pycrfsuite.trainer import BaseTrainer, Trainer
from manystream.runtime.errors import ManystreamError as CRFSuiteError

CRFSUITE_VERSION = "0.12.2"  # the release whose behaviour and model files this package follows
__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]
