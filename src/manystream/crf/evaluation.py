"""Accuracy, and precision and recall of chunks by conlleval's rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manystream.runtime.errors import OptionError

# A label's role in a chunk. The last two end a chunk.
OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(5)
_ROLES = {"B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}
_CHUNK_LABEL = re.compile(r"(?P<role>[BIMELSU])(?:[-_](?P<type>.+))?", re.IGNORECASE | re.ASCII)
_FORBIDDEN = np.float32(-1e9)


class Constraints(NamedTuple):
    """What to add to scores so that only well-formed chunks remain."""

    first: np.ndarray  # for each label, at a sequence's first token
    transitions: np.ndarray  # [previous label, label]
    last: np.ndarray  # for each label, at a sequence's last token


class Chunks(NamedTuple):
    """The first token, the last token and the type of each chunk."""

    firsts: np.ndarray
    lasts: np.ndarray
    types: np.ndarray


def marks_chunks(labels: Sequence[str]) -> bool:
    """Return whether labels mark chunks: some are like B-NP, or all are like B and E and some are B or I."""
    matches = [_CHUNK_LABEL.fullmatch(label) for label in labels if label != "O"]
    matched = [match for match in matches if match]
    if any(match["type"] and match["role"] in "BI" for match in matched):
        return True
    return len(matched) == len(matches) and any(match["role"].upper() in "BI" for match in matched)


class Scheme(NamedTuple):
    """How labels mark chunks. A label that marks none, such as a part of speech, is a chunk of one token."""

    roles: np.ndarray  # of each label
    types: np.ndarray  # each label's index in `names`, or −1 for O
    names: list[str]  # of the types of chunk

    @classmethod
    def of(cls, labels: Sequence[str]) -> "Scheme":
        """Return the scheme that these labels follow."""
        matches = {label: _CHUNK_LABEL.fullmatch(label) for label in labels if label != "O"}
        has_chunks = marks_chunks(labels)
        role_of = {}
        type_of = {}
        for label, match in matches.items():
            if match and has_chunks:
                role_of[label] = _ROLES[match["role"].upper()]
                type_of[label] = match["type"] or ""
            else:
                role_of[label] = SINGLE
                type_of[label] = label
        names = sorted(set(type_of.values()))
        indices = {name: index for index, name in enumerate(names)}
        roles = np.array([role_of.get(label, OUTSIDE) for label in labels], np.int8)
        types = np.array([indices[type_of[label]] if label in type_of else -1 for label in labels])
        return cls(roles, types, names)

    def chunks(self, path: np.ndarray, starts: np.ndarray) -> Chunks:
        """Return the chunks in the labels `path`, whose sequences begin at `starts`."""
        roles = self.roles[path]
        types = self.types[path]
        begins = (roles == BEGIN) | (roles == SINGLE)
        ends = roles >= END
        is_boundary = np.ones(len(path) + 1, bool)  # before each token, and after the last
        is_boundary[1:-1] = begins[1:] | ends[:-1] | (types[1:] != types[:-1])
        is_boundary[starts] = True
        is_in_chunk = roles != OUTSIDE
        firsts = np.flatnonzero(is_boundary[:-1] & is_in_chunk)
        lasts = np.flatnonzero(is_boundary[1:] & is_in_chunk)
        return Chunks(firsts, lasts, types[firsts])

    def constraints(self) -> Constraints:
        """Return the constraints of BIO, or of BIOES if some label has the role END."""
        is_open = np.isin(self.roles, (BEGIN, INSIDE))
        is_continuation = np.isin(self.roles, (INSIDE, END))
        if BEGIN not in self.roles or is_continuation.all():
            raise OptionError("--constrain needs labels such as B-X, I-X and O, or B, M, E and S; leave it out")
        needs_continuation = is_open & (END in self.roles)
        continues = is_open[:, None] & is_continuation & (self.types[:, None] == self.types)
        is_forbidden = (needs_continuation[:, None] | is_continuation) & ~continues
        return Constraints(_FORBIDDEN * is_continuation, _FORBIDDEN * is_forbidden, _FORBIDDEN * needs_continuation)


@dataclass(frozen=True)
class Score:
    """Counts of chunks, and the fractions that follow from them."""

    correct: int
    predicted: int
    gold: int

    @property
    def precision(self) -> float:
        """The fraction of the predicted chunks that are correct."""
        return self.correct / max(1, self.predicted)

    @property
    def recall(self) -> float:
        """The fraction of the gold chunks that were predicted."""
        return self.correct / max(1, self.gold)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.correct / max(1, self.predicted + self.gold)


@dataclass(frozen=True)
class Evaluation(Score):
    """The score over all chunks, with accuracies and with a score for each type of chunk."""

    accuracy: float  # of tokens
    sequence_accuracy: float  # the fraction of sequences with no wrong token
    tokens: int
    types: dict[str, Score]


def _types_of_correct(gold: Chunks, predicted: Chunks) -> np.ndarray:
    """Return the type of each chunk that is in both."""
    _, in_gold, in_predicted = np.intersect1d(gold.firsts, predicted.firsts, assume_unique=True, return_indices=True)
    types = gold.types[in_gold]
    return types[(gold.lasts[in_gold] == predicted.lasts[in_predicted]) & (types == predicted.types[in_predicted])]


def compare(labels: Sequence[str], gold: np.ndarray, path: np.ndarray, starts: np.ndarray) -> Evaluation:
    """Score `path` against `gold`. Both hold indices in `labels`, for sequences that begin at `starts`."""
    scheme = Scheme.of(labels)
    gold_chunks = scheme.chunks(gold, starts)
    predicted_chunks = scheme.chunks(path, starts)
    chunk_types = _types_of_correct(gold_chunks, predicted_chunks), predicted_chunks.types, gold_chunks.types
    counts = np.stack([np.bincount(types, minlength=len(scheme.names)) for types in chunk_types], axis=1)
    correct_count, predicted_count, gold_count = counts.sum(axis=0).tolist()
    is_wrong = gold != path
    return Evaluation(
        correct_count,
        predicted_count,
        gold_count,
        accuracy=1 - float(is_wrong.mean()),
        sequence_accuracy=1 - float(np.logical_or.reduceat(is_wrong, starts[:-1]).mean()),
        tokens=len(gold),
        types={name: Score(*row) for name, row in zip(scheme.names, counts.tolist(), strict=True) if any(row)},
    )
