import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manystream.kernels.clustering import cpu, reference
from manystream.lm.rnn import classes
from manystream.lm.text.corpus import Corpus


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=60), st.data())
def test_there_are_exactly_as_many_classes_as_asked(counts, data):
    count = data.draw(st.integers(1, len(counts)))
    bounds = classes.class_bounds(np.array(counts), count)
    assert (len(bounds), bounds[0], bounds[-1]) == (count + 1, 0, len(counts))
    assert (np.diff(bounds) > 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_exchange_makes_the_moves_that_recounting_everything_makes(seed):
    random = np.random.default_rng(seed)
    text = np.repeat(random.zipf(1.3, 700) % 25, random.integers(1, 3, 700)).astype(np.int32)  # words repeat, too
    start = np.insert(1 + np.arange(24, dtype=np.int32) % 5, 0, 0)
    actual, expected = start.copy(), start.copy()
    cpu.exchange(text, actual, 6, 0.0123, 2)
    reference.exchange(text, expected, 6, 0.0123, 2)
    assert actual.tolist() == expected.tolist() != start.tolist()


def test_clustering_finds_planted_groups_and_leaves_rare_words_alone(monkeypatch):
    monkeypatch.setattr(classes, "_MAX_CLUSTERED_WORDS", 13)
    random = np.random.default_rng(0)
    groups = random.permutation(np.arange(1, 13)).reshape(3, 4)
    text = np.column_stack([*(random.choice(group, 500) for group in groups), random.choice([0, 13, 14, 15], 500)])
    order, bounds = classes.cluster(Corpus([text.ravel()], "text"), np.array([0, 1, 3, 7, 13, 14, 16]))
    actual = {frozenset(part) for part in np.split(order, bounds[1:-1])}
    assert actual == {frozenset(part) for part in [[0], *groups, [13], [14, 15]]}
