"""The devices that tests run kernels on."""

import pytest

from manystream.kernels.devices import CpuDevice, ReferenceDevice
from manystream.runtime.devices import why_no_gpu


def make_device(kind, precision="fp32", threads=2):
    """Return a device of this kind. GPU kernels run on the GPU if there is one, and else in Triton's interpreter."""
    if kind == "reference":
        return ReferenceDevice()
    if kind == "cpu":
        return CpuDevice(threads, precision)
    pytest.importorskip("triton")
    from manystream.kernels.devices.gpu import GpuDevice

    has_gpu = why_no_gpu() is None
    if precision == "bf16" and not has_gpu:
        pytest.skip("the interpreter does not round to bf16 as a GPU does")
    return GpuDevice("cuda" if has_gpu else "cpu", precision)
