"""Every kind of model reads text in its own spelling, and charges for the words that it lacks."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GRAMMAR_PERPLEXITY, SMALL, grammar_sentences, random_model

from manystream import InputError, lm
from manystream.lm.text.corpus import number_all_words
from manystream.lm.text.reading import Source
from manystream.lm.training.growth import with_new_words

LINES = grammar_sentences(1500)
PROSE = [" ".join(f"{line.capitalize()}." for line in LINES[at : at + 5]) for at in range(0, len(LINES), 5)]
STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    kinds = {}
    for unit in ("word", "char", "subword"):
        lm.train(PROSE, folder / unit, unit=unit, **SMALL)
        lm.estimate_ngram(PROSE, folder / f"{unit}.arpa", unit=unit, order=5)
        kinds[unit], kinds[f"{unit} n-gram"] = lm.load(folder / unit), lm.load(folder / f"{unit}.arpa")
    kinds["upper-case n-gram"] = lm.estimate_ngram([line.upper() for line in LINES], order=5)
    kinds["upper-case pieces"] = lm.estimate_ngram([line.upper() for line in LINES], order=5, unit="subword")
    kinds["right to left"] = lm.train(PROSE, reverse=True, unit="subword", **SMALL).model
    kinds["version 1"] = lm.load(STORED / "version-1.model")
    kinds["mixture"] = lm.Mixture([kinds["word"], kinds["upper-case n-gram"]])
    arpa = (folder / "word.arpa").read_text().splitlines()
    closed = [line.replace("ngram 1=16", "ngram 1=15") for line in arpa if "<unk>" not in line]
    (folder / "closed.arpa").write_text("\n".join(closed))
    kinds["closed"] = lm.load(folder / "closed.arpa")
    return kinds


@given(st.sampled_from(LINES[:50]), st.integers(0, 10**6))
def test_random_letters_lower_the_score_under_every_kind_of_model(models, sentence, seed):
    random = np.random.default_rng(seed)
    noise = " ".join("".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), len(word))) for word in sentence.split())
    for name, model in models.items():
        real, noisy = model.score([sentence, noise])
        assert noisy < real, name


def test_every_kind_of_model_reads_any_case_and_punctuation(models):
    written = ["the cat near home runs", "THE CAT NEAR HOME RUNS", "“The cat -- near-home, runs!”"]
    for name, model in models.items():
        for copy in (model, pickle.loads(pickle.dumps(model))):
            assert np.ptp(copy.score(written)) < 1e-5, name
        assert model.perplexity(PROSE[:20]) == pytest.approx(model.perplexity(LINES[:100])), name
        assert model.perplexity(["xqz vvk jjw qqp"]) > 30 * model.perplexity(LINES[:100]), name
    assert models["word"].evaluate(written, normalize=False).oov == 9


def test_perplexity_per_word_compares_units(models):
    for name, model in models.items():
        actual = model.evaluate(PROSE[:20])
        assert actual.perplexity_per_word == pytest.approx(10 ** (-actual.log10_probability / 600)), name
    for name in ("word n-gram", "subword n-gram", "mixture"):
        assert models[name].evaluate(PROSE).perplexity_per_word == pytest.approx(GRAMMAR_PERPLEXITY, rel=0.1), name


@pytest.mark.parametrize("name", ["word", "char", "subword", "right to left"])
def test_stepping_by_words_gives_the_sentence_score(models, name):
    model, sentences = models[name], [["The", "cat,", "zebra", "--"], ["near-home", "the", "Dogs", "run."]]
    state, totals = model.start(2), np.zeros(2)
    for words in [*list(zip(*sentences, strict=True))[:: -1 if name == "right to left" else 1], "</s>"]:
        totals += model.word_scores(state, words)
        state = model.advance(state, words)
    np.testing.assert_allclose(totals, model.score(sentences), atol=1e-4)


@pytest.mark.parametrize(
    ("corpus", "written", "expected"),
    [
        ("mr. hale does n't owe $ N to the u.s. bank", "Mr. Hale doesn’t owe $1,200 to the U.S. bank.", None),
        ("MISTER HALE AND THE TWENTY ONE WELL KNOWN MEN", "Mr. Hale & the 21 well-known men!", None),
        ("The Mr. Hale of the McDonald", "THE MISTER HALE OF MCDONALD", "the Mr. Hale of McDonald"),
        ("yes , he said .", "Yes, he said.", None),
        ("臺灣 的 經濟 增長 了 百分之 五", "台湾的经济增长了5%。", None),
        ("研究 生命 ， 起源 。", "研究生命，起源。", None),
        ("the door", "the anti-dumping door", "the anti-dumping door"),
    ],
)
def test_the_vocabulary_shows_how_prepared_text_was_spelt(corpus, written, expected):
    model = lm.estimate_ngram([corpus, "the", "to the"] if "the" in corpus else [corpus], normalize=False)
    (pairs,) = model.score_words([written])
    assert [token for token, _ in pairs[:-1]] == (expected or corpus).split()


def test_a_character_model_of_prepared_text_reads_digits_and_either_script():
    model = lm.estimate_ngram(["经济增长了百分之五"] * 3)
    assert model.score(["經濟 增長了5%。"]) == model.score(["经济增长了百分之五"])


@pytest.mark.parametrize("shape", [{}, {"output": "full", "tied": True}, {"imported": True, "direct": 0.001}], ids=str)
def test_new_words_leave_the_old_ones_odds_and_get_about_their_share(shape):
    old = random_model(**shape)
    grown = with_new_words(old, ["</s>", "<unk>", "w3", "new", "newer"], np.array([10, 0, 80, 9, 1]), {})
    before, after = (lm.LanguageModel(stored) for stored in (old, grown))
    was, now = (model.next_scores(model.advance(model.start(), "w3"))[0] for model in (before, after))
    assert after.words == (*before.words, "new", "newer")
    assert np.ptp(now[:-2] - was) < 1e-5
    assert (10**now).sum() == pytest.approx(1)
    assert now[-2] > now[-1]
    assert with_new_words(old, ["</s>", "<unk>", "new"], np.array([1, 0, 1]), {"max_vocab": 3}) is old


def test_init_learns_new_words_from_prose_in_the_old_spelling(tmp_path):
    lm.train([line.upper() for line in LINES], tmp_path / "old", classes=4, **SMALL)
    new = ["The zebra near the zoo grazes. It has 2 ears."] * 200
    result = lm.train(new, init=tmp_path / "old")
    assert {"ZEBRA", "TWO"} < set(result.model.words)
    assert (result.valid_oov_rate, result.model.evaluate(new).oov) == (0, 0)
    assert result.model.perplexity(new) < 2
    with pytest.raises(InputError, match="the text is not cut into words"):
        lm.train(["今天天气很好我们去公园"], init=tmp_path / "old")


def test_validation_reports_what_eval_does():
    valid = ["The zebra near home runs."] * 3
    result = lm.train(PROSE, valid=valid, unit="word", **SMALL)
    actual = result.model.evaluate(valid)
    assert (result.valid_perplexity, result.valid_oov_rate) == pytest.approx((actual.perplexity, 1 / 6), rel=0.01)


def test_a_checkpoint_of_word_pieces_resumes(tmp_path):
    shutil.copy(STORED / "version-2.model.checkpoint", tmp_path / "model.checkpoint")
    result = lm.train(STORED / "prose.txt", tmp_path / "model", resume=True)
    assert result.model.perplexity(PROSE) < lm.load(STORED / "version-2.model.checkpoint").perplexity(PROSE)


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=9), min_size=1, max_size=40))
def test_shuffling_keeps_every_sentence_whole(sentences):
    corpus, words = number_all_words(Source(sentences), lm.Tokenizer("word"))
    text = "".join(words[index] for index in corpus.shuffled().read(slice(None)))
    assert sorted(text.split("</s>")) == sorted(["", *map("".join, sentences)])
