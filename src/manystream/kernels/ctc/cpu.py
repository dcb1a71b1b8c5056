"""The search itself. Each kernel takes the addresses of a search record and of an array of streams."""

import math

import numpy as np

from manystream.kernels import Bytes, Doubles, Floats, Int64s, Ints
from manystream.kernels.ctc import SPACE
from manystream.kernels.ctc.records import HYPOTHESIS, hypothesis_at, search_at, stream_at, trace_at, word_at
from manystream.kernels.ctc.spelling import bonus_of, end_word, hash_after, mixed, ngram_loss, spell
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.records import Record, bytes_of, copy_record
from manystream.kernels.native.vector import (
    address_of,
    doubles_at,
    floats_at,
    inlined,
    ints_at,
    not_inlined,
    part_range,
    pointer_to,
)

IMPOSSIBLE = -1e30
_NEGLIGIBLE = -20.0  # nats below the other term of a sum
_GAP_GROWTH = 1.5  # nats; how much wider than the last frame's a full beam is assumed to be
_HYPOTHESIS_BYTES, _NEWLINE = HYPOTHESIS.itemsize, 0x0A


@inlined
def _log_add(first: float, second: float) -> float:
    high, low = max(first, second), min(first, second)
    return high if low - high < _NEGLIGIBLE else high + math.log(1.0 + math.exp(low - high))


@inlined
def _likely_labels(search: Record, scores: Floats, labels: Ints) -> int:
    """List the labels worth trying, best first, and return their number. The frame's best is always one."""
    floor, count = IMPOSSIBLE, 0
    for label in range(search.width):
        floor = max(floor, scores[label])
    floor = min(floor, search.label_floor)
    for label in range(search.width):
        if scores[label] >= floor and label != search.blank:
            place = count
            while place > 0 and scores[labels[place - 1]] < scores[label]:
                labels[place] = labels[place - 1]
                place -= 1
            labels[place], count = label, min(count + 1, search.most_labels)
    return count


@inlined
def _stay(search: Record, stream: Record, hypothesis: Record, scores: Floats, frame: int) -> None:
    """The frame is a blank, or more of the last label."""
    hypothesis.blank = hypothesis.total + scores[search.blank]
    hypothesis.voiced += scores[hypothesis.label]
    if hypothesis.voiced > hypothesis.blank:
        trace_at(stream.traces, hypothesis.trace).last = frame


@inlined
def _slot(search: Record, slots: Ints, candidates: int, text_hash: int, label: int) -> int:
    """Return the place in the hash table of the candidate with this text and label, or a free one."""
    slot = mixed(text_hash, label) >> 32 & search.slots - 1
    while slots[slot] >= 0:
        other = hypothesis_at(candidates, slots[slot])
        if other.text_hash == text_hash and other.label == label:
            break
        slot = slot + 1 & search.slots - 1
    return slot


@inlined
def _free_slots(slots: Ints, used: Ints, count: int) -> None:
    for index in range(count):
        slots[used[index]] = -1


@not_inlined
def _expand(
    search: Record, stream: Record, scores: Floats, frame: int, labels: Ints, label_count: int, candidates: int,
    slots: Ints, used: Ints,
) -> int:  # fmt: skip
    """List the candidates for the next beam, and return their number."""
    best, count = IMPOSSIBLE, stream.count
    for index in range(count):
        own = hypothesis_at(candidates, index)
        copy_record(own, hypothesis_at(stream.hypotheses, index))
        _stay(search, stream, own, scores, frame)
        best = max(best, max(own.blank, own.voiced) + own.bonus)
        used[index] = _slot(search, slots, candidates, own.text_hash, own.label)
        slots[used[index]] = index
    margin = min(search.margin, stream.gap + _GAP_GROWTH)
    for place in range(label_count):
        label = labels[place]
        for index in range(stream.count):
            parent = hypothesis_at(stream.hypotheses, index)
            score = (parent.blank if label == parent.label else parent.total) + scores[label]
            if score + parent.bonus + search.slack < best - margin:
                continue
            text_hash = hash_after(search, parent, label)
            slot = _slot(search, slots, candidates, text_hash, label)
            if slots[slot] >= 0:
                child = hypothesis_at(candidates, slots[slot])
                if score > max(child.blank, child.voiced):  # the times and the spelling follow the likelier paths
                    child.trace, child.is_new = parent.trace, 1
                child.voiced = _log_add(child.voiced, score)
            else:
                child = hypothesis_at(candidates, count)
                copy_record(child, parent)
                spell(search, stream, parent, child, label)
                hypothesis_at(candidates, index).ended = parent.ended
                if score + child.bonus < best - margin:
                    continue
                child.blank, child.voiced, child.is_new = IMPOSSIBLE, score, 1
                child.text_hash, child.label = text_hash, label
                slots[slot], used[count] = count, slot
                count += 1
            best = max(best, score + child.bonus)
    _free_slots(slots, used, count)
    return count


@inlined
def _future_of(stream: Record, own: Record) -> int:
    """Return a hash of what decides a hypothesis's later scores."""
    return mixed(mixed(word_at(stream.words, own.word).recent, own.word_hash), own.label + (own.hot_node << 24))


@not_inlined
def _recombine(
    search: Record, stream: Record, candidates: int, count: int, totals: Doubles, floor: float, slots: Ints, used: Ints
) -> None:
    """Of the candidates that differ only in their older words, leave the best."""
    taken = 0
    for index in range(count):
        if totals[index] >= floor:
            future = _future_of(stream, hypothesis_at(candidates, index))
            slot = future >> 32 & search.slots - 1
            while slots[slot] >= 0 and _future_of(stream, hypothesis_at(candidates, slots[slot])) != future:
                slot = slot + 1 & search.slots - 1
            if slots[slot] < 0:
                slots[slot], used[taken] = index, slot
                taken += 1
            elif totals[index] > totals[slots[slot]]:
                totals[slots[slot]], slots[slot] = IMPOSSIBLE, index
            else:
                totals[index] = IMPOSSIBLE
    _free_slots(slots, used, taken)


@not_inlined
def _ranked(values: Doubles, count: int, rank: int) -> float:
    """Return the value with `rank` larger ones, by quickselect. The values are reordered."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) >> 1
        pivot, split = values[middle], low
        values[middle] = values[high - 1]
        for place in range(low, high - 1):  # no branch to mispredict
            value = values[place]
            values[place], values[split] = values[split], value
            split += value > pivot
        values[high - 1], values[split] = values[split], pivot
        if split == rank:
            break
        low, high = (low, split) if rank < split else (split + 1, high)
    return values[rank]


@not_inlined
def _prune(
    search: Record, stream: Record, frame: int, candidates: int, count: int, totals: Doubles, slots: Ints, used: Ints
) -> None:
    best, near, near_count = IMPOSSIBLE, pointer_to(totals, count), 0
    for index in range(count):
        own = hypothesis_at(candidates, index)
        own.total = _log_add(own.blank, own.voiced)
        totals[index] = own.total + own.bonus
        best = max(best, totals[index])
    floor = best - search.margin
    if search.history_bits and count > search.crowd:
        _recombine(search, stream, candidates, count, totals, floor, slots, used)
    for index in range(count):
        near[near_count] = totals[index]
        near_count += totals[index] >= floor
    if near_count > search.beam:
        floor = _ranked(near, near_count, search.beam - 1)
    ties = search.beam  # how many more may be kept that are just at the floor
    for index in range(count):
        ties -= totals[index] > floor
    stream.gap, stream.count = best - floor, 0
    for index in range(count):
        if totals[index] > floor or (totals[index] == floor and ties > 0):
            ties -= totals[index] == floor
            own = hypothesis_at(candidates, index)
            if own.is_new:
                trace = trace_at(stream.traces, stream.trace_count)
                trace.parent, trace.label, trace.first, trace.last = own.trace, own.label, frame, frame
                own.trace, own.is_new = stream.trace_count, 0
                stream.trace_count += 1
            copy_record(hypothesis_at(stream.hypotheses, stream.count), own)
            stream.count += 1


@Kernel
def _advance(part: int, parts: int, address: int, streams: int, count: int, stop: int, room: Floats) -> None:
    search = search_at(address, 0)
    most = search.beam * (search.most_labels + 1) + 1
    candidates = address_of(room)
    totals = doubles_at(candidates + most * _HYPOTHESIS_BYTES)
    slots = ints_at(address_of(totals) + most * 16)
    used = pointer_to(slots, search.slots)
    labels = pointer_to(used, most)
    for slot in range(search.slots):
        slots[slot] = -1
    first, last = part_range(count, part, parts)
    for number in range(first, last):
        stream = stream_at(streams, number)
        while stream.done < min(stream.frame_count, stop - stream.first_frame):
            scores = pointer_to(floats_at(stream.frames), stream.done * search.width)
            frame, label_count = stream.first_frame + stream.done, _likely_labels(search, scores, labels)
            new_words = stream.count * (label_count + 1) * search.most_words + search.beam
            if (
                stream.word_count + new_words >= stream.word_room
                or stream.trace_count + search.beam > stream.trace_room
            ):
                break
            if label_count:
                found = _expand(search, stream, scores, frame, labels, label_count, candidates, slots, used)
                _prune(search, stream, frame, candidates, found, totals, slots, used)
            else:
                for index in range(stream.count):
                    own = hypothesis_at(stream.hypotheses, index)
                    _stay(search, stream, own, scores, frame)
                    own.total = _log_add(own.blank, own.voiced)
            stream.done += 1


@Kernel
def _finish(part: int, parts: int, address: int, streams: int, count: int) -> None:
    search = search_at(address, 0)
    first, last = part_range(count, part, parts)
    for number in range(first, last):
        stream = stream_at(streams, number)
        for index in range(stream.count):
            own = hypothesis_at(stream.hypotheses, index)
            own.text_hash = mixed(own.text_hash, SPACE) if own.length else own.text_hash
            end_word(search, stream, own)
            own.guess = -search.scale * ngram_loss(search, stream, own.word, search.end_id) * (search.end_id >= 0)
            own.bonus = bonus_of(stream, own)


@Kernel
def _list_unread(
    part: int, parts: int, streams: int, count: int, addresses: Int64s, readings: Ints, losses: Doubles, text: Bytes,
    room: int, sizes: Int64s,
) -> None:  # fmt: skip
    """A word that is listed is marked with −2. Its line has the words since the last that was read, in reverse."""
    listed, size = 0, 0
    for number in range(count):
        stream = stream_at(streams, number)
        for index in range(stream.count):
            place = hypothesis_at(stream.hypotheses, index).word
            word = word_at(stream.words, place)
            if word.reading == -1:
                addresses[listed], losses[listed], word.reading = address_of(bytes_of(word)), word.loss, -2
                while word_at(stream.words, place).reading < 0:
                    earlier = word_at(stream.words, place)
                    for letter in range(earlier.length, -1, -1):
                        text[min(size, room - 1)] = bytes_of(earlier)[letter] if letter < earlier.length else SPACE
                        size += 1
                    place = earlier.parent
                text[min(size, room - 1)], readings[listed] = _NEWLINE, word_at(stream.words, place).reading
                listed, size = listed + 1, size + 1
    sizes[0], sizes[1] = listed, size


@Kernel
def _correct(
    part: int,
    parts: int,
    streams: int,
    count: int,
    addresses: Int64s,
    readings: Ints,
    corrections: Doubles,
    listed: int,
) -> None:
    for index in range(listed):
        word = word_at(addresses[index], 0)
        word.reading, word.correction = readings[index], corrections[index]
    for number in range(count):
        stream = stream_at(streams, number)
        for index in range(stream.count):
            own = hypothesis_at(stream.hypotheses, index)
            own.bonus, own.ended = bonus_of(stream, own), -1


@Kernel
def _mark_paths(part: int, parts: int, traces: int, ends: Ints, count: int, is_live: Bytes) -> None:
    for index in range(count):
        place = ends[index]
        while place > 0 and not is_live[place]:
            is_live[place] = 1
            place = trace_at(traces, place).parent


def advance(search: np.ndarray, streams: np.ndarray, stop: int, part: int = 0, parts: int = 1) -> None:
    """Read each stream's chunk up to frame `stop`. A stream that is short of room for traces or words stops early."""
    beam, most_labels, slots = search[["beam", "most_labels", "slots"]].item()
    room = Scratch((beam * (most_labels + 1) + 1) * (_HYPOTHESIS_BYTES // 4 + 5) + slots + most_labels + 1)
    _advance.run(part, parts, search.ctypes.data, streams.ctypes.data, len(streams), stop, room)


def finish(search: np.ndarray, streams: np.ndarray) -> None:
    """End each hypothesis's last word. Its `guess` becomes the n-gram's score for the end of the sentence."""
    _finish(search.ctypes.data, streams.ctypes.data, len(streams))


def list_unread(streams: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[bytes]]:
    """Return the hypotheses' last words that the outer models have not read, for `correct` to answer.

    Each comes with its address, the last reading before it, its loss so far, and the text since that reading, which
    may take up to `room` bytes.
    """
    most, sizes = int(streams["count"].sum()), np.zeros(2, np.int64)
    addresses, readings, losses = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most)
    text = np.empty(most * (room + 1), np.uint8)
    _list_unread(streams.ctypes.data, len(streams), addresses, readings, losses, text, len(text), sizes)
    listed, size = sizes.tolist()
    lines = text[:size][::-1].tobytes().split(b"\n")[:0:-1]
    return addresses[:listed], readings[:listed], losses[:listed], lines


def correct(streams: np.ndarray, addresses: np.ndarray, readings: np.ndarray, corrections: np.ndarray) -> None:
    _correct(streams.ctypes.data, len(streams), addresses, readings, corrections, len(addresses))


def on_paths(traces: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the places, in order, of the traces that lead to these. The first trace is no label, and is left out."""
    is_live = np.zeros(int(ends.max()) + 1, np.uint8)
    _mark_paths(traces.ctypes.data, np.ascontiguousarray(ends), len(ends), is_live)
    return np.flatnonzero(is_live.view(bool))
