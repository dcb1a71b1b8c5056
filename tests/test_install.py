"""What an install brings, what a missing extra says, and the package as a zip."""

import platform
import shlex
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import ENVIRONMENT, ROOT

from manystream import OptionError, cluster
from manystream.kernels.native.digest import source_digest
from manystream.runtime import errors
from manystream.transcription import hub

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: requirements for name, requirements in PROJECT["optional-dependencies"].items() if name != "dev"}

FROM_A_ZIP = """
import numpy as np
import manystream
from manystream import cluster, crf, dbn, decoding, hmm, itemsets, lm, rescoring, svm, transcription, vad
from manystream.kernels.native import digest, team
assert team._Moment.now().ticks
print(manystream.__file__, vad.detect(np.zeros(8000), 8000).segments, digest.source_digest(team.__name__), sep="\\n")
"""


def test_pytorch_comes_only_with_its_extras():
    def brings_pytorch(requirements):
        return bool({Requirement(text).name for text in requirements} & {"torch", "triton", "transformers"})

    assert not brings_pytorch(PROJECT["dependencies"])
    assert {name for name, requirements in EXTRAS.items() if brings_pytorch(requirements)} == {"gpu", "spark", "speech"}


def test_an_install_without_transformers_gets_a_tokenizers_whose_interface_we_use():
    requirements = {requirement.name: requirement for requirement in map(Requirement, PROJECT["dependencies"])}
    assert metadata.version("tokenizers") in requirements["tokenizers"].specifier
    assert "1.0.1" not in requirements["tokenizers"].specifier


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_install_line_gives_this_python_the_extras_requirements(extra, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my tools/python")
    assert shlex.split(errors.install_line(extra)) == ["/my tools/python", "-m", "pip", "install", *EXTRAS[extra]]
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(errors.shutil, "which", lambda program: program)
    expected = ["uv", "pip", "install", "--python", "/my tools/python", *EXTRAS[extra]]
    assert shlex.split(errors.install_line(extra)) == expected


def test_without_pytorch_spark_and_ctc_recognisers_give_the_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "manystream.cluster.crf_training", raising=False)
    monkeypatch.delitem(vars(cluster), "train_crf", raising=False)
    with pytest.raises(OptionError, match=r"cluster.train_crf needs the spark extra.* pip install .*torch"):
        _ = cluster.train_crf
    hub.check_extra({"model_type": "whisper"})
    with pytest.raises(OptionError, match=r"needs the speech extra.* pip install .*torch"):
        hub.check_extra({"model_type": "wav2vec2"})
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(OptionError, match="Intel Macs"):
        hub.check_extra({"model_type": "wav2vec2"})


def test_the_package_runs_from_a_zip_and_keeps_its_kernels(tmp_path):
    archive = tmp_path / "manystream.zip"
    with zipfile.ZipFile(archive, "w") as file:
        for path in (ROOT / "src/manystream").rglob("*.*"):
            if "__pycache__" not in path.parts:
                file.write(path, path.relative_to(ROOT / "src"))
    environment = ENVIRONMENT | {"PYTHONPATH": str(archive), "MANYSTREAM_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "-c", FROM_A_ZIP], env=environment, text=True).splitlines()
    module = "manystream.kernels.native.team"
    assert printed == [str(archive / "manystream/__init__.py"), "[]", source_digest(module)]
    assert list((tmp_path / "kernels").glob(f"{module}.*.kernel"))
