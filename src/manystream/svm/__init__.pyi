from .estimator import SVC as SVC
from .files import Samples as Samples
from .files import read as read
from .model import Model as Model
from .options import TrainOptions as TrainOptions
from .storage import load as load
from .training import TrainingResult as TrainingResult
from .training import train as train
