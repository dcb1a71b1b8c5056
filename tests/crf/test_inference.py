import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tagging import EDGE_TEMPLATE, TEMPLATE, all_paths, as_dicts, corpus, weights_of

from manystream import InputError, OptionError, crf
from manystream.crf.evaluation import compare

TRAIN, TEST = corpus(60), corpus(40, seed=1)
SHORT = [sequence[:4] for sequence in TEST[0][:6]] + [[("unheard", "?")]]


@pytest.fixture(scope="module")
def model():
    return crf.train(TRAIN[0], labels=TRAIN[1], template=TEMPLATE).model


def assert_matches(model, sequence, paths, **options):
    ranked = sorted(paths.values(), reverse=True)
    assert paths[tuple(model.tag(sequence, **options))] == pytest.approx(ranked[0])
    marginals = [
        [sum(p for path, p in paths.items() if path[t] == y) for y in model.labels] for t in range(len(sequence))
    ]
    np.testing.assert_allclose(model.marginals(sequence, **options), marginals, atol=1e-5)
    for n in (3, 1000):
        best = model.nbest(sequence, n, **options)
        assert len({tuple(path) for path, _ in best}) == min(n, len(paths))
        np.testing.assert_allclose([p for _, p in best], ranked[:n], rtol=1e-4)
        np.testing.assert_allclose([paths[tuple(path)] for path, _ in best], ranked[:n], rtol=1e-4)


@pytest.mark.parametrize("template", [TEMPLATE, EDGE_TEMPLATE, TEMPLATE[:2], ["B1:%x[-1,1]"]])
@pytest.mark.parametrize("options", [{}, {"layout": "seen"}, {"l1": 0.3}])
def test_everything_agrees_with_all_paths(template, options):
    model = crf.train(TRAIN[0], labels=TRAIN[1], template=template, **options).model
    for sequence in SHORT[2:]:
        paths = all_paths(template, weights_of(model), model.labels, sequence)
        assert_matches(model, sequence, paths)
        worst = min(paths, key=paths.get)
        assert model.probability(sequence, worst) == pytest.approx(paths[worst], rel=1e-4)


def test_constraints_leave_only_well_formed_bio(model):
    def allowed(path):
        return all(now[0] != "I" or before[1:] == now[1:] for before, now in pairwise(("O", *path)))

    for sequence in [*SHORT[:3], [("cat", "N"), ("red", "J"), ("sees", "V")]]:
        assert_matches(
            model, sequence, all_paths(TEMPLATE, weights_of(model), model.labels, sequence, allowed), constrain=True
        )


def test_constraints_leave_only_whole_words():
    model = crf.train(["abcd", "dcb"], labels=["BMES", "SBE"], template=["U:%x[0,0]", "B"]).model
    assert {"".join(path) for path, _ in model.nbest("bab", 99, constrain=True)} == {"SSS", "BES", "SBE", "BME"}
    with pytest.raises(OptionError, match="needs labels such as"):
        crf.train([["a", "b"]], labels=[["noun", "verb"]]).model.tag(["a"], constrain=True)


@pytest.mark.parametrize("template", [None, TEMPLATE, ['u:%m[-1,0,"^.?.?"]/%X[6,1]', "b"], "dicts"])
def test_one_sequence_gets_the_labels_of_many_on_any_thread(template):
    train, test = (as_dicts(part[0]) if template == "dicts" else part[0] for part in (TRAIN, TEST))
    model = crf.train(train, labels=TRAIN[1], template=None if template == "dicts" else template).model
    test = [[], *test, [token for sequence in test * 8 for token in sequence], []]
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(model.tag, test)) == model.tag_many(test) == pickle.loads(pickle.dumps(model)).tag_many(test)
        )
    assert model.marginals([]).shape == (0, 5)
    assert model.nbest([], 2) == [([], 1.0)]


def test_threads_and_batches_do_not_change_the_answer(model, tmp_path):
    model.save(tmp_path / "model")
    many = [crf.load(tmp_path / "model", threads=threads).marginals_many(TEST[0] * 400) for threads in (1, 2)]
    for actual in many:
        np.testing.assert_allclose(
            np.concatenate(actual), np.concatenate(model.marginals_many(TEST[0]) * 400), atol=1e-6
        )


def test_a_sequence_of_100_000_tokens_with_scores_of_1000():
    tokens, labels = [{"x": 1.0}, {"x": -1.0}], ["up", "down"]
    model = crf.train([tokens, tokens[::-1]], labels=[labels, labels[::-1]]).model
    signs = np.random.default_rng(0).integers(2, size=100_000)
    values = np.where(signs, -1000, 1000) / abs(model.strongest(1)[0].weight)
    sequence, wanted = [{"x": value} for value in values.tolist()], [labels[sign] for sign in signs]
    assert model.tag(sequence) == wanted
    np.testing.assert_allclose(model.marginals(sequence)[:, 1], signs, atol=1e-6)
    assert model.probability(sequence, wanted) == pytest.approx(1, abs=1e-6)
    assert model.log_probability(sequence, [*wanted[:-1], labels[1 - signs[-1]]]) == pytest.approx(-2000, abs=2)


@pytest.mark.parametrize(
    ("sequence", "message"),
    [
        ([("a", "D"), ("b",)], r"data\[0\]\[1\]: the number of columns is 1 here and 2 elsewhere"),
        (["a"], "template, line 2: column 1 is missing"),
        ([("a", 1)], r"data\[0\]\[0\]: a token is"),
        ([("a\0", "D")], "NUL"),
        ([{"a": 1}], "takes a string, or a tuple"),
        (7, "not a sequence"),
    ],
)
def test_wrong_tokens_are_named(model, sequence, message):
    with pytest.raises(InputError, match=message):
        model.tag(sequence)


def test_a_label_that_the_model_lacks(model):
    labels = [list(gold) for gold in TEST[1]]
    labels[3][0] = "B-ADVP"
    with pytest.warns(UserWarning, match=r"labels\[3\]\[0\]: the model has no label 'B-ADVP'"):
        assert model.evaluate(TEST[0], labels).types["ADVP"] == crf.Score(0, 0, 1)
    with pytest.raises(InputError, match="nor most of the others"):
        model.evaluate(TEST[0], [[label.lower() for label in gold] for gold in labels])
    with pytest.raises(InputError, match="no label 'B-ADVP'"):
        model.probability(TEST[0][3], labels[3])


def plain_chunks(labels):
    chunks, before = [], "O"
    for position, label in enumerate(labels):
        if label[0] in "IE" and before[0] in "BI" and label[1:] == before[1:]:
            chunks[-1] = (chunks[-1][0], position, label[2:])
        elif label != "O":
            chunks.append((position, position, label[2:]))
        before = label
    return set(chunks)


NAMES = ["O", "B-X", "I-X", "E-X", "S-X", "B-Y-Z", "I-Y-Z"]


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=8), min_size=1, max_size=4)
)
def test_chunks_are_counted_by_conllevals_rules(sequences):
    wanted, actual = (
        plain_chunks([name for s in sequences for name in [*(NAMES[p[side]] for p in s), "O"]]) for side in (0, 1)
    )
    result = compare(NAMES, *np.concatenate(sequences).T, np.cumsum([0, *map(len, sequences)]))
    assert (result.correct, result.predicted, result.gold) == (len(wanted & actual), len(actual), len(wanted))
    assert result.types.get("X", crf.Score(0, 0, 0)).correct == sum(kind == "X" for *_, kind in wanted & actual)


def test_labels_that_are_not_of_chunks_count_by_token():
    result = compare(["n", "b", "e"], np.array([0, 0, 1, 2]), np.array([0, 0, 1, 0]), np.array([0, 4]))
    assert (result.accuracy, result.f1, result.types["n"].precision) == (0.75, 0.75, 2 / 3)


def test_a_turkish_capital_i_is_not_the_role_inside():
    result = compare(["B-X", "İ"], np.array([0, 1]), np.array([0, 1]), np.array([0, 2]))
    assert result.types == {"X": crf.Score(1, 1, 1), "İ": crf.Score(1, 1, 1)}
