from .formats import write as write
from .options import TranscribeOptions as TranscribeOptions
from .results import Segment as Segment
from .results import Transcript as Transcript
from .transcriber import Transcriber as Transcriber
from .transcriber import transcribe as transcribe
from .words import recognize_words as recognize_words
