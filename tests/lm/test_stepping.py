"""The pool of histories, and the files of n-gram models and mixtures."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, grammar_sentences, random_model, with_ngram_vectors, zipf_sentences

from manystream import InputError, OptionError, lm
from manystream.kernels.distribution import Logits, Runs, cpu, reference
from manystream.kernels.native import isa
from manystream.lm import histories
from manystream.lm.base import predictor_of
from manystream.lm.rnn import input_gates
from manystream.lm.scoring import scorer, states
from manystream.runtime.modelfile import verify

STORED = Path(__file__).with_name("stored")
TEXT = zipf_sentences(300)


def network(**shape):
    return lm.LanguageModel(random_model(**shape), "cpu")


KINDS = {
    "classes": lambda: network(layers=2),
    "full softmax": lambda: network(cell="gru", output="full"),
    "direct": lambda: network(cell="sigmoid", direct=0.001),
    "n-gram vectors": lambda: lm.LanguageModel(with_ngram_vectors(random_model(hidden=70), TEXT[:40]), "cpu"),
    "1-gram": lambda: lm.estimate_ngram(TEXT, order=1),
    "4-gram": lambda: lm.estimate_ngram(TEXT, order=4, cutoffs=[0, 0, 1]),
    "characters": lambda: lm.estimate_ngram(TEXT, unit="char"),
    "pieces": lambda: lm.estimate_ngram(TEXT, unit="subword", max_vocab=300),
    "mixture": lambda: lm.Mixture([network(), lm.estimate_ngram(TEXT), network(imported=True, words=9)]),
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return KINDS[request.param]()


def test_stepping_through_a_sentence_gives_its_score(model):
    sentences = [["w2", "w7", "w30", "w2"], ["w2", "w7", "unheard", "w3"], ["w1", "w1", "w22", "w5"]]
    state, totals = model.start(3), np.zeros(3)
    for words in zip(*sentences, strict=True):
        totals += model.word_scores(state, words)
        state = pickle.loads(pickle.dumps(model.advance(state, words)))
    np.testing.assert_allclose(totals + model.word_scores(state, "</s>"), model.score(sentences), atol=1e-4)


def test_all_next_scores_are_those_of_single_words_and_sum_to_one(model):
    state, count = model.advance(model.start(2), ["w2", "w3"]), len(model.words)
    singly = model.word_scores(state[np.arange(2).repeat(count)], np.tile(np.arange(count), 2))
    np.testing.assert_allclose(model.next_scores(state).ravel(), singly, atol=1e-4)
    np.testing.assert_allclose((10 ** model.next_scores(state)).sum(axis=1), 1, atol=1e-3)
    assert len(model.sample(3, seed=0)) == 3
    with pytest.raises(OptionError, match="no state of this model"):
        model.advance(network(seed=5).start(), "w2")


@pytest.mark.parametrize("context", ["carry", "independent"])
@pytest.mark.parametrize("cell", ["lstm", "gru", "sigmoid"])
def test_a_few_histories_step_as_they_do_in_the_pool(cell, context):
    stored = with_ngram_vectors(random_model(cell, layers=2, hidden=64, context=context), TEXT)
    model, random = lm.LanguageModel(stored, "cpu"), np.random.default_rng(0)
    state = model.start()
    for count in [1, 3, 7, 128, 5, 129, 2, 2]:
        state, ids = state[random.integers(len(state), size=count)], random.integers(5, size=count)
        np.testing.assert_allclose(model.word_scores(state, ids), lm.Model.word_scores(model, state, ids), atol=1e-5)
        np.testing.assert_allclose(model.next_scores(state), lm.Model.next_scores(model, state), atol=1e-5)
        expected, state = lm.Model.advance(model, state, ids), model.advance(state, ids)
        for actual_array, expected_array in zip(state._arrays, expected._arrays, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-6, strict=True)


@pytest.mark.parametrize("has_classes", [False, True])
def test_the_distribution_kernel_equals_its_reference(has_classes):
    random = np.random.default_rng(0)
    bounds = np.array([0, 1, 1, 18, 50, 1131] if has_classes else [0, 1131], np.int32)
    words, classes = (
        Logits(*(random.normal(0, 30, shape).astype(np.float32) for shape in [(3, width), width]), width)
        for width in (1136, 16)
    )
    results = np.full((2, 3, 1131), np.nan)
    for module, out in zip((cpu, reference), results, strict=True):
        module.losses(words, classes if has_classes else None, Runs(bounds, len(bounds) - 1), -0.5, out)
    np.testing.assert_allclose(*results, atol=1e-4, equal_nan=False)


def test_a_full_table_of_input_products_starts_afresh(monkeypatch):
    stored = random_model(words=300)
    text = [[f"w{word}" for word in row] for row in np.random.default_rng(0).integers(2, 300, (3, 150))]
    monkeypatch.setattr(input_gates.InputGates, "suiting", lambda weights: None)
    expected = lm.LanguageModel(stored, "cpu").score(text)
    monkeypatch.undo()
    for module in (input_gates, scorer):
        monkeypatch.setattr(module, "CAPACITY", 40)
    model = lm.LanguageModel(stored, "cpu")
    np.testing.assert_allclose(model.score(text), expected, rtol=1e-6)
    codes = np.concatenate([[*model._vocabulary.codes(sentence), 0] for sentence in text]).astype(np.int32)
    shared = predictor_of(model).sentences(codes, np.array([151, 302, 453]), share=True)
    np.testing.assert_allclose(shared.reshape(3, -1).sum(axis=1) / -np.log(10), expected, rtol=1e-5)


def test_16_bits_are_the_default_only_inside_a_search(tmp_path):
    network(hidden=48).save(path := tmp_path / "model")

    def losses(precision, for_search):
        pool = predictor_of(lm.load(path, device="cpu", precision=precision)).histories(for_search)
        return pool.all_losses(pool.extend(np.zeros(3, int), np.array([2, 3, 4], np.int32)))

    exact, rounded = losses("fp32", True), losses("int16", False)
    assert 0 < np.abs(exact - rounded).max() < 2e-3
    np.testing.assert_array_equal(losses(None, False), exact)
    np.testing.assert_array_equal(losses(None, True), rounded if isa.AVX2 else exact)
    with pytest.raises(OptionError, match="--precision"):
        lm.load(path, precision="int4")


def test_a_long_search_stays_in_a_small_pool_and_scores_right(monkeypatch):
    for module in (histories, states):
        monkeypatch.setattr(module, "POOL_SLOTS", 64)
    predictor, random = predictor_of(KINDS["mixture"]()), np.random.default_rng(0)
    pool, slots, texts, totals = predictor.histories(), np.zeros(8, int), np.zeros((8, 0), np.int32), np.zeros(8)
    for _ in range(100):
        parents, codes = random.integers(8, size=8), random.integers(2, 5, 8).astype(np.int32)
        totals = totals[parents] + pool.losses(slots[parents], codes)
        slots, texts = pool.extend(slots[parents], codes), np.column_stack([texts[parents], codes])
        assert len(set(slots)) == len(np.unique(texts, axis=0))  # equal histories share a slot
        if pool.is_crowded:
            pool.keep(slots)
    assert pool.capacity == 64
    expected = [predictor.sentences(np.append(text, 0).astype(np.int32), np.array([101]))[:-1].sum() for text in texts]
    np.testing.assert_allclose(totals, expected, rtol=1e-5)
    assert len(set(pool.extend(slots[0].repeat(150), np.arange(150) % 20).tolist())) == 20


@pytest.mark.parametrize("name", ["model", "model.gz"])
def test_every_kind_comes_back_from_its_file(model, name, tmp_path):
    model.save(tmp_path / name, **({"binary": True} if isinstance(model, lm.NgramModel) else {}))
    loaded = lm.load(tmp_path / name)
    assert type(loaded) is type(model)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(loaded)).score(TEXT[:20]), model.score(TEXT[:20]), atol=1e-6)


def test_a_mixture_checks_its_network(tmp_path):
    KINDS["mixture"]().save(path := tmp_path / "model")
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + json.loads(content[8:start])["0/embedding"]["data_offsets"][0]] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        lm.load(path)


def test_training_with_an_ngram_saves_their_best_mixture(tmp_path):
    valid = grammar_sentences(50, 1)
    result = lm.train(grammar_sentences(200), path := tmp_path / "model", valid=valid, with_ngram=True, **SMALL)
    mixture = lm.load(path)
    assert mixture.perplexity(valid) == pytest.approx(result.valid_perplexity, rel=1e-3)
    assert mixture.perplexity(valid) <= min(part.perplexity(valid) for part in mixture.models) * 1.001
    with pytest.raises(OptionError, match="right-to-left"):
        lm.train(valid, with_ngram=True, reverse=True, **SMALL)


@pytest.mark.parametrize("name", ["ngram-1.model", "mixture-1.model"])
def test_stored_files_still_open(name):
    expected = json.loads((STORED / "step-scores.json").read_text())
    verify(STORED / name)
    np.testing.assert_allclose(lm.load(STORED / name).score(expected["sentences"]), expected[name], atol=1e-4)
