"""Utterances on their way through the CTC search, and the outer models that follow them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from manystream.decoding.ctc_paths import text_and_words
from manystream.decoding.ctc_setup import Setup
from manystream.decoding.results import Hypothesis
from manystream.kernels.ctc import cpu as kernels
from manystream.kernels.ctc.records import HYPOTHESIS, KEPT_LETTERS, STREAM, TRACE, UNREAD, WORD
from manystream.kernels.native.records import fill
from manystream.runtime.buffers import with_capacity

_FRAMES_PER_TURN = 12  # between two turns of the outer models
_SPARE_CAPACITY = 1 << 13  # words; traces get twice as many
_PARTS_PER_THREAD = 4


class _Utterance:
    """The arrays that one STREAM record points at."""

    def __init__(self, record: np.ndarray, search: np.ndarray, start_context: np.ndarray) -> None:
        self.record = record
        self._beam_width = int(search["beam"][0])
        words_per_hypothesis = int((search["max_labels"][0] + 1) * search["max_words_per_label"][0]) + 1
        self._max_words_per_frame = self._beam_width * words_per_hypothesis + 1
        self.hypotheses = np.empty(self._beam_width, HYPOTHESIS)
        self.hypotheses[:1] = fill(
            np.zeros(1, HYPOTHESIS),
            non_blank=kernels.IMPOSSIBLE,
            label=search["blank"][0],
            hot_node=search["hot_start"][0],
            word_if_ended=-1,
        )
        fill(record, hypotheses=self.hypotheses, hypothesis_count=1, gap=np.inf)
        self._store(np.zeros(1, TRACE), np.zeros(1, WORD), start_context[None])

    def _store(self, traces: np.ndarray, words: np.ndarray, contexts: np.ndarray) -> None:
        """Copy these to arrays with spare capacity, and point the record at them."""
        self.traces = with_capacity(traces, 2 * len(traces) + max(2 * _SPARE_CAPACITY, 4 * self._beam_width))
        self.words = with_capacity(words, 2 * len(words) + _SPARE_CAPACITY + self._max_words_per_frame)
        self.contexts = with_capacity(contexts, len(self.words))
        fill(self.record, traces=self.traces, trace_count=len(traces), trace_capacity=len(self.traces))
        fill(self.record, words=self.words, word_count=len(words), word_capacity=len(self.words))
        fill(self.record, contexts=self.contexts)

    @property
    def beam(self) -> np.ndarray:
        """A view of the current hypotheses."""
        return self.hypotheses[: self.record["hypothesis_count"][0]]

    @property
    def readings(self) -> np.ndarray:
        """A view of the finished words' readings."""
        return self.words["reading"][: self.record["word_count"][0]]

    def _needed_words(self, has_outer_models: bool) -> np.ndarray:
        """Return the indices of the hypotheses' last words, and for outer models, all back to the last one read."""
        needed = np.unique(self.beam["word"])
        frontier = needed
        while has_outer_models and len(frontier):
            unread = frontier[self.words["reading"][frontier] < 0]
            frontier = self.words["parent"][unread]
            needed = np.union1d(needed, frontier)
        return needed

    def compact(self, has_outer_models: bool) -> None:
        """Drop the traces and words that no hypothesis needs, and renumber the others."""
        beam = self.beam
        needed_traces = np.append(0, kernels.traces_on_paths(self.traces, beam["trace"]))
        traces = self.traces[needed_traces]
        traces["parent"] = np.searchsorted(needed_traces, traces["parent"])
        beam["trace"] = np.searchsorted(needed_traces, beam["trace"])

        needed_words = self._needed_words(has_outer_models)
        words = self.words[needed_words]
        words["parent"] = np.searchsorted(needed_words, words["parent"])
        beam["word"] = np.searchsorted(needed_words, beam["word"])
        beam["word_if_ended"] = -1
        self._store(traces, words, self.contexts[needed_words])


class Streams:
    """Utterances that advance together. The outer models take their turns at fixed frames, whatever the chunks."""

    def __init__(
        self, setup: Setup, search: np.ndarray, count: int, start_context: np.ndarray | None = None, threads: int = 1
    ) -> None:
        self._setup = setup
        self._search = search
        self._threads = min(threads, count)
        self._records = np.zeros(count, STREAM)
        context = setup.start_context if start_context is None else start_context
        self.utterances = [_Utterance(self._records[row : row + 1], search, context) for row in range(count)]
        self._readers = setup.outer_readers
        self._readings = [reader.start(1) for reader in self._readers]  # a word's `reading` indexes each of these
        self._reading_count = 1
        self._scale_per_model = float(search["lm_scale"][0]) / max(1, len(setup.guide.readers))

    def _advance_to(self, stop: int, pool: ThreadPoolExecutor) -> None:
        """Run the kernel up to frame `stop`, and compact any utterance whose arrays fill up on the way."""
        records = self._records
        while True:
            if self._threads == 1:
                kernels.advance(self._search, records, stop)
            else:
                parts = min(len(records), _PARTS_PER_THREAD * self._threads)
                list(pool.map(partial(kernels.advance, self._search, records, stop, parts=parts), range(parts)))
            is_full = records["frames_done"] < np.minimum(records["frame_count"], stop - records["first_frame"])
            if not is_full.any():
                return
            for row in np.flatnonzero(is_full).tolist():
                self.utterances[row].compact(bool(self._readers))

    def _turns(self, first_frame: int, last_frame: int) -> range:
        """Return the frames after `first_frame`, up to and including `last_frame`, at which the outer models read."""
        if not self._readers:
            return range(0)
        first_turn = first_frame - first_frame % _FRAMES_PER_TURN + _FRAMES_PER_TURN
        return range(first_turn, last_frame + 1, _FRAMES_PER_TURN)

    def push(self, chunks: Sequence[np.ndarray]) -> None:
        """Read a chunk of log probabilities for each utterance. They must all have read equally many frames before."""
        records = self._records
        records["first_frame"] += records["frames_done"]
        records["frames"] = [chunk.ctypes.data for chunk in chunks]
        records["frame_count"] = list(map(len, chunks))
        records["frames_done"] = 0
        first_frame = int(records["first_frame"][0])
        last_frame = int((records["first_frame"] + records["frame_count"]).max())
        with ThreadPoolExecutor(self._threads) as pool:
            for turn in self._turns(first_frame, last_frame):
                self._advance_to(turn, pool)
                has_reached_turn = records["first_frame"] + records["frames_done"] == turn
                self._read_new_words(records[has_reached_turn])
                if any(reader.is_crowded for reader in self._readers):
                    self._release_readings()
            self._advance_to(last_frame, pool)

    def _read_new_words(self, records: np.ndarray) -> None:
        """Let the outer models read these streams' new words, and replace the kernel's estimate by their losses."""
        max_text_bytes = (_FRAMES_PER_TURN + 1) * self._setup.max_words_per_label * (KEPT_LETTERS + 1)
        unread, texts = kernels.list_unread(records, max_text_bytes)
        new_indices = self._reading_count + np.arange(len(texts), dtype=np.int32)
        self._reading_count += len(texts)
        corrections = np.zeros(len(texts))
        if texts:
            self._readings = [with_capacity(readings, self._reading_count) for readings in self._readings]
            for reader, readings in zip(self._readers, self._readings, strict=True):
                new_readings, losses, _ = reader.read(readings[unread.last_readings], texts)
                readings[new_indices] = new_readings
                corrections -= self._scale_per_model * (losses - unread.losses)
        kernels.correct(records, unread.addresses, new_indices, corrections)

    def _release_readings(self) -> None:
        """Drop the readings that no word needs, renumber the others, and release the models' states."""
        for utterance in self.utterances:
            utterance.compact(has_outer_models=True)
        word_readings = [utterance.readings for utterance in self.utterances]
        needed = np.setdiff1d(np.concatenate(word_readings), [UNREAD])
        for indices in word_readings:
            is_read = indices >= 0
            indices[is_read] = np.searchsorted(needed, indices[is_read])
        self._readings = [readings[needed] for readings in self._readings]
        self._reading_count = len(needed)
        for reader, readings in zip(self._readers, self._readings, strict=True):
            reader.release_all_but(readings)

    def _outer_end_scores(self, beams: list[np.ndarray]) -> list[np.ndarray]:
        """Return what the outer models change in each finished hypothesis's score by ending its sentence."""
        last_words = np.concatenate(
            [utterance.words[beam["word"]] for utterance, beam in zip(self.utterances, beams, strict=True)]
        )
        # Take back the last correction, and the outer models' share of the kernel's score for the sentence's end.
        outer_share = len(self._readers) / len(self._setup.guide.readers)
        changes = -last_words["correction"] - outer_share * np.concatenate([beam["guess"] for beam in beams])
        distinct, inverse = np.unique(last_words["reading"], return_inverse=True)
        for reader, readings in zip(self._readers, self._readings, strict=True):
            _, losses, _ = reader.read(readings[distinct], [None] * len(distinct))
            changes -= self._scale_per_model * (losses[inverse] - last_words["loss"])
        return np.split(changes, np.cumsum(list(map(len, beams)))[:-1])

    def _add_outer_scores(self, records: np.ndarray, beams: list[np.ndarray]) -> None:
        """Let the outer models read finished beams to their end, and then undo what that did to the search."""
        saved_reading_count = self._reading_count
        saved_words = []
        for utterance in self.utterances:
            indices = np.setdiff1d([utterance.beam["word"], utterance.beam["word_if_ended"]], [-1])
            saved_words.append((indices, utterance.words[indices]))

        self._read_new_words(records)
        for beam, changes in zip(beams, self._outer_end_scores(beams), strict=True):
            beam["bonus"] += changes

        self._reading_count = saved_reading_count
        for utterance, (indices, words) in zip(self.utterances, saved_words, strict=True):
            utterance.words[indices] = words

    def finished_beams(self) -> list[np.ndarray]:
        """Return the hypotheses as they would be if the utterances ended here. The search itself can go on."""
        beams = [utterance.beam.copy() for utterance in self.utterances]
        records = self._records.copy()
        records["hypotheses"] = [beam.ctypes.data for beam in beams]
        kernels.finish(self._search, records)
        if self._readers:
            self._add_outer_scores(records, beams)
        return beams

    def best(self, row: int, beam: np.ndarray, count: int) -> list[tuple[Hypothesis, int]]:
        """Return the best texts of utterance `row`'s finished beam, each with the index of its last word.

        Hypotheses with the same text and different last labels are summed, and the best of them gives the frames.
        """
        order = np.argsort(-beam["total"] - beam["bonus"], kind="stable")
        _, firsts, text_indices = np.unique(beam["text_hash"][order], return_index=True, return_inverse=True)
        leaders = beam[order[firsts]]
        relative_probabilities = np.exp(beam["total"][order] - leaders["total"][text_indices])
        acoustic = leaders["total"] + np.log(np.bincount(text_indices, relative_probabilities))
        scores = acoustic + leaders["bonus"]

        traces = self.utterances[row].traces
        results = []
        for index in np.argsort(-scores, kind="stable")[:count].tolist():
            path = traces[kernels.traces_on_paths(traces, leaders["trace"][index : index + 1])]
            text, words = text_and_words(self._setup.alphabet.spellings, path)
            hypothesis = Hypothesis(text, float(scores[index]), float(acoustic[index]), words)
            results.append((hypothesis, leaders["word"][index]))
        return results
