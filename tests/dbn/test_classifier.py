"""`DBNClassifier` with images, weights and files. Its scikit-learn checks are in test_learning."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from damage import assert_survives_damage, change_contents
from drawing import picture, samples

from manystream import DataError, InputError, dbn

STORED = Path(__file__).with_name("stored")
QUICK = {"hidden_layer_sizes": (32,), "epochs": 30, "random_state": 0, "device": "cpu", "threads": 1}
TABLE = pd.DataFrame({"a": np.arange(40.0), "b": np.arange(40) % 3 - 1})


def test_images_in_three_dimensions_are_rows_with_their_shape(tmp_path):
    images, labels = samples(200)
    model = dbn.DBNClassifier(**QUICK).fit(images, labels)
    flat = dbn.DBNClassifier(**QUICK, image_shape=(20, 20)).fit(images.reshape(200, -1), labels)
    np.testing.assert_array_equal(model.predict_proba(images[..., None]), flat.predict_proba(images.reshape(200, -1)))
    with pytest.raises(DataError, match="give that shape"):
        model.predict(images.reshape(200, 10, 40))
    model.save(tmp_path / "m")
    np.testing.assert_allclose(dbn.load(tmp_path / "m").predict_proba(images), model.predict_proba(images), atol=1e-5)
    assert dbn.load(tmp_path / "m").read(picture("Z")).text == "Z"
    assert dbn.DBNClassifier.load(tmp_path / "m").predict(images[:5]).tolist() == labels[:5]


@pytest.mark.parametrize("classes", [[3, 7], [1.0, 2.0], [False, True], np.array(["no", "yes"], object)])
def test_a_saved_classifier_is_the_same(tmp_path, classes):
    model = dbn.DBNClassifier(**QUICK).fit(TABLE, np.repeat(classes, 20))
    model.save(tmp_path / "m")
    loaded = dbn.DBNClassifier.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), model.predict_proba(TABLE))
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    assert loaded.get_params() == model.get_params() | {"device": "auto", "threads": None}
    with pytest.raises(InputError, match=r"DBNClassifier\.load"):
        dbn.load(tmp_path / "m")


def test_weights_set_the_probabilities_of_rows_that_are_alike():
    X, y = np.tile([[0.0, 1], [1, 0]], (100, 1)), np.arange(200) // 2 % 2
    weights = np.where((X[:, 0] == 1) & (y == 1), 4, 1)
    model = dbn.DBNClassifier(**QUICK | {"epochs": 150}, dropout=0).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(X[:2])[:, 1], [0.5, 0.8], atol=0.04)


def test_a_row_of_weight_zero_is_as_good_as_absent():
    X, y = TABLE.to_numpy(), np.arange(40) // 15
    weighted = dbn.DBNClassifier(**QUICK).fit(X, y, sample_weight=2 * (y < 2))
    np.testing.assert_array_equal(
        weighted.predict_proba(X), dbn.DBNClassifier(**QUICK).fit(X[:30], y[:30]).predict_proba(X)
    )


def test_a_stored_classifier_opens_and_damage_is_refused(tmp_path):
    path = Path(shutil.copy(STORED / "table-v1.model", tmp_path))
    assert dbn.DBNClassifier.load(path).predict([[0, 0], [39, 0]]).tolist() == ["low", "high"]

    def use(path):
        model = dbn.DBNClassifier.load(path)
        return model.predict(np.zeros((1, model.n_features_in_)))

    assert_survives_damage(path, use, change_contents)
