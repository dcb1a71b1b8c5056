import math
import re
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from support import SMALL

from manystream import DataError, OptionError, lm
from manystream.decoding import Decoder, Weights, ctc_streams
from manystream.kernels.ctc import reference
from manystream.lm import histories
from manystream.lm.scoring import states
from manystream.lm.text.vocabulary import UNKNOWN_SHARE_LOSS

LETTERS, PIECES, CHINESE = ["", " ", "a", "b"], ["▁a", "b", "▁ab", "<blk>", "▁"], ["<blank>", "北", "京", "人", "北京"]
WIDE = 3000


def posteriors(frames, width, seed, sharpness=1.0):
    logits = sharpness * np.random.default_rng(seed).normal(size=(frames, width))
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def spelt(labels):
    return [re.sub("<.*>", "", label).replace("▁", " ") for label in labels]


def all_texts(frames, labels):
    return reference.texts(frames, spelt(labels), spelt(labels).index(""))


def sentences(words, count, gap=" "):
    random = np.random.default_rng(0)
    return [
        gap.join(random.choice(words, random.integers(1, 6), p=np.arange(len(words), 0, -1) / 10)) for _ in range(count)
    ]


ENGLISH_TEXT, CHINESE_WORDS = sentences(["ab", "a", "bab", "b"], 200), ["北京", "人", "北", "京人"]


def network(text, **options):
    return lm.train(text, **SMALL | {"epochs": 1} | options).model


MODELS = {
    "n-gram": (LETTERS, lambda: [lm.estimate_ngram(ENGLISH_TEXT)]),
    "network": (LETTERS, lambda: [network(ENGLISH_TEXT)]),
    "both": (PIECES, lambda: [network(ENGLISH_TEXT), lm.estimate_ngram(ENGLISH_TEXT)]),
    "mixture": (LETTERS, lambda: [lm.Mixture([network(ENGLISH_TEXT), lm.estimate_ngram(ENGLISH_TEXT)])]),
    "upper case": (LETTERS, lambda: [lm.estimate_ngram([line.upper() for line in ENGLISH_TEXT])]),
    "letters": (LETTERS, lambda: [lm.estimate_ngram(ENGLISH_TEXT, unit="char")]),
    "pieces": (PIECES, lambda: [lm.estimate_ngram(ENGLISH_TEXT, unit="subword", max_vocab=300)]),
    "Chinese characters": (CHINESE, lambda: [lm.estimate_ngram(sentences(CHINESE_WORDS, 200, ""))]),
    "Chinese words": (CHINESE, lambda: [lm.estimate_ngram(sentences(CHINESE_WORDS, 200), unit="word")]),
}


@pytest.fixture(scope="module", params=MODELS)
def setting(request):
    labels, make = MODELS[request.param]
    return labels, make()


def test_the_reference_sums_every_path():
    frames, totals = posteriors(5, 4, 0), defaultdict(float)
    for path in product(range(4), repeat=5):
        text = "".join(LETTERS[label] for label, _ in groupby(path))
        totals[" ".join(text.split())] += math.exp(frames[range(5), path].sum())
    assert {text: math.exp(score) for text, score in all_texts(frames, LETTERS).items()} == pytest.approx(totals)


@pytest.mark.parametrize("labels", [LETTERS, PIECES, CHINESE])
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_gives_the_sum_over_all_alignments(labels, seed):
    frames = posteriors(5, len(labels), seed, 0.5)
    found = Decoder(labels, beam=WIDE).decode(frames, WIDE)
    assert {hypothesis.text: hypothesis.acoustic for hypothesis in found} == pytest.approx(
        all_texts(frames, labels), abs=1e-4
    )
    assert Decoder(labels, beam=WIDE).decode(frames)[0].text == found[0].text


def test_every_kind_of_model_adds_its_own_score(setting):
    labels, models = setting
    weights = Weights(lm_scale=0.3, word_bonus=0.4, letter_penalty=0.2)
    frames = posteriors(5, len(labels), 1, 0.5)
    found = {
        hypothesis.text: hypothesis.score
        for hypothesis in Decoder(labels, models, weights=weights, beam=WIDE).decode(frames, WIDE)
    }
    acoustic, wanted = all_texts(frames, labels), {}
    scores = np.mean([model.score(list(acoustic)) for model in models], axis=0) * math.log(10)
    is_of_words = labels != CHINESE and models[0].tokenizer.unit == "word"
    for (text, acoustic_score), score in zip(acoustic.items(), scores, strict=True):
        words = list(text) if labels == CHINESE else text.split()
        unknown = [word for word in words if is_of_words and word not in ("ab", "a", "bab", "b")]
        unknown_words = sum(0.3 * UNKNOWN_SHARE_LOSS - 0.2 * len(word) for word in unknown)
        wanted[text] = acoustic_score + 0.3 * score + 0.4 * len(words) + unknown_words
    best = sorted(wanted, key=wanted.get)[-25:]
    assert {text: found[text] for text in best} == pytest.approx({text: wanted[text] for text in best}, abs=2e-3)


def test_streams_batches_and_small_buffers_change_nothing(setting, monkeypatch):
    labels, models = setting
    utterances = {f"u{seed}": posteriors(length, len(labels), seed, 2) for seed, length in enumerate([150, 0, 37, 12])}
    decoder = Decoder(labels, models, beam=8, hotwords=["bab", "京人"], threads=2)
    wanted = {key: decoder.decode(frames, 3) for key, frames in utterances.items()}
    monkeypatch.setattr(ctc_streams, "_SPARE_CAPACITY", 4)
    for module in (histories, states):
        monkeypatch.setattr(module, "POOL_SLOTS", 32)
    stream = decoder.stream(3)
    for chunk in np.split(utterances["u0"], [1, 1, 12, 31, 90]):
        stream.push(chunk)
        assert stream.best()
    for key, found in [*decoder.decode_all(utterances, 3), ("u0", stream.best())]:
        for actual, expected in zip(found, wanted[key], strict=True):
            assert (actual.text, actual.words) == (expected.text, expected.words)
            assert actual.score == pytest.approx(expected.score, abs=1e-3)


def certain(labels, path):
    return np.eye(len(labels))[[labels.index(label) for label in path]]


def test_words_have_their_frames_and_the_recognisers_own_spelling():
    labels = ["<pad>", "<unk>", "|", "A", "B", "a", ",", "<0xE5>", "<0x8C>", "<0x97>"]
    path = ["<pad>", "A", "A", "B", "<pad>", "B", ",", "|", "<unk>", "a", "a", "|", "<0xE5>", "<0x8C>", "<0x97>"]
    (best,) = Decoder(labels, lm.estimate_ngram(ENGLISH_TEXT)).decode(certain(labels, path))
    assert best.text == "ABB, a 北"
    assert best.words == (("ABB,", 1, 7), ("a", 9, 11), ("北", 12, 15))
    labels = ["[PAD]", "ab", "##a", "b"]
    assert Decoder(labels).decode(certain(labels, ["ab", "##a", "b"]))[0].text == "aba b"


def test_hot_phrases_earn_their_reward_only_when_whole():
    frames, phrases = posteriors(6, 4, 3, 0.5), ["a b", "B", "ab"]
    found = Decoder(LETTERS, hotwords=phrases, weights=Weights(hotword_bonus=2), beam=WIDE).decode(frames, WIDE)
    assert len(found) > 100
    for hypothesis in found:
        uses = {phrase: len(re.findall(f"(?= {phrase.lower()} )", f" {hypothesis.text} ")) for phrase in phrases}
        reward = sum(2 * math.sqrt(len(phrase) / 7) * count for phrase, count in uses.items())
        assert hypothesis.score - hypothesis.acoustic == pytest.approx(reward, abs=1e-6)


def test_logits_and_probabilities_are_the_same_posteriors():
    frames, decoder = posteriors(30, 4, 0, 3), Decoder(LETTERS)
    for other in (np.exp(frames), 7 + frames, np.asfortranarray(frames), frames[None]):
        assert decoder.decode(other)[0].score == pytest.approx(decoder.decode(frames)[0].score, abs=1e-3)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((9, 5)), "5 columns for 4 labels"),
        (np.zeros((4, 9)), "transpose"),
        (np.array([[0, 0, 0, 0], [0, np.nan, 0, 0]]), "frame 1 holds NaN"),
        (np.full((2, 4), -np.inf), "frame 0"),
        (np.zeros(4), "frames × labels"),
    ],
)
def test_bad_posteriors_are_refused_by_name(frames, message):
    with pytest.raises(DataError, match=f"second: .*{message}"):
        list(Decoder(LETTERS).decode_all({"first": np.zeros((3, 4)), "second": frames}))


def test_tuning_fits_the_weights_that_were_not_given():
    said = dict(enumerate(sentences(["ab", "a", "bab", "b"], 40)))
    said = {f"u{number}": text for number, text in said.items()}
    utterances = {}
    for seed, (key, text) in enumerate(said.items()):
        clean = certain(LETTERS, [label for letter in text for label in (letter, "")])
        utterances[key] = 3 * clean + posteriors(*clean.shape, seed)
    model = lm.estimate_ngram(ENGLISH_TEXT)
    decoder = Decoder(LETTERS, model, weights=Weights(letter_penalty=0.5), beam=16)
    tuned = decoder.tune(utterances, said)
    assert tuned.after < 0.8 * tuned.before
    assert decoder.weights == tuned.weights
    assert tuned.weights.letter_penalty == 0.5
    with pytest.raises(OptionError, match="no weight to fit"):
        Decoder(LETTERS).tune(utterances, said)
    with pytest.raises(OptionError, match="right-to-left"):
        Decoder(LETTERS, network(ENGLISH_TEXT, reverse=True))
