"""Vectors for frequent n-grams: their choice, their part in the scores, and their training."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from support import random_model, with_ngram_vectors, zipf_sentences

from manystream import OptionError, lm
from manystream.kernels import ngram_keys
from manystream.kernels.ngram_keys import cpu, reference
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import DeviceWeights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Streams
from manystream.lm.training import frequent_ngrams as choosing
from manystream.lm.training.run import Run

TEXT = zipf_sentences(60, words=20)


def histories_of(ids):
    return np.array([[ids[end - back] if end >= back else 0 for back in range(4)] for end in range(len(ids))])


@given(st.lists(st.sampled_from([0, 1, 2, 3, 4_999_999]), min_size=1, max_size=80), st.integers(1, 4))
def test_the_kernel_finds_the_references_keys_and_rows(ids, listed_one_in):
    histories = histories_of(ids)
    keys = reference.keys_of(histories)
    index = ngram_keys.index_of(np.unique(keys)[::listed_one_in])
    np.testing.assert_array_equal(cpu.keys_of(histories), keys)
    np.testing.assert_array_equal(cpu.rows_of(histories, index), reference.rows_of(histories, index))


@pytest.mark.parametrize("most", [5, 40, 10**6])
def test_the_most_frequent_ngrams_are_chosen(most, monkeypatch):
    monkeypatch.setattr(choosing, "_RUN_TOKENS", 64)
    ids = [*np.random.default_rng(0).zipf(1.7, 400) % 9, 0]
    counts = Counter()
    key_of = {}
    for history in histories_of(ids):
        in_sentence = [*history[: [*history, 0].index(0)], 0, 0, 0, 0]
        for position, order in enumerate(ngram_keys.ORDERS):
            ngram = position, *in_sentence[:order]
            counts[ngram] += 1
            key_of[ngram] = reference.keys_of(history[None])[0, position]
    count_of_key = {key_of[ngram]: count for ngram, count in counts.items()}
    assert len(count_of_key) == len(counts)
    chosen = choosing.frequent_ngrams(Corpus([np.array(ids)], "text"), most, threads=2)
    expected_counts = sorted((count for count in counts.values() if count > 1), reverse=True)[:most]
    assert sorted(map(count_of_key.get, chosen), reverse=True) == expected_counts


def test_a_long_text_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(choosing, "_RUN_TOKENS", 16)
    monkeypatch.setattr(choosing, "_MOST_COUNTED_TOKENS", 64)
    ids = np.repeat([1, 2], 1001)
    chosen = choosing.frequent_ngrams(Corpus([ids], "text"), 8, threads=1)
    np.testing.assert_array_equal(chosen, np.unique(reference.keys_of(np.array([[1] * 4, [2] * 4]))))


def test_the_vectors_are_added_to_the_hidden_units():
    """With a full softmax, adding v to the hidden units adds W · v to the logits."""
    plain = random_model(hidden=70, output="full", context="independent")
    stored = with_ngram_vectors(plain, TEXT)
    ids = [int(word[1:]) for word in TEXT[1]]
    rows = reference.rows_of(histories_of([0, *ids]), stored.vocabulary.ngram_index)
    assert (rows >= 0).all()
    vectors = stored.weights["ngrams.vectors"][rows].reshape(len(rows), 64)
    model = lm.LanguageModel(plain, "cpu")
    state = model.start()
    expected = []
    for word, vector in zip([*ids, 0], vectors, strict=True):
        unnormalised = 10 ** model.next_scores(state)[0] * np.exp(plain.weights["output.weights"][:, :64] @ vector)
        expected.append(np.log10(unnormalised[word] / unnormalised.sum()))
        state = model.advance(state, [word])
    (scored,) = lm.LanguageModel(stored, "cpu").score_words([[plain.vocabulary.words[word] for word in ids]])
    np.testing.assert_allclose([score for _, score in scored], expected, atol=1e-4)


@pytest.mark.parametrize("output", ["class", "full"])
def test_a_step_moves_a_vector_against_the_slope_of_the_loss(output):
    stored = with_ngram_vectors(random_model(hidden=64, output=output, context="independent"), [["w3", "w4", "w5"]])
    ids = np.array([3, 4, 5, 0], np.int32)
    corpus = Corpus([ids, ids], "text")  # a word that is seen once might be read as <unk>

    def on_device(vectors):
        arrays = stored.weights | {"ngrams.vectors": vectors}
        return DeviceWeights(make_device("cpu"), stored.config, stored.vocabulary, arrays)

    before = stored.weights["ngrams.vectors"]
    weights = on_device(before)
    learner = Learner(weights, Recipe(1, 4, 1, 1, 1e9, 0, 0, 0, 0), corpus)
    learner.learn(Streams(corpus, 1, 4).windows(0, 1, stored.config.history), 0, 0, np.ones(1))
    roots = np.sqrt(learner.state()["squares.ngrams.vectors"][: len(before), None])
    gradient = (before - weights.export()["ngrams.vectors"]) * roots / 0.4
    nudge = np.random.default_rng(0).normal(0, 0.01, before.shape).astype(np.float32)
    above, below = (Scorer(on_device(before + sign * nudge)).sentences(ids, np.array([4])).sum() for sign in (1, -1))
    assert (gradient * nudge).sum() == pytest.approx((above - below) / 2, rel=0.02)


def recited(count):
    """Sentences that are random, and recur: only a model that remembers them can predict them."""
    random = np.random.default_rng(0)
    sentences = [" ".join(f"w{word}" for word in row) for row in random.integers(300, size=(150, 8))]
    return list(np.random.default_rng(count).choice(sentences, count))


def test_they_are_the_default_and_remember_what_a_small_network_cannot(tmp_path):
    options = {"valid": recited(100), "hidden": 64, "epochs": 2, "device": "cpu"}
    with_vectors = lm.train(recited(1500), tmp_path / "model", **options)
    without = lm.train(recited(1500), ngram_vectors=0, **options)
    assert "n-gram vectors" in repr(with_vectors.model)
    assert "n-gram vectors" not in repr(without.model)
    assert with_vectors.valid_perplexity < 0.5 * without.valid_perplexity
    grown = lm.train(["w1 unheard w2"] * 9, valid=recited(100), init=tmp_path / "model", device="cpu")
    assert grown.valid_perplexity < 1.5 * with_vectors.valid_perplexity
    with pytest.raises(OptionError, match="needs --hidden 64"):
        lm.train(recited(9), hidden=32, ngram_vectors=10)


@pytest.mark.parametrize("epochs", [1, 2, 2.3])
def test_the_last_pass_after_forgetting_is_a_whole_one(epochs, monkeypatch):
    tokens_read = [0]
    learn = Learner.learn

    def counting(self, windows, first_step, epoch, factors):
        tokens_read[-1] += windows.live[: len(factors)].sum()
        return learn(self, windows, first_step, epoch, factors)

    monkeypatch.setattr("manystream.lm.training.run._BLOCK_TOKENS", {"cpu": 200})
    monkeypatch.setattr(Learner, "learn", counting)
    monkeypatch.setattr(Learner, "forget", lambda self: tokens_read.append(0))
    result = lm.train(recited(1000), valid=recited(20), hidden=64, epochs=epochs, device="cpu")
    assert len(tokens_read) == np.ceil(epochs)
    assert tokens_read[-1] == pytest.approx(9000, rel=0.03)
    assert result.epochs == pytest.approx(epochs, abs=0.03)
    if epochs > 1:
        assert all(later["epoch"] - entry["epoch"] > 0.95 for entry, later in pairwise(result.history))


def test_neither_threads_nor_a_stop_at_any_block_change_the_model(tmp_path, monkeypatch):
    def trained(name, **options):
        lm.train(recited(300), tmp_path / name, valid=recited(20), hidden=64, epochs=2.4, device="cpu", **options)
        return (tmp_path / name).read_bytes()

    def save_and_stop(self, path):
        save(self, path)
        raise KeyboardInterrupt

    monkeypatch.setattr("manystream.lm.training.run._BLOCK_TOKENS", {"cpu": 1000})
    expected = trained("unbroken", threads=1)
    save = Run._save
    monkeypatch.setattr(Run, "_save", save_and_stop)
    stops = 0
    while not (tmp_path / "broken").exists():
        try:
            assert trained("broken", threads=2, checkpoint_every=0) == expected
        except KeyboardInterrupt:
            stops += 1
    assert stops > 5


@pytest.mark.parametrize("change", [np.flip, np.negative, lambda keys: keys[1:], lambda keys: keys.astype(np.float32)])
def test_keys_that_a_kernel_could_not_search_are_refused(change):
    file = with_ngram_vectors(random_model(hidden=64), TEXT).as_file()
    file.arrays["vocabulary.ngrams"] = change(file.arrays["vocabulary.ngrams"])
    with pytest.raises(ValueError, match=r"inconsistent|differ in number"):
        StoredModel.from_file(file)
