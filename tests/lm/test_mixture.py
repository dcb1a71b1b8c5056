import pickle

import numpy as np
import pytest
from support import random_model, zipf_sentences

from manystream import LanguageModel, OptionError, lm
from manystream.lm.mixture import fit_weights

NETWORK = LanguageModel(random_model(context="independent"), "cpu")  # knows w2 to w22
NGRAM = lm.estimate_ngram(zipf_sentences(300))  # knows other words too, and lacks some
TEXT = zipf_sentences(40, seed=1)


def probabilities(model, sentences):
    return 10 ** np.array([score for pairs in model.score_words(sentences) for _, score in pairs])


def test_shared_words_get_the_weighted_mean():
    text = [[word for word in sentence if word in NETWORK.words and word in NGRAM.words] for sentence in TEXT]
    expected = 0.2 * probabilities(NETWORK, text) + 0.8 * probabilities(NGRAM, text)
    np.testing.assert_allclose(probabilities(lm.Mixture([NETWORK, NGRAM], [1, 4]), text), expected, rtol=1e-5)


@pytest.mark.parametrize("closed", [False, True])
def test_the_mixture_sums_to_one_over_the_union(closed):
    other = LanguageModel(random_model("sigmoid", words=9, imported=closed), "cpu")
    mixture = lm.Mixture([lm.Mixture([NETWORK, lm.estimate_ngram(["x y w3"])]), NGRAM, other], [2, 1, 1])
    assert set(mixture.words) == {*NETWORK.words, *NGRAM.words, "x", "y"}
    for history in (["w3", "w2"], ["x", "unheard"]):
        followed = mixture.score_words([[*history, word] for word in mixture.words])
        assert sum(10 ** pairs[2][1] for pairs in followed) == pytest.approx(1, abs=1e-5)


def test_a_few_rare_missing_words_take_little_from_a_frequent_unk():
    text = ["a <unk> b"] * 500
    small, large = lm.estimate_ngram(text, order=1), lm.estimate_ngram([*text, "c d e f g"], order=1)
    assert lm.Mixture([small, large], [1, 0]).perplexity(text) == pytest.approx(small.perplexity(text), rel=0.01)


def test_running_text_agrees_with_sentences():
    mixture, text = (
        pickle.loads(pickle.dumps(lm.Mixture([NETWORK, NGRAM]))),
        [*zipf_sentences(900, seed=2), ["unheard"]],
    )
    actual = mixture.evaluate(text)
    assert actual.log10_probability == pytest.approx(mixture.score(text).sum(), rel=1e-6)
    assert actual.oov == sum(word not in mixture.words for sentence in text for word in sentence)


def test_em_finds_the_weights_that_made_the_data():
    random = np.random.default_rng(0)
    models, weights = random.dirichlet(np.full(30, 0.2), 3) + 1e-9, np.array([0.6, 0.1, 0.3])
    tokens = random.choice(30, 50_000, p=weights @ models / (weights @ models).sum())
    np.testing.assert_allclose(fit_weights(-np.log(models[:, tokens])), weights, atol=0.01)


def test_fitting_beats_a_grid():
    models = [lm.estimate_ngram(zipf_sentences(60, seed=seed), order=2) for seed in (3, 4)]
    grid = min(lm.Mixture(models, [share, 1 - share]).perplexity(TEXT) for share in np.linspace(0, 1, 21))
    assert lm.Mixture(models).fit(TEXT).perplexity(TEXT) <= grid + 1e-4


def test_what_cannot_be_mixed():
    with pytest.raises(OptionError, match="one unit, one tokenizer and one direction"):
        lm.Mixture([NGRAM, LanguageModel(random_model(reverse=True))])
    for weights in ([1], [0, 0], [2, -1], [1, np.nan]):
        with pytest.raises(OptionError, match="give 2 mixture weights"):
            lm.Mixture([NETWORK, NGRAM], weights)
