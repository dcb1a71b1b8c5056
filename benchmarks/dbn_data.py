"""The images that the benchmarks of deep belief networks use."""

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


class Mnist:
    def __init__(self, data: Path) -> None:
        self.train, self.test = (data / "mnist" / f"{part}-images-idx3-ubyte.xz" for part in ("train", "t10k"))

    def fit(self, model: Path, flags: str) -> Finished:
        return manystream("dbn", "train", self.train, "-o", model, "--json", *flags.split())

    def test_error(self, model: Path) -> float:
        return manystream("dbn", "eval", model, self.test, "--json").json["error_rate"]


def arrays(path: Path) -> tuple[Any, list[str]]:
    found = read_set(path, None, "train", {})
    return found.array, found.require_labels()


def synthetic_chinese(work: Path, part: str) -> Path:
    """The 3,755 characters of GB 2312's first level, once in each font, as a GNT file."""
    codes = [bytes([0xB0 + index // 94, 0xA1 + index % 94]) for index in range(3755)]
    with (path := work / f"fonts.{part}.gnt").open("wb") as file:
        for name in FONTS[part]:
            asked = ["fc-match", "--format", "%{family}\n%{file}\n%{index}", name]
            family, font_file, index = subprocess.check_output(asked, text=True).splitlines()
            if name.split(":")[0] not in family:
                raise SystemExit(f"the font {name} is not installed")
            font = ImageFont.truetype(font_file, 64, int(index))
            for code in codes:
                image = Image.new("L", (80, 80), 255)
                ImageDraw.Draw(image).text((40, 40), code.decode("gb2312"), 0, font, "mm")
                file.write((10 + 80 * 80).to_bytes(4, "little") + code + b"\x50\0\x50\0" + image.tobytes())
    return path
