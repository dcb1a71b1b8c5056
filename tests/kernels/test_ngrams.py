"""The kernels that number words, and that count, smooth and look up n-grams, against their references."""

from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import zipf_sentences

from manystream import lm
from manystream.kernels.counting import cpu as counting_cpu
from manystream.kernels.counting import reference as counting_reference
from manystream.kernels.counting.windows import make_windows, sort_windows
from manystream.kernels.kneser_ney import cpu as smoothing_cpu
from manystream.kernels.kneser_ney import reference as smoothing_reference
from manystream.kernels.ngram import PackedArray, packing, reference
from manystream.kernels.ngram.cpu import LookUp, find_children
from manystream.kernels.vocabulary import cpu as vocabulary_cpu
from manystream.kernels.vocabulary import reference as vocabulary_reference
from manystream.lm.base import predictor_of
from manystream.lm.ngram.quantising import packed_trie, plain_trie

WORDS = st.text("aé\x01", min_size=1, max_size=20).map(str.encode)


@given(st.lists(WORDS, max_size=8), st.lists(st.tuples(WORDS, st.sampled_from([b" ", b"\n", b"\t\r\n"])), max_size=8))
def test_words_are_found(words, others):
    text = b" ".join([*words, b""]) + b"".join(word + space for word, space in others)
    ours, plain = (
        module.WordTable(words, np.arange(len(words)) + 5) for module in (vocabulary_cpu, vocabulary_reference)
    )
    for found, wanted in zip(ours.look_up(text, 0), plain.look_up(text, 0), strict=True):
        np.testing.assert_array_equal(found, wanted)


@given(st.lists(st.integers(0, 5), max_size=60), st.integers(1, 5), st.integers(1, 9), st.integers(4, 6))
def test_counts_do_not_depend_on_the_blocks(ids, order, block, first_banned):
    ids = np.array([*ids, 0], np.int32)
    rows = sort_windows(make_windows(np.array([0, *ids, *[0] * order], np.int32), order, 6), 7)
    np.testing.assert_array_equal(rows[np.lexsort(rows.T[::-1])], counting_reference.windows(ids, order, 6))
    cutoffs = [0, 0, 1, 1, 2][:order]
    counter = counting_cpu.Counter(cutoffs, first_banned, 6)
    blocks = [*(rows[start : start + block] for start in range(0, len(rows), block)), rows[:0]]
    news = [deepcopy(counter.add(some)) for some in blocks]
    for index, wanted in enumerate(counting_reference.count(rows, cutoffs, first_banned, 6)):
        *found, extensions = map(np.concatenate, zip(*(counts[index] for counts in news), strict=True))
        for values, plain in zip(found, wanted, strict=False):
            np.testing.assert_array_equal(values, plain)
        owners = np.repeat(np.arange(len(wanted.words)), np.abs(wanted.adjusted))[: len(extensions)]
        np.testing.assert_array_equal(extensions[np.lexsort((extensions, owners))], wanted.extensions)


def test_smoothing():
    random = np.random.default_rng(0)
    fanouts = random.integers(0, 6, 50, np.int32)
    adjusted = random.choice([-2, -1, 1, 2, 3, 9], fanouts.sum()).astype(np.int32)
    lower = random.random(len(adjusted), np.float32)
    arguments = fanouts, adjusted, lower, np.array([0.6, 1.1, 1.4])
    for found, wanted in zip(
        smoothing_cpu.interpolate(*arguments), smoothing_reference.interpolate(*arguments), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    arguments = lower[:50], fanouts, random.integers(0, 4, len(adjusted), np.int32)
    links = [
        module.link_extensions(*arguments, np.arange(4, dtype=np.int32) * 99)
        for module in (smoothing_cpu, smoothing_reference)
    ]
    np.testing.assert_array_equal(*links)


@given(st.lists(st.integers(0, 2**31 - 1) | st.integers(0, 9), min_size=1, max_size=200))
def test_packed_numbers_come_back(numbers):
    blocks, bits = packing.pack(np.array(numbers))
    array = PackedArray(np.append(blocks, len(bits)), np.append(bits, 0), len(numbers))
    assert packing.unpacked(array, 0, len(numbers)).tolist() == numbers


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_look_up(order, is_packed):
    sentences = zipf_sentences(400, words=60)
    model = predictor_of(lm.estimate_ngram(sentences, order=order))
    table = packed_trie(model.table, model.spans) if is_packed else model.table
    trie = plain_trie(table, model.spans) if is_packed else table
    random = np.random.default_rng(0)
    ids = model.vocabulary.codes([word for sentence in sentences[:90] for word in [*sentence, "</s>"]])
    ids[random.integers(len(ids), size=60)] = random.integers(-3, len(model.vocabulary), 60)
    look_up = LookUp(table)
    wanted = reference.sentences(trie, model.start_context, ids, 0)
    np.testing.assert_allclose(look_up.sentences(model.start_context, ids, 0), wanted, atol=1e-6)
    many = np.tile(np.append(ids, 0), 40)
    np.testing.assert_array_equal(*(look_up.sentences(model.start_context, many, 0, threads) for threads in (1, 2)))

    contexts = np.tile(model.start_context, (300, 1))
    for start in range(4):
        words = ids[start : start + 300]
        steps = look_up.step(contexts, words)
        for found, plain in zip(steps, reference.step(trie, contexts, words), strict=True):
            np.testing.assert_allclose(found, plain, atol=1e-6)
        contexts = steps.contexts
    if order > 1:
        np.testing.assert_array_equal(
            *(find(trie, ids[:-1], ids[1:]) for find in (find_children, reference.find_children))
        )
