"""The cache of compiled kernels must never serve code from before an edit."""

import ast
import shutil
import subprocess
import sys

import pytest
from support import ENVIRONMENT, ROOT

from manystream.kernels.native.digest import sources_of

SIGMOID_OF_ZERO = """
import numpy as np
from manystream.kernels.recurrent import SIGMOID, Step, cpu
step = Step(*(np.zeros(shape, np.float32) for shape in [(1, 16), 1, *[(1, 16)] * 4]))
recurrent, bias, output = np.zeros((1, 16), np.float32), np.zeros(16, np.float32), np.ones((1, 16), np.float32)
cpu.forward(SIGMOID, step, recurrent, bias, np.ones(16, np.float32), output)
print(output[0, 0])
"""


def test_a_kernel_is_compiled_again_after_its_cache_is_cut_or_a_constant_elsewhere_is_edited(tmp_path):
    shutil.copytree(ROOT / "src/manystream", tmp_path / "manystream", ignore=shutil.ignore_patterns("__pycache__"))
    environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def sigmoid_of_zero():
        return float(subprocess.check_output([sys.executable, "-c", SIGMOID_OF_ZERO], env=environment))

    assert sigmoid_of_zero() == pytest.approx(0.5)
    assert list(tmp_path.rglob("*.nbi"))
    for pattern, kept_bytes in [("*.nbi", 0), ("*.nbc", 100)]:
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:kept_bytes])
        assert sigmoid_of_zero() == pytest.approx(0.5)
        assert all(file.stat().st_size > kept_bytes for file in tmp_path.rglob(pattern))
    constants = tmp_path / "manystream/kernels/recurrent/__init__.py"
    before = constants.read_text()
    assert constants.write_text(before.replace("SIGMOID, TANH, GRU", "TANH, SIGMOID, GRU"))
    assert constants.read_text() != before
    assert sigmoid_of_zero() == pytest.approx(0.5)  # stale code takes it for tanh, and gives 0


def test_the_digest_follows_every_import_that_pythons_parser_sees():
    source = ROOT / "src"
    for path in (source / "manystream/kernels").rglob("*.py"):
        covered = sources_of(".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                if node.module.startswith("manystream.runtime"):
                    constants = [alias.name for alias in node.names if alias.name.isupper()]
                    assert not constants, f"{path} could freeze {constants}, which the digest leaves out"
                    continue
                for name in [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]:
                    place = source.joinpath(*name.split("."))
                    assert name in covered or not (place.is_dir() or place.with_suffix(".py").exists()), (path, name)
