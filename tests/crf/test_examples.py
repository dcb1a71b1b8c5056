import runpy
import sys

import pytest
from support import ROOT
from tagging import columns_text, corpus


@pytest.fixture
def example(capsys, monkeypatch):
    def output(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name))
        return capsys.readouterr().out.replace(";", "").split()

    return output


@pytest.mark.parametrize("name", ["crf_parts_of_speech.py", "crf_entities.py"])
def test_the_taggers(example, tmp_path, name):
    for seed in (0, 1):
        (tmp_path / str(seed)).write_text(columns_text(*corpus(200, seed, noise=0)), "utf-8")
    assert float(example(name, tmp_path / "0", tmp_path / "1")[1]) > 0.8


def test_image_regions(example):
    words = example("crf_image_regions.py")
    assert float(words[1]) > 0.93 > 0.8 > float(words[-1])
