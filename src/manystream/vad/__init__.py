"""Find the speech in audio. The names here are the public interface; the modules below are not."""

from typing import TYPE_CHECKING

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.vad.detection import Detection, Stream, detect
    from manystream.vad.evaluation import Evaluation, evaluate
    from manystream.vad.options import DetectOptions, EvaluateOptions, TrainOptions
    from manystream.vad.smoothing import Segment
    from manystream.vad.training import TrainingResult, train

__all__ = [
    "DetectOptions",
    "Detection",
    "EvaluateOptions",
    "Evaluation",
    "Segment",
    "Stream",
    "TrainOptions",
    "TrainingResult",
    "detect",
    "evaluate",
    "train",
]
__getattr__ = on_first_use(
    __name__,
    detection="Detection Stream detect",
    evaluation="Evaluation evaluate",
    options="DetectOptions EvaluateOptions TrainOptions",
    smoothing="Segment",
    training="TrainingResult train",
)
