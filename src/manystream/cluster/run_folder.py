"""The folder MODEL.checkpoints, which the driver and every executor reach, and the record of the run in it."""

import json
import secrets
import tempfile
from collections.abc import Mapping
from glob import has_magic
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from manystream.cluster import storage
from manystream.runtime.checkpoints import resuming
from manystream.runtime.errors import InputError, OutputError
from manystream.runtime.families import NETWORK
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.progress import Progress

RECORD_NAME = "run.json"
_RECORD_VERSION = 1
_FOLDER_SUFFIX = ".checkpoints"
_DEFAULT_DURABLE_EVERY = 6

# The content of run.json: "version" and "run", and a language model's "options", "config", "recipe" and "checksum".
RunRecord: TypeAlias = dict[str, Any]


class RunFolders(NamedTuple):
    """Where a run keeps its checkpoints. The driver opens these, and sends them to the workers."""

    durable: storage.Folder
    family: str  # of the model
    run_id: str  # random; a resumed run keeps it
    local: str | None  # --local-folder
    durable_every: int

    @classmethod
    def open(
        cls, model: str, family: str, options: Mapping[str, Any], resume: bool | None, progress: Progress
    ) -> tuple["RunFolders", RunRecord | None]:
        """Check that a model and its checkpoints can be saved. Also return the record of the run to resume, if any."""
        if storage.has_scheme(model) and has_magic(model):  # fsspec would take it for a pattern, also when removing
            raise OutputError(f"{model}: holds *, ? or [; choose another name")
        storage.check_replaceable_by(family, model)
        folder = storage.Folder(model + _FOLDER_SUFFIX)
        names = folder.names()
        if RECORD_NAME not in names and any(not name.endswith(".partial") for name in names):
            raise OutputError(f"{folder.uri}: holds other files than checkpoints; move them, or choose another name")
        record = None
        if RECORD_NAME in names and resume is not False:
            record = _read_record(folder, family)
        elif resume:
            progress.say(f"no checkpoint at {folder.uri}: starting from the beginning")
        _check_writable(folder, was_empty=not names)
        run_id = record["run"] if record else secrets.token_hex(8)
        local = str(options["local_folder"]) if "local_folder" in options else None
        return cls(folder, family, run_id, local, options.get("durable_every", _DEFAULT_DURABLE_EVERY)), record

    def begin(self, record: RunRecord, afresh: bool) -> None:
        """Write the run's record. With `afresh`, first remove whatever an earlier run left."""
        if afresh:
            self.durable.remove()
            self.durable.create()
        storage.keep_as_private(self.durable.uri, self.durable.uri.removesuffix(_FOLDER_SUFFIX))
        _publish_json(record | {"version": _RECORD_VERSION, "run": self.run_id}, self.durable / RECORD_NAME)

    def publish(self, file: ModelFile, name: str) -> None:
        """Save a file in the durable folder."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, name)
            file.save(path)
            storage.publish(path, self.durable / name)


def _read_record(folder: storage.Folder, family: str) -> RunRecord:
    uri = folder / RECORD_NAME
    with tempfile.TemporaryDirectory() as scratch, resuming(folder.uri), translate_read_errors(uri):
        record = json.loads(storage.fetch(uri, scratch).read_bytes())
        if record["version"] > _RECORD_VERSION or not record["run"].isalnum():
            raise InputError(f"{uri}: is newer than this program; upgrade manystream")
        is_of_network = "config" in record
        if is_of_network != (family == NETWORK):
            raise InputError(f"{folder.uri}: is from an unfinished run of another kind of model")
    return record


def _check_writable(folder: storage.Folder, was_empty: bool) -> None:
    """Write a file in the folder and remove it again, with the folder itself if that held nothing else."""
    probe = ".partial"
    folder.create()
    _publish_json({}, folder / probe)
    if was_empty:
        folder.remove()
    else:
        folder.remove(probe)


def _publish_json(content: Mapping[str, Any], uri: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, RECORD_NAME)
        path.write_text(json.dumps(content))
        storage.publish(path, uri)
