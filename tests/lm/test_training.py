import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, GRAMMAR_PERPLEXITY, SMALL, grammar_sentences, needs_data

from manystream import DivergenceError, InputError, LanguageModel, OptionError, OutputError, lm
from manystream.lm import trainer
from manystream.lm.training import run
from manystream.lm.training.planning import Planner
from manystream.lm.training.schedule import Schedule

TEST = grammar_sentences(200, seed=9)
PTB = DATA / "ptb"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell": "gru", "output": "sampled", "samples": 4, "context": "independent"},
        {"activation": "tanh", "classes": 3},
        {"activation": "sigmoid", "precision": "bf16"},
        {"layers": 2, "tied": False, "classes": 5, "streams": 1, "bptt": 7, "dropout": 0.3},
    ],
    ids=str,
)
def test_a_model_learns_a_grammar_down_to_its_entropy(text_file, options):
    result = lm.train(text_file, hidden=32, **options)
    assert 0.99 * GRAMMAR_PERPLEXITY < result.model.perplexity(TEST) < 1.04 * GRAMMAR_PERPLEXITY
    right, wrong = result.model.score(["the cats near town sleep", "the cats near town sleeps"])
    assert right > wrong + 1


@needs_data
def test_the_fast_preset_beats_the_published_five_gram_on_the_penn_treebank():
    result = lm.train(PTB / "ptb.train.txt.xz", valid=PTB / "ptb.valid.txt.xz", preset="fast")
    actual = result.model.evaluate(PTB / "ptb.test.txt.xz")
    assert (actual.tokens, actual.oov, len(result.model.words)) == (82430, 0, 10000)
    assert actual.perplexity < 125  # Kneser-Ney: 141.2


def test_the_seed_alone_decides_the_model(text_file, tmp_path):
    def weights(**options):
        lm.train(text_file, tmp_path / "model", classes=4, direct=0.2, dropout=0.3, streams=24, **SMALL, **options)
        return (tmp_path / "model").read_bytes()

    assert weights(threads=1) == weights(threads=2) != weights(threads=1, seed=1)


def test_the_best_model_is_kept_and_overfitting_stops_the_run():
    random = np.random.default_rng(0)
    noise = [[f"w{i}" for i in random.integers(40, size=10)] for _ in range(160)]
    result = lm.train(noise[:100], valid=noise[100:], hidden=64, ngram_vectors=0, dropout=0, weight_decay=0)
    curve = [entry["valid_perplexity"] for entry in result.history]
    assert result.valid_perplexity == min(curve) < curve[-1]
    assert result.model.perplexity(noise[100:]) == pytest.approx(min(curve), rel=2e-3)
    assert result.epochs < Planner({}, "cpu", 1, 1100, 42).recipe(result.model._config).epochs


def test_max_time_fits_the_whole_schedule_into_the_budget(text_file, monkeypatch):
    class Clock:  # a thousandth of a second a step, whatever the machine
        now = 0.0

        @classmethod
        def monotonic(cls):
            return cls.now

        perf_counter = monotonic

    factors, learn = [], run.Learner.learn

    def timed_learn(self, windows, first_step, epoch, step_factors):
        Clock.now += len(step_factors) / 1000
        factors.extend(step_factors)
        return learn(self, windows, first_step, epoch, step_factors)

    monkeypatch.setattr(run, "time", Clock)
    monkeypatch.setattr(trainer, "time", Clock)
    monkeypatch.setattr(run.Learner, "learn", timed_learn)
    result = lm.train(text_file, **SMALL | {"epochs": 1000, "max_time": 0.8})
    assert 0.7 < result.seconds <= 0.8
    assert max(factors) == 1
    assert factors[-1] < 0.02


@given(st.integers(1, 5000), st.integers(1, 50), st.integers(1, 9))
def test_a_schedule_ends_at_its_planned_tokens_with_a_falling_rate(planned, window, block):
    schedule, factors = Schedule(planned, warm_up_steps=1, may_stop_early=True), []
    while not schedule.finished:
        factors.extend(schedule.advance(np.full(block, window)))
    assert len(factors) == math.ceil(planned / window)
    assert (np.diff(factors) <= 1e-9).all()
    assert 0 < factors[-1] <= 2 * window / planned + 1e-9


def test_plans_follow_the_text_the_preset_and_the_time():
    def plan(tokens, device="cpu", **options):
        planner = Planner(options, device, 2, tokens, 10_000)
        config = planner.model(lm.Tokenizer("word"))
        return config.hidden, planner.recipe(config).epochs

    (small, many), (large, few) = plan(10**5), plan(10**8)
    assert small < large
    assert many > few
    assert plan(10**6, preset="fast") < plan(10**6) < plan(10**6, preset="best") < plan(10**6, "cuda", preset="best")
    assert plan(10**6, max_time=5)[0] < plan(10**6, max_time=5000)[0] == plan(10**6)[0]


def test_continued_training_adapts_to_new_text(model_file):
    new = ["the town near the cats runs today"] * 300
    before = LanguageModel.load(model_file)
    after = lm.train(new, init=model_file).model
    assert after.words == (*before.words, "today")
    assert after.perplexity(new) < before.perplexity(new) / 3
    with pytest.raises(OptionError, match="--hidden 99 conflicts"):
        lm.train(new, init=model_file, hidden=99)


def test_unseen_words_get_a_fair_share_without_unk_in_the_text():
    # Every second sentence names something new, so an unseen word is likely there and nowhere else.
    model = lm.train([f"we met {'bob' if i % 2 else i} today" for i in range(2000)], hidden=32).model
    (pairs,) = model.score_words(["we met stranger stranger"])
    assert pairs[2][1] > -1 - 4
    assert pairs[3][1] < -2 - 4
    assert "2" in model.words


def test_unsegmented_chinese_needs_no_flags():
    model = lm.train(["今天天气很好。", "我们去公园散步。"] * 200).model
    assert model.score(["我们 去 公园 散步 。"]) == model.score(["我们去公园散步。"])
    assert model.sample(prefix="今天", temperature=0) == ["今天天气很好"]


@pytest.mark.parametrize("options", [{}, {"streams": 500, "classes": 50}, {"output": "sampled", "bptt": 1}], ids=str)
def test_a_text_of_one_word_trains(options):
    assert lm.train(["hello"], **options).valid_perplexity < 3


@pytest.mark.parametrize("cell", ["elman", "gru", "lstm"])
@pytest.mark.parametrize("epochs", [0.001, 0.03, 0.3])
def test_a_run_of_a_few_steps_does_not_diverge(text_file, cell, epochs):
    result = lm.train(text_file, cell=cell, hidden=200, classes=4, epochs=epochs)
    assert result.valid_perplexity < 10 * len(result.model.words)


def test_one_line_of_ten_million_words_trains(tmp_path):
    (tmp_path / "line.txt").write_text("a b c d e " * 2_000_000)
    result = lm.train(tmp_path / "line.txt", cell="elman", hidden=16, epochs=1)
    assert result.valid_perplexity < 1.01


def test_a_stored_checkpoint_with_ngram_vectors_resumes_to_the_model_of_its_unbroken_run(tmp_path):
    stored = Path(__file__).parent / "stored"
    shutil.copy(stored / "version-3.model.checkpoint", tmp_path / "model.checkpoint")
    result = lm.train(stored / "text.txt", tmp_path / "model", resume=True)
    assert result.model.perplexity(TEST) == pytest.approx(
        lm.load(stored / "version-3.model").perplexity(TEST), rel=0.02
    )


def test_a_long_run_says_how_long_it_will_take(text_file, monkeypatch, capsys):
    monkeypatch.setattr("manystream.lm.training.run._LONG_RUN_SECONDS", 0)
    for options, forecasts in [({}, 1), ({"max_time": 60}, 0)]:
        lm.train(text_file, verbose=True, **SMALL | {"epochs": 5} | options)
        assert len(re.findall(r"about 0:00:0\d; --max-time", capsys.readouterr().err)) == forecasts


def test_a_stored_checkpoint_still_resumes(tmp_path):
    stored = Path(__file__).parent / "stored"
    shutil.copy(stored / "version-1.model.checkpoint", tmp_path / "model.checkpoint")
    with pytest.raises(InputError, match="not the checkpoint's"):
        lm.train(TEST, tmp_path / "model", resume=True)
    with pytest.raises(OptionError, match="--streams 3 conflicts"):
        lm.train(stored / "text.txt", tmp_path / "model", resume=True, streams=3)
    result = lm.train(stored / "text.txt", tmp_path / "model", resume=True)
    assert result.epochs == 40
    assert result.model.perplexity(TEST) < LanguageModel.load(stored / "version-1.model.checkpoint").perplexity(TEST)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": 1e6}, DivergenceError, "lower --learning-rate"),
        ({"hiden": 3}, OptionError, "did you mean 'hidden'"),
        ({"hidden": 2.5}, OptionError, "--hidden"),
        ({"dropout": math.nan}, OptionError, "--dropout"),
        ({"classes": 4, "output": "full"}, OptionError, "--classes needs --output class"),
        ({"min_count": 10**6}, InputError, "lower --min-count"),
        ({"hidden": 16384, "layers": 16}, OptionError, "GB of memory"),
        ({"precision": "fp16"}, OptionError, "--precision on cpu"),
        ({"plot": "missing/curve.png"}, OutputError, "cannot write"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_failed_run_leaves_the_old_model(text_file, model_file, tmp_path, options, error, message):
    shutil.copy(model_file, tmp_path / "model")
    with pytest.raises(error, match=message):
        lm.train(text_file, tmp_path / "model", **SMALL | options)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model_file.read_bytes()]


def test_a_count_of_one_is_announced_in_the_singular(capsys):
    lm.train(["hello"], epochs=1, streams=1, bptt=1, dropout=0, threads=1, verbose=True)
    assert "training: 1 stream of 1 step, dropout 0, up to 1 epoch\n" in capsys.readouterr().err
