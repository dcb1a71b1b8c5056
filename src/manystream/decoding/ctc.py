"""CTC beam search for whole utterances, or for a stream of chunks."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from manystream.decoding import tuning
from manystream.decoding.alphabet import Alphabet, read_labels
from manystream.decoding.ctc_setup import Setup, default_weights
from manystream.decoding.ctc_streams import Streams
from manystream.decoding.guide import Guide, Models, load_models
from manystream.decoding.hotwords import Phrases, read_phrases
from manystream.decoding.posteriors import log_probabilities
from manystream.decoding.results import Hypothesis
from manystream.decoding.weights import Weights
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.forking import ForkSafeLock

BEAM, WIDEST_BEAM = 64, 100_000
_BATCH_HYPOTHESES, _BATCH_VALUES = 1 << 14, 1 << 25  # of the utterances that advance together


def _best(streams: Streams, count: int) -> list[list[Hypothesis]]:
    beams = enumerate(streams.finished_beams())
    return [[hypothesis for hypothesis, _ in streams.best(row, beam, count)] for row, beam in beams]


def search(
    setup: Setup, frames: Sequence[np.ndarray], weights: Mapping[str, float], beam: int, count: int, threads: int
) -> list[list[Hypothesis]]:
    """Return the best `count` texts of each array of log probabilities."""
    record = setup.record(weights, beam, keeps_variants=count > 1)

    def decode(batch: Sequence[np.ndarray], threads: int = 1) -> list[list[Hypothesis]]:
        streams = Streams(setup, record, len(batch), threads=threads)
        streams.push(batch)
        return _best(streams, count)

    if not setup.outer:
        with ThreadPoolExecutor(threads) as pool:
            return [found for (found,) in (pool.map if threads > 1 else map)(decode, ([own] for own in frames))]
    order, size = np.argsort(list(map(len, frames)), kind="stable").tolist(), max(1, _BATCH_HYPOTHESES // beam)
    results: dict[int, list[Hypothesis]] = {}
    for first in range(0, len(order), size):
        rows = order[first : first + size]
        results.update(zip(rows, decode([frames[row] for row in rows], threads), strict=True))
    return [results[row] for row in range(len(frames))]


class Stream:
    """One utterance that arrives in chunks. Made by `Decoder.stream`. It finds what `Decoder.decode` would."""

    def __init__(self, streams: Streams, alphabet: Alphabet, count: int) -> None:
        self._streams, self._alphabet, self._count = streams, alphabet, count

    def push(self, posteriors: Any) -> None:
        self._streams.push([_checked("the chunk", posteriors, self._alphabet)])

    def best(self) -> list[Hypothesis]:
        """Return the best texts if the utterance ended here. More chunks may follow."""
        return _best(self._streams, self._count)[0]


def _checked(name: str, posteriors: Any, alphabet: Alphabet) -> np.ndarray:
    try:
        return log_probabilities(posteriors, alphabet)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None


class Decoder:
    """`labels` names the posteriors' columns, as a list or a file. `models` are language models or their files.

    Posteriors are frames × labels, as logits, log probabilities or probabilities. Threads may share a decoder.
    """

    def __init__(
        self,
        labels: Sequence[str] | FilePath,
        models: Models = None,
        *,
        hotwords: Phrases | None = None,
        weights: Weights | None = None,
        beam: int | None = None,
        blank: int | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        require_range("--beam", beam, 1, WIDEST_BEAM)
        self._alphabet = Alphabet(read_labels(labels) if isinstance(labels, str | os.PathLike) else labels, blank)
        self._beam, self._threads, self._lock = beam or BEAM, pick_threads(threads), ForkSafeLock()
        guide = Guide(load_models(models, device, threads), read_phrases(hotwords))
        self._setup, self._given = Setup(self._alphabet, guide), weights or Weights()
        self._weights = self._given.over(default_weights(guide))

    @property
    def weights(self) -> Weights:
        """Those in use."""
        return Weights(**self._weights)

    def _search(self, frames: Sequence[np.ndarray], weights: Mapping[str, float], count: int) -> list[list[Hypothesis]]:
        require_range("--nbest", count, 1, WIDEST_BEAM)
        with self._lock:
            return search(self._setup, frames, weights, max(self._beam, count), count, self._threads)

    def decode(self, posteriors: Any, nbest: int = 1) -> list[Hypothesis]:
        """Return one utterance's best texts."""
        return self._search([_checked("the posteriors", posteriors, self._alphabet)], self._weights, nbest)[0]

    def _batches(self, utterances: Mapping[str, Any]) -> Iterator[dict[str, np.ndarray]]:
        batch, size = {}, 0
        for key in utterances:
            name = f"{utterances.name}: {key}" if hasattr(utterances, "name") else key
            batch[key] = _checked(name, utterances[key], self._alphabet)
            if (size := size + batch[key].size) > _BATCH_VALUES:
                yield batch
                batch, size = {}, 0
        yield batch

    def decode_all(self, utterances: Mapping[str, Any], nbest: int = 1) -> Iterable[tuple[str, list[Hypothesis]]]:
        """Yield each utterance's id and best texts, in order. This is the fast way, on all threads and in batches."""
        for batch in self._batches(utterances):
            yield from zip(batch, self._search(list(batch.values()), self._weights, nbest), strict=True)

    def stream(self, nbest: int = 1) -> Stream:
        require_range("--nbest", nbest, 1, WIDEST_BEAM)
        record = self._setup.record(self._weights, max(self._beam, nbest), keeps_variants=nbest > 1)
        return Stream(Streams(self._setup.forked(), record, 1), self._alphabet, nbest)

    def tune(self, utterances: Mapping[str, Any], references: Mapping[str, str]) -> tuning.Tuning:
        """Fit the weights that were not given, and use them from now on."""
        references = tuning.references_for(list(utterances), references)
        frames = {key: own for batch in self._batches(utterances) for key, own in batch.items() if key in references}

        def texts(weights: Mapping[str, float]) -> dict[str, str]:
            return {
                key: own[0].text
                for key, own in zip(frames, self._search(list(frames.values()), weights, 1), strict=True)
            }

        self._weights, report = tuning.tune(texts, self._weights, self._given, references)
        return report
