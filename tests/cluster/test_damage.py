"""The files of a Spark run's checkpoint, damaged, are used or refused."""

import json
import shutil
from pathlib import Path

import pytest
from damage import assert_survives_damage, change_bytes, change_contents

from manystream.cluster.lm_files import load_part, load_vocabulary
from manystream.cluster.lm_training import resumed_options
from manystream.cluster.part import Part
from manystream.cluster.run_folder import RunFolders
from manystream.lm.rnn.config import ModelConfig
from manystream.runtime.families import NETWORK
from manystream.runtime.progress import Progress

STORED = Path(__file__).with_name("stored") / "version-1.checkpoints"
PARTS = ["step-162-part-0-of-2", "step-162-part-1-of-2"]


@pytest.mark.parametrize(
    ("name", "change"),
    [("run.json", change_bytes)]
    + [(name, change) for name in ("vocabulary", PARTS[0]) for change in (change_bytes, change_contents)],
)
def test_checkpoints(tmp_path, name, change):
    folder = Path(shutil.copytree(STORED, tmp_path / "model.checkpoints"))
    config = ModelConfig(**json.loads((STORED / "run.json").read_text())["config"])

    def resume(_):
        folders, record = RunFolders.open(str(tmp_path / "model"), NETWORK, {}, True, Progress(False))
        resumed_options(folders, record, {"resume": True})
        vocabulary, _ = load_vocabulary(folders, tmp_path, config.unit)
        _, arrays = load_part(Part(config, vocabulary, 0, 1), [folder / part for part in PARTS])
        assert arrays["embedding"].shape == (len(vocabulary), config.hidden)

    assert_survives_damage(folder / name, resume, change)
