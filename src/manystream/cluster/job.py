"""The driver's side of a barrier stage: a store where the workers meet, their progress, and restarts.

Spark never retries the last stage of a barrier job, so the job is submitted again. Its shuffle is reused.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from manystream.cluster.member import ERROR, SAID, SAVED, STATUS, STOP, Meeting, Member, take_part
from manystream.cluster.options import TIMEOUT
from manystream.cluster.session import cause_of, count_workers
from manystream.cluster.store import PORT_SETTING, Table, serving
from manystream.runtime import errors
from manystream.runtime.checkpoints import HOW_TO_CONTINUE
from manystream.runtime.progress import Progress
from manystream.runtime.signals import Interrupted, deferred_signals

_FRUITLESS_ATTEMPTS = 3  # in a row, each with no new checkpoint
_POLL_SECONDS = 0.2


def _raise_ours(trace: str) -> None:
    if found := re.search(r"manystream\.runtime\.errors\.(\w+Error): (.*)", trace):
        raise getattr(errors, found[1], errors.ClusterError)(found[2]) from None
    if missing := re.search(r"No module named '(\w+)", trace):
        raise errors.ClusterError(
            f"an executor's Python lacks {missing[1]}; install manystream on every node, and name that Python in "
            "PYSPARK_PYTHON"
        ) from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Around Spark's actions: raise what the task raised, without Java's stack trace."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JError, PySparkException) as error:
        _raise_ours(str(error))
        raise errors.ClusterError(f"a Spark job failed ({cause_of(str(error))}); see the executors' logs") from None


class Job:
    def __init__(self, spark: Any, options: dict[str, Any], progress: Progress) -> None:
        self.context, self._progress, self._timeout = spark.sparkContext, progress, options.get("timeout", TIMEOUT)
        with progress.explaining_delay("waiting for executors"):
            self.workers = count_workers(self.context, options.get("workers"), self._timeout)
        self.restarts, self._heard, self._name = 0, 0, f"manystream-{secrets.token_hex(4)}"

    def setting(self, name: str, default: str | None = None) -> Any:
        return self.context.getConf().get(name, default)

    def run(self, shards: Any, task: Callable[[Member, Iterator[Any]], Any]) -> list[Any]:
        """Each worker's result. `shards` is an RDD with a partition for each, or None."""
        shards = self.context.parallelize([], self.workers) if shards is None else shards
        host = self.setting("spark.driver.host")
        interface, secret = self.setting("spark.driver.bindAddress", host), secrets.token_bytes(32)
        fruitless, saved, self._heard = 0, 0, 0
        with (
            serving(interface, int(self.setting(PORT_SETTING, "0")), secret) as (store, port),
            deferred_signals() as signals,
        ):
            while True:
                meeting = Meeting(host, port, self.restarts, self.workers, self._timeout, secret)
                try:
                    with plain_errors():
                        results = self._follow(
                            shards.barrier().mapPartitions(partial(take_part, meeting, task)), store, signals
                        )
                except errors.ClusterError as error:
                    _raise_ours(store.get(ERROR) or "")
                    fruitless, saved = 1 if store.add(SAVED, 0) > saved else fruitless + 1, store.add(SAVED, 0)
                    if not signals and (fruitless >= _FRUITLESS_ATTEMPTS or "lacks" in str(error)):
                        raise
                    results = [None]
                    self._progress.say(f"{str(error).rpartition(';')[0]}; restarting from the newest checkpoint")
                if results[0] is not None:
                    return results
                if signals:
                    raise Interrupted(f"stopped; {HOW_TO_CONTINUE} from the newest checkpoint", signals[0])
                self.restarts += 1
                count_workers(self.context, self.workers, self._timeout)

    def _follow(self, stage: Any, store: Table, signals: list[int]) -> list[Any]:
        def collect() -> list[Any]:
            self.context.setJobGroup(self._name, "manystream's training", interruptOnCancel=True)
            return stage.collect()

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(collect)
            try:
                while not wait([running], _POLL_SECONDS).done:
                    self._relay(store)
                    if signals:
                        store.set(STOP, "")
            finally:
                if not running.done():
                    self.context.cancelJobGroup(self._name)
        self._relay(store)
        return running.result()

    def _relay(self, store: Table) -> None:
        said = store.get(SAID) or ""
        for line in said[self._heard :].splitlines():
            self._progress.say(line)
        self._heard = len(said)
        if status := store.get(STATUS):
            self._progress.update(*json.loads(status))
