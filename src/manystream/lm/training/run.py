"""The training loop: blocks of steps, with validation, checkpoints and the clock in between."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from manystream.kernels.devices import Device
from manystream.lm.rnn.learner import Learner
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.data import Data
from manystream.lm.text.streams import Streams
from manystream.lm.training.checkpoint import HIGHEST_LOSS, Checkpoint
from manystream.lm.training.planning import scoring_cost, training_cost
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import check_arrays, resuming
from manystream.runtime.errors import DivergenceError
from manystream.runtime.modelfile import translate_read_errors
from manystream.runtime.progress import Progress, format_duration

# A block is sized by its arithmetic, never by the clock, so that the same run always takes the same blocks.
_BLOCK_OPERATIONS = {"cpu": 4e10, "gpu": 5e12}
_BLOCK_TOKENS = {"cpu": 1 << 16, "gpu": 1 << 18}
_OVERHEAD = 1 / 20  # of the run, at most, for each of validation and checkpoints
_FEWEST_VALIDATIONS = 8  # where they are cheap enough
_CHECKPOINT_SECONDS = 10


class Run:
    timer_class = CheckpointTimer
    copies = 1  # of the model, each of which learns from as many tokens as this one

    def __init__(
        self, start: Checkpoint, data: Data, device: Device, progress: Progress, checkpoint: Path | None,
        options: Mapping[str, Any], started: float,
    ) -> None:  # fmt: skip
        config, vocabulary, recipe = start.model.config, start.model.vocabulary, start.recipe
        self._data, self._progress, self._checkpoint, self._options = data, progress, checkpoint, options
        self._recipe, self._inputs, self._best = recipe, start.inputs, start.best
        self.schedule, self.position, self._tokenizer = start.schedule, start.position, start.model.tokenizer

        seconds = self.position.seconds + time.monotonic() - started
        with progress.explaining_delay("compiling kernels for this machine; later runs reuse them"):
            self._weights, self._learner = self._set_up(start, device)
        self._origin = time.monotonic() - seconds  # compiling does not count against --max-time
        self._timer = self.timer_class(checkpoint, options.get("checkpoint_every"), _CHECKPOINT_SECONDS)
        if checkpoint is not None:  # until the first save, its time is guessed from the vocabulary's rows at 500 MB/s
            self._timer.save_seconds = len(vocabulary) * self._weights.width * 8 / 5e8
        self._validation_seconds = 0.0
        self._speed = 0.0  # tokens a second, lately; 0 until measured

        sizes = len(vocabulary), vocabulary.class_count
        cost = training_cost(config, *sizes, recipe)
        block_tokens = min(_BLOCK_TOKENS[device.kind], _BLOCK_OPERATIONS[device.kind] / cost)
        self._block_steps = max(1, int(block_tokens) // (recipe.streams * max(recipe.bptt, 16 // recipe.streams)))
        self._validation_tokens = len(data.valid) * scoring_cost(config, *sizes) / cost  # its cost, in training tokens
        self._diverged_above = 2 * math.log(len(vocabulary)) + 2

    def _set_up(self, start: Checkpoint, device: Device) -> tuple[DeviceWeights, Learner]:
        weights = DeviceWeights(device, start.model.config, start.model.vocabulary, start.model.weights)
        learner = Learner(weights, start.recipe, self._data.train)
        if start.learner:
            assert self._checkpoint is not None
            with resuming(self._checkpoint), translate_read_errors(self._checkpoint):
                check_arrays(start.learner, learner.state())
            learner.restore(start.learner)
        return weights, learner

    def _streams(self) -> Streams:
        return self._streams_of(self._data.train)

    def _streams_of(self, corpus: Corpus) -> Streams:
        """Each epoch cuts the corpus at other places, so that other sentences meet in a window."""
        offset = int(np.random.default_rng([self._recipe.seed, self.position.epoch]).integers(len(corpus)))
        return Streams(corpus, self._recipe.streams, self._recipe.bptt, offset)

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._origin

    def finish(self) -> StoredModel:
        """Train to the end of the schedule, and return the best model."""
        schedule, position = self.schedule, self.position
        with self._timer.handling_signals():
            if "init" in self._options and not position.history:
                self._validate()  # so that the result is never worse than the model it started from
            while not schedule.finished:
                streams = self._streams()
                if position.window == 0:
                    self._learner.begin_epoch()
                while position.window < streams.window_count and not schedule.finished:
                    self._learn_block(streams)
                    if schedule.finished or self._validation_is_due():
                        self._validate()
                    self._timer.after_step(self._save, not schedule.finished and self._checkpoint_is_due())
                position.epoch, position.window = position.epoch + 1, 0
        return self._stored(self._best)

    def _stored(self, weights: dict[str, np.ndarray]) -> StoredModel:
        summary = {"epochs": self.schedule.tokens / len(self._data.train), "tokens": len(self._data.train)}
        if self._best:
            summary["valid_perplexity"] = self._valid_perplexity(self.schedule.best_loss)
            summary["valid_oov_rate"] = self._data.valid_oov_rate
        return StoredModel(self._weights.config, self._weights.vocabulary, weights, summary, self._tokenizer)

    def _valid_perplexity(self, loss: float) -> float:
        return math.exp(self._weights.vocabulary.charged_mean(loss, self._data.valid_oov_rate))

    def _affordable_tokens(self) -> float:
        """What fits in the time left, with the last validation set aside."""
        if "max_time" not in self._options or not self._speed:
            return math.inf
        closing = self._validation_seconds or 2 * self._validation_tokens / self._speed
        budget = self._options["max_time"]
        # A validation text too large for the budget makes the run late, rather than leave no time to train.
        return (budget - min(closing + self._timer.save_seconds, budget / 2) - self._seconds) * self._speed

    def _learn_block(self, streams: Streams) -> None:
        schedule, position, began = self.schedule, self.position, time.monotonic()
        # Against the clock, blocks stay short: the first measures the speed, and none may overshoot the end.
        most = self._block_steps
        if "max_time" in self._options:
            most = min(most, 2 + schedule.steps // 4)
        windows = streams.windows(position.window, most, self._weights.config.history)
        first_step, before = schedule.steps, schedule.tokens
        factors = schedule.advance(self.copies * windows.live.sum(axis=1), self._affordable_tokens())
        losses = self._learner.learn(windows, first_step, position.epoch, factors)
        loss = self.copies * float(losses.sum(dtype=np.float64))
        tokens, seconds = schedule.tokens - before, time.monotonic() - began
        if not loss <= self._diverged_above * tokens:
            raise self._divergence(loss / tokens)
        position.window += len(factors)
        position.train_loss += loss
        position.learning_seconds += seconds
        if first_step == 0 and self._weights.device.kind == "gpu":  # Triton compiled during this block
            self._origin += seconds
            return
        self._speed += (tokens / seconds - self._speed) * (0.2 if self._speed else 1)
        left = schedule.tokens_left(self._affordable_tokens()) / self._speed
        self._progress.update(
            schedule.progress,
            f"{self._speed:,.0f} words/s, perplexity {self._train_perplexity():.1f}, {format_duration(left)} left",
        )

    def _divergence(self, loss: float) -> DivergenceError:
        return DivergenceError(
            f"training diverged (loss {loss:.3g} at step {self.schedule.steps}); "
            f"lower --learning-rate, now {self._recipe.learning_rate:g}"
        )

    def _train_perplexity(self) -> float:
        return math.exp(self.position.train_loss / (self.schedule.tokens - self.position.validated_at))

    def _validation_is_due(self) -> bool:
        schedule, epoch = self.schedule, len(self._data.train)
        interval = max(min(epoch, schedule.planned_tokens / _FEWEST_VALIDATIONS), self._validation_tokens / _OVERHEAD)
        if interval > epoch / 2:
            interval = math.ceil(interval / epoch) * epoch
        near_end = schedule.tokens_left(self._affordable_tokens()) < interval / 2
        return schedule.tokens // interval > self.position.validated_at // interval and not near_end

    def _valid_loss(self) -> float:
        return Scorer(self._weights).mean_loss(self._data.valid)

    def _validate(self) -> None:
        schedule, position, began = self.schedule, self.position, time.monotonic()
        loss = self._valid_loss()
        if not loss < HIGHEST_LOSS:  # NaN too
            raise self._divergence(loss)
        if schedule.record(loss):
            self._best = {}  # let go of the old copy first
            self._best = {
                name: array if schedule.finished else array.copy() for name, array in self._weights.export().items()
            }
        self._validation_seconds = time.monotonic() - began
        entry = {
            "epoch": schedule.tokens / len(self._data.train),
            "seconds": self._seconds,
            "valid_perplexity": self._valid_perplexity(loss),
        }
        line = f"epoch {entry['epoch']:5.1f}  {format_duration(self._seconds)}"
        line += f"  valid perplexity {entry['valid_perplexity']:.1f} ({self._data.valid_oov_rate:.1%} unknown)"
        if schedule.tokens:
            entry["train_perplexity"] = self._train_perplexity()
            speed = schedule.tokens / position.learning_seconds
            line += f"  train {entry['train_perplexity']:.1f}  {speed:,.0f} words/s"
        position.history.append(entry)
        position.validated_at, position.train_loss = schedule.tokens, 0.0
        self._progress.say(line)

    def _checkpoint_is_due(self) -> bool:
        return self._timer.is_due()

    def _save(self, path: Path) -> None:
        self.position.seconds = self._seconds
        model = self._stored(self._weights.export())
        state = self._learner.state()
        Checkpoint(model, self._best, state, self._recipe, self.schedule, self.position, self._inputs).save(path)
