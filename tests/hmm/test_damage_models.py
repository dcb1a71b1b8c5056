"""A damaged model file is refused as it loads, or gives a model on which every method works."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage, change_bytes

from manystream import InputError, hmm
from manystream.hmm.storage import VERSIONS
from manystream.runtime.modelfile import ModelFile

FILES = sorted(Path(__file__).with_name("stored").glob("*.model"))
ARGUMENTS = [None, "", "full", True, -1, 0, 2, 2.5, 10**30, float("nan"), [], [1, 2], [[1], [2, 3]], {}]
NUMBERS = [0, -1, 1e-320, 1e-200, 1e90, 1e308, np.inf, np.nan]


def change_a_value(path, rng):
    """The file stays well formed, so the damage reaches the model's own checks."""
    file = ModelFile.load(path, VERSIONS)
    if rng.random() < 0.5:
        file.header["arguments"][rng.choice(sorted(file.header["arguments"]))] = rng.choice(ARGUMENTS)
    else:
        array = file.arrays[rng.choice(sorted(file.arrays))]
        array.flat[rng.randrange(array.size)] = rng.choice(NUMBERS)
    file.save(path)


@pytest.mark.parametrize("change", [change_bytes, change_a_value])
@pytest.mark.parametrize("stored", FILES, ids=lambda path: path.stem)
def test_damage(stored, change, tmp_path):
    x = hmm.load(stored).sample(12, 0)[0]

    def use(path):
        model = hmm.load(path, device="cpu", threads=1)
        assert model.bic(x) > -np.inf  # and so not NaN
        np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
        assert set(model.predict(x)) <= set(range(model.n_components))
        assert np.isfinite(model.sample(3)[0]).all()
        assert not np.isnan(model.set_params(n_iter=1, n_init=1).fit(x).score(x))

    assert_survives_damage(Path(shutil.copy(stored, tmp_path)), use, change)


@pytest.mark.parametrize("stored", FILES, ids=lambda path: path.stem)
def test_an_array_that_is_missing_or_misshapen_is_named(stored, tmp_path):
    file = ModelFile.load(stored, VERSIONS)
    whole = file.arrays
    for name, array in whole.items():
        others = {key: other for key, other in whole.items() if key != name}
        for arrays in (others, others | {name: np.concatenate([array, array])}):
            file.arrays = arrays
            file.save(tmp_path / "m")
            with pytest.raises(InputError, match=name):
                hmm.load(tmp_path / "m")
