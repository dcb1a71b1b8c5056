"""A damaged checkpoint is continued or refused."""

import shutil

import pytest
from damage import ROUNDS, assert_survives_damage, change_bytes, change_contents
from tagging import corpus

from manystream import crf
from manystream.crf.run import Run


@pytest.mark.parametrize("algorithm", ["lbfgs", "rprop", "sgd", "arow"])
def test_checkpoints(tmp_path, monkeypatch, algorithm):
    sequences, labels = corpus(8)
    options = {"labels": labels, "algorithm": algorithm, "template": ["U0:%x[0,0]", "B"], "threads": 1, "tolerance": 0}
    with monkeypatch.context() as patch:
        patch.setattr(Run, "save", lambda run, _: run.checkpoint().save(tmp_path / "saved"))
        crf.train(sequences, tmp_path / "model", max_iterations=2, checkpoint_every=0, **options)

    def resumed(path):
        shutil.copy(path, tmp_path / "model.checkpoint")
        return crf.train(sequences, tmp_path / "model", max_iterations=4, **options).objective

    assert_survives_damage(tmp_path / "saved", resumed, change_contents)
    assert_survives_damage(tmp_path / "saved", resumed, change_bytes, exact=True, rounds=ROUNDS // 4)
