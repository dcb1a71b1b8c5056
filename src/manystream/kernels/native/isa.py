"""The vector instructions that Numba compiles for, and the choices that follow from them."""

from llvmlite import binding

from manystream.kernels.native.numba_internals import target_cpu
from manystream.runtime.settings import setting

_name, _features = target_cpu()
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))
CPU_NAME: str = _name or binding.get_host_cpu_name()

AVX2 = "avx2" in FEATURES
AVX512 = "avx512bw" in FEATURES
VNNI = AVX512 and "avx512vnni" in FEATURES
BF16 = "avx512bf16" in FEATURES

# A tile of a matrix product keeps its sums in registers: 16 of 8 lanes with AVX2, 32 of 16 with AVX-512.
WIDE_TILES = AVX512


def fastest_precision() -> str:
    """Return the operand format in which this CPU multiplies matrices fastest, unless a setting chooses one."""
    if (chosen := setting("products.format")) != "auto":
        return chosen
    # Intel cores run the bf16 dot product at half the rate of the int16 one or less; AMD's run both alike.
    if BF16 and CPU_NAME.startswith("znver"):
        return "bf16"
    return "int16" if AVX2 else "fp32"
