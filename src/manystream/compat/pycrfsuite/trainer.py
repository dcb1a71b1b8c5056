import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from manystream.compat.pycrfsuite.items import converted, decoded_labels
from manystream.compat.pycrfsuite.log import TrainLog, algorithm_settings, describe, feature_settings
from manystream.compat.pycrfsuite.parameters import PARAMETERS, algorithm_named, parameter_named, recipe_of, typed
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


class BaseTrainer:
    verbose: bool | None = None
    logparser: Any = None  # the TrainLog of the latest training
    _hook: tuple[Any, ...] | None = None  # the event that the message in hand completes, and its arguments

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        """Set up here, since python-crfsuite's subclasses need not call `__init__`."""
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
        self._examples: list[tuple[Items, list[str], int]] = []

    def append(self, xseq: Iterable[Any], yseq: Iterable[str], group: int = 0) -> None:
        items = converted(xseq, f"X[{len(self._examples)}]")
        labels = checked_labels(decoded_labels(yseq), items.length, f"y[{len(self._examples)}]")
        self._examples.append((items, labels, group))

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        require_choice("type", type, ("crf1d",))
        self._algorithm = algorithm_named(algorithm)
        self._values = {name: parameter.default for name, parameter in PARAMETERS[self._algorithm].items()}

    def params(self) -> list[str]:
        return list(self._values)

    def set(self, name: str, value: Any) -> None:
        self._values[name] = typed(self._algorithm, name, value)

    def get(self, name: str) -> Any:
        parameter_named(self._algorithm, name)
        return self._values[name]

    def set_params(self, params: Mapping[str, Any]) -> None:
        for name, value in params.items():
            self.set(name, value)

    def get_params(self) -> dict[str, Any]:
        return dict(self._values)

    def help(self, name: str) -> str:
        return parameter_named(self._algorithm, name).help

    def message(self, message: str) -> None:
        """Receive a line of the log."""
        if self.verbose:
            print(message, end="")

    def train(self, model: FilePath, holdout: int = -1) -> None:
        """Write a model in CRFsuite's format. The group `holdout` is only scored."""
        path = os.fsdecode(model)
        check_writable(path, family=CRF)
        parameters, started = self._fit(holdout), time.monotonic()
        write_parameters(parameters, path, "crfsuite")
        self.logparser.storing_seconds = time.monotonic() - started
        self._announce("end", f"Storing the model\nSeconds required: {self.logparser.storing_seconds:.3f}\n\n")

    def _announce(self, event: str, text: str, *more: Any) -> None:
        """Pass a stage's text to `message` a line at a time. The last line completes the event."""
        lines = text.splitlines(keepends=True)
        self.logparser.last_log = text
        for number, line in enumerate(lines, 1):
            self._hook = (event, text, *more) if number == len(lines) else None
            self.logparser.log.append(line)
            self.message(line)

    def _source(self, holdout: int, held: bool) -> MemorySource:
        chosen = [example for example in self._examples if (example[2] == holdout >= 0) == held]
        return MemorySource([items for items, _, _ in chosen], [labels for _, labels, _ in chosen], True)

    def _fit(self, holdout: int) -> Parameters:
        recipe, threads, started = recipe_of(self._algorithm, self._values), pick_threads(None), time.monotonic()
        log = self.logparser = TrainLog()
        opening = f"Holdout group: {holdout + 1}\n\n" * (holdout >= 0) + "Feature generation\n"
        first_line, _, rest = opening.partition("\n")
        self._announce("start", f"{first_line}\n")
        self._announce("featgen_progress", f"{rest}type: CRF1d\n{feature_settings(self._values)}0", 0)
        layout, valid = prepare(self._source(holdout, False)).lay_out(recipe), self._source(holdout, True)
        held_out = HeldOut(valid, layout.parameters, threads) if any(valid.lengths) else None
        log.featgen_num_features, log.featgen_seconds = layout.features, time.monotonic() - started
        for percent in range(2, 101, 2):
            log.featgen_percent = percent
            self._announce("featgen_progress", "." if percent % 10 else str(percent // 10), percent)
        self._announce(
            "featgen_end", f"\nNumber of features: {layout.features}\nSeconds required: {log.featgen_seconds:.3f}\n"
        )
        run = Run(layout, recipe, choose_plan({}, layout, recipe, threads), threads, held_out)
        self._announce("prepared", algorithm_settings(self._algorithm, self._values))

        def tell(step: Step) -> None:
            text, info = describe(step, self._algorithm, held_out)
            log.iterations.append(info)
            self._announce("iteration", text, info)

        parameters = run.finish(tell)
        log.training_seconds = time.monotonic() - started - log.featgen_seconds
        self._announce("optimization_end", f"Total seconds required for training: {log.training_seconds:.3f}\n\n")
        return parameters


class Trainer(BaseTrainer):
    """If `verbose`, each stage's part of the log goes to its `on_` method, which prints it."""

    def message(self, message: str) -> None:
        if self.verbose and self._hook:
            event, *arguments = self._hook
            getattr(self, f"on_{event}")(*arguments)

    def on_start(self, log: str) -> None:
        print(log, end="")

    def on_featgen_progress(self, log: str, percent: int) -> None:
        print(log, end="")

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(log, end="")

    on_featgen_end = on_prepared = on_prepare_error = on_optimization_end = on_end = on_start
