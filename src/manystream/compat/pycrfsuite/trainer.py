"""Stand-ins for python-crfsuite's `BaseTrainer` and `Trainer`."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from manystream.compat.pycrfsuite.items import as_items, decode_labels
from manystream.compat.pycrfsuite.log import TrainLog, algorithm_settings, describe_iteration, feature_settings
from manystream.compat.pycrfsuite.parameters import (
    PARAMETERS,
    canonical_algorithm,
    convert_value,
    find_parameter,
    recipe_of,
)
from manystream.crf.data.items import Items
from manystream.crf.data.memory import MemorySource, checked_labels
from manystream.crf.held_out import HeldOut
from manystream.crf.loading import write_parameters
from manystream.crf.parameters import Parameters
from manystream.crf.placement import choose_plan
from manystream.crf.preparation import prepare
from manystream.crf.run import Run, Step
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import require_choice
from manystream.runtime.families import CRF
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import check_writable


class _Example(NamedTuple):
    items: Items
    labels: list[str]
    group: int


class _Event(NamedTuple):
    """A stage of training, for which `Trainer` calls its method `on_<name>` with these arguments."""

    name: str
    arguments: tuple[Any, ...]


def _as_source(examples: list[_Example]) -> MemorySource:
    return MemorySource([example.items for example in examples], [example.labels for example in examples], True)


class BaseTrainer:
    """Collects sequences and parameters, trains a CRF, and passes each line of the log to `message`."""

    verbose: bool | None = None
    logparser: Any = None  # the `TrainLog` of the latest training
    _completed_event: _Event | None = None  # set while `message` is given an event's last line

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        """Set the trainer up here, since subclasses that were written for python-crfsuite need not call `__init__`."""
        trainer = super().__new__(cls)
        BaseTrainer.clear(trainer)
        BaseTrainer.select(trainer, "lbfgs")
        return trainer

    def __init__(
        self, algorithm: str | None = None, params: Mapping[str, Any] | None = None, verbose: bool = True
    ) -> None:
        if algorithm is not None:
            self.select(algorithm)
        self.set_params(params or {})
        self.verbose = verbose

    def clear(self) -> None:
        """Remove all the training data."""
        self._examples: list[_Example] = []

    def append(self, xseq: Iterable[Any], yseq: Iterable[str], group: int = 0) -> None:
        """Add a sequence and its labels to the training data. `train` can hold one `group` out."""
        index = len(self._examples)
        items = as_items(xseq, f"X[{index}]")
        labels = checked_labels(decode_labels(yseq), items.length, f"y[{index}]")
        self._examples.append(_Example(items, labels, group))

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose the training algorithm, and reset all parameters to its defaults."""
        require_choice("type", type, ("crf1d",))
        self._algorithm = canonical_algorithm(algorithm)
        self._values = {name: parameter.default for name, parameter in PARAMETERS[self._algorithm].items()}

    def params(self) -> list[str]:
        """Return the names of the algorithm's parameters."""
        return list(self._values)

    def set(self, name: str, value: Any) -> None:
        """Set one parameter."""
        self._values[name] = convert_value(self._algorithm, name, value)

    def get(self, name: str) -> Any:
        """Return the value of one parameter."""
        find_parameter(self._algorithm, name)  # raises for an unknown name
        return self._values[name]

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Set several parameters."""
        for name, value in params.items():
            self.set(name, value)

    def get_params(self) -> dict[str, Any]:
        """Return the values of all parameters."""
        return dict(self._values)

    def help(self, name: str) -> str:
        """Return the description of one parameter."""
        return find_parameter(self._algorithm, name).help

    def message(self, message: str) -> None:
        """Receive a line of the log. Subclasses may override this."""
        if self.verbose:
            print(message, end="")

    def train(self, model: FilePath, holdout: int = -1) -> None:
        """Train, and write the model in CRFsuite's format. The group `holdout` is not trained on, but scored."""
        path = os.fsdecode(model)
        check_writable(path, family=CRF)
        parameters = self._fit(holdout)
        started = time.monotonic()
        write_parameters(parameters, path, "crfsuite")
        seconds = time.monotonic() - started
        self.logparser.storing_seconds = seconds
        self._log_event("end", f"Storing the model\nSeconds required: {seconds:.3f}\n\n")

    def _log_event(self, name: str, text: str, *details: Any) -> None:
        """Pass an event's text to `message` a line at a time. The last line completes the event."""
        lines = text.splitlines(keepends=True)
        self.logparser.last_log = text
        for number, line in enumerate(lines, 1):
            self._completed_event = _Event(name, (text, *details)) if number == len(lines) else None
            self.logparser.log.append(line)
            self.message(line)

    def _log_start(self, holdout: int) -> None:
        opening = "Feature generation\n"
        if holdout >= 0:
            opening = f"Holdout group: {holdout + 1}\n\n{opening}"
        first_line, _, other_lines = opening.partition("\n")  # python-crfsuite takes any first line for the start
        self._log_event("start", f"{first_line}\n")
        self._log_event("featgen_progress", f"{other_lines}type: CRF1d\n{feature_settings(self._values)}0", 0)

    def _log_features(self, feature_count: int, seconds: float) -> None:
        """Log the end of feature generation. CRFsuite's progress bar, 0....1....2 and so on, is played back here."""
        self.logparser.featgen_num_features = feature_count
        self.logparser.featgen_seconds = seconds
        for percent in range(2, 101, 2):
            self.logparser.featgen_percent = percent
            self._log_event("featgen_progress", "." if percent % 10 else str(percent // 10), percent)
        self._log_event("featgen_end", f"\nNumber of features: {feature_count}\nSeconds required: {seconds:.3f}\n")

    def _split_examples(self, holdout: int) -> tuple[list[_Example], list[_Example]]:
        """Return the examples to train on, and those that are held out."""
        if holdout < 0:
            return self._examples, []
        training = [example for example in self._examples if example.group != holdout]
        return training, [example for example in self._examples if example.group == holdout]

    def _fit(self, holdout: int) -> Parameters:
        recipe = recipe_of(self._algorithm, self._values)
        threads = pick_threads(None)
        started = time.monotonic()
        log = self.logparser = TrainLog()
        self._log_start(holdout)
        training_examples, held_out_examples = self._split_examples(holdout)
        layout = prepare(_as_source(training_examples)).lay_out(recipe)
        held_out_source = _as_source(held_out_examples)
        held_out = HeldOut(held_out_source, layout.parameters, threads) if any(held_out_source.lengths) else None
        feature_seconds = time.monotonic() - started
        self._log_features(layout.features, feature_seconds)

        def log_iteration(step: Step) -> None:
            text, record = describe_iteration(step, self._algorithm, held_out)
            log.iterations.append(record)
            self._log_event("iteration", text, record)

        run = Run(layout, recipe, choose_plan({}, layout, recipe, threads), threads, held_out)
        self._log_event("prepared", algorithm_settings(self._algorithm, self._values))
        parameters = run.finish(log_iteration)
        log.training_seconds = time.monotonic() - started - feature_seconds
        self._log_event("optimization_end", f"Total seconds required for training: {log.training_seconds:.3f}\n\n")
        return parameters


class Trainer(BaseTrainer):
    """A trainer that, if `verbose`, passes each event's part of the log to an `on_` method, which prints it."""

    def message(self, message: str) -> None:
        event = self._completed_event
        if self.verbose and event is not None:
            getattr(self, f"on_{event.name}")(*event.arguments)

    def on_start(self, log: str) -> None:
        print(log, end="")

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")

    on_featgen_end = on_start
    on_prepared = on_start
    on_prepare_error = on_start
    on_optimization_end = on_start
    on_end = on_start
