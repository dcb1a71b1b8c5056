"""The training loop: blocks of steps, with validation, checkpoints and the clock in between."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.kernels.devices import Device
from manystream.lm.rnn.config import scoring_cost
from manystream.lm.rnn.learner import Learner
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.data import Data
from manystream.lm.text.streams import Streams
from manystream.lm.training.checkpoint import HIGHEST_LOSS, Checkpoint
from manystream.lm.training.planning import training_cost
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import check_arrays, resuming
from manystream.runtime.errors import DivergenceError
from manystream.runtime.modelfile import translate_read_errors
from manystream.runtime.progress import Progress, format_duration

# A block is sized by its arithmetic, never by the clock, so that the same run always takes the same blocks.
_BLOCK_OPERATIONS = {"cpu": 4e10, "gpu": 5e12}
_BLOCK_TOKENS = {"cpu": 1 << 16, "gpu": 1 << 18}
_VALIDATION_SHARE = 1 / 20  # of the run's work, at most
_FEWEST_VALIDATIONS = 8  # where they are cheap enough
_SHORTEST_PASS = 0.5  # epochs. A shorter rest of the run is added to the pass before it
_LONG_RUN_SECONDS = 120
_BLOCKS_BEFORE_FORECAST = 3
_CHECKPOINT_SECONDS = 10
_GUESSED_WRITE_SPEED = 5e8  # bytes a second
_COMPILING = "compiling kernels for this machine; later runs reuse them"
_SPEED_SMOOTHING = 0.2  # the weight of the latest block


class _Block(NamedTuple):
    """A block of steps that the device has been given."""

    losses: np.ndarray  # [steps, tokens], once `wait` has returned
    wait: Callable[[], None]
    tokens: int
    began: float


class Run:
    """One training run, from the checkpoint `start`, which may be that of a new model.

    `started` is the `time.monotonic` at which the command began. `checkpoint` is where to save, if anywhere.
    """

    timer_class = CheckpointTimer
    queues_blocks = True  # whether a GPU may still be on one block while the next is prepared
    copies = 1  # data-parallel copies of the model, each of which learns from as many tokens as this one

    def __init__(
        self, start: Checkpoint, data: Data, device: Device, progress: Progress, checkpoint: Path | None,
        options: Mapping[str, Any], started: float,
    ) -> None:  # fmt: skip
        self.schedule = start.schedule
        self.position = start.position
        self._recipe = recipe = start.recipe
        self._inputs = start.inputs
        self._best = start.best
        self._tokenizer = start.model.tokenizer
        self._data = data
        self._progress = progress
        self._checkpoint = checkpoint
        self._options = options

        seconds_so_far = self.position.seconds + time.monotonic() - started
        with progress.explaining_delay(_COMPILING):
            self._weights, self._learner = self._set_up(start, device)
        self._origin = time.monotonic() - seconds_so_far  # compiling does not count against --max-time
        self._forgets = self._learner.can_memorise and "init" not in options  # that would lose the earlier text
        self._validation_seconds = 0.0  # that the last validation took
        self._tokens_per_second = 0.0  # lately, and 0 until it has been measured
        self._is_compiling = device.kind == "gpu"  # a GPU compiles its kernels in the first block
        self._queued: _Block | None = None
        self._block_ended = 0.0
        self._timed_blocks = 0
        self._counted_tokens = self.schedule.tokens  # without those of a block that is still queued
        self._scorer: Scorer | None = None

        config = start.model.config
        words = len(start.model.vocabulary)
        classes = start.model.vocabulary.class_count
        self._timer = self.timer_class(checkpoint, options.get("checkpoint_every"), _CHECKPOINT_SECONDS)
        if checkpoint is not None:  # until the first save, guess its time from two copies of the weights
            weight_bytes = sum(array.nbytes for array in self._weights.arrays.values())
            self._timer.save_seconds = 2 * weight_bytes / _GUESSED_WRITE_SPEED
        token_cost = training_cost(config, words, classes, recipe)
        block_tokens = min(_BLOCK_TOKENS[device.kind], _BLOCK_OPERATIONS[device.kind] / token_cost)
        step_tokens = recipe.streams * max(recipe.bptt, 16 // recipe.streams)  # a tiny step costs as much as 16 tokens
        self._block_steps = max(1, int(block_tokens) // step_tokens)
        # The cost of a validation, as a number of training tokens.
        self._validation_tokens = len(data.valid) * scoring_cost(config, words, classes) / token_cost
        self._diverged_loss = 2 * math.log(words) + 2  # nats a token

    def _set_up(self, start: Checkpoint, device: Device) -> tuple[DeviceWeights, Learner]:
        """Put the model on the device, and make its learner."""
        weights = DeviceWeights(device, start.model.config, start.model.vocabulary, start.model.weights)
        learner = Learner(weights, start.recipe, self._data.train)
        if start.learner:
            assert self._checkpoint is not None
            with resuming(self._checkpoint), translate_read_errors(self._checkpoint):
                check_arrays(start.learner, learner.state())
            learner.restore(start.learner)
        return weights, learner

    def _streams(self) -> Streams:
        """Return the streams of the current epoch."""
        return self._streams_of(self._data.train)

    def _streams_of(self, corpus: Corpus) -> Streams:
        """Cut a corpus into streams. Each epoch cuts at other places, so that other sentences meet in a window."""
        random = np.random.default_rng([self._recipe.seed, self.position.epoch])
        offset = int(random.integers(len(corpus)))
        return Streams(corpus, self._recipe.streams, self._recipe.bptt, offset)

    @property
    def _seconds(self) -> float:
        """The length of the run so far, with its earlier sittings."""
        return time.monotonic() - self._origin

    def finish(self) -> StoredModel:
        """Train to the end of the schedule, and return the best model."""
        with self._timer.handling_signals():
            if "init" in self._options and not self.position.history:
                self._validate()  # so that the result is never worse than the model that it started from
            while not self.schedule.finished:
                self._finish_epoch()
        return self._stored(self._best)

    def _finish_epoch(self) -> None:
        schedule = self.schedule
        position = self.position
        streams = self._streams()
        passes_left = self._passes_left()
        if position.window == 0:
            self._learner.begin_epoch()
            if self._forgets and position.epoch and passes_left > _SHORTEST_PASS:
                self._learner.forget()
        while position.window < streams.window_count and not schedule.finished:
            self._learn_block(streams)
            # What was forgotten takes a whole pass to learn again, so a fraction of a pass must not come last.
            if self._forgets and math.ceil(self._passes_left()) < math.ceil(passes_left):
                position.window = streams.window_count
            if schedule.finished or self._validation_is_due(is_epoch_over=position.window == streams.window_count):
                self._validate()
            self._timer.after_step(self._save, is_due=not schedule.finished and self._checkpoint_is_due())
        position.epoch += 1
        position.window = 0

    def _passes_left(self) -> float:
        return self.schedule.tokens_left(self._affordable_tokens()) / len(self._data.train)

    def _stored(self, weights: dict[str, np.ndarray]) -> StoredModel:
        """Return the model with these weights, and a summary of the run so far."""
        summary = {"epochs": self.schedule.tokens / len(self._data.train), "tokens": len(self._data.train)}
        if self._best:
            summary["valid_perplexity"] = self._valid_perplexity(self.schedule.best_loss)
            summary["valid_oov_rate"] = self._data.valid_oov_rate
        return StoredModel(self._weights.config, self._weights.vocabulary, weights, summary, self._tokenizer)

    def _valid_perplexity(self, loss: float) -> float:
        return math.exp(self._weights.vocabulary.charged_mean(loss, self._data.valid_oov_rate))

    def _affordable_tokens(self) -> float:
        """Return how many more tokens fit into --max-time, with time set aside for the last validation and save."""
        if "max_time" not in self._options or not self._tokens_per_second:
            return math.inf
        max_time = self._options["max_time"]
        validation_seconds = self._validation_seconds or 2 * self._validation_tokens / self._tokens_per_second
        # A validation text too large for the budget makes the run late, rather than leave no time to train.
        closing_seconds = min(validation_seconds + self._timer.save_seconds, max_time / 2)
        return (max_time - closing_seconds - self._seconds) * self._tokens_per_second

    def _learn_block(self, streams: Streams) -> None:
        """Take the next block of steps."""
        if self._is_compiling:
            with self._progress.explaining_delay(_COMPILING):
                self._count(self._start_block(streams, most_steps=1))
            return
        most_steps = self._block_steps
        if "max_time" in self._options:  # blocks stay short: the first measures the speed, and none may overshoot
            most_steps = min(most_steps, 2 + self.schedule.steps // 4)
        block = self._start_block(streams, most_steps)
        self._settle()
        self._queued = block
        if not self._is_queueing:
            self._settle()

    @property
    def _is_queueing(self) -> bool:
        return self.queues_blocks and self._weights.device.has_own_memory

    def _start_block(self, streams: Streams, most_steps: int) -> _Block:
        """Move the schedule and the position on by a block of steps, and give those to the device."""
        began = time.perf_counter()  # on Windows, `monotonic` may not tick within a block
        schedule = self.schedule
        position = self.position
        windows = streams.windows(position.window, most_steps, self._weights.config.history)
        first_step = schedule.steps
        tokens_before = schedule.tokens
        factors = schedule.advance(self.copies * windows.live.sum(axis=1), self._affordable_tokens())
        position.window += len(factors)
        with self._weights.device.queued() if self._is_queueing else nullcontext(lambda: None) as wait:
            losses = self._learner.learn(windows, first_step, position.epoch, factors)
        return _Block(losses, wait, schedule.tokens - tokens_before, began)

    def _settle(self) -> None:
        """Wait for the queued block, if there is one, and count it."""
        block = self._queued
        self._queued = None
        if block:
            self._count(block)

    def _count(self, block: _Block) -> None:
        """Wait for a block, and add its loss and its time to the position."""
        block.wait()
        loss = self.copies * float(block.losses.sum(dtype=np.float64))
        if not loss <= self._diverged_loss * block.tokens:  # NaN too
            raise self._divergence(loss / block.tokens)
        began = max(block.began, self._block_ended)
        self._block_ended = time.perf_counter()
        seconds = self._block_ended - began
        self.position.train_loss += loss
        self._counted_tokens += block.tokens
        if self._is_compiling and not self.schedule.finished:
            self._origin += seconds
        else:
            self.position.learning_seconds += seconds
            self._report_speed(block.tokens / seconds)
        self._is_compiling = False

    def _report_speed(self, tokens_per_second: float) -> None:
        weight = _SPEED_SMOOTHING if self._tokens_per_second else 1
        self._tokens_per_second += (tokens_per_second - self._tokens_per_second) * weight
        seconds_left = self.schedule.tokens_left(self._affordable_tokens()) / self._tokens_per_second
        self._timed_blocks += 1
        is_open_ended = "max_time" not in self._options
        if self._timed_blocks == _BLOCKS_BEFORE_FORECAST and is_open_ended and seconds_left > _LONG_RUN_SECONDS:
            self._progress.say(
                f"time:     about {format_duration(seconds_left)}; --max-time SECONDS fits the training into less"
            )
        self._progress.update(
            self.schedule.progress,
            f"{self._tokens_per_second:,.0f} words/s, perplexity {self._train_perplexity():.1f}, "
            f"{format_duration(seconds_left)} left",
        )

    def _divergence(self, loss: float) -> DivergenceError:
        return DivergenceError(
            f"training diverged (loss {loss:.3g} at step {self.schedule.steps}); "
            f"lower --learning-rate, now {self._recipe.learning_rate:g}"
        )

    def _train_perplexity(self) -> float:
        """Return the perplexity of the training tokens since the last validation."""
        return math.exp(self.position.train_loss / (self._counted_tokens - self.position.validated_at))

    def _validation_is_due(self, is_epoch_over: bool) -> bool:
        schedule = self.schedule
        epoch_tokens = len(self._data.train)
        wanted_interval = min(epoch_tokens, schedule.planned_tokens / _FEWEST_VALIDATIONS)
        interval = max(wanted_interval, self._validation_tokens / _VALIDATION_SHARE)
        if self._forgets and schedule.tokens / epoch_tokens + self._passes_left() > 1 + _SHORTEST_PASS:
            # In the middle of an epoch the model is worse than at its end, which would look like overfitting.
            is_worthwhile = schedule.tokens - self.position.validated_at >= max(interval, epoch_tokens) / 2
            return is_epoch_over and is_worthwhile and self._passes_left() > _SHORTEST_PASS
        if interval > epoch_tokens / 2:  # then validate at the ends of epochs
            interval = math.ceil(interval / epoch_tokens) * epoch_tokens
        is_near_end = schedule.tokens_left(self._affordable_tokens()) < interval / 2
        return schedule.tokens // interval > self.position.validated_at // interval and not is_near_end

    def _current_scorer(self) -> Scorer:
        """Return a scorer of the weights as they are now. A GPU keeps one, and a CPU frees its memory in between."""
        if self._scorer:
            self._scorer.refresh()
            return self._scorer
        scorer = Scorer(self._weights)
        if self._weights.device.kind == "gpu":
            self._scorer = scorer
        return scorer

    def _valid_loss(self) -> float:
        return self._current_scorer().mean_loss(self._data.valid)

    def _validate(self) -> None:
        """Score the validation text, keep the weights if they are the best so far, and report."""
        self._settle()
        began = time.monotonic()
        loss = self._valid_loss()
        if not loss < HIGHEST_LOSS:  # NaN too
            raise self._divergence(loss)
        if self.schedule.record(loss):
            self._best = {}  # let go of the old copy first
            self._best = self._weights.export()
            if not (self.schedule.finished or self._weights.device.has_own_memory):
                self._best = {name: array.copy() for name, array in self._best.items()}
        self._validation_seconds = time.monotonic() - began
        self._report_validation(loss)
        self.position.validated_at = self.schedule.tokens
        self.position.train_loss = 0.0

    def _report_validation(self, loss: float) -> None:
        """Add an entry to the history, and print it."""
        tokens = self.schedule.tokens
        entry = {
            "epoch": tokens / len(self._data.train),
            "seconds": self._seconds,
            "valid_perplexity": self._valid_perplexity(loss),
        }
        line = f"epoch {entry['epoch']:5.1f}  {format_duration(self._seconds)}"
        line += f"  valid perplexity {entry['valid_perplexity']:.1f} ({self._data.valid_oov_rate:.1%} unknown)"
        if tokens:
            entry["train_perplexity"] = self._train_perplexity()
            line += f"  train {entry['train_perplexity']:.1f}"
        if self.position.learning_seconds:
            line += f"  {tokens / self.position.learning_seconds:,.0f} words/s"
        self.position.history.append(entry)
        self._progress.say(line)

    def _checkpoint_is_due(self) -> bool:
        return self._timer.is_due()

    def _save(self, path: Path) -> None:
        self._settle()
        self.position.seconds = self._seconds
        model = self._stored(self._weights.export())
        state = self._learner.state()
        Checkpoint(model, self._best, state, self._recipe, self.schedule, self.position, self._inputs).save(path)
