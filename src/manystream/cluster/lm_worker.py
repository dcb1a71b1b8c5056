"""What each worker does to train a language model."""

import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from manystream.cluster import storage
from manystream.cluster.learner import Division, SharedLearner, WholeText
from manystream.cluster.member import Member
from manystream.cluster.part import Part
from manystream.cluster.part_weights import PartWeights
from manystream.cluster.text import TRAIN, VALID
from manystream.cluster.tiers import Piece, Places, Tiers
from manystream.cluster.worker_timer import WorkerTimer
from manystream.kernels.devices import Device, open_device
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import FIRST_SQUARES, Recipe
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text import data
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.stored import tokenizer_in, with_tokenizer
from manystream.lm.text.streams import Streams, Windows
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.lm.training import planning, vocabularies
from manystream.lm.training.checkpoint import Checkpoint, Position, checked_progress
from manystream.lm.training.run import Run
from manystream.lm.training.schedule import Schedule
from manystream.runtime.checkpoints import check_arrays, check_numbers, resuming
from manystream.runtime.devices import pick_device, watching_memory
from manystream.runtime.errors import InputError
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.signals import Interrupted

PART, WORDS = "language-model-part", "language-model-vocabulary"
VERSIONS = {PART: 1, WORDS: 2}


class Task(NamedTuple):
    vocabulary: Any  # broadcast; the shards' numbering, before any clustering
    counts: Any  # broadcast; of those words in the text
    tokenizer: Tokenizer
    config: ModelConfig
    recipe: Recipe
    schedule: Schedule
    division: Division
    places: Places
    options: dict[str, Any]
    tokens: int
    started: float  # seconds that the call had taken before the workers did anything


def stored_vocabulary(places: Places, folder: Path | str, unit: str) -> tuple[Vocabulary, Tokenizer]:
    with translate_read_errors(path := storage.fetched(places.durable / "vocabulary", folder)):
        file = ModelFile.load(path, {WORDS: VERSIONS[WORDS]})
        return Vocabulary.from_arrays(file.arrays, closed=False), tokenizer_in(file, unit)


def store_vocabulary(places: Places, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
    file = ModelFile(WORDS, VERSIONS[WORDS], {}, vocabulary.to_arrays())
    places.publish(with_tokenizer(file, tokenizer), "vocabulary")


class _EvenStreams(Streams):
    """Every copy takes the same steps, of the same size. A stream that is short reads on into the next."""

    def __init__(self, shard: Corpus, count: int, steps: int, offset: int, tokens: int) -> None:
        super().__init__(shard, count, steps, offset)
        self.window_count = max(1, -(-tokens // (count * steps)))

    def windows(self, first: int, count: int, history: int = 0) -> Windows:
        windows = super().windows(first, count, history)
        windows.live[:] = True
        return windows


class _SharedRun(Run):
    """Worker 0's clock decides when to save and to stop. The others hear of it a block later, so nobody waits."""

    timer_class = WorkerTimer

    def __init__(
        self, member: Member, task: Task, tiers: Tiers, start: Checkpoint, text: WholeText, shard: Corpus,
        valid: Corpus | None, device: Device, started: float,
    ) -> None:  # fmt: skip
        self._member, self._task, self._tiers, self._shard = member, task, tiers, shard
        self._copy, self._part = divmod(member.rank, task.division.parts)
        self.copies, self._own_valid = task.division.copies, valid
        self._valid_tokens = sum(member.everyone.share(len(valid) if valid else 0)) // task.division.parts
        own_unknown = valid.count(UNSEEN_CODE) if valid else 0
        unknown = sum(member.everyone.share(own_unknown)) // task.division.parts
        corpora: Any = start.model.vocabulary, text, range(self._valid_tokens), 0, 0, unknown / self._valid_tokens
        super().__init__(start, data.Data(*corpora), device, member.progress, tiers.folder, task.options, started)
        if task.division.takes_local_steps:
            every = task.division.merge_every
            self._block_steps = every * max(1, round(self._block_steps * self.copies / every))
        self._orders = torch.tensor([np.inf, 0, 0], dtype=torch.float64)
        self._coming: Callable[[], torch.Tensor] = self._orders.clone
        member.everyone.share(None)  # so that no one's compiling counts as training time

    def _set_up(self, start: Checkpoint, device: Device) -> tuple[PartWeights, SharedLearner]:
        model, division = start.model, self._task.division
        weights = PartWeights(device, Part(model.config, model.vocabulary, self._part, division.parts), model.weights)
        model.weights.clear()
        text: Any = self._data.train
        self.learner = SharedLearner(self._member, division, weights, start.recipe, text, start.learner)
        start.learner.clear()
        return weights, self.learner

    def _streams(self) -> Streams:
        if self.copies == 1:
            return self._streams_of(self._shard)
        count, tokens = max(1, self._recipe.streams // self.copies), len(self._data.train) // self.copies
        shift = np.random.default_rng([self._recipe.seed, self.position.epoch]).random() * tokens / count
        return _EvenStreams(self._shard, count, self._recipe.bptt, int(shift), tokens)

    def _learn_block(self, streams: Streams) -> None:
        super()._learn_block(streams)
        self._orders = self._coming()
        if self._orders[2]:
            self._timer.request_stop()
        orders = torch.zeros_like(self._orders)
        if self._member.rank == 0:
            is_due = super()._checkpoint_is_due() and not self._orders[1]
            orders += torch.tensor([self.schedule.tokens + super()._affordable_tokens(), 0, 0], dtype=torch.float64)
            orders[1], orders[2] = is_due, self._member.is_told_to_stop()
        wait = self._member.everyone.start_broadcast(orders)
        self._coming = lambda: (wait(), orders)[1]

    def _affordable_tokens(self) -> float:
        return float(self._orders[0]) - self.schedule.tokens

    def _checkpoint_is_due(self) -> bool:
        return bool(self._orders[1])

    def _valid_loss(self) -> float:
        self.learner.agree()
        valid = self._own_valid
        total = Scorer(self._weights).mean_loss(valid) * len(valid) if valid else 0.0
        return sum(self._member.everyone.share(total)[:: self._task.division.parts]) / self._valid_tokens

    def _save(self, path: Path) -> None:
        self.position.seconds = self._seconds
        header = {"schedule": asdict(self.schedule), "position": asdict(self.position)}
        header["window_tokens"] = self.window_tokens  # type: ignore[assignment]
        arrays = self._weights.export() | self.learner.state() | {f"best/{n}": a for n, a in self._best.items()}
        piece = Piece(self.schedule.steps, self._part, self._task.division.parts)
        self._tiers.save(piece, ModelFile(PART, VERSIONS[PART], header, arrays), durable=self._timer.is_stopping)
        if self._timer.is_stopping:
            self._tiers.wait()

    @property
    def window_tokens(self) -> int:
        return _window_tokens(self._task)


def _window_tokens(task: Task) -> int:
    return max(1, task.recipe.streams // task.division.copies) * task.division.copies * task.recipe.bptt


def _receive(records: Iterator[Any]) -> tuple[Corpus, Corpus | None]:
    corpora = {
        kind: Corpus((np.frombuffer(raw, np.int32) for _, raw in own), "the text")
        for kind, own in groupby(records, lambda record: record[0][1])
    }
    if TRAIN not in corpora:
        raise InputError("the text is too short to give every worker some; lower --workers")
    return corpora[TRAIN], corpora.get(VALID)


def _final_vocabulary(member: Member, task: Task, tiers: Tiers, shard: Corpus) -> Vocabulary:
    """Worker 0 makes the classes from its shard, once for the whole run."""
    if member.rank == 0 and "vocabulary" not in task.places.durable.names():
        classified = vocabularies.assign_classes(task.vocabulary.value, shard, task.config, task.options)
        store_vocabulary(task.places, classified, task.tokenizer)
    member.everyone.share(None)
    return stored_vocabulary(task.places, tiers.folder, task.config.unit)[0]


def stored_part(part: Part, paths: list[Path]) -> tuple[tuple[Schedule, Position, int] | None, dict[str, np.ndarray]]:
    """Return a checkpoint's schedule, position and tokens a window, and this part's arrays. --init's has only these."""
    header = ModelFile.load(paths[0], {PART: VERSIONS[PART]}, arrays=False).header
    arrays = part.assemble(paths)
    with translate_read_errors(paths[0]):
        fresh = {name: np.broadcast_to(np.float32(0), shape) for name, shape in part.shapes().items()}
        check_arrays(arrays, fresh)
        if not header:
            return None, arrays
        schedule, position = checked_progress(header)
        check_numbers(header["window_tokens"], 1, "its window")
        tables = {"output.weights": fresh["embedding"]} | fresh
        rows = {name: len(tables[name]) for name in FIRST_SQUARES if name in tables}
        state = {f"sums/{name}": np.empty(count, np.float32) for name, count in rows.items()}
        for name, array in fresh.items():
            groups = ["mean", "square"] * ("layers." in name) + ["best"] * (schedule.best_loss < np.inf)
            state |= {f"{group}/{name}": array for group in groups}
        check_arrays(arrays, state)
        return (schedule, position, header["window_tokens"]), arrays


def _start(member: Member, task: Task, tiers: Tiers, vocabulary: Vocabulary) -> Checkpoint:
    part = Part(task.config, vocabulary, member.rank % task.division.parts, task.division.parts)
    paths, schedule, position = tiers.newest(), replace(task.schedule), Position()
    with resuming(task.places.durable.uri):
        progress, arrays = stored_part(part, paths) if paths else (None, part.first_weights(task.recipe.seed))
    if progress:
        schedule, position, window_tokens = progress
        if not task.schedule.may_stop_early:
            schedule.planned_tokens, schedule.may_stop_early = task.schedule.planned_tokens, False
        position.window = round(position.window * window_tokens / _window_tokens(task))
        member.progress.say(f"resuming at epoch {schedule.tokens / task.tokens:.2f}, step {schedule.steps}")
    weights = {name: array for name, array in arrays.items() if "/" not in name}
    best = {name.removeprefix("best/"): array for name, array in arrays.items() if name.startswith("best/")}
    state = {name: array for name, array in arrays.items() if name.startswith(("mean/", "square/", "sums/"))}
    model = StoredModel(task.config, vocabulary, weights, {}, task.tokenizer)
    return Checkpoint(model, best, state, task.recipe, schedule, position, {})


def train_part(task: Task, member: Member, records: Iterator[Any]) -> dict[str, Any] | None:
    """Leaves the best weights in the durable folder. None if it was told to stop."""
    began, division, options = time.monotonic(), task.division, task.options
    copy, part = divmod(member.rank, division.parts)
    tiers = Tiers(task.places, member, member.everyone, uploads=copy == 0)
    device = open_device(pick_device(options["device"]), member.threads, options.get("precision"))
    shard, valid = _receive(records)
    if planning.shuffles(task.config, task.tokenizer):
        shard = shard.shuffled()
    if task.config.reverse:
        shard, valid = shard.reversed(), valid and valid.reversed()
    vocabulary = _final_vocabulary(member, task, tiers, shard)
    new_ids, counts = vocabulary.codes(task.vocabulary.value.words), np.zeros(len(vocabulary), np.int64)
    counts[new_ids] = task.counts.value
    shard = Corpus(map(new_ids.take, shard.blocks()), shard.name)
    if valid:
        cuts = np.arange(division.copies + 1) * len(valid) // division.copies
        cuts[1:-1] = valid.sentence_starts_near(cuts[1:-1], min(128, len(valid) // division.copies // 4))
        span = int(cuts[copy]), int(cuts[copy + 1])
        valid = valid.renumbered(new_ids, [span]) if span[0] < span[1] else None
    else:
        valid = shard
    with watching_memory("raise --parts, or lower --hidden or --max-vocab"):
        start = _start(member, task, tiers, vocabulary)
        started = began - (0 if start.schedule.tokens else task.started)
        run = _SharedRun(member, task, tiers, start, WholeText(task.tokens, counts), shard, valid, device, started)
        del start
        try:
            best = run.finish()
        except Interrupted:
            return None
    tiers.wait()
    if copy == 0:
        task.places.publish(ModelFile(PART, VERSIONS[PART], {}, best.weights), f"best-{part}")
    tiers.clear()
    figures = {
        "checkpoint_seconds": tiers.seconds,
        "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }
    state = {"summary": best.summary, "position": run.position, "tokens": run.schedule.tokens}
    return state | {"figures": asdict(member.traffic) | figures | run.learner.sizes()}
