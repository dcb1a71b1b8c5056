"""A worker's checkpoints. Each goes to a local folder on the executor, and some also to the run's durable folder.

A checkpoint is a file for each tensor-parallel part of the model, and counts only if all of them can be found.
"""

import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from manystream.cluster import storage
from manystream.cluster.group import Group
from manystream.cluster.member import SAVED_KEY, Member
from manystream.cluster.run_folder import RECORD_NAME, RunFolders
from manystream.runtime.errors import OptionError
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import replacing, writing

_CHUNK_BYTES = 1 << 24
_LOCAL_FOLDER_REMEDY = "name another with --local-folder"


class PartFile(NamedTuple):
    """Identifies the file of one part of one checkpoint."""

    step: int
    part: int
    parts: int

    @property
    def name(self) -> str:
        return f"step-{self.step}-part-{self.part}-of-{self.parts}"

    @classmethod
    def among(cls, names: Iterable[str]) -> list["PartFile"]:
        """Parse the names that are those of checkpoint files, and skip the others."""
        matches = (re.fullmatch(r"step-(\d+)-part-(\d+)-of-(\d+)", name) for name in names)
        return [cls(*map(int, match.groups())) for match in matches if match]


def newest_complete(files: set[PartFile]) -> list[PartFile]:
    """Return the files of the newest checkpoint of which every part is there, or none."""
    for step, _, parts in sorted(files, reverse=True):
        needed = [PartFile(step, part, parts) for part in range(parts)]
        if files.issuperset(needed):
            return needed
    return []


class WorkerCheckpoints:
    """Saves and finds one worker's checkpoints.

    `writers` is the group of all workers that call `save`, or None if only one does. Only a worker that `uploads`
    copies its files to the durable folder.
    """

    def __init__(self, folders: RunFolders, member: Member, writers: Group | None, uploads: bool) -> None:
        self.folder = Path(folders.local or tempfile.gettempdir(), f"manystream-{folders.run_id}")
        self.blocking_seconds = 0.0  # for which `save` has held up training
        self._folders = folders
        self._member = member
        self._writers = writers
        self._uploads = uploads
        if RECORD_NAME not in folders.durable.names():
            raise OptionError(
                f"{folders.durable.uri}: an executor does not see this folder; {storage.SHARED_URI_REMEDY}"
            )
        with writing(self.folder.parent, _LOCAL_FOLDER_REMEDY):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        self._background = ThreadPoolExecutor(1)
        self._pending_save: Future[None] | None = None
        self._save_count = 0
        self._last_step = 0
        self._last_durable_step = 0

    def _local_files(self) -> list[PartFile]:
        return PartFile.among(path.name for path in self.folder.iterdir())

    def _durable_files(self) -> list[PartFile]:
        return PartFile.among(self._folders.durable.names())

    def _remove_local(self, file: PartFile) -> None:
        (self.folder / file.name).unlink(missing_ok=True)  # workers on one machine share the folder

    def fetch_newest(self) -> list[Path]:
        """Return local paths of all parts of the newest complete checkpoint, brought from wherever they are.

        All workers must call this together.
        """
        everyone = self._member.everyone
        files_by_rank, durable_files = self._list_everywhere()
        newest = newest_complete(durable_files.union(*files_by_rank))
        paths = []
        for file in newest:
            holders = [rank for rank, files in enumerate(files_by_rank) if file in files]
            path = self.folder / file.name
            if not holders:
                path = storage.fetch(self._folders.durable / file.name, self.folder)
            elif len(holders) < everyone.size:
                self._broadcast_file(path, holders[0])
            paths.append(path)
        self._remove_after(newest[0].step if newest else -1, durable_files)
        return paths

    def _list_everywhere(self) -> tuple[list[set[PartFile]], set[PartFile]]:
        """Return each worker's local files, and the durable files as worker 0 sees them."""
        everyone = self._member.everyone
        listings = everyone.share([self._local_files(), self._durable_files() if everyone.rank == 0 else []])
        files_by_rank = [{PartFile(*fields) for fields in local_listing} for local_listing, _ in listings]
        _, durable_listing = listings[0]
        return files_by_rank, {PartFile(*fields) for fields in durable_listing}

    def _remove_after(self, step: int, durable_files: set[PartFile]) -> None:
        """Remove the parts of later, incomplete checkpoints, which could be mixed with those of this attempt."""
        for file in self._local_files():
            if file.step > step:
                self._remove_local(file)
        if self._member.rank == 0:
            for file in durable_files:
                if file.step > step:
                    self._folders.durable.remove(file.name)

    def _broadcast_file(self, path: Path, holder: int) -> None:
        """Copy a file from the worker of rank `holder` to the local folders of all."""
        everyone = self._member.everyone
        is_holder = everyone.rank == holder
        size = everyone.share(path.stat().st_size if is_holder else 0)[holder]
        with replacing(path, self._folders.family) as temporary, temporary.open("wb") as target:
            for start in range(0, size, _CHUNK_BYTES):
                length = min(_CHUNK_BYTES, size - start)
                chunk = np.fromfile(path, np.uint8, length, offset=start) if is_holder else np.zeros(length, np.uint8)
                everyone.start_broadcast(torch.from_numpy(chunk), holder)()
                target.write(chunk.data)

    def save(self, file: PartFile, content: ModelFile, durable: bool = False) -> None:
        """Save this worker's part of a checkpoint. With `durable`, upload it even if that is not due.

        This returns once the operating system has the bytes. Syncing and uploading go on in the background.
        """
        started = time.perf_counter()
        self.wait()
        self._save_count += 1
        durable = durable or self._save_count % self._folders.durable_every == 0
        unsynced = self.folder / f"{secrets.token_hex(4)}.partial"
        with writing(self.folder.parent, _LOCAL_FOLDER_REMEDY):
            content.write(unsynced)
        self._pending_save = self._background.submit(
            self._finish_save, unsynced, file, durable, self._last_step, self._last_durable_step
        )
        self._last_step = file.step
        if durable:
            self._last_durable_step = file.step
        self.blocking_seconds += time.perf_counter() - started

    def wait(self) -> None:
        """Wait until the last checkpoint is complete on every writer."""
        if self._pending_save:
            self._pending_save.result()
        if self._writers:
            self._writers.barrier()

    def _finish_save(
        self, unsynced: Path, file: PartFile, durable: bool, complete_step: int, complete_durable_step: int
    ) -> None:
        """Sync, name and perhaps upload a new file. Remove those older than the last checkpoint known to be whole."""
        path = self.folder / file.name
        with replacing(path, self._folders.family) as temporary:
            unsynced.replace(temporary)
        self._member.store.call("add", SAVED_KEY, 1)
        for old in self._local_files():
            if old.step < complete_step:
                self._remove_local(old)
        if not (durable and self._uploads):
            return
        storage.publish(path, self._folders.durable / file.name)
        if file.part == 0:
            for old in self._durable_files():
                if old.step < complete_durable_step:
                    self._folders.durable.remove(old.name)

    def clear(self) -> None:
        """Remove the local folder. All workers must call this together, once the result is safe."""
        self._member.everyone.barrier()
        shutil.rmtree(self.folder, ignore_errors=True)
