"""Our python-crfsuite and sklearn-crfsuite interfaces, beside the originals."""

import inspect
import os
import pickle
import re
from decimal import Decimal

import numpy as np
import pycrfsuite as peer
import pytest
import sklearn_crfsuite as sklearn_peer
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn_crfsuite import metrics as peer_metrics
from tagging import as_dicts, corpus

from manystream import crf
from manystream.compat import pycrfsuite
from manystream.compat.sklearn_crfsuite import CRF, metrics, scorers

(X, Y), (X_TEST, Y_TEST) = ((as_dicts(x), y) for x, y in (corpus(80), corpus(30, seed=1)))
ALGORITHMS = ["lbfgs", "l2sgd", "ap", "pa", "arow"]


def trained(module, path, algorithm="lbfgs", params=None, data=(X, Y)):
    trainer = module.Trainer(algorithm, params, verbose=False)
    for xseq, yseq in zip(*data, strict=True):
        trainer.append(xseq, yseq)
    trainer.train(str(path))
    tagger = module.Tagger()
    tagger.open(str(path))
    return trainer.logparser, tagger


def assert_close(ours, theirs, tolerance):
    for field in ("state_features", "transitions"):
        mine, wanted = getattr(ours.info(), field), getattr(theirs.info(), field)
        assert wanted
        assert max(abs(mine.get(key, 0) - wanted.get(key, 0)) for key in mine | wanted) < tolerance


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"c1": 0.5, "c2": 0.1},
        {"feature.minfreq": 3},
        {"feature.possible_states": True, "feature.possible_transitions": True},
    ],
)
def test_lbfgs_reaches_crfsuites_optimum(tmp_path, params):
    (our_log, ours), (log, theirs) = (
        trained(module, tmp_path / module.__name__, params=params | {"delta": 1e-8}) for module in (pycrfsuite, peer)
    )
    assert our_log.featgen_num_features == log.featgen_num_features
    assert our_log.last_iteration.keys() == log.last_iteration.keys()
    assert our_log.last_iteration["loss"] == pytest.approx(log.last_iteration["loss"], rel=1e-5)
    assert_close(ours, theirs, 0.02)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("ap", {}),
        ("pa", {"c": 0.01}),
        ("pa", {"type": 0, "averaging": False}),
        ("pa", {"type": 2, "error_sensitive": False}),
        ("arow", {"gamma": 2, "variance": 0.5}),
    ],
)
def test_online_rules_take_crfsuites_steps(tmp_path, algorithm, params):
    """One sequence, so that there is no order to shuffle, with real values, so that no two paths tie."""
    random = np.random.default_rng(0)
    tokens = [{name: random.random() for name in "abc"} for _ in range(30)]
    data, params = ([tokens], [list(random.choice(["X", "Y", "Z"], 30))]), params | {"max_iterations": 6}
    taggers = [trained(module, tmp_path / module.__name__, algorithm, params, data)[1] for module in (pycrfsuite, peer)]
    assert_close(*taggers, 1e-4)


def test_sgd_nears_crfsuites_objective(tmp_path):
    ours, theirs = (trained(module, tmp_path / module.__name__, "l2sgd")[0] for module in (pycrfsuite, peer))
    assert ours.last_iteration["loss"] == pytest.approx(theirs.last_iteration["loss"], rel=0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_parameters_and_their_defaults(algorithm):
    ours, theirs = pycrfsuite.Trainer(algorithm), peer.Trainer(algorithm)
    assert list(ours.get_params().items()) == list(theirs.get_params().items())
    with pytest.raises(ValueError, match="no parameter 'c9'"):
        ours.set("c9", 1)


@pytest.mark.parametrize("name", ["Trainer", "BaseTrainer", "Tagger", "ItemSequence"])
def test_every_public_name_is_there(name):
    wanted = {member for member in dir(getattr(peer, name)) if not member.startswith("_")} - {"verbose", "logparser"}
    assert wanted <= set(dir(getattr(pycrfsuite, name)))


def test_tokens_of_every_form():
    tokens = [
        {"a": "b", "c": 2.5, "d": False, "e": np.float32(3), b"f": b"g", "n": {"x": 1, "y": "z", "w": ["u", "v"]}},
        ["p", "猫"],
        {"s": {"only"}, "tenth": -0.1, "exact": Decimal("0.3"), "scalar": np.array(0.7)},
        "xy",
        {},
    ]
    for sequence in (tokens, [{"a": -0.1, "b": "c"}]):
        copy = pycrfsuite.ItemSequence(pycrfsuite.ItemSequence(sequence))
        assert copy.items() == peer.ItemSequence(sequence).items()


def test_a_tagger_answers_as_the_original(tmp_path):
    theirs, ours = trained(peer, tmp_path / "model")[1], pycrfsuite.Tagger()
    with ours.open_inmemory((tmp_path / "model").read_bytes()):
        assert ours.labels() == theirs.labels()
        ours.set(pycrfsuite.ItemSequence(X_TEST[0]))
        copy = pickle.loads(pickle.dumps(ours))
        assert ours.tag() == copy.tag() == theirs.tag(X_TEST[0])
        assert ours.probability(Y_TEST[0]) == pytest.approx(theirs.probability(Y_TEST[0]), rel=1e-4)
        assert ours.marginal("O", 1) == pytest.approx(theirs.marginal("O", 1), abs=1e-5)
        assert (ours.info().header, ours.info().labels) == (theirs.info().header, theirs.info().labels)
        assert ours.info().attributes.keys() == theirs.info().attributes.keys()
        assert_close(ours, theirs, 2e-6)
        ours.dump(tmp_path / "dump")
        theirs.dump(str(tmp_path / "wanted"))
        lines = [(tmp_path / name).read_text("utf-8").splitlines() for name in ("dump", "wanted")]
        assert lines[0][:23] == lines[1][:23]
        assert len(lines[0]) == len(lines[1])
    with pytest.raises(RuntimeError):
        ours.tag(X_TEST[0])
    (tmp_path / "model").write_bytes(b"no model")
    with pytest.raises(ValueError, match="not a CRF model"):
        ours.open(tmp_path / "model")
    with pytest.raises(FileNotFoundError):
        ours.open(tmp_path / "missing")


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("state", ["closed", "open", "set"])
def test_a_tagger_that_is_misused_answers_as_the_original(tmp_path, state):
    theirs, ours = trained(peer, tmp_path / "model", params={"max_iterations": 3})[1], pycrfsuite.Tagger()
    ours.open(os.fsencode(tmp_path / "model"))
    for tagger in (ours, theirs):
        if state == "set":
            tagger.set([["unknown"]])
        elif state == "closed":
            tagger.close()
    calls = [("labels",), ("tag",), ("set", []), ("open", str(tmp_path))]
    calls[2:2] = [("probability", labels) for labels in ([b"O"], ["none"], ["O", "O"])]
    calls[2:2] = [("marginal", "O", 5), ("marginal", "none", 0), ("marginal", b"O", 0)]
    for name, *arguments in calls:
        found, wanted = (outcome(getattr(tagger, name), *arguments) for tagger in (ours, theirs))
        assert issubclass(found, wanted) if isinstance(wanted, type) else found == pytest.approx(wanted), name


@pytest.mark.parametrize("algorithm", ["lbfgs", "ap", "pa", "arow"])
def test_the_log_has_crfsuites_lines(tmp_path, algorithm):
    def messages(module):
        class Capturing(module.Trainer):
            def __init__(self):
                self.messages = []

            def message(self, message):
                self.messages.append(message)

            def on_start(self, log):
                raise AssertionError("only Trainer.message calls the hooks")

        trainer = Capturing()
        trainer.select(algorithm)
        trainer.set("max_iterations", 2)
        for index, (xseq, yseq) in enumerate(zip(X, Y, strict=True)):
            trainer.append(xseq, [label.encode() for label in yseq], index % 2)
        trainer.train(str(tmp_path / "model"), 1)
        return sorted(re.sub(r"\d+", "0", line) for line in trainer.messages)

    left_out = ("Writing", "Number of active", "L-BFGS terminated")
    assert messages(pycrfsuite) == [line for line in messages(peer) if not line.startswith(left_out)]


@pytest.mark.parametrize("algorithm", ["ap", "pa"])
def test_an_average_goes_on_settling_after_the_last_mistake(tmp_path, algorithm):
    data = [[{"a": 1.0}, {"a": 0.3, "b": 0.9}, {"b": 0.2, "c": 0.7}]], [["X", "Y", "X"]]
    (log, ours), (_, theirs) = (trained(module, tmp_path / "m", algorithm, None, data) for module in (pycrfsuite, peer))
    assert (len(log.iterations), log.iterations[20]["loss"]) == (100, 0)
    assert_close(ours, theirs, 1e-4)
    assert crf.train(data[0], labels=data[1], algorithm=algorithm).iterations == 30


def test_hooks_and_a_holdout(tmp_path):
    def last_report(module):
        class Watching(module.Trainer):
            def on_iteration(self, log, info):
                self.latest = info

        trainer = Watching(params={"delta": 1e-8})
        for index, pair in enumerate(zip(X, Y, strict=True)):
            trainer.append(*pair, group=index % 2)
        trainer.train(str(tmp_path / "model"), holdout=1)
        return trainer.latest

    ours, theirs = last_report(pycrfsuite), last_report(peer)
    assert ours.keys() == theirs.keys()
    for name in ("avg_precision", "avg_recall", "avg_f1", "item_accuracy_float", "instance_accuracy"):
        assert ours[name] == pytest.approx(theirs[name], abs=1e-4)
    assert ours["scores"]["O"] == pytest.approx(tuple(theirs["scores"]["O"]), abs=1e-4)


def test_the_estimator_answers_as_the_original(tmp_path):
    assert [(p.name, p.default) for p in inspect.signature(CRF).parameters.values()] == [
        (p.name, p.default) for p in inspect.signature(sklearn_peer.CRF).parameters.values()
    ]
    options = {"c1": 0.1, "c2": 0.1, "all_possible_transitions": True, "delta": 1e-8}
    ours, theirs = CRF(**options), sklearn_peer.CRF(**options).fit(X, Y)
    assert (ours.classes_, ours.state_features_, ours.size_, ours.tagger_, ours.training_log_) == (None,) * 5
    with pytest.raises(NotFittedError):
        ours.predict(X)
    ours = pickle.loads(pickle.dumps(ours.fit(iter(X), iter(Y), X_TEST, Y_TEST)))
    assert list(ours.predict(X_TEST)) == list(theirs.predict(X_TEST))
    assert ours.predict_single(X_TEST[0]) == theirs.predict_single(X_TEST[0])
    assert ours.score(X_TEST, Y_TEST) == theirs.score(X_TEST, Y_TEST)
    assert ours.training_log_.last_iteration["item_accuracy_float"] == pytest.approx(ours.score(X_TEST, Y_TEST))
    for found, wanted in zip(ours.predict_marginals(X_TEST)[0], theirs.predict_marginals(X_TEST)[0], strict=True):
        assert found == pytest.approx(wanted, abs=2e-3)
    assert (ours.classes_, set(ours.attributes_)) == (theirs.classes_, set(theirs.attributes_))
    assert ours.transition_features_ == pytest.approx(theirs.transition_features_, abs=0.03)
    assert ours.size_ == pytest.approx(theirs.size_, rel=0.02)

    clone(ours).set_params(model_filename=str(tmp_path / "model")).fit(X, Y)
    for estimator in (CRF, sklearn_peer.CRF):
        assert list(estimator(model_filename=str(tmp_path / "model")).predict(X_TEST)) == list(ours.predict(X_TEST))


def test_predictions_have_the_shapes_of_the_original():
    ours, theirs = (estimator(max_iterations=30).fit(X, Y) for estimator in (CRF, sklearn_peer.CRF))
    equal = [(xseq, yseq) for xseq, yseq in zip(X, Y, strict=True) if len(xseq) == 3]
    for data in ([], [[]], [xseq for xseq, _ in equal], X_TEST):
        assert ours.predict(data).tolist() == theirs.predict(data).tolist()
        assert ours.predict_marginals(data).shape == theirs.predict_marginals(data).shape
    assert (ours.predict([equal[0][0]]) == [equal[0][1]]).all()
    assert ours.predict_marginals_single([]) == []
    assert type(ours.predict_marginals_single(X[0])) is list


def test_the_model_file_of_an_estimator():
    assert CRF().modelfile.name is None
    ours = CRF(max_iterations=5, trainer_cls=peer.Trainer).fit(X, Y)
    path = ours.modelfile.name
    assert sklearn_peer.CRF(model_filename=path).predict(X_TEST).tolist() == ours.predict(X_TEST).tolist()
    assert pickle.loads(pickle.dumps(ours)).classes_ == ours.classes_
    del ours
    assert not os.path.exists(path)


def test_a_verbose_estimator_prints_the_lines_of_the_original(capsys):
    printed = []
    for estimator in (CRF, sklearn_peer.CRF):
        estimator(max_iterations=1, verbose=True).fit(X, Y, X_TEST, Y_TEST)
        lines = capsys.readouterr().out.splitlines()
        printed.append([re.sub(r"[\d.]+", "0", line).split() for line in lines if line.startswith(("Iter", "B-", "L"))])
    assert printed[0] == [words for words in printed[1] if "terminated" not in words]
    assert ["B-NP", "0", "0", "0", "0"] in printed[0]


@pytest.mark.parametrize(
    "scoring", [None, scorers.sequence_accuracy, make_scorer(metrics.flat_f1_score, average="micro")]
)
def test_grid_search(scoring):
    search = GridSearchCV(CRF(max_iterations=20), {"c2": [1e4, 0.1]}, cv=2, scoring=scoring, error_score="raise")
    search = pickle.loads(pickle.dumps(search.fit(X, Y)))
    assert search.best_params_ == {"c2": 0.1}
    assert search.best_estimator_.score(X_TEST, Y_TEST) > 0.8


def test_metrics():
    found = list(CRF(c2=20).fit(X, Y).predict(X_TEST))
    for name, options in {
        "flat_accuracy_score": {},
        "flat_f1_score": {"average": "weighted", "labels": ["B-NP", "I-NP"]},
        "flat_fbeta_score": {"average": "macro", "beta": 2},
        "flat_classification_report": {"labels": ["B-NP"], "digits": 3},
        "sequence_accuracy_score": {},
    }.items():
        assert getattr(metrics, name)(Y_TEST, found, **options) == getattr(peer_metrics, name)(Y_TEST, found, **options)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"algorithm": "ap", "c1": 1}, (X, Y), "ap has no parameter 'c1'"),
        ({}, (X, Y[:-1]), "differ in length"),
        ({}, ([[{"a": np.nan}]], [["O"]]), r"X\[0\]\[0\]: 'a' has the value nan"),
        ({}, (X[:1], [["O"] * 99]), r"y\[0\]: 99 labels"),
        ({}, ([], []), "holds no tokens"),
    ],
)
def test_mistakes_are_value_errors(options, data, message):
    with pytest.raises(ValueError, match=message):
        CRF(**options).fit(*data)
