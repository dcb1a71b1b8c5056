"""The vector instructions that Numba compiles for, and the choices that follow from them."""

import os

from llvmlite import binding

from manystream.runtime.settings import setting

CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()


def _target_features() -> frozenset[str]:
    """Return the features that Numba compiles for, by its own rules, without importing it."""
    chosen = os.environ.get("NUMBA_CPU_FEATURES", "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else None)
    if chosen is not None:
        return frozenset(feature[1:] for feature in chosen.split(",") if feature.startswith("+"))
    try:
        present = {name for name, is_present in binding.get_host_cpu_features().items() if is_present}
    except RuntimeError:  # LLVM cannot tell on this system
        return frozenset()
    # Numba distrusts AVX on a virtual machine that calls itself "nocona".
    has_avx = os.environ.get("NUMBA_ENABLE_AVX", "0" if CPU_NAME == "nocona" else "1") != "0"
    return frozenset(name for name in present if has_avx or not name.startswith("avx"))


FEATURES = _target_features()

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
