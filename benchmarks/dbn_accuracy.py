"""MNIST: three networks, and the test digits again as pictures."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from manystream import dbn

from common import parser, save
from dbn_data import Mnist, read_images

CLASSIC = "--hidden 500,500,2000"
RECIPES = [f"{CLASSIC} --units sigmoid --distortion 0 --pretrain-epochs 10", CLASSIC, f"{CLASSIC} --epochs 110", ""]
PICTURE_FORMATS: dict[str, dict[str, Any]] = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 75}}
SHEET_WIDTH = 640
SHEET_HEIGHT = 480


def measure_recipe(mnist: Mnist, model: Path, flags: str) -> dict[str, Any]:
    done = mnist.fit(model, flags)
    return {
        "flags": f"`{flags}`" if flags else "none",
        "seconds": done.seconds,
        "peak MB": done.megabytes,
        "valid error": f"{done.json['error_rate']:.2%}",
        "test error": f"{mnist.test_error(model):.2%}",
    }


def photographed(digit: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """Return a digit dark on light, 6 to 14 times as large, and anywhere on a sheet."""
    side = 28 * int(rng.integers(6, 15))
    paper_colour = tuple(map(int, rng.uniform(190, 255, 3)))
    ink_colour = tuple(map(int, rng.uniform(0, 90, 3)))
    mask = Image.new("L", (SHEET_WIDTH, SHEET_HEIGHT))
    corner = int(rng.integers(SHEET_WIDTH - side)), int(rng.integers(SHEET_HEIGHT - side))
    mask.paste(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC), corner)
    return Image.composite(Image.new("RGB", mask.size, ink_colour), Image.new("RGB", mask.size, paper_colour), mask)


def measure_pictures(mnist: Mnist, model: Path, work: Path) -> list[dict[str, Any]]:
    """Recognise each test digit from a picture file, in each format."""
    recognizer = dbn.load(model)
    digits, labels = read_images(mnist.test)
    rows = []
    for name, settings in PICTURE_FORMATS.items():
        rng = np.random.default_rng(0)
        path = work / f"digit.{name}"
        errors = 0
        seconds = 0.0
        for digit, label in zip(digits, labels, strict=True):
            photographed(digit, rng).save(path, **settings)
            started = time.perf_counter()
            errors += recognizer.recognize(path)[0].label != label
            seconds += time.perf_counter() - started
        error_rate = errors / len(labels)
        rows.append({"test digits as": name, "error": f"{error_rate:.2%}", "ms a file": 1000 * seconds / len(labels)})
    return rows


def main() -> None:
    options = parser(__doc__).parse_args()
    mnist = Mnist(options.data)
    model = options.work / "mnist.model"  # the last recipe, which has no flags, leaves its model here
    mnist.fit(model, "--epochs 0.1 --pretrain-epochs 0.1")  # fills the cache of compiled kernels
    rows = [measure_recipe(mnist, model, flags) for flags in RECIPES]
    save("dbn_accuracy", rows)
    from_idx = {"test digits as": "IDX", "error": rows[-1]["test error"]}
    save("dbn_pictures", [from_idx, *measure_pictures(mnist, model, options.work)])


if __name__ == "__main__":
    main()
