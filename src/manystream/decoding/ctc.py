"""CTC beam search for whole utterances, or for a stream of chunks."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from manystream.decoding import tuning
from manystream.decoding.alphabet import Alphabet, read_labels
from manystream.decoding.ctc_setup import Setup, default_weights
from manystream.decoding.ctc_streams import Streams
from manystream.decoding.guide import Guide, Models, load_models
from manystream.decoding.hotwords import Phrases, read_phrases
from manystream.decoding.posteriors import Posteriors, log_probabilities
from manystream.decoding.results import Hypothesis
from manystream.decoding.weights import Weights
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.forking import ForkSafeLock

DEFAULT_BEAM = 64
MAX_BEAM = 100_000
_BATCH_HYPOTHESES = 1 << 14  # in all the utterances that advance together
_BATCH_VALUES = 1 << 25  # log probabilities that are in memory at once


def _best_texts(streams: Streams, nbest: int) -> list[list[Hypothesis]]:
    beams = streams.finished_beams()
    return [[hypothesis for hypothesis, _ in streams.best(row, beam, nbest)] for row, beam in enumerate(beams)]


def search(
    setup: Setup, utterances: Sequence[np.ndarray], weights: Mapping[str, float], beam: int, nbest: int, threads: int
) -> list[list[Hypothesis]]:
    """Return the `nbest` best texts of each utterance, which is an array of log probabilities."""
    record = setup.search_record(weights, beam, recombines=nbest == 1)

    def decode_together(batch: Sequence[np.ndarray], threads: int) -> list[list[Hypothesis]]:
        streams = Streams(setup, record, len(batch), threads=threads)
        streams.push(batch)
        return _best_texts(streams, nbest)

    def decode_alone(frames: np.ndarray) -> list[Hypothesis]:
        return decode_together([frames], threads=1)[0]

    if not setup.outer_readers:
        if threads == 1:
            return list(map(decode_alone, utterances))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(decode_alone, utterances))

    # An outer model is fastest on large batches, so utterances of similar length advance together.
    shortest_first = np.argsort(list(map(len, utterances)), kind="stable").tolist()
    batch_size = max(1, _BATCH_HYPOTHESES // beam)
    results: dict[int, list[Hypothesis]] = {}
    for first in range(0, len(shortest_first), batch_size):
        rows = shortest_first[first : first + batch_size]
        results.update(zip(rows, decode_together([utterances[row] for row in rows], threads), strict=True))
    return [results[row] for row in range(len(utterances))]


def _named_log_probabilities(name: str, posteriors: Posteriors, alphabet: Alphabet) -> np.ndarray:
    """Return `log_probabilities`, with `name` in front of any error's message."""
    try:
        return log_probabilities(posteriors, alphabet)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None


class Stream:
    """One utterance that arrives in chunks. Made by `Decoder.stream`. It finds what `Decoder.decode` would."""

    def __init__(self, streams: Streams, alphabet: Alphabet, nbest: int) -> None:
        self._streams = streams
        self._alphabet = alphabet
        self._nbest = nbest

    def push(self, posteriors: Posteriors) -> None:
        """Read the next frames of the utterance."""
        self._streams.push([_named_log_probabilities("the chunk", posteriors, self._alphabet)])

    def best(self) -> list[Hypothesis]:
        """Return the best texts if the utterance ended here. More chunks may follow."""
        return _best_texts(self._streams, self._nbest)[0]


class Decoder:
    """A CTC beam search with language models and hot words inside it. Threads may share a decoder.

    `labels` names the posteriors' columns, as a list or a file. `models` are language models or their files.
    Posteriors are frames × labels, as logits, log probabilities or probabilities.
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
        require_range("--beam", beam, 1, MAX_BEAM)
        if isinstance(labels, str | os.PathLike):
            labels = read_labels(labels)
        self._alphabet = Alphabet(labels, blank)
        self._beam = beam or DEFAULT_BEAM
        self._threads = pick_threads(threads)
        self._lock = ForkSafeLock()
        guide = Guide(load_models(models, device, threads), read_phrases(hotwords))
        self._setup = Setup(self._alphabet, guide)
        self._fixed_weights = weights or Weights()
        self._weights = self._fixed_weights.over(default_weights(guide))

    @property
    def weights(self) -> Weights:
        """The weights in use: given, default or tuned."""
        return Weights(**self._weights)

    def _search(
        self, utterances: Sequence[np.ndarray], weights: Mapping[str, float], nbest: int
    ) -> list[list[Hypothesis]]:
        require_range("--nbest", nbest, 1, MAX_BEAM)
        with self._lock:
            return search(self._setup, utterances, weights, max(self._beam, nbest), nbest, self._threads)

    def decode(self, posteriors: Posteriors, nbest: int = 1) -> list[Hypothesis]:
        """Return one utterance's best texts, best first."""
        frames = _named_log_probabilities("the posteriors", posteriors, self._alphabet)
        return self._search([frames], self._weights, nbest)[0]

    def _batches(self, utterances: Mapping[str, Posteriors]) -> Iterator[dict[str, np.ndarray]]:
        """Yield the utterances' log probabilities by id, as many at a time as may be in memory."""
        batch = {}
        value_count = 0
        for key in utterances:
            name = f"{utterances.name}: {key}" if hasattr(utterances, "name") else key
            batch[key] = _named_log_probabilities(name, utterances[key], self._alphabet)
            value_count += batch[key].size
            if value_count > _BATCH_VALUES:
                yield batch
                batch = {}
                value_count = 0
        yield batch

    def decode_all(
        self, utterances: Mapping[str, Posteriors], nbest: int = 1
    ) -> Iterable[tuple[str, list[Hypothesis]]]:
        """Yield each utterance's id and best texts, in order. This is the fast way, on all threads and in batches."""
        for batch in self._batches(utterances):
            yield from zip(batch, self._search(list(batch.values()), self._weights, nbest), strict=True)

    def stream(self, nbest: int = 1) -> Stream:
        """Start an utterance that arrives in chunks."""
        require_range("--nbest", nbest, 1, MAX_BEAM)
        record = self._setup.search_record(self._weights, max(self._beam, nbest), recombines=nbest == 1)
        return Stream(Streams(self._setup.forked(), record, 1), self._alphabet, nbest)

    def tune(self, utterances: Mapping[str, Posteriors], references: Mapping[str, str]) -> tuning.Tuning:
        """Fit the weights that were not given, and use them from now on."""
        references = tuning.references_for(list(utterances), references)
        frames_by_id: dict[str, np.ndarray] = {}
        for batch in self._batches(utterances):
            frames_by_id |= {key: frames for key, frames in batch.items() if key in references}

        def best_texts(weights: Mapping[str, float]) -> dict[str, str]:
            results = self._search(list(frames_by_id.values()), weights, nbest=1)
            return {key: hypotheses[0].text for key, hypotheses in zip(frames_by_id, results, strict=True)}

        self._weights, report = tuning.tune(best_texts, self._weights, self._fixed_weights, references)
        return report
