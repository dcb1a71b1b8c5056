"""What the fields of JSON and the columns of tables mean, by their names, and the ids that files' names give."""

import re
from collections.abc import Iterable

import numpy as np

from manystream.runtime.errors import InputError

# In each group an earlier name wins over a later one.
ID_KEYS = ("id", "utt", "utt_id", "uttid", "utterance", "utterance_id", "key")
# Beside one of these, "text" is the reference.
RECOGNISED_KEYS = ("rec_text", "pred_text", "hyp", "hypothesis", "prediction", "pred")
TEXT_KEYS = (*RECOGNISED_KEYS, "text", "transcript", "words", "sentence")
REFERENCE_KEYS = ("ref", "reference", "ref_text", "ground_truth")
SCORE_KEYS = ("score", "acoustic", "am_score", "logprob", "log_prob")

_COST = re.compile(r"(?<![a-z])(cost|loss|nll)")
_PROBABILITY = re.compile("prob|confidence|posterior")
_SCORE = re.compile(f"score|likelihood|{_PROBABILITY.pattern}|{_COST.pattern}")
_LEAST_PROBABILITY = 1e-10
_AUDIO_ENDING = r"\.(wav|flac|mp3|mp4|m4a|aac|ogg|opus|webm|sph|raw)"
_ENDINGS = re.compile(rf"({_AUDIO_ENDING})?(\.(jsonl?|txt|hyp|nbest))?(\.(gz|bz2|xz))?$", re.IGNORECASE)


def score_name(names: Iterable[str], place: str) -> str | None:
    """Return which of these lower-case names holds the score, if any does."""
    likely = [name for name in names if name in SCORE_KEYS or (_SCORE.search(name) and name != "no_speech_prob")]
    if known := [name for name in SCORE_KEYS if name in likely]:
        return known[0]
    if len(likely) > 1:
        raise InputError(f"{place}: {likely[0]:.40} and {likely[1]:.40} may each be the score; rename one to score")
    return likely[0] if likely else None


def as_natural_logs(scores: np.ndarray, name: str) -> np.ndarray:
    """Convert a whole file's scores, if their name says that they are costs, probabilities or logs to base 10.

    Vosk's "confidence" is a log likelihood, and shows it by leaving the range of a probability.
    """
    if _COST.search(name):
        return -scores
    if "log10" in name:
        return scores * np.log(10)
    if _PROBABILITY.search(name) and "log" not in name and ((scores >= 0) & (scores <= 1)).all():
        return np.log(np.maximum(scores, _LEAST_PROBABILITY))
    return scores


def id_of_path(path: str) -> str:
    """Return the path without the endings of audio, text and compression, and with underscores for spaces."""
    return "_".join(_ENDINGS.sub("", path.replace("\\", "/"), count=1).split())


def id_of_file(path: str) -> str:
    return id_of_path(path).rpartition("/")[2]
