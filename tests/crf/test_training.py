import math
import shutil
from collections import Counter

import numpy as np
import pytest
from devices import make_device
from tagging import EDGE_TEMPLATE, TEMPLATE, all_paths, as_dicts, corpus, path_features, weights_of

from manystream import DeviceError, InputError, OptionError, crf
from manystream.crf import run, selfcheck
from manystream.crf.data.memory import MemorySource
from manystream.crf.placement import Plan, batch_problem, make_optimiser, optimiser_bytes, plan_for_gpu
from manystream.crf.preparation import prepare, read_templates
from manystream.crf.recipe import Recipe

TRAIN, TEST = corpus(120), corpus(60, seed=1, noise=0)
ALGORITHMS = ["lbfgs", "owlqn", "rprop", "sgd", "perceptron", "pa", "arow", "mira"]


def train(path=None, data=TRAIN, template=TEMPLATE, **options):
    return crf.train(data[0], path, labels=data[1], template=template, **options)


def layout_of(data, recipe, template=EDGE_TEMPLATE, weights=None):
    templates = template and read_templates(template, "utf-8")
    layout = prepare(MemorySource(*data, not template), templates, weights).lay_out(recipe)
    layout.parameters.weights[:] = np.random.default_rng(0).normal(0, 0.5, len(layout.scale)) * (layout.scale != 0)
    return layout


def loss_and_gradient(problem):
    problem.gradient[:] = 0
    return problem.add_gradient(), problem.device.get(problem.gradient).copy()


@pytest.mark.parametrize("attributes", [False, True])
@pytest.mark.parametrize("everything", [True, False])
def test_the_gradient_agrees_with_finite_differences(attributes, everything):
    (sequences, labels), recipe = corpus(6), Recipe(all_states=everything, all_transitions=everything)
    data = as_dicts(sequences) if attributes else sequences, labels
    layout = layout_of(data, recipe, None if attributes else EDGE_TEMPLATE, [1, 2, 0.5, 0, 1, 3])
    problem = batch_problem(layout, recipe, Plan("cpu"), make_device("cpu"))
    gradient, indices, differences = loss_and_gradient(problem)[1], np.flatnonzero(layout.scale), []
    for index in indices:
        problem.x[index] += 0.01
        higher = problem.add_gradient()
        problem.x[index] -= 0.02
        differences.append((higher - problem.add_gradient()) / 0.02)
        problem.x[index] += 0.01
    np.testing.assert_allclose(gradient[indices], differences, atol=2e-3)


@pytest.mark.parametrize("algorithm", ["lbfgs", "sgd"])
def test_the_objective_is_the_stated_sum(algorithm):
    data, l1 = [[part[:3] for part in side[:8]] for side in TRAIN], 0.1 * (algorithm == "lbfgs")
    result = train(data=data, template=EDGE_TEMPLATE, l1=l1, l2=0.2, algorithm=algorithm, max_iterations=5)
    weights = weights_of(result.model)
    loss = -sum(
        math.log(all_paths(EDGE_TEMPLATE, weights, result.model.labels, x)[tuple(y)])
        for x, y in zip(*data, strict=True)
    )
    assert result.objective == pytest.approx(loss + sum(l1 * abs(w) + 0.2 * w * w for w in weights.values()), rel=1e-5)


@pytest.mark.parametrize("min_count", [1, 4])
def test_layouts_and_cut_offs_keep_the_right_weights(min_count):
    pairs = Counter(key for x, y in zip(*TRAIN, strict=True) for key in path_features(EDGE_TEMPLATE, x, y))
    seen = train(template=EDGE_TEMPLATE, layout="seen", min_count=min_count)
    assert set(weights_of(seen.model)) == {key for key, count in pairs.items() if count >= min_count}
    assert seen.features == len(weights_of(seen.model))
    strings = Counter(string for string, _, _ in pairs.elements())
    expected = sum(25 if string[0] == "B" else 5 for string, count in strings.items() if count >= min_count)
    assert train(template=EDGE_TEMPLATE, min_count=min_count).features == expected


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("layout", ["all", "seen"])
def test_every_algorithm_learns_the_chunks(algorithm, layout):
    result = train(data=corpus(120, noise=0), template=EDGE_TEMPLATE, algorithm=algorithm, layout=layout)
    assert result.model.evaluate(*TEST).accuracy > 0.9


def test_all_minimisers_reach_one_optimum():
    best = train(tolerance=0).objective
    for algorithm, slack in (("lbfgs", 1e-3), ("rprop", 1e-3), ("sgd", 1e-2)):
        assert best * (1 - 1e-6) <= train(algorithm=algorithm).objective < best * (1 + slack)


def test_a_weight_of_two_is_a_sequence_twice_over():
    weighted = train(weights=[2] * 20 + [1] * 100, tolerance=0)
    assert weighted.objective == pytest.approx(
        train(data=[side + side[:20] for side in TRAIN], tolerance=0).objective, rel=1e-5
    )


def test_the_development_set_is_scored_each_iteration():
    result = train(valid=TEST[0], valid_labels=TEST[1], max_iterations=6)
    assert [row["iteration"] for row in result.history if "valid_f1" in row] == [1, 2, 3, 4, 5, 6]
    assert result.history[-1]["valid_f1"] == result.model.evaluate(*TEST).f1 > result.history[0]["valid_f1"]


@pytest.mark.parametrize("layout", ["all", "seen"])
def test_a_warm_start_keeps_every_weight_and_takes_new_labels(tmp_path, layout):
    first = train(tmp_path / "first", template=EDGE_TEMPLATE, layout=layout)
    more = [[("meow", "X"), ("cat", "N")]], [["B-INTJ", "B-NP"]]
    kept = train(data=more, template=None, init=tmp_path / "first", layout=layout, max_iterations=0).model
    assert weights_of(kept) == weights_of(first.model)
    assert kept.labels == [*first.model.labels, "B-INTJ"]
    again = train(template=None, init=tmp_path / "first", layout=layout)
    assert again.iterations < first.iterations / 2
    assert again.objective <= first.objective


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, algorithm):
    save, options = run.Run.save, {"algorithm": algorithm, "max_iterations": 12, "tolerance": 0}

    def keep_the_fourth(self, path):
        save(self, path)
        if len(self.history) == 4:
            shutil.copy(path, tmp_path / "resumed.checkpoint")

    monkeypatch.setattr(run.Run, "save", keep_the_fourth)
    whole = train(tmp_path / "whole", checkpoint_every=0, **options)
    assert crf.load(tmp_path / "resumed.checkpoint").labels == whole.model.labels
    with pytest.raises(InputError, match="other data or options"):
        train(tmp_path / "resumed", data=corpus(120, seed=5), **options)
    resumed = train(tmp_path / "resumed", **options)
    assert ["seconds" in row for row in resumed.history[:5]] == [False] * 4 + [True]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]


def test_threads_reach_the_same_optimum_and_repeat_exactly():
    one, two, again = (train(data=corpus(5000), template=EDGE_TEMPLATE, threads=n, max_iterations=8) for n in (1, 2, 2))
    assert one.objective == pytest.approx(two.objective, rel=1e-3)
    assert weights_of(two.model) == weights_of(again.model)


@pytest.mark.parametrize(
    "data", [([["a"]], [["X"]]), ([["a", "b"], []], [["X", "X"], []]), ([[{}], [{}]], [["X"], ["Y"]])]
)
@pytest.mark.parametrize("algorithm", ["lbfgs", "rprop", "sgd", "arow"])
def test_data_with_nothing_to_learn_still_gives_a_model(tmp_path, data, algorithm):
    train(tmp_path / "model", data, None, algorithm=algorithm)
    assert crf.load(tmp_path / "model").tag(data[0][0]) == data[1][0]


def test_values_of_very_different_sizes_converge():
    random = np.random.default_rng(0)
    points = random.normal(size=(50, 6, 3))
    labels = [["yes" if row.sum() > 0 else "no" for row in rows] for rows in points]
    result = train(data=(points * [1e5, 30, 1], labels), template=None, l2=0.01)
    assert result.model.evaluate(points * [1e5, 30, 1], labels).accuracy > 0.97


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "sgd", "l1": 1}, "has no --l1 penalty"),
        ({"algorithm": "ap", "l2": 1}, "has no --l2 penalty"),
        ({"algorithm": "ap", "device": "cuda"}, "serial"),
        ({"l2": math.nan}, "--l2 cannot be nan"),
        ({"weights": [1, 2]}, "2 weights for 120 sequences"),
        ({"lay_out": "all"}, "did you mean 'layout'"),
    ],
)
def test_options_that_cannot_work(options, message):
    with pytest.raises(OptionError, match=message):
        train(**options)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_training_follows_the_reference(kind):
    assert [check for check in selfcheck.compare(make_device(kind)) if not check.passed] == []


@pytest.mark.parametrize(
    ("kind", "placement", "memory"),
    [("cpu", "cooperative", np.inf), ("cpu", "cooperative", 1), ("gpu", "cooperative", 1500), ("gpu", "gpu", 3000)],
)
def test_a_placement_gives_the_gradient_of_the_cpu_alone(kind, placement, memory, equal_workers):
    recipe, host = Recipe(all_states=False), make_device("cpu")
    layout = layout_of(corpus(8 if kind == "gpu" else 300), recipe)
    wanted = loss_and_gradient(batch_problem(layout, recipe, Plan("cpu"), host))
    problem = batch_problem(layout, recipe, Plan(placement, make_device(kind), memory), host)
    worker = problem.add_gradient.__self__
    for turn in range(1 if kind == "gpu" else 4):
        loss, gradient = loss_and_gradient(problem)
        if not turn:
            assert bool((worker.workers[1] if placement == "cooperative" else worker).streamed) == (memory < np.inf)
        assert loss == pytest.approx(wanted[0], rel=1e-5)
        np.testing.assert_allclose(gradient, wanted[1], atol=1e-3)


def test_three_workers_reach_the_optimum(equal_workers):
    recipe, data = Recipe(l2=0.5), corpus(400)
    plan = Plan("cooperative", make_device("cpu"), other_gpus=(make_device("cpu"),))
    optimiser = make_optimiser(layout_of(data, recipe), recipe, plan, 1)
    objectives = [step.objective for _ in range(80) if (step := optimiser.step())]
    assert objectives[-1] == pytest.approx(train(data=data, template=EDGE_TEMPLATE, tolerance=0).objective, rel=1e-4)


def test_the_placement_follows_the_gpus_memory():
    recipe, gpu = Recipe(memories=5), make_device("cpu")
    layout = layout_of(TRAIN, recipe)
    whole = optimiser_bytes(len(layout.scale), layout.sequences, recipe)
    chosen = [plan_for_gpu("auto", gpu, whole * share, layout, recipe, False).placement for share in (2, 1, 0.3, 0.1)]
    assert chosen == ["gpu", "cooperative", "cooperative", "cpu"]
    assert plan_for_gpu("cooperative", gpu, 2 * whole, layout, recipe, True).placement == "cooperative"
    with pytest.raises(DeviceError, match="use --placement cooperative"):
        plan_for_gpu("gpu", gpu, whole, layout, recipe, True)
