"""A damaged model or checkpoint is used or refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage, change_bytes, change_contents
from drawing import samples

from manystream import dbn
from manystream.dbn import run

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("name", ["dense-v1.model", "compressed-v1.model"])
@pytest.mark.parametrize("change", [change_bytes, change_contents])
def test_models(tmp_path, name, change):
    images = np.load(STORED / "letters.npz")["images"][:2]

    def predict(path):
        model = dbn.load(path, threads=1)
        assert model.predict_proba(images).shape == (2, len(model.labels))

    assert_survives_damage(Path(shutil.copy(STORED / name, tmp_path)), predict, change)


@pytest.mark.parametrize(("trainer", "kept"), [("adam", 0), ("adam", -2), ("cg", -2)])
def test_checkpoints(tmp_path, monkeypatch, trainer, kept):
    images, labels = samples(40)
    options = {"labels": labels, "hidden": "16", "epochs": 3, "pretrain_epochs": 3, "trainer": trainer, "threads": 1}
    saved = []
    with monkeypatch.context() as patch:
        patch.setattr(run, "save_checkpoint", lambda file, _: saved.append(file))
        dbn.train(images, tmp_path / "model", checkpoint_every=0, device="cpu", **options)
    saved[kept].save(tmp_path / "saved")

    def resumed(path):
        shutil.copy(path, tmp_path / "model.checkpoint")
        assert 0 <= dbn.train(images, tmp_path / "model", max_time=0.1, device="cpu", **options).error_rate <= 1

    assert_survives_damage(tmp_path / "saved", resumed, change_contents)
