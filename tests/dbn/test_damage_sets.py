import numpy as np
import pytest
from damage import assert_survives_damage
from drawing import gnt, idx

from manystream.dbn.data.sets import read_set
from manystream.dbn.frame import Frame

IMAGES = np.random.default_rng(0).integers(256, size=(4, 3, 3), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 1], np.uint8)
ROWS = np.column_stack([LABELS, IMAGES.reshape(4, -1)])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "x.idx").write_bytes(idx(IMAGES))
    (tmp_path / "x.gnt").write_bytes(gnt(IMAGES, list("一二三二")))
    np.save(tmp_path / "x.npy", IMAGES / 255)
    np.savez(tmp_path / "x.npz", x=IMAGES, y=LABELS)
    np.savetxt(tmp_path / "x.csv", ROWS, "%d", ",")
    (tmp_path / "y.idx").write_bytes(idx(LABELS))
    np.save(tmp_path / "y.npy", np.array(list("abcb")))
    np.savez_compressed(tmp_path / "y.npz", LABELS)
    (tmp_path / "y.txt").write_text("label\na\nb\nc\nb\n")
    (tmp_path / "y.csv").write_text("ImageId,Label\n1,0\n2,1\n3,2\n4,1\n")
    return tmp_path


@pytest.mark.parametrize("name", ["x.idx", "x.gnt", "x.npy", "x.npz", "x.csv"])
def test_images(folder, name):
    def use(path):
        image_set = read_set(path, None, "train", {})
        framed = image_set.framed(Frame(8, 8, 6, (4, 4), True), 1)
        assert image_set.labels is None or len(image_set.labels) == len(framed)

    assert_survives_damage(folder / name, use)


@pytest.mark.parametrize("name", ["y.idx", "y.npy", "y.npz", "y.txt", "y.csv"])
def test_labels(folder, name):
    def use(path):
        assert len(read_set(IMAGES, path, "train", {}).labels) == 4

    assert_survives_damage(folder / name, use)
