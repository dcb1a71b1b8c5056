from .ctc import Decoder as Decoder
from .ctc import Stream as Stream
from .results import Hypothesis as Hypothesis
from .results import Word as Word
from .tuning import Tuning as Tuning
from .weights import Weights as Weights
