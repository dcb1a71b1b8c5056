"""The CTC search itself. The kernels take the addresses of a SEARCH record and of an array of STREAM records."""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Doubles, Floats, Int64s, Ints
from manystream.kernels.ctc import SPACE
from manystream.kernels.ctc.records import (
    BEING_READ,
    HYPOTHESIS,
    UNREAD,
    hypothesis_at,
    search_at,
    stream_at,
    trace_at,
    word_at,
)
from manystream.kernels.ctc.spelling import bonus_of, end_word, hash_after, mix_hash, ngram_loss, spell
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.records import Record, bytes_of, copy_record
from manystream.kernels.native.vector import address_of, doubles_at, floats_at, ints_at, part_range, pointer_to

IMPOSSIBLE = -1e30  # stands for log 0
_NEGLIGIBLE = -20.0  # nats below the other term of a sum
_GAP_GROWTH = 1.5  # nats; how much wider than the last frame's a full beam is assumed to be
_HYPOTHESIS_BYTES = HYPOTHESIS.itemsize
_TOTALS_BYTES = 16  # of scratch for each candidate: its total, and a copy for quickselect to reorder
_NEWLINE = 0x0A
_FREE = -1  # in a slot of the hash table


class _Workspace(NamedTuple):
    """One thread's buffers for the candidates of a frame."""

    candidates: int  # the address of an array of hypotheses
    totals: Doubles  # each candidate's score with its bonus, and then as much space again
    slots: Ints  # a hash table of indices of candidates, which is empty between uses
    used_slots: Ints  # those that must be emptied again
    labels: Ints  # those that are tried in this frame


class UnreadWords(NamedTuple):
    """Finished words that the outer models have not read yet, with an entry for each."""

    addresses: Int64s  # of their WORD records
    last_readings: Ints  # the reading of the latest word before it that has one
    losses: Doubles  # the kernel's loss for the text up to it


@inlined
def _log_add(first: float, second: float) -> float:
    high = max(first, second)
    low = min(first, second)
    return high if low - high < _NEGLIGIBLE else high + math.log(1.0 + math.exp(low - high))


@inlined
def _list_likely_labels(search: Record, scores: Floats, labels: Ints) -> int:
    """List the labels worth trying, best first, and return their number. The frame's best label is never too low."""
    best = IMPOSSIBLE
    for label in range(search.label_count):
        best = max(best, scores[label])
    floor = min(best, search.label_floor)
    count = 0
    for label in range(search.label_count):
        if scores[label] >= floor and label != search.blank:
            index = count
            while index > 0 and scores[labels[index - 1]] < scores[label]:
                labels[index] = labels[index - 1]
                index -= 1
            labels[index] = label
            count = min(count + 1, search.max_labels)
    return count


@inlined
def _stay(search: Record, stream: Record, hypothesis: Record, scores: Floats, frame: int) -> None:
    """Extend a hypothesis by a frame that leaves its text as it is: a blank, or more of its last label."""
    hypothesis.blank = hypothesis.total + scores[search.blank]
    hypothesis.non_blank += scores[hypothesis.label]
    if hypothesis.non_blank > hypothesis.blank:
        trace_at(stream.traces, hypothesis.trace).last_frame = frame


@inlined
def _first_slot(search: Record, hashed: int) -> int:
    return (hashed >> 32) & (search.slot_count - 1)


@inlined
def _next_slot(search: Record, slot: int) -> int:
    return (slot + 1) & (search.slot_count - 1)


@inlined
def _find_slot(search: Record, work: _Workspace, text_hash: int, label: int) -> int:
    """Return the slot of the candidate with this text and last label, or the free slot where it belongs."""
    slot = _first_slot(search, mix_hash(text_hash, label))
    while work.slots[slot] >= 0:
        occupant = hypothesis_at(work.candidates, work.slots[slot])
        if occupant.text_hash == text_hash and occupant.label == label:
            break
        slot = _next_slot(search, slot)
    return slot


@inlined
def _free_slots(work: _Workspace, count: int) -> None:
    for index in range(count):
        work.slots[work.used_slots[index]] = _FREE


@inlined
def _list_stayers(search: Record, stream: Record, work: _Workspace, scores: Floats, frame: int) -> float:
    """Make a candidate of each hypothesis with its text unchanged, and return the best score among them."""
    best = IMPOSSIBLE
    for index in range(stream.hypothesis_count):
        candidate = hypothesis_at(work.candidates, index)
        copy_record(candidate, hypothesis_at(stream.hypotheses, index))
        _stay(search, stream, candidate, scores, frame)
        best = max(best, max(candidate.blank, candidate.non_blank) + candidate.bonus)
        slot = _find_slot(search, work, candidate.text_hash, candidate.label)
        work.slots[slot] = index
        work.used_slots[index] = slot
    return best


@not_inlined
def _expand(search: Record, stream: Record, work: _Workspace, scores: Floats, frame: int, label_count: int) -> int:
    """List the candidates for the next beam, and return their number."""
    best = _list_stayers(search, stream, work, scores, frame)
    count = stream.hypothesis_count
    margin = min(search.margin, stream.gap + _GAP_GROWTH)
    for rank in range(label_count):
        label = work.labels[rank]
        for index in range(stream.hypothesis_count):
            parent = hypothesis_at(stream.hypotheses, index)
            # A label can follow itself only across a blank.
            score = (parent.blank if label == parent.label else parent.total) + scores[label]
            if score + parent.bonus + search.max_label_bonus < best - margin:
                continue
            text_hash = hash_after(search, parent, label)
            slot = _find_slot(search, work, text_hash, label)
            if work.slots[slot] >= 0:
                child = hypothesis_at(work.candidates, work.slots[slot])
                if score > max(child.blank, child.non_blank):  # the times and the spelling follow the likelier paths
                    child.trace = parent.trace
                    child.needs_trace = 1
                child.non_blank = _log_add(child.non_blank, score)
            else:
                child = hypothesis_at(work.candidates, count)
                copy_record(child, parent)
                spell(search, stream, parent, child, label)
                hypothesis_at(work.candidates, index).word_if_ended = parent.word_if_ended
                if score + child.bonus < best - margin:
                    continue
                child.blank = IMPOSSIBLE
                child.non_blank = score
                child.needs_trace = 1
                child.text_hash = text_hash
                child.label = label
                work.slots[slot] = count
                work.used_slots[count] = slot
                count += 1
            best = max(best, score + child.bonus)
    _free_slots(work, count)
    return count


@inlined
def _state_hash(stream: Record, work: _Workspace, index: int) -> int:
    """Return a hash of everything that decides a candidate's later scores."""
    candidate = hypothesis_at(work.candidates, index)
    recent_text = mix_hash(word_at(stream.words, candidate.word).history_hash, candidate.word_hash)
    return mix_hash(recent_text, candidate.label + (candidate.hot_node << 24))


@not_inlined
def _recombine(search: Record, stream: Record, work: _Workspace, count: int, floor: float) -> None:
    """Of the candidates that differ only in their older words, make all but the best impossible."""
    totals = work.totals
    slots = work.slots
    used_count = 0
    for index in range(count):
        if totals[index] >= floor:
            state = _state_hash(stream, work, index)
            slot = _first_slot(search, state)
            while slots[slot] >= 0 and _state_hash(stream, work, slots[slot]) != state:
                slot = _next_slot(search, slot)
            rival = slots[slot]
            if rival < 0:
                slots[slot] = index
                work.used_slots[used_count] = slot
                used_count += 1
            elif totals[index] > totals[rival]:
                totals[rival] = IMPOSSIBLE
                slots[slot] = index
            else:
                totals[index] = IMPOSSIBLE
    _free_slots(work, used_count)


@not_inlined
def _quickselect(values: Doubles, count: int, rank: int) -> float:
    """Return the value that has `rank` larger ones. The values are reordered."""
    low = 0
    high = count
    while high - low > 1:
        middle = (low + high) >> 1
        pivot = values[middle]
        values[middle] = values[high - 1]
        split = low
        for index in range(low, high - 1):  # always swapping leaves no branch to mispredict
            value = values[index]
            values[index] = values[split]
            values[split] = value
            split += value > pivot
        values[high - 1] = values[split]
        values[split] = pivot
        if split == rank:
            break
        if rank < split:
            high = split
        else:
            low = split + 1
    return values[rank]


@inlined
def _raise_floor_to_fit(beam: int, totals: Doubles, count: int, floor: float) -> float:
    """Return `floor`, or the last score that fits the beam if more than that many reach the floor."""
    contenders = pointer_to(totals, count)
    contender_count = 0
    for index in range(count):  # without a branch, as above
        contenders[contender_count] = totals[index]
        contender_count += totals[index] >= floor
    if contender_count > beam:
        return _quickselect(contenders, contender_count, beam - 1)
    return floor


@inlined
def _keep(stream: Record, candidate: Record, frame: int) -> None:
    """Add a candidate to the stream's beam, and its label to the traces if that is new."""
    if candidate.needs_trace:
        trace = trace_at(stream.traces, stream.trace_count)
        trace.parent = candidate.trace
        trace.label = candidate.label
        trace.first_frame = frame
        trace.last_frame = frame
        candidate.trace = stream.trace_count
        candidate.needs_trace = 0
        stream.trace_count += 1
    copy_record(hypothesis_at(stream.hypotheses, stream.hypothesis_count), candidate)
    stream.hypothesis_count += 1


@not_inlined
def _prune(search: Record, stream: Record, work: _Workspace, frame: int, count: int) -> None:
    """Make the best of the `count` candidates the stream's new beam."""
    totals = work.totals
    best = IMPOSSIBLE
    for index in range(count):
        candidate = hypothesis_at(work.candidates, index)
        candidate.total = _log_add(candidate.blank, candidate.non_blank)
        totals[index] = candidate.total + candidate.bonus
        best = max(best, totals[index])
    floor = best - search.margin
    if search.history_bits and count > search.recombine_above:
        _recombine(search, stream, work, count, floor)
    floor = _raise_floor_to_fit(search.beam, totals, count, floor)
    stream.gap = best - floor

    ties_allowed = search.beam  # how many may be kept that are exactly at the floor
    for index in range(count):
        ties_allowed -= totals[index] > floor
    stream.hypothesis_count = 0
    for index in range(count):
        if totals[index] > floor or (totals[index] == floor and ties_allowed > 0):
            ties_allowed -= totals[index] == floor
            _keep(stream, hypothesis_at(work.candidates, index), frame)


@inlined
def _new_workspace(search: Record, scratch: Floats) -> _Workspace:
    """Cut the buffers from `scratch`, whose size `_scratch_for` gives."""
    max_candidates = search.beam * (search.max_labels + 1) + 1
    candidates = address_of(scratch)
    totals = doubles_at(candidates + max_candidates * _HYPOTHESIS_BYTES)
    slots = ints_at(address_of(totals) + max_candidates * _TOTALS_BYTES)
    used_slots = pointer_to(slots, search.slot_count)
    labels = pointer_to(used_slots, max_candidates)
    for slot in range(search.slot_count):
        slots[slot] = _FREE
    return _Workspace(candidates, totals, slots, used_slots, labels)


def _scratch_for(search: np.ndarray) -> Scratch:
    beam, max_labels, slot_count = search[["beam", "max_labels", "slot_count"]].item()
    max_candidates = beam * (max_labels + 1) + 1
    floats_per_candidate = (_HYPOTHESIS_BYTES + _TOTALS_BYTES) // 4 + 1  # the last is its entry in `used_slots`
    return Scratch(max_candidates * floats_per_candidate + slot_count + max_labels + 1)


@inlined
def _may_overflow(search: Record, stream: Record, label_count: int) -> bool:
    """Return whether one more frame, and then `finish`, could need more words or traces than the stream can hold."""
    new_words = stream.hypothesis_count * (label_count + 1) * search.max_words_per_label + search.beam
    return (
        stream.word_count + new_words >= stream.word_capacity
        or stream.trace_count + search.beam > stream.trace_capacity
    )


@Kernel
def _advance(part: int, parts: int, search_address: int, streams: int, count: int, stop: int, scratch: Floats) -> None:
    search = search_at(search_address, 0)
    work = _new_workspace(search, scratch)
    first, last = part_range(count, part, parts)
    for stream_index in range(first, last):
        stream = stream_at(streams, stream_index)
        while stream.frames_done < min(stream.frame_count, stop - stream.first_frame):
            scores = pointer_to(floats_at(stream.frames), stream.frames_done * search.label_count)
            frame = stream.first_frame + stream.frames_done
            label_count = _list_likely_labels(search, scores, work.labels)
            if _may_overflow(search, stream, label_count):
                break
            if label_count:
                candidate_count = _expand(search, stream, work, scores, frame, label_count)
                _prune(search, stream, work, frame, candidate_count)
            else:
                for index in range(stream.hypothesis_count):
                    hypothesis = hypothesis_at(stream.hypotheses, index)
                    _stay(search, stream, hypothesis, scores, frame)
                    hypothesis.total = _log_add(hypothesis.blank, hypothesis.non_blank)
            stream.frames_done += 1


@Kernel
def _finish(part: int, parts: int, search_address: int, streams: int, count: int) -> None:
    search = search_at(search_address, 0)
    first, last = part_range(count, part, parts)
    for stream_index in range(first, last):
        stream = stream_at(streams, stream_index)
        for index in range(stream.hypothesis_count):
            hypothesis = hypothesis_at(stream.hypotheses, index)
            if hypothesis.length:
                hypothesis.text_hash = mix_hash(hypothesis.text_hash, SPACE)
            end_word(search, stream, hypothesis)
            end_loss = ngram_loss(search, stream, hypothesis.word, search.end_id)
            hypothesis.guess = -search.lm_scale * end_loss if search.end_id >= 0 else 0.0
            hypothesis.bonus = bonus_of(stream, hypothesis)


@inlined
def _append_byte(text: Bytes, size: int, capacity: int, byte: int) -> int:
    """Append a byte to `text`, never writing past its end, and return the new size."""
    text[min(size, capacity - 1)] = byte
    return size + 1


@Kernel
def _list_unread(
    part: int, parts: int, streams: int, count: int, unread: UnreadWords, text: Bytes, capacity: int, sizes: Int64s
) -> None:
    """Fill `unread`, and give each of its words a line of `text`: the words since the last reading, backwards."""
    listed = 0
    size = 0
    for stream_index in range(count):
        stream = stream_at(streams, stream_index)
        for index in range(stream.hypothesis_count):
            word = word_at(stream.words, hypothesis_at(stream.hypotheses, index).word)
            if word.reading == UNREAD:
                word.reading = BEING_READ
                unread.addresses[listed] = address_of(bytes_of(word))
                unread.losses[listed] = word.loss
                while word.reading < 0:
                    size = _append_byte(text, size, capacity, SPACE)
                    for letter in range(word.length - 1, -1, -1):
                        size = _append_byte(text, size, capacity, bytes_of(word)[letter])
                    word = word_at(stream.words, word.parent)
                size = _append_byte(text, size, capacity, _NEWLINE)
                unread.last_readings[listed] = word.reading
                listed += 1
    sizes[0] = listed
    sizes[1] = size


@Kernel
def _correct(
    part: int, parts: int, streams: int, count: int, addresses: Int64s, readings: Ints, corrections: Doubles,
    word_count: int,
) -> None:  # fmt: skip
    for index in range(word_count):
        word = word_at(addresses[index], 0)
        word.reading = readings[index]
        word.correction = corrections[index]
    for stream_index in range(count):
        stream = stream_at(streams, stream_index)
        for index in range(stream.hypothesis_count):
            hypothesis = hypothesis_at(stream.hypotheses, index)
            hypothesis.bonus = bonus_of(stream, hypothesis)
            hypothesis.word_if_ended = -1  # that word was made with the old correction


@Kernel
def _mark_paths(part: int, parts: int, traces: int, ends: Ints, count: int, is_on_path: Bytes) -> None:
    for path in range(count):
        index = ends[path]
        while index > 0 and not is_on_path[index]:
            is_on_path[index] = 1
            index = trace_at(traces, index).parent


def advance(search: np.ndarray, streams: np.ndarray, stop: int, part: int = 0, parts: int = 1) -> None:
    """Read each stream's chunk up to frame `stop`. A stream whose traces or words are nearly full stops early."""
    _advance.run(part, parts, search.ctypes.data, streams.ctypes.data, len(streams), stop, _scratch_for(search))


def finish(search: np.ndarray, streams: np.ndarray) -> None:
    """End each hypothesis's last word. Its `guess` becomes the n-gram's score for the end of the sentence."""
    _finish(search.ctypes.data, streams.ctypes.data, len(streams))


def list_unread(streams: np.ndarray, max_text_bytes: int) -> tuple[UnreadWords, list[bytes]]:
    """Return those last words of the hypotheses that the outer models have not read, for `correct` to answer.

    The list has each one's text since its last reading, which may take up to `max_text_bytes`.
    """
    max_words = int(streams["hypothesis_count"].sum())
    unread = UnreadWords(np.empty(max_words, np.int64), np.empty(max_words, np.int32), np.empty(max_words))
    text = np.empty(max_words * (max_text_bytes + 1), np.uint8)
    sizes = np.zeros(2, np.int64)
    _list_unread(streams.ctypes.data, len(streams), unread, text, len(text), sizes)
    listed, size = sizes.tolist()
    # Reversing the whole text turns each line the right way round, but puts the lines in reverse order.
    _, *reversed_lines = text[:size][::-1].tobytes().split(b"\n")
    unread = UnreadWords(unread.addresses[:listed], unread.last_readings[:listed], unread.losses[:listed])
    return unread, reversed_lines[::-1]


def correct(streams: np.ndarray, addresses: np.ndarray, readings: np.ndarray, corrections: np.ndarray) -> None:
    """Give the words at `addresses` the outer models' readings and corrections, and update every bonus."""
    _correct(streams.ctypes.data, len(streams), addresses, readings, corrections, len(addresses))


def traces_on_paths(traces: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the traces that lead to `ends`. Trace 0 holds no label, and is left out."""
    is_on_path = np.zeros(int(ends.max()) + 1, np.uint8)
    _mark_paths(traces.ctypes.data, np.ascontiguousarray(ends), len(ends), is_on_path)
    return np.flatnonzero(is_on_path.view(bool))
