"""The model that MNIST gives with no flags, on photos of test digits: single ones, strings of six and a page."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image
from rapidfuzz.distance import Levenshtein

from manystream import dbn

from common import find_peer, manystream, parser, save, timed
from dbn_data import Mnist, read_images
from dbn_photos import CONDITIONS, photo, six_digits

PICTURE_FORMATS: dict[str, dict[str, Any]] = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 75}}
SHEET_WIDTH = 640
SHEET_HEIGHT = 480
PHOTOS = 200  # for each condition
PAGE_SHAPE = (20, 25)  # rows and digits
PAGE_DIGIT_HEIGHT = 50  # pixels
# Tesseract reads a block or one line, and evens out the light by Sauvola's method or not. It gets the best of these.
TESSERACT_SETTINGS = [("--psm", mode, "-c", f"thresholding_method={method}") for mode in (6, 7) for method in (0, 2)]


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
    """Read each test digit from a picture file in each format, with no hint that it holds one character."""
    recognizer = dbn.load(model, threads=1)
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
            errors += recognizer.read(path).text != label
            seconds += time.perf_counter() - started
        error_rate = errors / len(labels)
        rows.append({"test digits as": name, "error": f"{error_rate:.2%}", "ms a file": 1000 * seconds / len(labels)})
    return rows


def tesseract_texts(paths: list[Path], setting: tuple[Any, ...]) -> tuple[list[str], float]:
    """Return the digits that Tesseract reads in each picture, without any spaces, and the seconds that it took.

    It crashes on a few pictures. Such a one has no text, and Tesseract is started again on the next.
    """
    listing = paths[0].with_suffix(".list")
    command = ["tesseract", listing, "-", *map(str, setting), "-c", "tessedit_char_whitelist=0123456789"]
    texts: list[str] = []
    started = time.perf_counter()
    while remaining := paths[len(texts) :]:
        listing.write_text("".join(f"{path}\n" for path in remaining))
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        begun = len(re.findall(r"^Page \d+ : ", done.stderr, re.MULTILINE))
        if not begun:
            sys.exit(f"tesseract failed:\n{done.stderr}")
        pages = ["".join(page.split()) for page in done.stdout.split("\f")]
        texts += (pages + [""] * begun)[:begun]
    return texts, time.perf_counter() - started


def measure_strings(model: Path, images: np.ndarray, labels: list[str], work: Path) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for condition in CONDITIONS:
        folder = work / "photos" / condition
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{number:03}.jpg" for number in range(PHOTOS)]
        texts = []
        for path in paths:
            content, text = six_digits(images, labels, condition, rng)
            path.write_bytes(content)
            texts.append(text)
        done = manystream("dbn", "recognize", model, folder, "--json", "--threads", 1)
        right = np.mean([result["text"] == text for result, text in zip(done.json["results"], texts, strict=True)])
        row = {"digits": condition, "ours": f"{right:.1%}", "our ms a photo": 1000 * done.seconds / PHOTOS}
        if find_peer("tesseract"):
            digits = [text.replace("\n", "") for text in texts]
            runs = [tesseract_texts(paths, setting) for setting in TESSERACT_SETTINGS]
            peer_right, seconds = max((np.mean(np.equal(found, digits)), seconds) for found, seconds in runs)
            row |= {"Tesseract": f"{peer_right:.1%}", "its ms a photo": 1000 * seconds / PHOTOS}
        rows.append(row)
    save("dbn_strings", rows)


def measure_pages(model: Path, images: np.ndarray, labels: list[str], work: Path) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for condition in ("apart", "touching"):
        picked = rng.integers(len(images), size=PAGE_SHAPE)
        text = "\n".join("".join(labels[index] for index in row) for row in picked)
        path = work / "page.jpg"
        path.write_bytes(photo(images[picked], condition, PAGE_DIGIT_HEIGHT, rng))
        row: dict[str, Any] = {"digits": condition}
        for threads, heading in ((1, "seconds on 1 thread"), (2, "on 2")):
            read = dbn.load(model, threads=threads).read
            row["wrong characters"] = Levenshtein.distance(read(path).text, text)
            row[heading] = median(timed(lambda read=read, path=path: read(path))[0] for _ in range(5))
        rows.append(row)
    save("dbn_page", rows)


def main() -> None:
    options = parser(__doc__).parse_args()
    os.environ["OMP_THREAD_LIMIT"] = "1"  # for Tesseract
    mnist = Mnist(options.data)
    model = options.work / "mnist.model"
    mnist.fit(model, "--epochs 0.1 --pretrain-epochs 0.1")  # fills the cache of compiled kernels
    done = mnist.fit(model, "")
    row = {"seconds": done.seconds, "peak MB": done.megabytes, "valid error": f"{done.json['error_rate']:.2%}"}
    save("dbn_default", [row | {"test error": f"{mnist.test_error(model):.2%}"}])
    images, labels = read_images(mnist.test)
    measure_pages(model, images, labels, options.work)
    measure_strings(model, images, labels, options.work)
    save("dbn_pictures", measure_pictures(mnist, model, options.work))


if __name__ == "__main__":
    main()
