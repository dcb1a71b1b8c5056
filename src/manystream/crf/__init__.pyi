from .evaluation import Evaluation as Evaluation
from .evaluation import Score as Score
from .model import CRFModel as CRFModel
from .model import Feature as Feature
from .model import load as load
from .options import TrainOptions as TrainOptions
from .training import TrainingResult as TrainingResult
from .training import train as train
