"""A kernel's machine code: its file in the cache, and its loading into this process. Neither needs Numba."""

import json
import os
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

from manystream.runtime import machine

CACHE_VARIABLE = "NUMBA_CACHE_DIR"
_CHECKSUM_BYTES = 4


class MachineCode(NamedTuple):
    """An object file with one kernel in it."""

    symbol: str  # the kernel's name in the file
    imports: list[str]  # the functions that it calls outside the file
    content: bytes

    def to_bytes(self) -> bytes:
        """Return a checksum, a line of JSON with the names, and the object file."""
        body = json.dumps([self.symbol, self.imports]).encode() + b"\n" + self.content
        return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "MachineCode | None":
        """Return the code for which `to_bytes` gave this, or None if it is cut or altered."""
        body = data[_CHECKSUM_BYTES:]
        if not body or zlib.crc32(body).to_bytes(_CHECKSUM_BYTES) != data[:_CHECKSUM_BYTES]:
            return None
        names, _, content = body.partition(b"\n")
        symbol, imports = json.loads(names)
        return cls(symbol, imports, content)


def cache_folders() -> list[Path]:
    """Return the folders in which kernels are looked for. A new kernel goes into the first that can be written."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return [Path(chosen, "manystream"), machine.home() / "kernels"]
    return [Path(__file__).parent / "__pycache__", machine.home() / "kernels"]


def read_cached(name: str) -> MachineCode | None:
    """Return the code that is cached under this name, or None if no folder has a whole copy."""
    for folder in cache_folders():
        with suppress(OSError):
            if code := MachineCode.from_bytes((folder / name).read_bytes()):
                return code
    return None


def write_cached(name: str, code: MachineCode) -> None:
    """Keep the code in the first folder that takes it. If none does, the next process compiles it again."""
    for folder in cache_folders():
        temporary = folder / f"{name}.{os.urandom(4).hex()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(code.to_bytes())
            temporary.replace(folder / name)
            return
        except OSError:  # the folder is read-only or in a zip, or its disk is full
            with suppress(OSError):
                temporary.unlink()


@cache
def _host_target() -> binding.Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())


class Linker:
    """Links one kernel into this process. Each has its own, since object files share the names of their helpers."""

    def __init__(self, code: MachineCode) -> None:
        self._code = code
        target_machine = _host_target().create_target_machine(jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine)

    @property
    def has_all_imports(self) -> bool:
        """Whether every function that the kernel calls can be found."""
        return all(map(binding.address_of_symbol, self._code.imports))

    def link(self) -> int:
        """Return the kernel's address."""
        self._engine.add_object_file(binding.ObjectFileRef.from_data(self._code.content))
        self._engine.finalize_object()
        address = self._engine.get_function_address(self._code.symbol)
        self._engine.detach()  # the code is never freed, since a helper thread may still be leaving it at exit
        return address
