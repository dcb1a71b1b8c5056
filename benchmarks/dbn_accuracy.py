"""MNIST: four networks that learn only the ten digits."""

from pathlib import Path
from typing import Any

from common import parser, save
from dbn_data import Mnist

CLASSIC = "--hidden 500,500,2000"
RECIPES = [f"{CLASSIC} --units sigmoid --distortion 0 --pretrain-epochs 10", CLASSIC, f"{CLASSIC} --epochs 110", ""]


def measure_recipe(mnist: Mnist, model: Path, flags: str) -> dict[str, Any]:
    done = mnist.fit(model, f"{flags} --no-non-characters")
    return {
        "flags": f"`{flags}`" if flags else "none",
        "seconds": done.seconds,
        "peak MB": done.megabytes,
        "valid error": f"{done.json['error_rate']:.2%}",
        "test error": f"{mnist.test_error(model):.2%}",
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    mnist = Mnist(options.data)
    model = options.work / "mnist.plain.model"  # the last recipe leaves its model here
    mnist.fit(model, "--epochs 0.1 --pretrain-epochs 0.1")  # fills the cache of compiled kernels
    save("dbn_accuracy", [measure_recipe(mnist, model, flags) for flags in RECIPES])


if __name__ == "__main__":
    main()
