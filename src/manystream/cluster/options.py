"""The options of training on Spark. The Python functions and the command line both take them from here."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import Declared, Metavar, declarations, validate_options

TIMEOUT = 120.0  # seconds


class JobOptions(TypedDict, total=False):
    """Keyword arguments of every job on Spark."""

    workers: Annotated[int, "Number of Spark tasks that train together. Default: as many as can run at once.", 1, 4096]
    timeout: Annotated[
        float,
        f"How long to wait for executors to start, or for a worker that does not answer. Default: {TIMEOUT:g}.",
        Metavar("SECONDS"),
        1,
        10**6,
    ]
    local_folder: Annotated[
        FilePath,
        "Where each executor keeps its checkpoints. Choose a fast disk. Default: its temporary folder.",
        Metavar("FOLDER"),
    ]
    durable_every: Annotated[
        int, "Copy every Nth checkpoint from the executors to the folder MODEL.checkpoints. Default: 6.", 1, 10**6
    ]


class ClusterOptions(JobOptions, total=False):
    """Keyword arguments of `train_lm`, beside those of `lm.train`. `train_crf` takes the first four."""

    parts: Annotated[
        int,
        "Tensor parallelism: divide each copy of the model among this many workers. "
        "Default: the fewest for which a part fits in --worker-memory.",
        1,
        4096,
    ]
    worker_memory: Annotated[float, "Memory that a worker may use. Default: 4.", Metavar("GB"), 1e-6, 10**6]
    merge_every: Annotated[
        int,
        "Each copy of the model takes this many steps by itself before the copies are merged. "
        "1 is synchronous data-parallel training. Default: 20.",
        1,
        10**6,
    ]
    block_momentum: Annotated[
        float, "Momentum of the merged updates to the recurrent layers. Default: 1 - 1 / copies.", 0, 0.999
    ]
    wire: Annotated[
        Literal["fp32", "bf16"], "Number format in which copies exchange data. bf16 halves the traffic. Default: fp32."
    ]


JOB_DECLARED = declarations(JobOptions)
DECLARED = declarations(ClusterOptions)


def split_options(
    options: Mapping[str, Any], cluster_declared: Declared, trainer_declared: Declared
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Validate the options, and return those of the cluster and those of the trainer."""
    checked = validate_options({**trainer_declared, **cluster_declared}, options)
    cluster_options = {name: checked[name] for name in cluster_declared if name in checked}
    trainer_options = {name: value for name, value in checked.items() if name not in cluster_declared}
    return cluster_options, trainer_options
