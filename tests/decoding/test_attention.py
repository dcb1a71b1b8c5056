"""The attention search, over made-up decoders whose every score is known."""

import math

import numpy as np
import pytest
from support import grammar_sentences

from manystream import lm
from manystream.decoding import attention
from manystream.decoding.fusion import HOT, LOSS, WORDS, Fusion
from manystream.decoding.guide import Guide

PIECES = [f" {word}".encode() for word in "the The cat cats hat near home sleeps sleep".split()] + [b",", b".", b"s"]  # noqa: SIM905
END = len(PIECES)


class Scripted:
    """`script` takes a window and its text so far, and gives the chances of some pieces. None is the end."""

    end, pieces = END, PIECES

    def __init__(self, script, windows):
        self._script = script
        self._rows = [(window, "") for window in range(windows)]
        self.limits = np.full(windows, 60)

    def advance(self, parents, tokens):
        rows = (self._rows[parent] for parent in parents)
        self._rows = [
            (window, text + PIECES[token].decode()) for (window, text), token in zip(rows, tokens, strict=True)
        ]

    def best_tokens(self, wanted):
        names = [*(piece.decode() for piece in PIECES), None]
        scores = np.log([[self._script(*row).get(name, 1e-9) for name in names] for row in self._rows])
        ids = np.column_stack([np.argsort(-scores, kind="stable"), wanted])
        return ids, np.take_along_axis(scores, ids, axis=1)


def spell(text):
    return b"".join(PIECES[token] for token in text.tokens).decode()


def transcripts(script, windows=1, models=(), phrases=(), feature_weights=(1, -0.5, 0, 0.5, 3, -0.2)):
    guide = Guide(models, phrases)
    alone = Fusion([], Guide().hotwords, guide.normalizer)
    anchors = [texts[0] for texts in attention.search(Scripted(script, windows), alone, np.eye(6)[0], 4)]
    fusion = Fusion(guide.readers, guide.hotwords, guide.normalizer)
    results = attention.search(Scripted(script, windows), fusion, np.array(feature_weights), 4, anchors)
    return [spell(anchor) for anchor in anchors], [spell(texts[0]) for texts in results]


@pytest.fixture(scope="module")
def model():
    return lm.estimate_ngram(grammar_sentences(300), order=5)


def misheard(window, text):
    steps = [{" The": 0.9, " the": 0.1}, {" hat": 0.6, " cat": 0.3, None: 0.1}, {",": 0.8, " near": 0.2}]
    steps += [{" near": 1}, {" home": 1}, {" sleeps": 0.4, " sleep": 0.6}, {".": 0.9, None: 0.1}, {None: 1}]
    position = len(text.replace(",", " ,").replace(".", " .").split()) + ("near" in text and "," not in text)
    return steps[min(position, 7)] if window == 0 else [{" cats": 1}, {None: 1}][bool(text)]


def test_the_model_mends_words_and_leaves_capitals_and_punctuation(model):
    plain, fused = transcripts(misheard, 2, [model])
    assert plain == [" The hat, near home sleep.", " cats"]
    assert fused == [" The cat, near home sleeps.", " cats"]


def test_hot_words_need_no_model():
    assert transcripts(misheard, phrases=["Cat"])[1] == [" The cat, near home sleep."]
    assert transcripts(misheard, phrases=["cat flap"])[1] == [" The hat, near home sleep."]


def test_words_that_the_model_hates_are_not_cut_off(model):
    def hats(window, text):
        return [{" hat": 0.6, None: 0.4}, {" home": 0.7, None: 0.3}, {None: 1}][min(2, len(text.split()) // 3)]

    plain, fused = transcripts(hats, models=[model], feature_weights=(1, -2, 0, 0.5, 0, 0))
    assert len(fused[0].split()) == len(plain[0].split()) > 2


def test_an_early_end_does_not_push_out_a_long_text():
    def unsure(window, text):
        count = len(text.split())
        word = PIECES[2 + count % 7].decode()
        return {None: 1} if count == 18 else {word: 0.6, None: 0.3 if count == 1 else 1e-9}

    assert [len(texts[0].split()) for texts in transcripts(unsure)] == [18, 18]


def test_a_large_bonus_makes_no_loop(model):
    def willing(window, text):
        return {" the": 0.2, " cat": 0.2, None: 0.6} if len(text.split()) > 1 else {" cat" if text else " the": 1}

    assert transcripts(willing, models=[model], feature_weights=(1, -0.3, 0.3, 5, 0, 0))[1] == [" the cat"]


def test_the_decoders_own_loop_is_ended():
    (plain,), _ = transcripts(lambda _, text: {" cat" if text.endswith("the") else " the": 0.99, None: 0.01})
    assert 4 <= len(plain.split()) <= 12


WRITTEN = "The 2 cats, near Mr. Home's 北京人…  sleep. 他在2019年去了北京"


@pytest.mark.parametrize("unit", ["word", "char", "subword"])
@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_text_in_any_pieces_gets_the_models_own_score(unit, language):
    text = ["the two cats near mister home's sleep", "他 在 二零一九年 去 了 北京", "北京 人 去 了"] * 9
    model = lm.estimate_ngram(
        text, unit=unit, normalize=True, language=language, min_count=12 if unit == "subword" else 1
    )
    guide, data, random = Guide([model], ["北京", "2 cats"]), WRITTEN.encode(), np.random.default_rng(0)
    fusion = Fusion(guide.readers, guide.hotwords, guide.normalizer)
    features = []
    for cuts in (range(1, len(data)), [], *(np.sort(random.choice(len(data), 9)) for _ in range(5))):
        texts = fusion.start(1)
        for piece in [*(data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)), None]:
            texts, _ = fusion.read(texts, [piece])
        features.append(texts.features[0])
    if language == "zh" or unit == "char":  # English rules take each character of another script on its own
        assert features[0][LOSS] == pytest.approx(
            -model.score([WRITTEN])[0] * math.log(10), rel=0.02 * (unit != "char") + 1e-5
        )
    assert all(row[[WORDS, HOT]] == pytest.approx(features[0][[WORDS, HOT]]) for row in features if language == "zh")
    assert features[0][HOT] > 2
