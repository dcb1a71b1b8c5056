"""Release 1 of manystream as a peer, taken from this repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

COMMIT = "36e4a9b"


def environment_prefix(work: Path) -> list[str]:
    """Return what goes before a Python command to make it import release 1, which is unpacked if need be."""
    folder = work / "release-1"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=Path(__file__).parent.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return ["env", f"PYTHONPATH={(folder / 'src').resolve()}"]
