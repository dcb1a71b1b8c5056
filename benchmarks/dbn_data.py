"""The images that the benchmarks of deep belief networks use."""

import struct
import subprocess
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from manystream.dbn.data.sets import read_set

from common import Finished, manystream

FONTS = {  # by fontconfig's names. No family is in two parts, nor are two cuts of one design.
    "train": [
        "Noto Sans CJK SC",
        "Noto Sans CJK SC:bold",
        "Noto Serif CJK SC",
        "Noto Serif CJK SC:bold",
        "LXGW WenKai:light",
        "LXGW WenKai:bold",
        "WenQuanYi Micro Hei",
    ],
    "valid": ["AR PL UMing CN"],
    "test": ["AR PL UKai CN", "WenQuanYi Zen Hei"],
}
GLYPH_SIDE = 80  # pixels
FONT_SIZE = 64


class Mnist:
    """MNIST's two image files, and the commands that train and test on them."""

    def __init__(self, data: Path) -> None:
        self.train = data / "mnist/train-images-idx3-ubyte.xz"
        self.test = data / "mnist/t10k-images-idx3-ubyte.xz"

    def fit(self, model: Path, flags: str) -> Finished:
        return manystream("dbn", "train", self.train, "-o", model, "--json", *flags.split())

    def test_error(self, model: Path) -> float:
        return manystream("dbn", "eval", model, self.test, "--json").json["error_rate"]


def read_images(path: Path) -> tuple[Any, list[str]]:
    """Return a file's images as one array, and their labels."""
    images = read_set(path, None, "train", {})
    return images.array, images.require_labels()


def _load_font(name: str) -> ImageFont.FreeTypeFont:
    command = ["fc-match", "--format", "%{family}\n%{file}\n%{index}", name]
    family, font_file, index = subprocess.check_output(command, text=True).splitlines()
    if name.split(":")[0] not in family:
        raise SystemExit(f"the font {name} is not installed")
    return ImageFont.truetype(font_file, FONT_SIZE, int(index))


def synthetic_chinese(work: Path, part: str) -> Path:
    """Write the 3,755 characters of GB 2312's first level, once in each of a part's fonts, as a GNT file."""
    codes = [bytes([0xB0 + index // 94, 0xA1 + index % 94]) for index in range(3755)]
    header = struct.Struct("<I2sHH")  # the record's size, the character, the width and the height
    centre = (GLYPH_SIDE // 2, GLYPH_SIDE // 2)
    path = work / f"fonts.{part}.gnt"
    with path.open("wb") as file:
        for name in FONTS[part]:
            font = _load_font(name)
            for code in codes:
                image = Image.new("L", (GLYPH_SIDE, GLYPH_SIDE), 255)
                ImageDraw.Draw(image).text(centre, code.decode("gb2312"), fill=0, font=font, anchor="mm")
                file.write(header.pack(header.size + GLYPH_SIDE**2, code, GLYPH_SIDE, GLYPH_SIDE) + image.tobytes())
    return path
