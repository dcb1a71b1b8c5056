"""The cache of compiled kernels must never serve code from before an edit."""

import ast
import shutil
import subprocess
import sys

import pytest
from support import ENVIRONMENT, ROOT

from manystream.kernels.native.digest import sources_of

WEIGHT_AFTER_DECAY = """
import numpy as np
from manystream.kernels import adam
from manystream.kernels.adam import cpu
weights, gradient, mean = np.ones(16, np.float32), np.zeros(16, np.float32), np.zeros(16, np.float32)
controls = np.zeros(adam.CONTROLS, np.float32)
controls[adam.SHRINK] = 0.5
cpu.update(weights, gradient, mean, None, controls, np.ones(1, np.float32))
print(weights[0])
"""


def test_a_kernel_is_compiled_again_after_its_cache_is_cut_or_a_constant_elsewhere_is_edited(tmp_path):
    shutil.copytree(ROOT / "src/manystream", tmp_path / "manystream", ignore=shutil.ignore_patterns("__pycache__"))
    environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def weight_after_decay():
        return float(subprocess.check_output([sys.executable, "-c", WEIGHT_AFTER_DECAY], env=environment))

    assert weight_after_decay() == pytest.approx(0.5)
    assert list(tmp_path.rglob("*.nbi"))
    for pattern, kept_bytes in [("*.nbi", 0), ("*.nbc", 100)]:
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:kept_bytes])
        assert weight_after_decay() == pytest.approx(0.5)
        assert all(file.stat().st_size > kept_bytes for file in tmp_path.rglob(pattern))
    constants = tmp_path / "manystream/kernels/adam/__init__.py"
    before = constants.read_text()
    assert constants.write_text(before.replace("RATE = 0", "RATE = 1").replace("SHRINK = 1", "SHRINK = 0"))
    assert constants.read_text() != before
    assert weight_after_decay() == pytest.approx(0.5)  # stale code takes it for the rate, and gives 0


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
