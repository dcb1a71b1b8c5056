"""The kernels of linear chains: the reference against enumeration, and the others against the reference."""

import itertools

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st

from manystream.kernels import padded
from manystream.kernels.chain import Chains
from manystream.kernels.descent import BLOCK, Penalty, Vectors
from manystream.kernels.descent.reference import from_halves, to_halves
from manystream.kernels.sparse import NEVER, Rows, Table, starts_of
from manystream.kernels.strings import trie
from manystream.kernels.strings.lexicon import Lexicon

on_cpu_and_gpu = pytest.mark.parametrize("kind", ["cpu", "gpu"])


def random_chains(lengths, labels, spread, matrices=2, seed=0):
    """Return random inputs for `posteriors`. Three or more sequences make two pieces."""
    random, starts = np.random.default_rng(seed), starts_of(lengths)
    pieces = np.unique([0, len(lengths) // 3, len(lengths)])
    piece_of = np.repeat(np.arange(len(pieces) - 1), np.diff(pieces))
    slots = np.repeat(piece_of, lengths) * matrices + random.integers(matrices, size=starts[-1])
    arrays = starts, slots, pieces, np.arange(len(pieces)) * matrices, np.lexsort((-np.array(lengths), piece_of))
    chains = Chains(labels, *(array.astype(np.int32) for array in arrays), int(starts[-1]), matrices)
    scores = np.full((starts[-1], padded(labels)), NEVER, np.float32)
    transitions = np.full((chains.piece_slots[-1], labels, padded(labels)), NEVER, np.float32)
    for array in (scores, transitions):
        array[..., :labels] = random.uniform(-spread, spread, array[..., :labels].shape)
    gold, weights = random.integers(labels, size=starts[-1], dtype=np.int32), random.random(len(lengths), np.float32)
    return chains, scores, transitions, gold, weights


def run_chains(kind, chains, scores, transitions, gold=None, weights=None):
    """Return the residuals, the pairs, the losses and the best path."""
    device, labels = make_device(kind), chains.labels
    pairs, losses = np.full_like(transitions, np.nan), np.full(len(chains.order), np.nan)
    residuals, best, path = device.put((scores.copy(), scores.copy(), np.full(len(scores), -1, np.int32)))
    chains, transitions, pairs, gold, weights, losses = device.put((chains, transitions, pairs, gold, weights, losses))
    with device.parallel():
        device.chain.posteriors(chains, residuals, transitions, pairs, gold, weights, losses)
    with device.parallel():
        device.chain.viterbi(chains, best, transitions, path)
    return device.get(residuals)[:, :labels], device.get(pairs)[..., :labels], device.get(losses), device.get(path)


def test_the_reference_agrees_with_all_paths():
    chains, scores, transitions, _, _ = random_chains([5], 3, 2)
    paths, times = np.array(list(itertools.product(range(3), repeat=5))), np.arange(5)
    totals = scores[times, paths].sum(1) + transitions[chains.slots[1:], paths[:, :-1], paths[:, 1:]].sum(1)
    log_z, singles, pair_counts = np.logaddexp.reduce(totals), np.zeros((5, 3)), np.zeros((2, 3, 3))
    for path, probability in zip(paths, np.exp(totals - log_z), strict=True):
        singles[times, path] += probability
        np.add.at(pair_counts, (chains.slots[1:], path[:-1], path[1:]), probability)
    expected = singles, pair_counts, [log_z], paths[totals.argmax()]
    for actual, wanted in zip(run_chains("reference", chains, scores, transitions), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


def assert_as_the_reference(kind, *arguments, tolerance=1e-4):
    actual, wanted = run_chains(kind, *arguments), run_chains("reference", *arguments)
    for actual_part, wanted_part in zip(actual[:3], wanted[:3], strict=True):
        np.testing.assert_allclose(actual_part, wanted_part, atol=tolerance, rtol=1e-5)
    return actual[3], wanted[3]


@on_cpu_and_gpu
@pytest.mark.parametrize(("labels", "spread"), [(1, 1), (5, 3), (22, 8), (33, 30), (7, 1000), (300, 2)])
def test_chains_of_awkward_shapes_and_extreme_scores(kind, labels, spread):
    case = random_chains([3, 1, 4, 2] if labels > 100 else [3, 1, 9, 7, 8, 6, 2, 7], labels, spread)
    np.testing.assert_array_equal(*assert_as_the_reference(kind, *case, tolerance=1e-4 if spread < 1000 else 1e-3))
    assert_as_the_reference(kind, *case[:3], tolerance=1e-4 if spread < 1000 else 1e-3)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=12), st.integers(1, 50), st.floats(0, 60), st.integers(1, 3))
def test_the_cpu_is_exact_on_either_side_of_its_switch_to_logarithms(lengths, labels, spread, matrices):
    assert_as_the_reference("cpu", *random_chains(lengths, labels, spread, matrices))


@pytest.mark.parametrize("spread", [3, 1000])
def test_a_sequence_of_100_000_tokens(spread):
    case = random_chains([100_000], 4, spread, matrices=1)
    actual, wanted = run_chains("cpu", *case[:3]), run_chains("reference", *case[:3])
    np.testing.assert_allclose(actual[0], wanted[0], atol=1e-4)
    np.testing.assert_allclose(actual[1], wanted[1], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(actual[2], wanted[2], rtol=1e-7)
    np.testing.assert_array_equal(actual[3], wanted[3])


@on_cpu_and_gpu
def test_a_tie_goes_to_the_lowest_label(kind):
    assert not run_chains(kind, *random_chains([4, 2], 20, 0)[:3])[3].any()


@on_cpu_and_gpu
@pytest.mark.parametrize(
    ("labels", "depth", "singles", "valued"), [(22, 1, 6, True), (3, 1, 0, False), (37, 1, 9, False), (5, 5, 0, False)]
)
def test_gather_and_scatter(kind, labels, depth, singles, valued):
    random = np.random.default_rng(0)
    chosen = [np.sort(random.choice(labels, random.integers(1, 4), replace=False)) for _ in range(singles)]
    table = Table(labels, depth, 4, starts_of(list(map(len, chosen))), np.concatenate([[], *chosen]).astype(np.int32))
    starts = starts_of([3, 0, 70, 1, 5])
    ids = random.integers(table.attributes, size=starts[-1], dtype=np.int32)
    rows = Rows(starts, ids, random.normal(size=len(ids)).astype(np.float32) if valued else None)
    weights = random.normal(size=table.size + 16).astype(np.float32)
    results = []
    for device in map(make_device, (kind, "reference")):
        sparse, device_table = device.sparse, device.put(table)
        scores, gradient = device.put((np.full((5, depth, padded(labels)), np.nan, np.float32), weights.copy()))
        with device.parallel():
            sparse.gather(device.put(rows), device_table, device.put(weights), scores)
        index = device.put(sparse.indexer(table)(rows))
        with device.parallel():
            sparse.scatter(index, device_table, scores, gradient)
        results.append((device.get(scores), device.get(gradient)))
    for actual, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


@on_cpu_and_gpu
@pytest.mark.parametrize("l1", [0, 0.7])
def test_passes_of_the_optimisers(kind, l1):
    results, penalty = [], Penalty(l1, 0.3)
    for device in map(make_device, (kind, "reference")):
        random, passes = np.random.default_rng(0), device.descent
        x, gradient, anchor, slope = random.normal(size=(4, 3 * BLOCK)).astype(np.float32) * (
            random.random(3 * BLOCK) > 0.3
        )
        scale, history = to_halves(random.random(3 * BLOCK) * (x != 0)), to_halves(random.normal(size=(3, 6, BLOCK)))
        anchor[::5], scale[::7] = 0, to_halves(np.ones(1))
        vectors = Vectors(*(device.zeros(3 * BLOCK) for _ in range(4)), *device.put((scale, history)))
        for values, vector in zip((x, gradient, anchor, slope), vectors, strict=False):
            device.copy(values, vector)
        norms = passes.advance(vectors, [4, 5, 0, 1], np.array([0.5, -1, 0.25, 2]), -0.5, 2, penalty, 2)
        device.copy(random.normal(size=3 * BLOCK).astype(np.float32), vectors.gradient)
        scaled, unscaled, products = passes.accept(vectors, [4, 5, 2, 3], 3, penalty, 2)
        state = [device.get(array).copy() for array in vectors[:4]]
        device.copy(random.normal(size=3 * BLOCK).astype(np.float32), vectors.gradient)
        later = passes.rprop(vectors, penalty, 2)
        state += [*map(device.get, vectors[:4]), from_halves(device.get(vectors.history))]
        results.append([*norms, scaled, unscaled, products, *later, *state])
    for actual, wanted in zip(*results, strict=True):
        assert np.linalg.norm(actual - wanted) <= 1e-3 * np.linalg.norm(wanted)


@given(
    st.lists(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=900), max_size=60), max_size=4)
)
def test_a_lexicon_numbers_strings_as_a_dict_would(rounds):
    lexicon, seen = Lexicon(), set()
    for strings in rounds:
        assert (lexicon.ids(strings) >= 0).tolist() == [string in seen for string in strings]
        ids, seen = lexicon.ids(strings, add=True), seen | set(strings)
        assert lexicon.take(ids).strings() == strings
        assert len(lexicon) == len(seen)


@given(st.sets(st.lists(st.sampled_from([1, 2, 97, 255]), min_size=1, max_size=8).map(bytes), min_size=1, max_size=200))
def test_a_double_array_finds_its_keys(keys):
    keys = sorted(keys)
    cells = trie.build(Lexicon.of(keys), np.arange(len(keys), dtype=np.int32))
    for value, key in enumerate(keys):
        base = cells[0, 0]
        for code in [*(byte + 1 for byte in key), 0]:
            assert cells[base + code, 1] == base
            base = cells[base + code, 0]
        assert base == -value - 1
    strings, values = trie.entries(cells)
    assert strings.take(values.argsort()).raw() == keys
