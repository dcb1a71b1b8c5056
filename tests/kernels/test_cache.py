"""The cache of compiled kernels must never serve code from before an edit."""

import ast
import shutil
import subprocess
import sys

import pytest
from support import ENVIRONMENT, ROOT

from manystream.kernels import catalogue
from manystream.kernels.adam import cpu as adam
from manystream.kernels.native import building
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


def test_a_kernel_is_compiled_again_after_its_cache_is_damaged_or_a_constant_elsewhere_is_edited(tmp_path):
    shutil.copytree(ROOT / "src/manystream", tmp_path / "manystream", ignore=shutil.ignore_patterns("__pycache__"))
    environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def weight_after_decay():
        return float(subprocess.check_output([sys.executable, "-c", WEIGHT_AFTER_DECAY], env=environment))

    assert weight_after_decay() == pytest.approx(0.5)
    (file,) = tmp_path.rglob("*.kernel")
    whole = file.read_bytes()
    file.write_bytes(whole[:-50] + bytes(50))
    assert weight_after_decay() == pytest.approx(0.5)
    assert file.read_bytes() == whole
    constants = tmp_path / "manystream/kernels/adam/__init__.py"
    before = constants.read_text()
    assert constants.write_text(before.replace("RATE = 0", "RATE = 1").replace("SHRINK = 1", "SHRINK = 0"))
    assert constants.read_text() != before
    assert weight_after_decay() == pytest.approx(0.5)  # stale code takes it for the rate, and gives 0


def test_helpers_fill_a_cache_that_then_serves_without_numba_and_without_being_written(tmp_path):
    script = "import sys; from manystream.kernels import catalogue; from manystream.runtime.progress import Progress\n"
    script += "from manystream.kernels.adam import cpu; catalogue.all_kernels = lambda: catalogue.kernels_of(cpu)\n"
    script += "print(*catalogue.fill_cache(2, Progress(False)).folders)\n"
    script += WEIGHT_AFTER_DECAY + "print('numba' in sys.modules)"
    cache = tmp_path / "cache/manystream"
    environment = ENVIRONMENT | {"NUMBA_CACHE_DIR": str(cache.parent), "MANYSTREAM_HOME": str(tmp_path / "home")}

    def printed():
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()

    assert printed() == [str(cache), "0.5", "True"]
    changed = cache.stat().st_mtime_ns
    assert printed() == [str(cache), "0.5", "False"]
    assert (cache.stat().st_mtime_ns, len(list(cache.iterdir()))) == (changed, 3)


def test_a_helper_gives_the_code_that_this_process_would_and_one_that_fails_costs_nothing(monkeypatch):
    monkeypatch.setattr(building, "_MIN_KERNELS_PER_HELPER", 1)
    monkeypatch.setattr(building, "write_cached", lambda *_: None)
    kernel = adam._clip
    backlog = building._Backlog()
    backlog.add({kernel.identity: kernel}, cores=2)
    with backlog._changed:
        assert backlog._changed.wait_for(lambda: backlog._finished, timeout=120)
    assert backlog.code_of(kernel.identity, None).imports == kernel.compile().imports

    monkeypatch.setattr(sys, "executable", "/no/such/python")
    backlog = building._Backlog()
    backlog.add({kernel.identity: kernel}, cores=2)
    assert backlog.code_of(kernel.identity, kernel).content


def test_every_kernel_has_its_own_name_under_which_a_helper_finds_it():
    kernels = catalogue.all_kernels()
    sources = [path.read_text() for path in (ROOT / "src/manystream").rglob("*.py")]
    assert sum(not kernel.identity.in_doubles for kernel in kernels) == sum(
        text.count("\n@Kernel\n") for text in sources
    )
    assert len({kernel.identity.file_name for kernel in kernels}) == len(kernels)
    for kernel in kernels:
        found = getattr(sys.modules[kernel.identity.module], kernel.identity.function)
        assert kernel is (found.doubles_version if kernel.identity.in_doubles else found)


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
