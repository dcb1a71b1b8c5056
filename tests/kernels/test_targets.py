"""Hardware that this machine may not have. Each case needs a process of its own, set up before imports."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ENVIRONMENT, ROOT

SHARED_MEMORY = {75: 64 << 10, 86: 99 << 10, 90: 227 << 10}  # that one program may have, by architecture
MOST_SPILLED = 32  # bytes of a thread
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 target")


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=ENVIRONMENT | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_gpu_kernel_compiles_within_the_limits_of_three_architectures():
    pytest.importorskip("triton")
    lines = python(Path(__file__).with_name("compile_for_gpus.py"), TRITON_INTERPRET="0").splitlines()
    compiled = [(name, *map(int, numbers)) for name, *numbers in map(str.split, lines)]
    kernels = set()
    for path in (ROOT / "src/manystream/kernels").glob("*/gpu*.py"):
        for name, body in re.findall(r"@triton\.jit[^\n]*\ndef (\w+)(.*?)(?=\n\n\n)", path.read_text(), re.DOTALL):
            if "program_id" in body:
                kernels.add(f"manystream.kernels.{path.parent.name}.{path.stem}.{name}")
    assert {name for name, *_ in compiled} == kernels
    assert {architecture for _, architecture, *_ in compiled} == set(SHARED_MEMORY)
    assert not [row for row in compiled if row[2] > SHARED_MEMORY[row[1]] or row[3] > MOST_SPILLED]


def test_avx512_tile_shapes_and_portable_instructions_give_the_same_products(tmp_path):
    script = (
        "import sys, pytest; from manystream.kernels.native import isa; assert not isa.AVX2; isa.WIDE_TILES = True; "
        f"sys.exit(pytest.main(['{Path(__file__).parent}', '-k', '(products or never or awkward_shapes_and_extreme) "
        "and not gpu and not avx512']))"
    )
    assert " passed" in python("-c", script, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))


@on_x86
@pytest.mark.parametrize(("cpu", "precision"), [("sapphirerapids", "int16"), ("znver4", "bf16")])
def test_avx512_products_compile_to_their_dot_product_instructions(tmp_path, cpu, precision):
    script = (
        "from manystream.kernels.matmul import cpu; from manystream.kernels.native import isa; "
        "print(isa.fastest_precision(), cpu._multiply.assembly())"
    )
    features = "+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni,+avx512bf16"
    listing = python("-c", script, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path))
    assert listing.split()[0] == precision
    for instruction in ("vdpbf16ps", "vpdpwssd", r"vfmadd\d+ps"):
        assert re.search(instruction + r"\s.*%zmm", listing), instruction
