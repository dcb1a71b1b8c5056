"""Utterances on their way through the CTC search, and the outer models that follow them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from manystream.decoding.ctc_setup import Setup
from manystream.decoding.results import Hypothesis, Word
from manystream.kernels.ctc import cpu as kernels
from manystream.kernels.ctc.records import HYPOTHESIS, KEPT_LETTERS, STREAM, TRACE, WORD
from manystream.kernels.native.records import fill
from manystream.lm.histories import with_room
from manystream.lm.text.scripts import UNSPACED

_FRAMES_A_TURN = 12  # between two turns of the outer models
_FIRST_ROOM = 1 << 13


def _words_of(spellings: Sequence[str], path: np.ndarray) -> tuple[str, tuple[Word, ...]]:
    """Return the text of a path of traces, and its words. A word's frames run from `start` up to `end`."""
    pieces = list(map(spellings.__getitem__, path["label"].tolist()))
    stops = np.minimum(path["last"] + 1, np.append(path["first"][1:], np.iinfo(np.int32).max))
    words: list[list] = []
    is_open, is_ascii = False, all(map(str.isascii, pieces))
    for piece, start, stop in zip(pieces, path["first"].tolist(), stops.tolist(), strict=True):
        stands_alone = not is_ascii and UNSPACED.search(piece) is not None
        if letters := piece.strip():
            if is_open and piece[0] != " " and not stands_alone:
                words[-1][0] += letters
                words[-1][2] = stop
            else:
                words.append([letters, start, stop])
        is_open = piece[-1] != " " and not stands_alone if piece else is_open
    text = " ".join("".join(pieces).split())
    if not is_ascii:  # a character may have come as its bytes
        text, *spelt = (
            own.encode(errors="surrogateescape").decode(errors="ignore") for own in [text, *(word[0] for word in words)]
        )
        words = [[own, *word[1:]] for own, word in zip(spelt, words, strict=True) if own]
    return text, tuple(map(Word._make, words))


class _Utterance:
    """The arrays that one stream's record points at."""

    def __init__(self, record: np.ndarray, search: np.ndarray, start_context: np.ndarray) -> None:
        self.record, self._beam = record, int(search["beam"][0])
        self._words_a_frame = self._beam * (int((search["most_labels"] + 1)[0] * search["most_words"][0]) + 1) + 1
        self.hypotheses = np.empty(self._beam, HYPOTHESIS)
        self.hypotheses[:1] = fill(
            np.zeros(1, HYPOTHESIS),
            voiced=kernels.IMPOSSIBLE, label=search["blank"][0], hot_node=search["hot_start"][0], ended=-1,
        )  # fmt: skip
        fill(record, hypotheses=self.hypotheses, count=1, gap=np.inf)
        self._hold(np.zeros(1, TRACE), np.zeros(1, WORD), start_context[None])

    def _hold(self, traces: np.ndarray, words: np.ndarray, contexts: np.ndarray) -> None:
        self.traces = with_room(traces, 2 * len(traces) + max(2 * _FIRST_ROOM, 4 * self._beam))
        self.words = with_room(words, 2 * len(words) + _FIRST_ROOM + self._words_a_frame)
        self.contexts = with_room(contexts, len(self.words))
        fill(self.record, traces=self.traces, trace_count=len(traces), trace_room=len(self.traces))
        fill(self.record, words=self.words, word_count=len(words), word_room=len(self.words), contexts=self.contexts)

    @property
    def beam(self) -> np.ndarray:
        return self.hypotheses[: self.record["count"][0]]

    def compact(self, keeps_unread: bool) -> None:
        """Drop the traces and words that no hypothesis needs."""
        beam = self.beam
        live = np.append(0, kernels.on_paths(self.traces, beam["trace"]))
        traces = self.traces[live]
        traces["parent"], beam["trace"] = np.searchsorted(live, traces["parent"]), np.searchsorted(live, beam["trace"])
        live = latest = np.unique(beam["word"])
        while keeps_unread and len(latest := self.words["parent"][latest[self.words["reading"][latest] < 0]]):
            live = np.union1d(live, latest)
        words = self.words[live]
        words["parent"], beam["word"] = np.searchsorted(live, words["parent"]), np.searchsorted(live, beam["word"])
        beam["ended"] = -1
        self._hold(traces, words, self.contexts[live])


class Streams:
    """Utterances that advance together. The outer models take their turns at fixed frames, whatever the chunks."""

    def __init__(
        self, setup: Setup, search: np.ndarray, count: int, start_context: np.ndarray | None = None, threads: int = 1
    ) -> None:
        self._setup, self._search, self._threads = setup, search, min(threads, count)
        self._records = np.zeros(count, STREAM)
        context = setup.start_context if start_context is None else start_context
        self.utterances = [_Utterance(self._records[row : row + 1], search, context) for row in range(count)]
        self._outer = setup.outer
        self._readings, self._reading_count = [reader.start(1) for reader in self._outer], 1
        self._scale = float(search["scale"][0]) / max(1, len(setup.guide.readers))  # of each model

    def _run(self, stop: int, pool: ThreadPoolExecutor) -> None:
        records = self._records
        while True:
            if self._threads == 1:
                kernels.advance(self._search, records, stop)
            else:
                parts = min(len(records), 4 * self._threads)
                list(pool.map(partial(kernels.advance, self._search, records, stop, parts=parts), range(parts)))
            is_stuck = records["done"] < np.minimum(records["frame_count"], stop - records["first_frame"])
            if not is_stuck.any():
                return
            for row in np.flatnonzero(is_stuck).tolist():
                self.utterances[row].compact(bool(self._outer))

    def push(self, chunks: Sequence[np.ndarray]) -> None:
        """Read a chunk of log probabilities for each utterance. They must all have read equally many before."""
        records = self._records
        records["first_frame"] += records["done"]
        records["frames"], records["done"] = [chunk.ctypes.data for chunk in chunks], 0
        records["frame_count"] = list(map(len, chunks))
        first, last = int(records["first_frame"][0]), int((records["first_frame"] + records["frame_count"]).max())
        turns = range(first - first % _FRAMES_A_TURN + _FRAMES_A_TURN, last + 1, _FRAMES_A_TURN) if self._outer else ()
        with ThreadPoolExecutor(self._threads) as pool:
            for turn in turns:
                self._run(turn, pool)
                self._read_words(records[records["first_frame"] + records["done"] == turn])
                if any(reader.is_crowded for reader in self._outer):
                    self._release_readings()
            self._run(last, pool)

    def _read_words(self, records: np.ndarray) -> None:
        room = (_FRAMES_A_TURN + 1) * self._setup.most_words * (KEPT_LETTERS + 1)
        addresses, before, kernel_losses, texts = kernels.list_unread(records, room)
        numbers = self._reading_count + np.arange(len(texts), dtype=np.int32)
        self._reading_count += len(texts)
        corrections = np.zeros(len(texts))
        for index, reader in enumerate(self._outer if texts else ()):
            self._readings[index] = readings = with_room(self._readings[index], self._reading_count)
            readings[numbers], losses, _ = reader.read(readings[before], texts)
            corrections -= self._scale * (losses - kernel_losses)
        kernels.correct(records, addresses, numbers, corrections)

    def _release_readings(self) -> None:
        for utterance in self.utterances:
            utterance.compact(True)
        held = [utterance.words["reading"][: utterance.record["word_count"][0]] for utterance in self.utterances]
        live = np.setdiff1d(np.concatenate(held), [-1])
        for numbers in held:
            numbers[numbers >= 0] = np.searchsorted(live, numbers[numbers >= 0])
        self._readings, self._reading_count = [readings[live] for readings in self._readings], len(live)
        for reader, readings in zip(self._outer, self._readings, strict=True):
            reader.keep(readings)

    def _outer_end_scores(self, beams: list[np.ndarray]) -> list[np.ndarray]:
        """Return what the outer models change in each finished hypothesis's score by ending its sentence."""
        last_words = np.concatenate([own.words[beam["word"]] for own, beam in zip(self.utterances, beams, strict=True)])
        distinct, inverse = np.unique(last_words["reading"], return_inverse=True)
        share = len(self._outer) / len(self._setup.guide.readers)
        changes = -last_words["correction"] - share * np.concatenate([beam["guess"] for beam in beams])
        for reader, readings in zip(self._outer, self._readings, strict=True):
            _, losses, _ = reader.read(readings[distinct], [None] * len(distinct))
            changes -= self._scale * (losses[inverse] - last_words["loss"])
        return np.split(changes, np.cumsum(list(map(len, beams)))[:-1])

    def finished_beams(self) -> list[np.ndarray]:
        """Return the hypotheses as they would be if the utterances ended here. The search itself can go on."""
        records, beams = self._records.copy(), [utterance.beam.copy() for utterance in self.utterances]
        records["hypotheses"] = [beam.ctypes.data for beam in beams]
        kernels.finish(self._search, records)
        if self._outer:
            earlier_count = self._reading_count
            touched = [np.setdiff1d([own.beam["word"], own.beam["ended"]], [-1]) for own in self.utterances]
            earlier_words = [own.words[places] for own, places in zip(self.utterances, touched, strict=True)]
            self._read_words(records)
            for beam, changes in zip(beams, self._outer_end_scores(beams), strict=True):
                beam["bonus"] += changes
            self._reading_count = earlier_count
            for own, places, words in zip(self.utterances, touched, earlier_words, strict=True):
                own.words[places] = words
        return beams

    def best(self, row: int, beam: np.ndarray, count: int) -> list[tuple[Hypothesis, int]]:
        """Return the best texts of a finished beam, each with its last word. A text sums its last labels."""
        order = np.argsort(-beam["total"] - beam["bonus"], kind="stable")
        _, firsts, inverse = np.unique(beam["text_hash"][order], return_index=True, return_inverse=True)
        leaders, totals = beam[order[firsts]], beam["total"][order]
        acoustic = leaders["total"] + np.log(np.bincount(inverse, np.exp(totals - leaders["total"][inverse])))
        scores, traces, found = acoustic + leaders["bonus"], self.utterances[row].traces, []
        for place in np.argsort(-scores, kind="stable")[:count].tolist():
            path = traces[kernels.on_paths(traces, leaders["trace"][place : place + 1])]
            text, words = _words_of(self._setup.alphabet.spellings, path)
            found.append(
                (Hypothesis(text, float(scores[place]), float(acoustic[place]), words), leaders["word"][place])
            )
        return found
