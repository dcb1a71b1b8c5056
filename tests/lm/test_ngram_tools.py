"""Estimating in little memory, binary files, pruning and merging."""

import gzip
import itertools
import json
import os
import pickle
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import grammar_sentences, zipf_sentences

from manystream import InputError, ManystreamError, OptionError, lm
from manystream.lm.base import Model, predictor_of
from manystream.lm.ngram import backoff, frequencies
from manystream.lm.ngram.levels import TrieBuilder, levels_of
from manystream.runtime import modelfile

TEXT = zipf_sentences(300)
STORED = Path(__file__).parent / "stored"


def test_the_result_depends_on_neither_memory_nor_threads(tmp_path, monkeypatch):
    text = zipf_sentences(4000, words=300)
    lm.estimate_ngram(text, tmp_path / "roomy", order=4, cutoffs=[0, 0, 1], binary=True, threads=1)
    monkeypatch.setattr(modelfile, "_LARGE_BYTES", 100)
    lm.estimate_ngram(text, tmp_path / "tight", order=4, cutoffs=[0, 0, 1], binary=True, threads=3, memory="1M")
    assert (tmp_path / "roomy").read_bytes() == (tmp_path / "tight").read_bytes()


def test_a_full_disk_is_noticed_first_and_an_interruption_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("manystream.lm.ngram.kneser_ney.link_extensions", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lm.estimate_ngram(TEXT, tmp_path / "model")
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(ManystreamError, match="TMPDIR"):
        lm.estimate_ngram(TEXT)
    assert os.listdir(tmp_path) == []


def test_a_binary_model_gives_the_same_arpa_file(tmp_path):
    lm.estimate_ngram(TEXT, tmp_path / "first.arpa", order=4)
    lm.estimate_ngram(TEXT, tmp_path / "binary", order=4, binary=True)
    lm.load(tmp_path / "binary").save(tmp_path / "second.arpa")
    assert (tmp_path / "first.arpa").read_bytes() == (tmp_path / "second.arpa").read_bytes()


def test_shuffled_lines_read_in_many_blocks_give_the_same_model(tmp_path, monkeypatch):
    lm.estimate_ngram(TEXT, tmp_path / "sorted.arpa", order=4)
    sections = [section.split("\n") for section in (tmp_path / "sorted.arpa").read_text().split("\n\n")]
    random = np.random.default_rng(0)
    for lines in sections[2:-1]:
        lines[1:] = random.permutation(lines[1:])
    (tmp_path / "shuffled.arpa").write_text("\n\n".join(map("\n".join, sections)))
    monkeypatch.setattr("manystream.runtime.files._BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("manystream.lm.ngram.arpa_reading._BYTES_PARSED_AT_ONCE", 500)
    lm.load(tmp_path / "shuffled.arpa", threads=2).save(tmp_path / "copy.arpa")
    assert (tmp_path / "copy.arpa").read_bytes() == (tmp_path / "sorted.arpa").read_bytes()
    sections[3][-5] += " x y"
    damaged = "\n\n".join(map("\n".join, sections))
    (tmp_path / "shuffled.arpa").write_text(damaged)
    with pytest.raises(InputError, match=f"line {damaged.splitlines().index(sections[3][-5]) + 1}: a line must"):
        lm.load(tmp_path / "shuffled.arpa", threads=2)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_eight_bits_are_close_and_convert_back(tmp_path, order):
    model = lm.estimate_ngram(TEXT, tmp_path / "small", order=order, bits=8)
    small = lm.load(tmp_path / "small")
    assert small.counts == model.counts
    assert small.perplexity(TEXT) == pytest.approx(model.perplexity(TEXT), rel=0.002)
    small.save(tmp_path / "small.arpa")
    small.save(tmp_path / "wide", bits=32)
    lm.Mixture([small]).save(tmp_path / "mixture")
    for copy in (
        *(lm.load(tmp_path / name) for name in ("small.arpa", "wide", "mixture")),
        pickle.loads(pickle.dumps(small)),
    ):
        np.testing.assert_allclose(copy.score(TEXT), small.score(TEXT), atol=1e-4)


def test_the_stored_eight_bit_model_opens():
    text = STORED / "text.txt"
    assert lm.load(STORED / "ngram-2.model").counts == lm.load(STORED / "ngram-1.model").counts
    np.testing.assert_allclose(*(lm.load(STORED / f"ngram-{n}.model").score(text) for n in (1, 2)), atol=0.05)


@pytest.mark.parametrize("bits", [8, 32])
def test_a_cut_file_is_refused_and_an_altered_one_is_read_within_bounds(tmp_path, bits):
    lm.estimate_ngram(TEXT, tmp_path / "model", order=4, bits=bits)
    whole = (tmp_path / "model").read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    entries = json.loads(whole[8:start])
    spans = [entry["data_offsets"] for name, entry in entries.items() if name.startswith(("trie.child", "trie.words"))]
    random = np.random.default_rng(0)
    opened = 0
    for number, (first, stop) in zip(range(40), itertools.cycle(spans)):
        altered = np.frombuffer(whole, np.uint8).copy()
        altered[start + random.integers(first, stop, 5)] ^= random.integers(1, 256, 5, np.uint8)
        path = tmp_path / str(number)
        path.write_bytes(altered)
        with pytest.raises(InputError, match="checksum"):
            modelfile.verify(path)
        try:
            model = lm.load(path)
        except InputError:
            continue
        opened += len(model.score(TEXT)) > 0 and len(model.score(["w1 w2 w3 w1 w1"])) > 0
    assert opened > 10
    for content in (whole[:-1], gzip.compress(whole[:-1])):
        (tmp_path / "cut.gz").write_bytes(content)
        with pytest.raises(InputError):
            lm.load(tmp_path / "cut.gz")


@pytest.fixture(scope="module")
def spelling_models():
    prose = ["The cat sat, in 1999. Mr. Cat can't pay $5 million!", "猫坐了21次。"] * 20
    return [
        lm.estimate_ngram(["the cat sat 5 a\N{NO-BREAK SPACE}b", "a 猫 sat"], normalize=False),
        lm.estimate_ngram(["the cat sat five million dollars", "a 猫 sat"], normalize=False),
        lm.estimate_ngram(prose, unit="word"),
        lm.estimate_ngram(prose, unit="char"),
        lm.estimate_ngram(["the <猫> 五"], unit="char", normalize=False),
    ]


PARTS = [*"   \t\n\0\ufeff\N{NO-BREAK SPACE}\u3000\x1c,a猫5", "the", "The", "cat", "<s>", "</s>", "<unk>", "$5 million"]


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=6).map("".join), min_size=1, max_size=3), st.booleans())
def test_a_short_list_gets_the_scores_of_a_long_one(spelling_models, sentences, normalize):
    for model in spelling_models:
        wanted = Model.score(model, sentences, normalize=normalize)
        np.testing.assert_allclose(model.score(sentences, normalize=normalize), wanted, atol=1e-9)


def assert_sums_to_one(model, sentences):
    """Check the distribution after each beginning of some sentences."""
    for sentence in sentences:
        state = model.start()
        for word in sentence:
            assert (10 ** model.next_scores(state)).sum() == pytest.approx(1, abs=1e-4)
            state = model.advance(state, word)


def ngrams_of(path):
    lines = [line.split("\t") for line in Path(path).read_text().splitlines() if "\t" in line]
    return {tuple(fields[1].split()): float(fields[0]) for fields in lines}


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 5), st.floats(0, 1))
def test_a_pruned_model_sums_to_one_and_keeps_the_parts_of_its_ngrams(tmp_path_factory, seed, order, share):
    model = lm.estimate_ngram(zipf_sentences(60, seed=seed), order=order)
    size = model.counts[0] + int(share * sum(model.counts[1:]))
    path = tmp_path_factory.mktemp("pruned") / "model.arpa"
    model.prune(size=size).save(path)
    ngrams = ngrams_of(path)
    assert size - 0.05 * size - 2 * order <= len(ngrams) <= size
    assert all(ngram[1:] in ngrams and ngram[:-1] in ngrams for ngram in ngrams if len(ngram) > 1)
    assert_sums_to_one(lm.load(path), zipf_sentences(3, seed=seed) + zipf_sentences(2, seed=seed + 1))


def test_history_probabilities_are_the_frequencies_in_sampled_text(monkeypatch):
    monkeypatch.setattr(frequencies, "_TOLERANCE", 1e-6)
    model = lm.estimate_ngram(zipf_sentences(40, words=5), order=4, cutoffs=[0, 0, 1])
    predictor = predictor_of(model)
    builder = TrieBuilder(levels_of(predictor.table, predictor.spans))
    chain = frequencies.Chain(builder.levels, backoff.link_suffixes(builder, 1))
    lines = [["<s>", *line.split()] for line in model.sample(6000, seed=0, max_length=1000)]
    words = [*model.words, "<s>"]
    for order, found in enumerate(chain.with_longer(chain.long_run_states()[1:]), 1):
        counts = Counter(tuple(line[i : i + order]) for line in lines for i in range(len(line) - order + 1))
        wanted = [counts[tuple(words[i] for i in ids)] for ids in builder.ids_of(order, np.arange(len(found)))]
        np.testing.assert_allclose(found, np.array(wanted) / sum(map(len, lines)), atol=0.007)


def test_a_pruned_model_keeps_the_frequencies_of_the_words():
    """Kneser-Ney's own 1-grams count contexts, and so would make "kong" as rare as any other word."""
    model = lm.estimate_ngram([f"w{number % 50} hong kong" for number in range(500)], order=3)
    unigrams = model.prune(size=model.counts[0])
    assert 10 ** unigrams.word_scores(unigrams.start(), "kong")[0] == pytest.approx(1 / 4, abs=0.05)


def test_a_higher_threshold_leaves_fewer_ngrams_and_zero_leaves_all():
    model = lm.estimate_ngram(TEXT, order=3)
    sizes = [sum(model.prune(threshold=threshold).counts) for threshold in (0, 1e-5, 1e-3, 1)]
    assert sum(model.counts) == sizes[0] > sizes[1] > sizes[2] > sizes[3] == model.counts[0]
    np.testing.assert_allclose(model.prune(threshold=0).score(TEXT), model.score(TEXT), atol=1e-3)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 4), st.floats(0, 1))
def test_a_merged_model_sums_to_one_and_is_the_mixture_on_listed_ngrams(seed, order, other_order, weight):
    text = zipf_sentences(40, seed=seed)
    other_text = zipf_sentences(20, words=40, seed=seed + 1) + [line.split() for line in grammar_sentences(5)]
    models = [lm.estimate_ngram(text, order=order), lm.estimate_ngram(other_text, order=other_order)]
    mixture = lm.Mixture(models, [weight, 1 - weight])
    merged = lm.merge_ngrams(mixture)
    listed = text if order >= other_order else other_text
    np.testing.assert_allclose(merged.score(listed), mixture.score(listed), atol=1e-3)
    assert_sums_to_one(merged, text[:2] + other_text[-2:] + zipf_sentences(2, seed=seed + 2))


@pytest.mark.parametrize(
    "options", [{}, {"size": 5}, {"size": "many"}, {"threshold": -1}, {"size": 99, "threshold": 0}]
)
def test_bad_limits(options):
    with pytest.raises(OptionError, match="--"):
        lm.estimate_ngram(TEXT).prune(**options)
