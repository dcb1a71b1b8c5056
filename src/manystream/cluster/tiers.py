"""Checkpoints in two tiers: each in a folder on the executor, and some also at a durable URI.

A checkpoint is a file for each part of the model, and counts only if all of them can be found.
"""

import json
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from glob import has_magic
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from manystream.cluster import storage
from manystream.cluster.group import Group
from manystream.cluster.member import SAVED, Member
from manystream.runtime.checkpoints import resuming
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import NETWORK
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.outputs import replacing, writing
from manystream.runtime.progress import Progress

RECORD = "run.json"
_RECORD_VERSION = 1
_DURABLE_EVERY = 6
_CHUNK_BYTES = 1 << 24
_LOCAL = "name another with --local-folder"


class Piece(NamedTuple):
    step: int
    part: int
    parts: int

    def __str__(self) -> str:
        return f"step-{self.step}-part-{self.part}-of-{self.parts}"

    @classmethod
    def among(cls, names: Iterable[str]) -> list["Piece"]:
        found = (re.fullmatch(r"step-(\d+)-part-(\d+)-of-(\d+)", name) for name in names)
        return [cls(*map(int, match.groups())) for match in found if match]


def newest_complete(pieces: set[Piece]) -> list[Piece]:
    for step, _, parts in sorted(pieces, reverse=True):
        if pieces.issuperset(whole := [Piece(step, part, parts) for part in range(parts)]):
            return whole
    return []


class Places(NamedTuple):
    """Where a run keeps its checkpoints. Only the driver makes one."""

    durable: storage.Folder
    family: str  # of the model
    run: str  # a random name, which a resumed run keeps
    local: str | None
    durable_every: int

    @classmethod
    def open(
        cls, model: str, family: str, options: dict[str, Any], resume: bool | None, progress: Progress
    ) -> tuple["Places", Any]:
        """Also returns what the run to be resumed recorded, or None."""
        if "://" in model and has_magic(model):  # fsspec would take it for a pattern, also when removing
            raise OutputError(f"{model}: holds *, ? or [; choose another name")
        storage.check_replaceable_by(family, model)
        folder, record = storage.Folder(f"{model}.checkpoints"), None
        names = folder.names()
        if RECORD not in names and any(not name.endswith(".partial") for name in names):
            raise OutputError(f"{folder.uri}: holds other files than checkpoints; move them, or choose another name")
        if RECORD in names and resume is not False:
            with tempfile.TemporaryDirectory() as scratch, resuming(folder.uri), translate_read_errors(folder / RECORD):
                record = json.loads(storage.fetched(folder / RECORD, scratch).read_bytes())
                if record["version"] > _RECORD_VERSION or not record["run"].isalnum():
                    raise InputError(f"{folder / RECORD}: is newer than this program; upgrade manystream")
                if ("config" in record) != (family == NETWORK):
                    raise InputError(f"{folder.uri}: is from an unfinished run of another kind of model")
        elif resume:
            progress.say(f"no checkpoint at {folder.uri}: starting from the beginning")
        folder.create()
        cls._write(folder, ".partial", {})
        folder.remove(".partial" if names else "")
        local = str(options["local_folder"]) if "local_folder" in options else None
        run = record["run"] if record else secrets.token_hex(8)
        return cls(folder, family, run, local, options.get("durable_every", _DURABLE_EVERY)), record

    @staticmethod
    def _write(folder: storage.Folder, name: str, content: Any) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, RECORD)).write_text(json.dumps(content))
            storage.publish(path, folder / name)

    def begin(self, record: dict[str, Any], afresh: bool) -> None:
        if afresh:
            self.durable.remove()
            self.durable.create()
        storage.keep_as_private(self.durable.uri, self.durable.uri.removesuffix(".checkpoints"))
        self._write(self.durable, RECORD, record | {"version": _RECORD_VERSION, "run": self.run})

    def publish(self, file: ModelFile, name: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file.save(path := Path(scratch, name))
            storage.publish(path, self.durable / name)


class Tiers:
    """A worker's checkpoints. `writers` are all who call `save`, and only one that `uploads` fills the durable tier."""

    def __init__(self, places: Places, member: Member, writers: Group | None, uploads: bool) -> None:
        self._places, self._member, self._writers, self._uploads = places, member, writers, uploads
        self.folder = Path(places.local or tempfile.gettempdir(), f"manystream-{places.run}")
        if RECORD not in places.durable.names():
            raise OptionError(f"{places.durable.uri}: an executor does not see this folder; {storage.SHARED}")
        with writing(self.folder.parent, _LOCAL):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        self._pool = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._count, self._last, self._last_durable, self.seconds = 0, 0, 0, 0.0

    def _local(self) -> list[Piece]:
        return Piece.among(path.name for path in self.folder.iterdir())

    def newest(self) -> list[Path]:
        """All workers call this. It brings each the files of the newest complete checkpoint, from whoever has them."""
        everyone, durable = self._member.everyone, self._places.durable
        lists = everyone.share([self._local(), Piece.among(durable.names()) if everyone.rank == 0 else []])
        held, lasting = [{Piece(*piece) for piece in own} for own, _ in lists], {Piece(*p) for p in lists[0][1]}
        chosen, paths = newest_complete(lasting.union(*held)), []
        for piece in chosen:
            holders, path = [rank for rank, own in enumerate(held) if piece in own], self.folder / str(piece)
            if not holders:
                path = storage.fetched(durable / str(piece), self.folder)
            elif len(holders) < everyone.size:
                self._pass_on(path, holders[0])
            paths.append(path)
        step = chosen[0].step if chosen else -1
        for piece in self._local():  # or they could complete a later checkpoint, with parts of another attempt
            if piece.step > step:
                (self.folder / str(piece)).unlink(missing_ok=True)
        for piece in lasting if everyone.rank == 0 else ():
            if piece.step > step:
                durable.remove(str(piece))
        return paths

    def _pass_on(self, path: Path, holder: int) -> None:
        everyone = self._member.everyone
        size = everyone.share(path.stat().st_size if everyone.rank == holder else 0)[holder]
        with replacing(path, self._places.family) as temporary, temporary.open("wb") as target:
            for start in range(0, size, _CHUNK_BYTES):
                chunk = np.zeros(min(_CHUNK_BYTES, size - start), np.uint8)
                if everyone.rank == holder:
                    chunk = np.fromfile(path, np.uint8, len(chunk), offset=start)
                everyone.start_broadcast(torch.from_numpy(chunk), holder)()
                target.write(chunk.data)

    def save(self, piece: Piece, file: ModelFile, durable: bool = False) -> None:
        """Returns once the arrays are copied to a mapped file. The rest happens in the background."""
        started = time.perf_counter()
        self.wait()
        self._count += 1
        durable = durable or self._count % self._places.durable_every == 0
        partial = self.folder / f"{secrets.token_hex(4)}.partial"
        with writing(self.folder.parent, _LOCAL):
            file.copy_to_mapped_file(partial)
        self._writing = self._pool.submit(self._finish, partial, piece, durable, self._last, self._last_durable)
        self._last, self._last_durable = piece.step, piece.step if durable else self._last_durable
        self.seconds += time.perf_counter() - started

    def wait(self) -> None:
        """Until the last checkpoint is complete on every writer."""
        if self._writing:
            self._writing.result()
        if self._writers:
            self._writers.share(None)

    def _finish(self, partial: Path, piece: Piece, durable: bool, complete: int, complete_durable: int) -> None:
        with replacing(self.folder / str(piece), self._places.family) as temporary:
            partial.replace(temporary)
        self._member.table.ask("add", SAVED, 1)
        for old in self._local():
            if old.step < complete:
                (self.folder / str(old)).unlink(missing_ok=True)
        if durable and self._uploads:
            storage.publish(self.folder / str(piece), self._places.durable / str(piece))
            for old in Piece.among(self._places.durable.names()) if piece.part == 0 else ():
                if old.step < complete_durable:
                    self._places.durable.remove(str(old))

    def clear(self) -> None:
        """All workers call this, when the result is safe."""
        self._member.everyone.share(None)
        shutil.rmtree(self.folder, ignore_errors=True)
