import numpy as np
import pytest
from damage import assert_survives_damage

from manystream import hmm

X = np.random.default_rng(0).normal(size=(12, 2)).round(2)
TEXTS = {
    "numbers.csv": "Meter\n\nsequence,x,note,y\n,kW,,°C\n"
    + "".join(f'a,{x},"one,\ntwo",{y}\n' for x, y in X)
    + "Total,1,,2\n",
    "commas.csv": "id;x;y\n" + "".join(f"{n};1.{n}00,5;{n},25\n" for n in range(9)),
    "symbols.txt": "weather\n" + "rain\nsun\nsun\nsnow\n" * 3,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*TEXTS, "x.npy", "x.npz"])
def test_observations(tmp_path, name):
    def use(path):
        model = hmm.train(path, states=1, max_iterations=1).model
        found = hmm.read(path, model)
        assert np.isfinite(model.score(found.X, found.lengths))

    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", X=X, lengths=[5, 7])
    if name in TEXTS:
        (tmp_path / name).write_text(TEXTS[name], encoding="utf-8")
    assert_survives_damage(tmp_path / name, use)
