"""Shared prefixes, right-to-left models, direct features, dynamic evaluation, vectors and sentence completion."""

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from support import GRAMMAR_PERPLEXITY, SMALL, grammar_sentences, random_model

from manystream import InputError, LanguageModel, OptionError, lm
from manystream.kernels.prefixes import cpu, reference
from manystream.lm.base import predictor_of
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring import states
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus

SHAPES = [
    {"cell": "lstm", "layers": 2, "direct": 0.0003},
    {"cell": "gru", "output": "full", "context": "independent", "reverse": True},
    {"cell": "sigmoid", "imported": True, "direct": 0.0001, "direct_order": 4},
]
MODELS = [LanguageModel(random_model(**shape), "cpu") for shape in SHAPES]
LISTS = st.lists(st.lists(st.sampled_from([2, 3, 22, -3]), max_size=9), min_size=1, max_size=40)


def flat(sentences):
    ids = np.array([word for sentence in sentences for word in [*sentence, 0]], np.int32)
    return ids, np.flatnonzero(ids == 0) + 1


@given(LISTS, st.randoms())
def test_the_prefix_tree_matches_the_reference(sentences, random):
    follows = np.array([random.randint(-1, index - 1) for index in range(len(sentences))])
    for actual, expected in zip(*(module.tree(*flat(sentences), follows) for module in (cpu, reference)), strict=True):
        np.testing.assert_array_equal(actual, expected)


@given(LISTS, st.sampled_from(MODELS))
def test_sharing_prefixes_changes_no_score(sentences, model):
    predictor = predictor_of(model)
    np.testing.assert_allclose(
        predictor.sentences(*flat(sentences), True), predictor.sentences(*flat(sentences)), atol=1e-5
    )


def test_sharing_in_large_batches_and_a_growing_pool(monkeypatch):
    monkeypatch.setattr(states, "POOL_SLOTS", 16)
    predictor, random = predictor_of(LanguageModel(random_model(**SHAPES[0]))), np.random.default_rng(0)
    for count in (5, 1500):
        text = flat([random.integers(1, 23, random.integers(12)) for _ in range(count)])
        np.testing.assert_allclose(predictor.sentences(*text, True), predictor.sentences(*text), atol=1e-5)


def test_sharing_on_the_gpu(monkeypatch):
    monkeypatch.setitem(states._BATCHES, "gpu", (2,))
    stored, text = random_model(**SHAPES[0]), flat([[5, 7], [5, 9], []])
    weights = DeviceWeights(make_device("gpu"), stored.config, stored.vocabulary, stored.weights)
    actual = states.NetworkStates(weights, Scorer(weights).output, 0).sentences(*text)
    np.testing.assert_allclose(actual, predictor_of(MODELS[0]).sentences(*text), atol=2e-5)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[2]], ids=["ours", "rnnlm's"])
def test_direct_features_are_normalised_and_the_same_step_by_step(model):
    words, state = ["w5", "w22", "unheard", "w2", "w9", "w9", "w14"], model.start()
    ((*pairs, _),) = model.score_words([words])
    for word, score in pairs:
        assert (10 ** model.next_scores(state)).sum() == pytest.approx(1, abs=1e-5)
        assert model.word_scores(state, word)[0] == pytest.approx(score, abs=1e-5)
        if word in model.words:
            assert model.next_scores(state)[0, model.words.index(word)] == pytest.approx(score, abs=1e-5)
        state = model.advance(state, word)
    assert model.evaluate([words[:2]]).log10_probability == pytest.approx(model.score([words[:2]])[0], abs=1e-5)


def test_direct_features_learn_what_a_tiny_network_cannot():
    random = np.random.default_rng(0)
    phrases = [[f"w{word}" for word in random.integers(300, size=6)] for _ in range(100)]
    text = [phrases[index] for index in random.integers(100, size=4000)]
    plain, direct = (lm.train(text, cell="elman", hidden=2, classes=16, epochs=3, direct=size) for size in (0, 0.5))
    assert direct.valid_perplexity < plain.valid_perplexity / 5
    with pytest.raises(OptionError, match="--direct needs --output class"):
        lm.train(text, direct=1, output="full")


def test_a_right_to_left_model_is_the_mirror_of_a_forward_one():
    forward, backward = (LanguageModel(random_model(reverse=reverse)) for reverse in (False, True))
    text = [["w3", "w9", "w4"], ["w7"], ["w2", "w22"]]
    mirrored = [sentence[::-1] for sentence in text]
    for ours, theirs in zip(backward.score_words(text), forward.score_words(mirrored), strict=True):
        assert ours == [*theirs[-2::-1], theirs[-1]]
    text[0][0] = mirrored[0][-1] = "unheard"
    ours, theirs = backward.evaluate(text), forward.evaluate(mirrored[::-1])
    assert (ours.perplexity, ours.perplexity_without_oov) == (theirs.perplexity, theirs.perplexity_without_oov)


def test_a_right_to_left_model_trains_and_samples(text_file, tmp_path):
    lm.train(text_file, tmp_path / "model", hidden=32, reverse=True)
    model = LanguageModel.load(tmp_path / "model")
    assert model.perplexity(grammar_sentences(200, seed=9)) < 1.04 * GRAMMAR_PERPLEXITY
    assert model.sample(prefix="town sleep", temperature=0)[0] in (
        "the cats near town sleep",
        "the dogs near town sleep",
    )


@pytest.mark.parametrize("options", [{"classes": 4, "direct": 0.01}, {"output": "sampled", "reverse": True}], ids=str)
def test_dynamic_evaluation_learns_from_the_past_alone(text_file, options):
    model, new = lm.train(text_file, **SMALL | options).model, ["school near the dog"] * 400
    static = model.perplexity(new)
    assert model.evaluate(new, dynamic=3).perplexity < static / 2
    assert model.evaluate(new, dynamic=1e-9).perplexity == pytest.approx(static, rel=1e-4)
    assert model.perplexity(new) == static
    # If a word's loss could see that word, the chances of all the possible last words would not sum to 1.
    predictor, step = predictor_of(model), -1 if "reverse" in options else 1
    last = []
    for word in range(1, len(model.words)):
        ids = np.append([*[3, 4, 5] * 13, word][::step], 0)
        last.append(predictor.running_losses(Corpus([ids], ""), 30)[-2 if step == 1 else 0])
    end = predictor.running_losses(Corpus([np.array([3, 4, 5] * 13)[::step], np.array([0])], ""), 30)[-1]
    assert np.exp(-np.array([*last, end])).sum() == pytest.approx(1, abs=1e-4)


def test_vectors_in_word2vec_format(tmp_path):
    stored = random_model()
    LanguageModel(stored).save_vectors(tmp_path / "vectors")
    header, *rows = (line.split(" ") for line in (tmp_path / "vectors").read_text().splitlines())
    assert (header, tuple(row[0] for row in rows)) == (["23", "10"], stored.vocabulary.words)
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), stored.weights["embedding"], atol=1e-6)


@pytest.mark.parametrize(
    ("questions", "answers"),
    [
        (
            "1a) The cats near town [sleeps].\n1b) The cats near town [sleep].\n\n"
            "2a) The [dog], near home, runs.\n2b) The [unicorn], near home, runs.\n",
            "1b) The cats near town [sleep].\n2b) The [unicorn], near home, runs.\n",
        ),
        (
            'id,question,a),b)\n1,The cats near town _____.,sleeps,sleep\n2,"The ___, near home, runs.",dog,unicorn\n',
            "id,answer\n1,b\n2,B\n",
        ),
    ],
)
def test_sentence_completion(tmp_path, questions, answers):
    model = lm.estimate_ngram(grammar_sentences(500), order=5)
    (tmp_path / "questions").write_text(questions)
    (tmp_path / "answers").write_text(answers)
    actual = lm.complete(model, tmp_path / "questions", tmp_path / "answers")
    assert (actual.choices, actual.accuracy) == ({"1": "b", "2": "a"}, 0.5)
    assert actual.scores["1"]["b"] == pytest.approx(model.score(["the cats near town sleep"])[0])
    (tmp_path / "answers").write_text("1,b\n7,a\n")
    with pytest.raises(InputError, match="answers, line 2"):
        lm.complete(model, tmp_path / "questions", tmp_path / "answers")
