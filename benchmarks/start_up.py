"""The time that a first `lm train` spends on compiling, and that of a warm `lm score` of one line, beside release 1."""

import tempfile
from statistics import median

import release_one
from common import MANYSTREAM, Treebank, parser, run, save

COLD_ROUNDS = 2
WARM_ROUNDS = 9

options = parser(__doc__).parse_args()
ptb = Treebank(options.data, options.work)
programs = {"release 1": release_one.environment_prefix(options.work), "manystream": ["env"]}
model = options.work / "start.model"
line = options.work / "line.txt"
line.write_text("the company said it expects to report a loss\n")


def training_seconds(prefix: list[str], cache: str) -> float:
    """Return the time of a very short run of the default model, with its kernels cached in this folder."""
    variables = [f"NUMBA_CACHE_DIR={cache}", f"MANYSTREAM_HOME={cache}"]
    return run(*prefix, *variables, *ptb.command(model, "--epochs 0.01 --device cpu")).seconds


def compiling_seconds(prefix: list[str]) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return training_seconds(prefix, cache) - training_seconds(prefix, cache)


def scoring_seconds(prefix: list[str]) -> float:
    return run(*prefix, *MANYSTREAM, "lm", "score", model, line).seconds


def compare(job: str, rounds: list[dict[str, float]]) -> dict:
    seconds = {name: median(times[name] for times in rounds) for name in programs}
    return {"seconds": job, **seconds, "ratio": seconds["manystream"] / seconds["release 1"]}


cold = [{name: compiling_seconds(prefix) for name, prefix in programs.items()} for _ in range(COLD_ROUNDS)]
run(*programs["release 1"], *ptb.command(model, "--epochs 0.01"))  # a model that both can read
warm = [{name: scoring_seconds(prefix) for name, prefix in programs.items()} for _ in range(1 + WARM_ROUNDS)]
save("start_up", [compare("compiling, in a first `lm train`", cold), compare("`lm score` of one line", warm[1:])])
