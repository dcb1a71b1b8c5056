"""The kernels that run only on a CPU, against their references."""

from array import array

import numpy as np
import pytest
from tagging import EDGE_TEMPLATE, as_dicts, corpus

from manystream.crf.data.memory import MemorySource
from manystream.crf.placement import online_examples
from manystream.crf.preparation import prepare, read_templates
from manystream.crf.recipe import Recipe
from manystream.kernels import LANES, padded
from manystream.kernels.online import AROW, MIRA, PASSIVE_AGGRESSIVE, PERCEPTRON, Rule, RuleState
from manystream.kernels.online import cpu as online_cpu
from manystream.kernels.online import reference as online_reference
from manystream.kernels.sentence import cpu as sentence_cpu
from manystream.kernels.sentence import reference as sentence_reference
from manystream.kernels.sparse import NEVER, Table, starts_of
from manystream.kernels.strings.lexicon import Lexicon

SEQUENCE_WEIGHTS = [1, 2, 0.5, 0, 1, 3]
ORDER = np.array([4, 0, 5, 2, 3, 1])


@pytest.fixture(params=["templates", "attributes"])
def learners(request):
    """Return the CPU's learner and the reference's, with equal random weights, of which some are not trainable."""
    sequences, labels = corpus(len(ORDER))
    if request.param == "templates":
        source = MemorySource(sequences, labels, attributes=False)
        templates = read_templates(EDGE_TEMPLATE, "utf-8")
    else:
        source = MemorySource(as_dicts(sequences), labels, attributes=True)
        templates = None
    layout = prepare(source, templates, SEQUENCE_WEIGHTS).lay_out(Recipe("ap", all_states=False, all_transitions=False))
    table = layout.parameters.table
    assert 0 < table.full < table.attributes
    x = np.where(layout.scale, np.random.default_rng(0).normal(size=len(layout.scale)), 0).astype(np.float32)
    return [module.Learner(online_examples(layout), x.copy()) for module in (online_cpu, online_reference)]


def test_gradient_steps(learners):
    start = learners[0].x.copy()
    gains = np.linspace(0.3, 0.1, len(ORDER))
    decays = np.linspace(1, 0.7, len(ORDER))
    loss, expected_loss = (learner.descend(ORDER, gains, decays) for learner in learners)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(learners[0].x, learners[1].x, atol=1e-4)
    assert np.abs(learners[0].x - start).max() > 0.1


@pytest.mark.parametrize(
    "rule",
    [
        Rule(PERCEPTRON),
        Rule(PASSIVE_AGGRESSIVE, power=0.5, limit=0.3),
        Rule(PASSIVE_AGGRESSIVE, power=0, softness=2),
        Rule(AROW, softness=0.7),
        Rule(MIRA, limit=0.3),
    ],
)
def test_corrections(learners, rule):
    results = []
    for learner in learners:
        state = RuleState(np.zeros(learner.count), np.zeros(len(learner.x)), np.full(len(learner.x), 0.8, np.float32))
        first = learner.correct(ORDER, rule, 0, state)
        second = learner.correct(ORDER[:0:-1], rule, len(ORDER), state)
        assert first.wrong_tokens.any()
        results.append([*first, *second, *state, learner.x])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("labels", [3, 22])
@pytest.mark.parametrize("has_values", [False, True])
def test_the_path_of_one_sentence(labels, has_values):
    random = np.random.default_rng(0)
    names = Lexicon.of([b"name%d" % index for index in range(8)])
    table = Table(labels, 1, 5, starts_of([1, 2, 1]), np.array([2, 0, 1, 1], np.int32))
    weights = random.normal(size=table.size + LANES).astype(np.float32)
    transitions = np.full((1, labels, padded(labels)), NEVER, np.float32)
    transitions[0, :, :labels] = random.normal(size=(labels, labels))
    find_path = sentence_cpu.PathFinder(names, table, weights, transitions)
    find_expected = sentence_reference.PathFinder(names, table, weights, transitions)
    for length in (0, 1, 7, 70, 3):  # the longest outgrows the first buffers
        starts = array("q", starts_of(random.integers(5, size=length)).tolist())
        text = b"".join(b"name%d\0" % index for index in random.integers(10, size=starts[-1]))  # two are unknown
        values = array("f", random.normal(size=starts[-1]).tolist()) if has_values else None
        assert find_path(text, starts, values) == find_expected(text, starts, values)
