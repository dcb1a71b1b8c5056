"""Compile CPU kernels before they are needed: all of them for `doctor --compile`, or those of some operations."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from manystream.kernels.native import building
from manystream.kernels.native.launch import Kernel, compile_ahead, kernels_of
from manystream.kernels.native.machine_code import CACHE_VARIABLE, cache_folders
from manystream.runtime.errors import OutputError
from manystream.runtime.progress import Progress

_GPU_MODULES = ("gpu", "cuda")  # the starts of their names


class CacheReport(NamedTuple):
    """Where the compiled kernels are kept, and how many there are."""

    kernels: int
    folders: list[Path]


def prepare(operations: Iterable[str], threads: int) -> None:
    """Have other cores start on the CPU kernels of these operations, if they are not cached."""
    modules = [import_module(f"{__package__}.{operation}.cpu") for operation in operations]
    compile_ahead([kernel for module in modules for kernel in kernels_of(module)], threads)


def all_kernels() -> list[Kernel]:
    """Return every CPU kernel of the package."""
    names = [module.name for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")]
    modules = [import_module(name) for name in names if not name.rpartition(".")[2].startswith(_GPU_MODULES)]
    return list(dict.fromkeys(kernel for module in modules for kernel in kernels_of(module)))


def fill_cache(threads: int, progress: Progress) -> CacheReport:
    """Compile every kernel that is not cached. Raises OutputError if they could not be kept."""
    wanted = all_kernels()
    building.compile_ahead(wanted, threads)
    for done, kernel in enumerate(reversed(wanted)):  # the helpers begin at the other end
        progress.update(done / len(wanted), f"compiling kernel {done + 1} of {len(wanted)}")
        building.machine_code_of(kernel)
    names = [kernel.identity.file_name for kernel in wanted if kernel.identity]
    holders = [next((folder for folder in cache_folders() if (folder / name).exists()), None) for name in names]
    if None in holders:
        raise OutputError(f"the kernels cannot be kept in {cache_folders()[0]}; set {CACHE_VARIABLE} to another folder")
    return CacheReport(len(wanted), sorted(set(filter(None, holders))))
