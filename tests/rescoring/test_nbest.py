import json
import math
import pickle

import numpy as np
import pytest
from support import grammar_sentences, random_model, zipf_sentences

from manystream import InputError, LanguageModel, OptionError, lm
from manystream.rescoring import NBest, Rescorer, Weights, error_rate, read_nbest

TEXTS, SCORES = {"sp-1": ["a b", ""], "sp-2": ["c"]}, {"sp-1": [-1.5, -2.0], "sp-2": [-3.0]}
ROWS = [{"id": key, "text": t, "score": s} for key in TEXTS for t, s in zip(TEXTS[key], SCORES[key], strict=True)]
BY_ID = {key: [{"text": row["text"], "score": row["score"]} for row in ROWS if row["id"] == key] for key in TEXTS}
KALDI = {
    "text": "sp-1-2\nsp-1-1 a b\nsp-2-1 c\n",
    "ac_cost": "sp-1-1 1.5\nsp-2-1 3\nsp-1-2 2\n",
    "lm_cost": "sp-1-1 9\nsp-1-2 1\nsp-2-1 0\n",
}
GRAMMAR = lm.estimate_ngram(grammar_sentences(500), order=5)
LN_10 = math.log(10)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "list" if "list" in files else folder


@pytest.mark.parametrize(
    "files",
    [
        {"list": "\n".join(map(json.dumps, ROWS))},
        {"list": json.dumps(ROWS, indent=1)},
        {"list": json.dumps(BY_ID)},
        {"list": "\n\n".join(json.dumps({"utt_id": key, "nbest": rows}) for key, rows in BY_ID.items())},
        {
            "list": json.dumps({"utts": {key: {"output": rows} for key, rows in BY_ID.items()}}).replace(
                '"text"', '"rec_text"'
            )
        },
        {
            "list": json.dumps(
                {key: {f"hyp_{i}": row for i, row in enumerate(rows, 1)} | {"ref": "x"} for key, rows in BY_ID.items()}
            )
        },
        KALDI,
        {
            "logdir/output.1/1best_recog/text": "sp-1 a b\n",
            "logdir/output.1/1best_recog/score": "sp-1 tensor(-1.5)\n",
            "logdir/output.1/10best_recog/text": "sp-1 \n",
            "logdir/output.1/10best_recog/score": "sp-1 -2\n",
            "logdir/output.2/1best_recog/text": "sp-2 c\n",
            "logdir/output.2/1best_recog/score": "sp-2 tensor(-3., device='cuda:0')\n",
        },
    ],
)
def test_every_format_gives_the_same_lists(tmp_path, files):
    lists = read_nbest(write(tmp_path, files))
    lists.save(tmp_path / "saved.gz")
    for result in (lists, read_nbest(tmp_path / "saved.gz")):
        assert (dict(result), {key: result.scores(key) for key in result}) == (TEXTS, SCORES)


@pytest.mark.parametrize("text", ["sp-1 a b\nsp-1\nsp-2 c\n", KALDI["text"], json.dumps(TEXTS)])
def test_lists_without_scores(tmp_path, text):
    lists = read_nbest(write(tmp_path, {"list": text}))
    assert (dict(lists), lists.scores("sp-1")) == (TEXTS, None)


def test_kaldi_costs_and_word_numbers(tmp_path):
    write(tmp_path, KALDI | {"numbers": "sp-1-1 1 2\nsp-1-2\n", "words": "<eps> 0\na 1\nb 2\n"})
    lists = read_nbest(
        tmp_path / "numbers", costs=(tmp_path / "ac_cost", tmp_path / "lm_cost"), words=tmp_path / "words"
    )
    rescored = Rescorer(weights=Weights(acoustic_scale=0.5, word_penalty=1)).rescore(lists)
    assert (rescored["sp-1"], rescored.scores("sp-1")) == (["", "a b"], [-0.5 * 2 - 1, -0.5 * 1.5 - 9 - 2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"list": '{"id": "u", "hyps": ["a"]}\n{"id": "u", "hyps": ["b"]}'}, "line 2: the id u is also at .*line 1"),
        ({"list": '{"u": ["a"], "u": ["b"]}'}, "the key .u. comes twice"),
        ({"list": '{"id": "u", "text": "a"}\n{"id": "v", "text": "a", "score": NaN}'}, "line 2: the score nan"),
        ({"list": '{"id": "u", "hyps": [["a", -1], "b"]}'}, "line 1: a hypothesis of u has no score"),
        ({"list": '{"id": "u", "hyps": ["a"]}\n{"id": "v", "hy'}, "line 2: not valid JSON"),
        ({"list": '{"hyps": ["a"]}'}, "line 1: no utterance id"),
        ({"list": '{"id": "u", "hyps": [7]}'}, "line 1: 7 is not a hypothesis"),
        ({"list": "u a\nv b\nu c\n"}, "line 3: the id u comes again"),
        ({"list": "\n"}, "holds no hypotheses"),
        (KALDI | {"ac_cost": "sp-1-1 1\nsp-1-2 nan\nsp-2-1 3\n"}, "ac_cost, line 2: the score 'nan'"),
        (KALDI | {"lm_cost": "sp-1-1 1\n"}, "lm_cost: no score for sp-1-2"),
        (KALDI | {"text": "sp-1-1 a\nsp-1-1 b\n"}, "text, line 2: the id sp-1-1 is also on line 1"),
        ({"other": ""}, "no lists in this folder"),
    ],
)
def test_bad_lists_are_named_with_their_line(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_nbest(write(tmp_path, files))


def test_totals_are_the_weighted_sum_of_each_models_own_scores(monkeypatch):
    monkeypatch.setattr("manystream.rescoring.features._BLOCK_CHARACTERS", 100)
    forward, backward = (LanguageModel(random_model(words=60, reverse=reverse)) for reverse in (False, True))
    ngram, old = (lm.estimate_ngram(zipf_sentences(2000, seed), order=2) for seed in (1, 2))
    texts = list(dict.fromkeys(["", *(" ".join(dict.fromkeys(words)) for words in zipf_sentences(30))]))
    weights = Weights(acoustic_scale=2, lm_scale=(0.7, 0.2), old_lm_scale=0.4, word_penalty=-1.5, mixture=(1, 9, 3))
    result = Rescorer([forward, backward, ngram], old_lm=old, weights=weights).rescore(
        {"u": [(text, -len(text)) for text in texts], "none": []}
    )
    order = result["u"]
    expected = (
        0.7 * lm.Mixture([forward, ngram], [1, 3]).score(order) + 0.2 * backward.score(order) - 0.4 * old.score(order)
    )
    expected = expected * LN_10 + [1.5 * len(text.split()) - 2 * len(text) for text in order]
    np.testing.assert_allclose(result.scores("u"), expected, atol=1e-4)
    assert (sorted(order), result.best()["none"]) == (sorted(texts), "")
    assert (np.diff(result.scores("u")) <= 0).all()


def test_the_unigram_score_is_that_of_the_words_alone():
    model, texts = lm.estimate_ngram(grammar_sentences(50), order=1), ["the cat runs", "the zebra"]
    result = Rescorer(model, weights=Weights(acoustic_scale=0, lm_scale=0, unigram_scale=-1)).rescore({"u": texts})
    assert result.scores("u") == pytest.approx(LN_10 * model.score(result["u"]))


def lm_scores(model, texts, **options):
    result = Rescorer(model, weights=Weights(lm_scale=1), **options).rescore(
        {f"u{index}": [text] for index, text in enumerate(texts)}
    )
    assert [hypotheses[0] for hypotheses in result.values()] == texts
    return [result.scores(key)[0] / LN_10 for key in result]


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("spelling", ["研究 生命 的 起源 ok", "研究生命的起源ok", "研 究 生 命 的 起 源 ok"])
def test_any_model_reads_any_segmentation(unit, spelling):
    model = lm.estimate_ngram(["研究 生命 的 起源 ok"] * 3 + ["研究生 的 命"], unit=unit)
    assert lm_scores(model, [spelling]) == pytest.approx(model.score(["研究 生命 的 起源 ok"]))


def test_case_punctuation_fillers_and_unknown_words():
    clean = GRAMMAR.score(["the cat near home runs"])[0]
    assert lm_scores(GRAMMAR, ['"The CAT -- near-home, runs!"']) == pytest.approx([clean])
    assert lm_scores(GRAMMAR, ["<s> the cat [noise] near <SIL> home runs </s>"]) == pytest.approx([clean])
    assert lm_scores(GRAMMAR, ["the Cat"], normalize=False) == pytest.approx(GRAMMAR.score(["the <unk>"]) - 4)
    shouting = lm.estimate_ngram([text.upper() for text in grammar_sentences(500)], order=5)
    assert lm_scores(shouting, ["The cat near home runs."]) == pytest.approx([clean])


def noisy_lists(count, seed):
    """A recogniser that hears each word with noise, on a scale of its own, and likes to drop words."""
    random, lists, references = np.random.default_rng(seed), {}, {}
    for index, text in enumerate(grammar_sentences(count, seed)):
        references[f"u{index}"], hypotheses = text, {}
        for _ in range(15):
            words = [
                random.choice([*GRAMMAR.words[1:], ""]) if random.random() < 0.2 else word for word in text.split()
            ]
            wrong = sum(a != b for a, b in zip(words, text.split(), strict=True))
            hypotheses[" ".join(filter(None, words))] = 50 * (random.normal() - wrong + 2 * words.count(""))
        lists[f"u{index}"] = sorted(hypotheses.items(), key=lambda pair: -pair[1])
    return NBest.from_data(lists), references


def test_tuning_finds_weights_nearly_as_good_as_a_grid_and_they_can_be_reused(tmp_path):
    (lists, references), (test, truth) = noisy_lists(150, 1), noisy_lists(150, 2)
    models = [lm.estimate_ngram(["cat the runs"]), GRAMMAR]
    rescorer = Rescorer(models)
    tuning = rescorer.tune(lists, references)
    assert tuning.weights.mixture[1] > 0.95
    grid = [
        Weights(lm_scale=scale, word_penalty=penalty) for scale in (1, 5, 25, 100) for penalty in (-200, -100, -30, 0)
    ]
    best = min(
        error_rate(truth, Rescorer(GRAMMAR, weights=weights).rescore(test).best()).error_rate for weights in grid
    )
    # The grid chooses on the test lists, and the prior costs a few words where the defaults are 100 times too small.
    assert error_rate(truth, rescorer.rescore(test).best()).error_rate <= best + 0.008 < tuning.before.error_rate / 2
    tuning.weights.save(tmp_path / "weights")
    again = Rescorer(models, weights=Weights.load(tmp_path / "weights"))
    assert again.rescore(lists).best() == rescorer.rescore(lists).best()
    kept = Rescorer(GRAMMAR, weights=Weights(word_penalty=0, acoustic_scale=0.02)).tune(lists, references).weights
    assert (kept.word_penalty, kept.acoustic_scale) == (0, 0.02)


def test_a_tuned_rescorer_can_be_pickled():
    lists = {"u": [("w2 w3 w4", -1), ("w2 w5", -2)], "v": [("w3", -1), ("w4 w2", -1.5)]}
    rescorer = Rescorer([LanguageModel(random_model()), lm.estimate_ngram(zipf_sentences(50), order=2)])
    rescorer.tune(lists, {"u": "w2 w5", "v": "w3"})
    copy = pickle.loads(pickle.dumps(rescorer))
    assert copy.weights == rescorer.weights
    assert copy.rescore(lists).scores("u") == pytest.approx(rescorer.rescore(lists).scores("u"))


def test_bad_weights(tmp_path):
    with pytest.raises(OptionError, match="--lm-scale cannot be nan"):
        Weights(lm_scale=math.nan)
    with pytest.raises(OptionError, match="2 scales were given for 1"):
        Rescorer(GRAMMAR, weights=Weights(lm_scale=(1, 2)))
    with pytest.raises(InputError, match="not a file of weights"):
        Weights.load(write(tmp_path, {"list": '{"scale": 1}'}))
    with pytest.raises(InputError, match="no id is in both"):
        Rescorer(GRAMMAR).tune(TEXTS, {"other": "a"})


def test_tuning_on_little_data_stays_near_the_defaults_and_claims_no_gain_from_noise():
    random, said = np.random.default_rng(0), grammar_sentences(1000)
    gains = []
    for first in range(0, 1000, 100):  # every hypothesis is good grammar, so no weight can really help
        lists = {
            f"u{start}": [(text, -random.random() - 3) for text in said[start : start + 5]]
            for start in range(first, first + 100, 5)
        }
        references = {key: pairs[random.integers(5)][0] for key, pairs in lists.items()}
        tuning = Rescorer(GRAMMAR).tune(lists, references)
        assert 0 < tuning.weights.lm_scale[0] < 1.5
        assert abs(tuning.weights.word_penalty) < 2
        gains.append(tuning.before.error_rate - tuning.after.error_rate)
    assert np.mean(gains) < 0.01
    one = {"u": [("the cat near home runs", -1), ("the cat near home run", -2)]}
    alone = Rescorer(GRAMMAR).tune(one, {"u": "the cat near home run"})
    assert alone.after == alone.before


@pytest.mark.parametrize("scores", [(-9, -1, -1, -1, -9.5), None])
def test_a_hypothesis_that_drops_the_sentence_or_loops_does_not_win(scores):
    model = lm.estimate_ngram([*grammar_sentences(50), *["the", "the cat " * 9] * 50])
    texts = ["The zebra near home run", "", "The", "the cat " * 9, "The cat near home runs"]
    result = Rescorer(model).rescore({"u": list(zip(texts, scores, strict=True)) if scores else texts})
    assert result["u"][:2] == [texts[-1], texts[0]]


def test_a_first_choice_that_loops_can_lose_to_a_short_one():
    result = Rescorer(GRAMMAR).rescore({"u": [("the cat " * 9, -3), ("the cat near home runs", -4)]})
    assert result.best() == {"u": "the cat near home runs"}


def test_mean_scores_choose_as_their_sums_do():
    texts = ["the cat near home run", "the cat near home runs", "the cat near town runs", "the cat near home sun"]
    for sums, expected in [((-1, -2, -3, -4), texts[1]), ((-0.3, -8, -9, -0.5), texts[0])]:
        for length in (1, 7):
            lists = {"u": [(text, score / length) for text, score in zip(texts, sums, strict=True)]}
            score_kind = "sum" if length == 1 else "auto"
            assert Rescorer(GRAMMAR, scores=score_kind).rescore(lists).best() == {"u": expected}


def test_means_are_recognised_in_lists_of_two():
    lists = {"u": [("the cat near home run", -0.1), ("the cat near home runs", -0.4)]}
    auto, means = (Rescorer(GRAMMAR, scores=score_kind).rescore(lists).scores("u") for score_kind in ("auto", "mean"))
    assert auto == means


@pytest.mark.parametrize("unit", ["word", "char", "subword"])
def test_a_model_of_another_language_is_refused(unit):
    with pytest.raises(InputError, match=r"knows only 0% of the words.*give a model of their language"):
        Rescorer(lm.estimate_ngram(grammar_sentences(50), unit=unit)).rescore({"u": ["今天天气很好", "今天天气很号"]})


def test_a_chinese_model_that_has_seen_the_alphabet_is_refused_for_english():
    chinese = ["".join(map(chr, range(0x4E00 + shift, 0x5200, 1 + shift))) for shift in range(9)]
    model = lm.estimate_ngram([*chinese, "abcdefghijklmnopqrstuvwxyz"])
    with pytest.raises(InputError, match="give a model of their language"):
        Rescorer(model).rescore({"u": grammar_sentences(5)})
