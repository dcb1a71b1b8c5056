"""Small sets of pictures: tables that list them, starting from a model, and the error's interval."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage
from drawing import QUICK, samples
from PIL import Image
from scipy.stats import binomtest

from manystream import InputError, OptionError, dbn
from manystream.dbn.data.sets import read_set
from manystream.dbn.intervals import error_interval
from manystream.dbn.steps import Order
from manystream.dbn.storage import VERSIONS, StoredModel
from manystream.runtime.modelfile import ModelFile

STORED = Path(__file__).with_name("stored")
TABLES = [
    "scans/c.png,7\nscans/a.png,3\nscans/b.png,7\n",
    "file,label\nc.png,7\na.png,3\nb.png,7\n",
    "Label;Filename\r\n7;C.PNG\r\n3;a.png\r\n\r\n7;scans\\b.png\r\n",
    "My pictures\n\nid\tpath\twriter\tlabel\n1\tc.png\tann\t7\n2\ta.png\tbo\t3\n3\tb.png\tcy\t7\n",
    "c.png 7\na.png 3\nb.png 7\n",
]


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for name, image in zip("abc", samples(3)[0], strict=True):
        Image.fromarray(image).save(tmp_path / f"scans/{name}.png")
    return tmp_path / "scans"


@pytest.mark.parametrize("table", [*TABLES, "c,7\na,3\nb,7\n"])
def test_a_table_names_the_pictures_in_any_order(scans, table):
    (path := scans.with_name("labels.csv")).write_text(table)
    for images, labels in [(scans, path), (path, None)][: 2 if table in TABLES else 1]:
        found = read_set(images, labels, "train", {})
        assert ([picture.name for picture in found.pictures()], found.labels) == (
            ["c.png", "a.png", "b.png"],
            list("737"),
        )


def test_a_bad_table_is_named(scans):
    (path := scans.with_name("labels.csv")).write_text("a.png,3\nb.png,4\nd.png,7\n")
    with pytest.raises(InputError, match=r"labels.csv, line 3: 'd.png' is not there"):
        read_set(path, None, "train", {})
    path.write_text("a.png,3,ann\nb.png,4,bo\n")
    with pytest.raises(InputError, match="--label-column"):
        read_set(path, None, "train", {})
    path.write_text(TABLES[1])
    assert_survives_damage(path, lambda path: read_set(scans, path, "train", {}).labels)


def test_a_model_adapts_to_a_few_images_and_a_new_label(tmp_path, recognizer_file):
    def with_new_letter(count, seed):
        images, labels = samples(count, seed)
        upside_down = images[2::5, ::-1]
        return np.concatenate([images, upside_down]), labels + ["⊥"] * len(upside_down)

    images, labels = with_new_letter(50, 1)
    result = dbn.train(images, tmp_path / "m", labels=labels, init=recognizer_file, learning_rate=3e-3, device="cpu")
    assert result.model.labels == [*"LOTXZ", "⊥"]
    assert dbn.load(tmp_path / "m").evaluate(*with_new_letter(100, 2)).error_rate < 0.05
    assert (result.valid_images, result.error_interval) == (5, error_interval(round(5 * result.error_rate), 5))
    with pytest.raises(OptionError, match="leave --hidden out"):
        dbn.train(images, labels=labels, init=recognizer_file, hidden="8")


def test_starting_from_a_model_keeps_what_it_knows():
    letters = np.load(STORED / "letters.npz")
    start = STORED / "compressed-v1.model"
    result = dbn.train(letters["images"][:4], labels=letters["labels"][:4], init=start, epochs=1, learning_rate=1e-9)
    expected = dbn.load(start).predict_proba(letters["images"])
    np.testing.assert_allclose(result.model.predict_proba(letters["images"]), expected, atol=1e-3)
    assert (result.valid_images, result.error_interval) == (0, (0, 1))


@pytest.mark.parametrize(("errors", "images"), [(0, 16), (1, 16), (16, 16), (48, 10_000)])
def test_the_interval_is_scipys(errors, images):
    assert error_interval(errors, images) == pytest.approx(binomtest(errors, images).proportion_ci())


def test_an_epoch_draws_examples_in_proportion_to_their_weights():
    weights = np.array([2, 0.25, 0, 1, 1.75])
    counts = np.array(
        [np.bincount(rows, minlength=5) for rows in Order(5, 0, weights=weights).rows(0, 5000).reshape(-1, 5)]
    )
    assert (np.abs(counts - weights) < 1).all()
    np.testing.assert_allclose(counts.mean(axis=0), weights, atol=0.05)


def test_a_stored_model_with_non_characters_opens():
    images, labels = samples(10, seed=1)
    assert ModelFile.load(STORED / "dense-v2.model", VERSIONS).version == 2
    assert dbn.load(STORED / "dense-v2.model").predict(images) == labels


@pytest.mark.parametrize(
    ("name", "version", "features"), [("v1-distorted.model", 1, "pixels"), ("v2.model", 2, "directions")]
)
def test_a_stored_checkpoint_keeps_its_inputs_and_outputs(tmp_path, name, version, features):
    checkpoint = shutil.copy(STORED / f"{name}.checkpoint", tmp_path)
    assert ModelFile.load(checkpoint, VERSIONS).version == version
    letters = np.load(STORED / "letters.npz")
    padded = np.pad(letters["images"], ((0, 0), (2, 2), (2, 2)))  # large enough to be distorted by default
    options = QUICK | {"hidden": "8", "epochs": 300, "learning_rate": 0.01}
    resumed = dbn.train(padded, tmp_path / name, labels=letters["labels"], resume=True, **options).model
    images, labels = samples(10, seed=1)
    assert resumed.predict(images) == labels
    stored = StoredModel.load(tmp_path / name)
    assert stored.features == features
    assert stored.knows_non_characters == (version == 2)
