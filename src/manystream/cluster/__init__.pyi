from .crf_training import train_crf as train_crf
from .lm_training import ClusterResult as ClusterResult
from .lm_training import train_lm as train_lm
from .options import ClusterOptions as ClusterOptions
from .scoring import score as score
