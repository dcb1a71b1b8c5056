"""Scoring, stepping and sampling, against a plain PyTorch model and against each other."""

import json
import math
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from support import random_model, torch_losses, torch_weights

from manystream import InputError, LanguageModel, OptionError, lm
from manystream.lm import State
from manystream.lm.histories import Histories
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring import scorer
from manystream.lm.scoring.states import NetworkStates
from manystream.runtime.modelfile import ModelFile

SHAPES = [
    {"cell": "sigmoid", "output": "class", "context": "independent"},
    {"cell": "tanh", "output": "full", "layers": 2},
    {"cell": "gru", "output": "sampled", "tied": True},
    {"cell": "lstm", "output": "class", "tied": True, "layers": 2},
]
WORDS = [f"w{i}" for i in range(2, 23)]
STORED = Path(__file__).parent / "stored"
MODEL = LanguageModel(random_model(), "cpu", threads=2)


def random_sentences(count, seed=0):
    random = np.random.default_rng(seed)
    return [random.choice(WORDS, random.integers(1, 25)).tolist() for _ in range(count)]


def plain_scores(stored, sentences):
    ids = [stored.vocabulary.words.index(word) for sentence in sentences for word in [*sentence, "</s>"]]
    return torch_losses(stored, torch_weights(stored), ids).detach().numpy() / -math.log(10)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape["cell"])
class TestEveryShape:
    def test_scores_match_pytorch(self, shape):
        stored, sentences = random_model(**shape), [*random_sentences(12), []]
        model, expected = LanguageModel(stored), [plain_scores(stored, [sentence]) for sentence in sentences]
        np.testing.assert_allclose(model.score(sentences), [scores.sum() for scores in expected], atol=2e-5)
        for sentence, pairs, scores in zip(sentences, model.score_words(sentences), expected, strict=True):
            assert [word for word, _ in pairs] == [*sentence, "</s>"]
            np.testing.assert_allclose([score for _, score in pairs], scores, atol=1e-5)

    def test_perplexity_in_many_streams_is_that_of_one(self, shape):
        stored, sentences = random_model(**shape), random_sentences(340)
        expected, actual = plain_scores(stored, sentences), LanguageModel(stored).evaluate(sentences)
        assert actual.tokens == len(expected) > 2 * scorer._SHORTEST_STREAM
        assert actual.perplexity == pytest.approx(10 ** -expected.mean(), rel=2e-6)

    def test_next_word_probabilities_sum_to_one(self, shape):
        model = LanguageModel(random_model(**shape))
        state = model.advance(model.start(3), ["w4", "w9", "unheard"])
        scores = model.next_scores(state)
        np.testing.assert_allclose((10**scores).sum(axis=1), 1, atol=1e-6)
        one_by_one = np.stack([model.word_scores(state, word) for word in model.words], axis=1)
        np.testing.assert_allclose(one_by_one, scores, atol=1e-5)

    def test_stepping_matches_pytorch_across_sentences(self, shape):
        stored, sentences = random_model(**shape), random_sentences(2)
        model, scores = LanguageModel(stored), []
        state = model.start()
        for word in [*sentences[0], "</s>", *sentences[1], "</s>"]:
            scores.append(model.word_scores(state, word)[0])
            state = model.advance(state, word)
        np.testing.assert_allclose(scores, plain_scores(stored, sentences), atol=1e-5)

    def test_gpu_scoring_and_stepping(self, shape):
        stored = random_model(**shape)
        weights = DeviceWeights(make_device("gpu"), stored.config, stored.vocabulary, stored.weights)
        scoring, expected = scorer.Scorer(weights), plain_scores(stored, [["w5", "w20"]]) * math.log(10)
        np.testing.assert_allclose(-scoring.sentences(np.array([5, 20, 0]), np.array([3])), expected, atol=2e-5)
        pool = Histories(NetworkStates(weights, scoring.output, 0))
        histories = pool.restore(pool.export(pool.extend(np.zeros(3, int), np.array([7, 5, 7]))))
        losses = pool.all_losses(histories)
        assert -losses[1, 20] == pytest.approx(expected[1], abs=2e-5)
        rows, ids = np.array([0, 1, 1, 1]), np.array([3, 21, 20, 19])
        np.testing.assert_allclose(pool.losses(histories[rows], ids), losses[rows, ids], atol=2e-5)


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=40), min_size=1, max_size=60))
def test_a_sentence_scores_the_same_alone_and_in_any_batch(sentences):
    assert MODEL.score(sentences).tolist() == [MODEL.score([sentence])[0] for sentence in sentences]


def test_order_is_kept_across_blocks_and_long_lines():
    sentences = [*random_sentences(300), WORDS * 4000, []]
    scores = MODEL.score(sentences)
    assert MODEL.score(sentences[::-1] * 3).tolist() == scores[::-1].tolist() * 3


def test_marks_and_unknown_words():
    lines = ["w3 <unk>", "<s> w3 <UNK> </s>", "</s> w3 unheard </s> </s>", "", "<s> </s>", "  "]
    scores = MODEL.score(lines)
    assert len(set(scores[:2])) == len(set(scores[3:])) == 1
    assert scores[2] == pytest.approx(scores[0] - 4)
    assert MODEL.score([]).shape == (0,)
    (pairs,), result = MODEL.score_words(["w3 unheard <unk>"]), MODEL.evaluate(["w3 unheard <unk>"])
    assert (result.tokens, result.oov) == (4, 1)
    known = [score for word, score in pairs if word != "unheard"]
    assert result.perplexity_without_oov == pytest.approx(10 ** -np.mean(known))
    assert result.perplexity == result.perplexity_per_word == pytest.approx(10 ** -np.mean([s for _, s in pairs]))
    assert (result.oov_rate, result.perplexity_as_unk) == (0.25, pytest.approx(MODEL.perplexity(["w3 <unk> <unk>"])))
    assert MODEL.word_scores(MODEL.start(2), ["unheard", "<unk>"]) @ [1, -1] == pytest.approx(-4)


def test_states_can_be_picked_and_joined_and_never_change():
    start = MODEL.start(200)
    before = MODEL.next_scores(start[0])
    state = MODEL.advance(start, np.arange(200) % 23)
    joined = State.concatenate([state[[199, 3]], start[5], state[26:27]])
    expected = [MODEL.next_scores(state)[199], MODEL.next_scores(state)[3], before[0], MODEL.next_scores(state)[3]]
    np.testing.assert_array_equal(MODEL.next_scores(joined), expected)
    with pytest.raises(InputError, match="words is 2, and of histories 4"):
        MODEL.advance(joined, ["w2", "w3"])
    with pytest.raises(OptionError, match="from 0 to 22"):
        MODEL.advance(start[0], [23])


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_samples_follow_the_distribution(temperature):
    drawn = Counter(MODEL.sample(6000, prefix="w4", temperature=temperature, seed=1, max_length=1))
    expected = 10 ** (MODEL.next_scores(MODEL.advance(MODEL.start(), "w4"))[0] / temperature)
    actual = [drawn["w4" if word == "</s>" else f"w4 {word}"] / 6000 for word in MODEL.words]
    np.testing.assert_allclose(actual, expected / expected.sum(), atol=0.02)


def test_sampling_options():
    assert MODEL.sample(5, seed=3) == MODEL.sample(5, seed=3) != MODEL.sample(5, seed=4)
    assert len(set(MODEL.sample(3, temperature=0))) == 1
    assert "<unk>" in " ".join(MODEL.sample(50, seed=0))
    assert "<unk>" not in " ".join(MODEL.sample(50, seed=0, allow_unknown=False))
    with pytest.raises(OptionError, match="--temperature"):
        MODEL.sample(temperature=-1)


def test_a_model_survives_saving_pickling_and_threads(tmp_path):
    sentences = random_sentences(50)
    MODEL.save(tmp_path / "model")
    models = [LanguageModel.load(tmp_path / "model", device="cpu", threads=1), pickle.loads(pickle.dumps(MODEL))]
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda model: model.score(sentences), models * 4):
            np.testing.assert_array_equal(scores, MODEL.score(sentences))


@pytest.mark.parametrize("name", json.loads((STORED / "scores.json").read_text()))
def test_stored_files_still_give_their_scores(name):
    recorded = json.loads((STORED / "scores.json").read_text())[name]
    np.testing.assert_allclose(lm.load(STORED / name).score(list(recorded)), list(recorded.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.arrays.pop("embedding"), "no entry 'embedding'"),
        (lambda file: file.arrays.update(embedding=file.arrays["embedding"][1:]), "shape"),
        (lambda file: file.arrays["output.bias"].fill(np.nan), "finite"),
        (lambda file: file.arrays["vocabulary.classes"].put(2, 10**6), "inconsistent"),
        (lambda file: file.header["config"].update(cell="transformer"), "transformer"),
        (lambda file: file.header["config"].update(cell=None), "not a manystream model"),
        (lambda file: setattr(file, "version", 99), "upgrade manystream"),
        (lambda file: setattr(file, "kind", "crf"), "holds a 'crf' model"),
    ],
)
def test_damaged_models_are_refused(tmp_path, damage, message):
    file = random_model().as_file()
    damage(file)
    ModelFile.save(file, tmp_path / "model")
    with pytest.raises(InputError, match=message):
        LanguageModel.load(tmp_path / "model")
