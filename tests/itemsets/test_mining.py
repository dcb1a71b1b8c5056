import lzma
import re
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import DATA, needs_data

from manystream import itemsets
from manystream.cli.itemsets import _support
from manystream.itemsets import levels, search, selfcheck
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.settings import in_force

some_baskets = st.lists(st.lists(st.integers(0, 11), max_size=8), min_size=1, max_size=30)


def brute_force(baskets, min_count, max_length=99):
    counts = Counter()
    for basket in baskets:
        for size in range(1, min(max_length, len(basket)) + 1):
            counts.update(combinations(sorted(set(basket)), size))
    frequent = [(items, count) for items, count in counts.items() if count >= min_count]
    return sorted(frequent, key=lambda pair: (len(pair[0]), pair[0]))


@given(some_baskets, st.integers(1, 4), st.integers(1, 9), st.sampled_from([0, 100, 300, 2000]))
def test_against_brute_force(baskets, min_count, max_length, empty):
    """Empty baskets make some or all items rare."""
    assert list(itemsets.mine([[]] * empty + baskets, min_count, max_length=max_length)) == brute_force(
        baskets, min_count, max_length
    )


@given(some_baskets, st.integers(1, 3))
def test_closed_and_maximal(baskets, min_count):
    every = brute_force(baskets, min_count)
    superset_counts = [[count for other, count in every if set(items) < set(other)] for items, _ in every]
    closed, maximal = (list(itemsets.mine(baskets, min_count, kind=kind)) for kind in ("closed", "maximal"))
    assert closed == [pair for pair, counts in zip(every, superset_counts, strict=True) if pair[1] not in counts]
    assert maximal == [pair for pair, counts in zip(every, superset_counts, strict=True) if not counts]


@given(some_baskets, st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 1.5]))
def test_rules(baskets, confidence, lift):
    counts = dict(brute_force(baskets, 2))
    total = len(baskets)
    expected = {}
    for items, both in counts.items():
        for left in (part for k in range(1, len(items)) for part in combinations(items, k)):
            right = tuple(item for item in items if item not in left)
            a, c = counts[left], counts[right]
            if both / a >= confidence and both * total >= lift * a * c:
                conviction = a * (total - c) / (total * (a - both)) if a > both else np.inf
                measures = both / a, both * total / (a * c), both / total - a * c / total**2, conviction
                expected[left, right] = pytest.approx((both, both / total, *measures))
    assert {rule[:2]: rule[2:] for rule in itemsets.mine(baskets, 2).rules(confidence, lift)} == expected


def test_small_batches_pruning_threads_and_long_rows(monkeypatch):
    monkeypatch.setitem(in_force(), "itemsets.candidates", 7)
    for name, value in {
        "BITMAP_WORDS": 99,
        "WORDS_WORTH_PRUNING": 1,
        "WORDS_WORTH_THREADS": 0,
    }.items():
        monkeypatch.setattr(search, f"_{name}", value)
    table = np.random.default_rng(0).random((40_001, 14)) < np.geomspace(0.005, 0.6, 14)
    expected = brute_force([np.flatnonzero(row).tolist() for row in table], 9)
    for container in (table, np.asfortranarray(table), sparse.csc_array(table)):
        assert list(itemsets.mine(container, 9, threads=2)) == expected


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_kernel_against_the_reference(kind):
    assert [check.error for check in selfcheck.compare(make_device(kind))] == [0]


def test_keys_that_clash_are_drawn_again(monkeypatch):
    real = levels.draw_item_keys
    monkeypatch.setattr(levels, "draw_item_keys", lambda items, seed: real(items, seed) * np.uint64(seed > 0))
    assert list(itemsets.mine([[1, 2], [1, 2], [3]], 1, kind="closed")) == [((3,), 1), ((1, 2), 2)]


def test_the_limit_suggests_a_support_that_fits():
    table = np.random.default_rng(0).random((300, 60)) < 0.8
    with pytest.raises(OptionError, match="over 5,000 itemsets") as caught:
        itemsets.mine(table, 1, limit=5000)
    assert 0 < len(itemsets.mine(table, int(re.search(r"support (\d+)", str(caught.value))[1]), limit=5000)) <= 5000
    found = itemsets.mine(table)
    assert len(found) <= 1000 < len(itemsets.mine(table, found.min_count - 1))
    with pytest.raises(OptionError, match="baskets; use --max-length"):
        itemsets.mine([range(300)] * 2, 1, limit=5000)
    with pytest.raises(OptionError, match="over 100 rules"):
        itemsets.mine([range(6)], 1, limit=100).rules()


def test_messages_count_one_thing_in_the_singular(capsys):
    itemsets.mine([["tea"]], 1, verbose=True)
    assert re.findall("1 basket of 1 item$|1 itemset is in", capsys.readouterr().err, re.MULTILINE) == [
        "1 basket of 1 item",
        "1 itemset is in",
    ]


def test_a_fraction_is_not_rounded_past_its_count():
    assert itemsets.mine([["a"]] * 7 + [[]] * 93, 0.07).min_count == 7


@pytest.mark.parametrize(
    ("data", "support", "message"),
    [([], 1, "no baskets"), (["a b"], 1, "one string"), ([1], 1, "list of baskets"), ([[1]], 1.5, "a count, or")],
)
def test_bad_input(data, support, message):
    with pytest.raises((DataError, OptionError), match=message):
        itemsets.mine(data, support)


def one_hot(baskets):
    encoder = pytest.importorskip("mlxtend.preprocessing").TransactionEncoder()
    return pytest.importorskip("pandas").DataFrame(encoder.fit_transform(baskets), columns=encoder.columns_)


@needs_data
@pytest.mark.parametrize(("name", "support"), [("chess", 0.8), ("mushroom", 0.25)])
def test_real_sets_against_mlxtend(name, support):
    path = DATA / "itemsets" / f"{name}.dat.xz"
    frame = one_hot([line.split() for line in lzma.decompress(path.read_bytes()).decode().splitlines()])
    theirs = pytest.importorskip("mlxtend.frequent_patterns").apriori(frame, support, use_colnames=True)
    assert itemsets.apriori(frame, support, use_colnames=True).equals(theirs)
    expected = dict(zip(theirs.itemsets, (theirs.support * len(frame)).round(), strict=True))
    assert {frozenset(items): count for items, count in itemsets.mine(path, support)} == expected


@pytest.mark.parametrize(
    "arguments", [{}, {"metric": "lift", "min_threshold": 1.1}, {"support_only": True, "min_threshold": 0.2}]
)
def test_frames_against_mlxtend(arguments):
    peer, pandas = pytest.importorskip("mlxtend.frequent_patterns"), pytest.importorskip("pandas")
    frame = one_hot([["all", *map(str, row)] for row in np.random.default_rng(0).integers(6, size=(40, 4))])
    for table in (frame, frame.astype(int), frame.astype(pandas.SparseDtype(bool, False))):
        pandas.testing.assert_frame_equal(itemsets.apriori(table, 0.1, max_len=4), peer.apriori(frame, 0.1, max_len=4))
    found = peer.fpgrowth(frame, 0.1, use_colnames=True)
    ours, theirs = (
        rules.assign(key=[str([*map(sorted, pair)]) for pair in zip(rules.antecedents, rules.consequents, strict=True)])
        .sort_values("key")
        .reset_index(drop=True)
        for rules in (module.association_rules(found, **arguments) for module in (itemsets, peer))
    )
    assert len(ours) > 5
    pandas.testing.assert_frame_equal(ours, theirs)


def test_frames_with_nothing_or_something_wrong():
    frame = one_hot([["a", "b"], ["a"], ["b"]])
    assert list(itemsets.apriori(frame, 0.9).columns) == ["support", "itemsets"]
    assert itemsets.association_rules(itemsets.apriori(frame, 0.3)).shape == (0, 14)
    with pytest.raises(KeyError, match="subset of an itemset is missing"):
        itemsets.association_rules(itemsets.apriori(frame, 0.3)[1:])
    with pytest.raises(ValueError, match="not nan"):
        itemsets.apriori(frame.where(frame))
    long = pytest.importorskip("pandas").DataFrame({"Product": list("abab"), "Order ID": [1, 1, 2, 3]})
    assert list(itemsets.mine(long, 1)) == list(itemsets.mine(frame, 1)) == [(("a",), 2), (("b",), 2), (("a", "b"), 1)]


def test_1_is_a_count_and_1_point_0_is_every_basket():
    assert [itemsets.mine([["a"], ["a", "b"]], support).min_count for support in (1, 1.0, 2.0)] == [1, 2, 2]
    assert [repr(_support(text)) for text in ("1", "1.0", "100%")] == ["1", "1.0", "1.0"]


def test_an_array_of_0_and_1_is_one_hot():
    assert list(itemsets.mine(np.array([[0, 1, 1], [0, 0, 1]]), 2)) == [((2,), 2)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sparse.csr_array(([True] * 4, [1, 3, 1, 3], [0, 2, 4]), shape=(2, 3)), "indexes do not fit"),
        (sparse.csc_array(([True] * 2, [0, 7], [0, 1, 2]), shape=(2, 2)), "indexes do not fit"),
        (sparse.csr_array(([True], [2**32 + 1], [0, 1]), shape=(1, 2**40)), "give at most"),
        (np.ones(3, bool), "has the shape"),
        (np.ones((2, 2, 2), bool), "has the shape"),
    ],
)
def test_an_array_that_kernels_cannot_take(table, message):
    for function in (itemsets.mine, itemsets.apriori):
        with pytest.raises(DataError, match=message):
            function(table, 1)


@pytest.mark.filterwarnings("ignore:DataFrames with non-bool")
@pytest.mark.parametrize("use_colnames", [True, False])
def test_missing_values_against_mlxtend(use_colnames):
    peer, pandas = pytest.importorskip("mlxtend.frequent_patterns"), pytest.importorskip("pandas")
    values = np.random.default_rng(1).choice([0, 1, np.nan], (20, 4), p=[0.2, 0.65, 0.15])
    frame = pandas.DataFrame(values, columns=list("abcd"))
    found = itemsets.apriori(frame, 0.4, use_colnames, null_values=True)
    theirs = peer.fpgrowth(frame, 0.4, True, use_colnames)
    assert dict(zip(found.itemsets, found.support, strict=True)) == dict(
        zip(theirs.itemsets, theirs.support, strict=True)
    )
    ours, theirs = (
        {
            tuple(rule[:2]): rule[2:]
            for rule in module.association_rules(found, 20, frame, True, min_threshold=0.7).values
        }
        for module in (itemsets, peer)
    )
    assert len(ours) > 5
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose(
        np.array([ours[key] for key in theirs], float), np.array([*theirs.values()], float), atol=1e-12
    )
    with pytest.raises(TypeError, match="give it as df_orig"):
        itemsets.association_rules(found, null_values=True)
