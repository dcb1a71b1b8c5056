"""A process that waits sleeps in `poll`, which also notices a partner's death. At a barrier it first spins briefly."""

from typing import Any

from manystream.kernels import Floats, Int64s, Ints
from manystream.kernels.messages import LINE_WORDS, PARTNER_GONE, TIMED_OUT, Barrier, Transfer, Waiting
from manystream.kernels.native.compiler import inlined, intrinsic, types
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import address_of, emit_call, int64s_at, ints_at, pointer_to
from manystream.runtime.trace import Cost

_SPIN_NANOSECONDS = 20_000
_YIELD_NANOSECONDS = 5_000_000
_SLEEP_MILLISECONDS = 1  # at a barrier, where an arrival wakes nobody
_LONG_SLEEP_MILLISECONDS = 50
_TIMESPEC_FLOATS = 4

# From Linux's headers. The second int32 of a `pollfd` has the events to wait for, and above them those that happened.
_CLOCK_MONOTONIC = 1
_POLLIN = 0x1
_POLLOUT = 0x4
_POLL_BROKEN = 0x38  # POLLERR, POLLHUP and POLLNVAL
_HAPPENED_SHIFT = 16
_MSG_DONTWAIT = 0x40
_MSG_NOSIGNAL = 0x4000


def _c_call(name: str, signature: Any) -> Any:
    """Return what an intrinsic does, for a call of the C library's function of this name."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, name, context.get_value_type(signature.return_type), *values)

    return signature, lower


@intrinsic
def _clock_gettime(typing: Any, clock: Any, time: Any) -> Any:
    return _c_call("clock_gettime", types.int32(types.int32, types.int64))


@intrinsic
def _poll(typing: Any, polls: Any, count: Any, timeout: Any) -> Any:
    return _c_call("poll", types.int32(types.int64, types.int64, types.int32))


@intrinsic
def _recv(typing: Any, socket: Any, buffer: Any, length: Any, flags: Any) -> Any:
    return _c_call("recv", types.int64(types.int32, types.int64, types.int64, types.int32))


@intrinsic
def _send(typing: Any, socket: Any, buffer: Any, length: Any, flags: Any) -> Any:
    return _c_call("send", types.int64(types.int32, types.int64, types.int64, types.int32))


@intrinsic
def _sched_yield(typing: Any) -> Any:
    return _c_call("sched_yield", types.int32())


@intrinsic
def _publish(typing: Any, word: Any, value: Any) -> Any:
    """Store a word, after all that this thread has written before."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], values[0], "release", 8)

    return types.void(word, types.int64), lower


@intrinsic
def _observe(typing: Any, word: Any) -> Any:
    """Load a word, before all that this thread reads later."""
    return types.int64(word), lambda context, builder, signature, values: builder.load_atomic(values[0], "acquire", 8)


@inlined
def _nanoseconds(timespec: Int64s) -> int:
    _clock_gettime(_CLOCK_MONOTONIC, address_of(timespec))
    return timespec[0] * 1_000_000_000 + timespec[1]


@inlined
def _have_all_arrived(barrier: Barrier, arrivals: int) -> bool:
    fewest = arrivals
    for rank in range(barrier.size):
        fewest = min(fewest, _observe(pointer_to(barrier.shared, rank * LINE_WORDS)))
    return fewest == arrivals


@Kernel
def _wait(part: int, parts: int, barrier: Barrier, waiting: Waiting, buffer: Floats) -> None:
    if part > 0 or waiting.failure[0]:
        return
    timespec = int64s_at(address_of(buffer))
    own_arrivals = pointer_to(barrier.shared, barrier.rank * LINE_WORDS)
    shared_failure = pointer_to(barrier.shared, barrier.size * LINE_WORDS)
    arrivals = own_arrivals[0] + 1
    _publish(own_arrivals, arrivals)
    start = _nanoseconds(timespec)
    waited = 0
    failure = 0
    while not _have_all_arrived(barrier, arrivals):
        if failure:  # looked at only now, since a partner may have arrived and then ended in good order
            waiting.failure[0] = failure
            _publish(shared_failure, failure)
            break
        waited = _nanoseconds(timespec) - start
        if waited > waiting.timeout:
            failure = TIMED_OUT
        elif waited > _YIELD_NANOSECONDS:
            has_closed = _poll(address_of(barrier.polls), barrier.poll_count, _SLEEP_MILLISECONDS) > 0
            failure = _observe(shared_failure) or (PARTNER_GONE if has_closed else 0)
        elif waited > _SPIN_NANOSECONDS:
            _sched_yield()
    waiting.waited[0] += waited


@inlined
def _send_some(transfer: Transfer, rank: int) -> int:
    """Give the system as much of a message as it takes now. Return the number of bytes, or −1."""
    sent = transfer.progress[2 * rank]
    address = address_of(transfer.outgoing) + rank * transfer.outgoing_stride + sent
    count = _send(transfer.sockets[rank], address, transfer.length - sent, _MSG_DONTWAIT | _MSG_NOSIGNAL)
    transfer.progress[2 * rank] += max(0, count)
    return count


@inlined
def _receive_some(transfer: Transfer, rank: int) -> int:
    """Take what has arrived of a message. Return the number of bytes, or 0 if the partner has closed, or −1."""
    received = transfer.progress[2 * rank + 1]
    address = address_of(transfer.incoming) + rank * transfer.length + received
    count = _recv(transfer.sockets[rank], address, transfer.length - received, _MSG_DONTWAIT)
    transfer.progress[2 * rank + 1] += max(0, count)
    return count


@inlined
def _fill_polls(transfer: Transfer, polls: Ints) -> bool:
    """Ask for the events that would let each message go on. Return whether any is unfinished."""
    is_unfinished = False
    for rank in range(transfer.size):
        events = _POLLOUT if transfer.progress[2 * rank] < transfer.length else 0
        events |= _POLLIN if transfer.progress[2 * rank + 1] < transfer.length else 0
        polls[2 * rank] = transfer.sockets[rank] if events else -1  # `poll` skips a negative descriptor
        polls[2 * rank + 1] = events
        is_unfinished |= polls[2 * rank] >= 0
    return is_unfinished


@inlined
def _serve_polls(transfer: Transfer, polls: Ints) -> int:
    """Move what can be moved. Return `PARTNER_GONE` if a connection has ended too early, and otherwise 0."""
    for rank in range(transfer.size):
        happened = polls[2 * rank + 1] >> _HAPPENED_SHIFT
        received = _receive_some(transfer, rank) if happened & _POLLIN else -1
        if received == 0 or (received < 0 and happened & _POLL_BROKEN):
            return PARTNER_GONE
        if happened & _POLLOUT:
            _send_some(transfer, rank)
    return 0


@Kernel
def _transfer(part: int, parts: int, transfer: Transfer, is_start: int, waiting: Waiting, buffer: Floats) -> None:
    if part > 0 or waiting.failure[0]:
        return
    if is_start:
        for rank in range(transfer.size):
            transfer.progress[2 * rank] = 0
            transfer.progress[2 * rank + 1] = 0
            if transfer.sockets[rank] >= 0:
                _send_some(transfer, rank)
        return
    timespec = int64s_at(address_of(buffer))
    polls = ints_at(address_of(pointer_to(buffer, _TIMESPEC_FLOATS)))
    start = _nanoseconds(timespec)
    last_event = start
    while not waiting.failure[0] and _fill_polls(transfer, polls):
        if _poll(address_of(polls), transfer.size, _LONG_SLEEP_MILLISECONDS) > 0:
            waiting.failure[0] = _serve_polls(transfer, polls)
            last_event = _nanoseconds(timespec)
        elif _nanoseconds(timespec) - last_event > waiting.timeout:
            waiting.failure[0] = TIMED_OUT
    waiting.waited[0] += _nanoseconds(timespec) - start


def wait(barrier: Barrier, waiting: Waiting) -> None:
    """Return once every process has called this as often, and what they wrote before is visible. Or fail."""
    _wait.configured(cost=lambda: Cost(0))(barrier, waiting, Scratch(_TIMESPEC_FLOATS))


def _launch_transfer(transfer: Transfer, is_start: bool, waiting: Waiting) -> None:
    launch = _transfer.configured(cost=lambda: Cost((transfer.size - 1) * transfer.length))
    launch(transfer, is_start, waiting, Scratch(_TIMESPEC_FLOATS + 2 * transfer.size))


def start_transfer(transfer: Transfer, waiting: Waiting) -> None:
    """Send as much as the sockets' buffers take. The system passes that on while this process computes."""
    _launch_transfer(transfer, True, waiting)


def finish_transfer(transfer: Transfer, waiting: Waiting) -> None:
    """Send the rest, and receive all messages. Or fail. Only then may another transfer start on these sockets."""
    _launch_transfer(transfer, False, waiting)
