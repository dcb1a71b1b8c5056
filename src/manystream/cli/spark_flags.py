"""The flags that move a training command to Spark."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream.cli.shared import declared_flags
from manystream.cluster.options import TIMEOUT
from manystream.runtime.errors import OptionError
from manystream.runtime.options import Declared, flag

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_Master = Annotated[
    str | None,
    typer.Option(
        help="Train on this Spark master, such as spark://host:7077, yarn or local[4]. "
        "Files must then be URIs or paths that every executor can reach.",
        metavar="MASTER",
    ),
]


def spark_flags(declared: Declared) -> dict[str, tuple[Any, None]]:
    """Return `--spark` and a flag for each of the cluster's options, for `with_options`."""
    return {"spark": (_Master, None), **declared_flags(declared)}


def spark_heading(declared: Declared) -> dict[str, list[str]]:
    """Return the heading under which `--help` lists those flags."""
    return {"Training on Spark": ["--spark", *map(flag, declared)]}


@contextmanager
def spark_session(declared: Declared, flags: dict[str, Any]) -> Iterator["SparkSession | None"]:
    """Yield a session on the master that `--spark` names, or None without that flag.

    This removes from `flags` what the trainer does not take: `spark`, and with no session all of `declared`.
    """
    master = flags.pop("spark")
    if master is None:
        for name in declared:
            if flags.pop(name) is not None:
                raise OptionError(f"{flag(name)} needs --spark; add it, or leave this out")
        yield None
        return
    from manystream.cluster.session import open_session

    with open_session(master, flags["threads"], flags["timeout"] or TIMEOUT) as session:
        yield session
