"""How the driver divides a model among the workers. These tests need no Spark session."""

import pytest
from spark_tasks import Case

from manystream import OptionError
from manystream.cluster import part
from manystream.cluster.learner import Division
from manystream.cluster.lm_plan import choose_division, describe_division


def test_a_cell_without_tensor_parallelism_stays_whole(monkeypatch):
    _, config, vocabulary, *_ = Case("gru", "class", False).build()
    too_little_memory = {"worker_memory": 1e-6}
    assert choose_division(2, config, vocabulary, too_little_memory).parts == 2

    monkeypatch.setattr(part, "TENSOR_PARALLEL_CELLS", ("elman", "lstm"))
    for options in ({}, too_little_memory):
        division = choose_division(2, config, vocabulary, options)
        assert (division.copies, division.parts) == (2, 1)
    with pytest.raises(OptionError, match="--cell gru does not support tensor parallelism; leave out --parts"):
        choose_division(2, config, vocabulary, {"parts": 2})


@pytest.mark.parametrize(
    ("copies", "parts", "merge_every", "description"),
    [
        (1, 1, 20, "1 copy of the model"),
        (2, 1, 1, "2 copies of the model, synchronous data parallel"),
        (2, 3, 20, "2 copies of the model in 3 tensor-parallel parts, merged every 20 steps"),
    ],
)
def test_a_division_is_described(copies, parts, merge_every, description):
    assert describe_division(Division(copies, parts, merge_every, 0, "fp32")) == description
