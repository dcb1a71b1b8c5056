"""Tell from its name what a JSON field or a table's column holds, and derive utterance ids from file names."""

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
_MIN_PROBABILITY = 1e-10
_AUDIO_ENDING = r"\.(wav|flac|mp3|mp4|m4a|aac|ogg|opus|webm|sph|raw)"
_ENDINGS = re.compile(rf"({_AUDIO_ENDING})?(\.(jsonl?|txt|hyp|nbest))?(\.(gz|bz2|xz))?$", re.IGNORECASE)


def find_score_name(names: Iterable[str], location: str) -> str | None:
    """Return which of these lower-case names holds the score, if any does."""
    candidates = [name for name in names if name in SCORE_KEYS or (_SCORE.search(name) and name != "no_speech_prob")]
    for name in SCORE_KEYS:
        if name in candidates:
            return name
    if len(candidates) > 1:
        raise InputError(
            f"{location}: {candidates[0]:.40} and {candidates[1]:.40} may each be the score; rename one to score"
        )
    return candidates[0] if candidates else None


def as_natural_logs(scores: np.ndarray, score_name: str) -> np.ndarray:
    """Convert a whole file's scores, if their name says that they are costs, probabilities or logs to base 10.

    Vosk's "confidence" is a log likelihood. It is left as it is, because its values do not all lie from 0 to 1.
    """
    if _COST.search(score_name):
        return -scores
    if "log10" in score_name:
        return scores * np.log(10)
    is_named_as_probability = _PROBABILITY.search(score_name) and "log" not in score_name
    if is_named_as_probability and ((scores >= 0) & (scores <= 1)).all():
        return np.log(np.maximum(scores, _MIN_PROBABILITY))
    return scores


def id_of_path(path: str) -> str:
    """Return the path without the endings of audio, text and compression, and with underscores for spaces."""
    stem = _ENDINGS.sub("", path.replace("\\", "/"), count=1)
    return "_".join(stem.split())


def id_of_file(path: str) -> str:
    """Return the last part of `id_of_path`, without the folders."""
    return id_of_path(path).rpartition("/")[2]
