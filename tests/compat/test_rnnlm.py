"""rnnlm's models and command, against scores that rnnlm recorded and against its equations."""

import math
import re

import numpy as np
import pytest
from damage import assert_survives_damage
from support import DATA, needs_data

from manystream import InputError, LanguageModel, OptionError, lm
from manystream.compat import rnnlm, rnnlm_scoring

WORDS, CLASSES, HIDDEN = ["</s>", "a", "b", "c", "d"], [0, 1, 1, 2, 2], 3


class Plain:
    """A random model with one empty class, scored a word at a time as rnnlm's source does."""

    def __init__(self, independent=False, compression=0, direct=0):
        random = np.random.default_rng(0)
        self.independent, self.compression, self.direct = independent, compression, direct
        shapes = [(HIDDEN,), (HIDDEN, 5 + HIDDEN), (compression, HIDDEN), (5 + 4, compression or HIDDEN)]
        self.state, self.into, self.narrow, self.out = (random.normal(size=shape).round(4) for shape in shapes)
        self.centroids, self.indices = random.normal(size=8).round(2), random.integers(8, size=direct)

    def file(self, file_format):
        header = {
            "version": 10,
            "file format": file_format,
            "training data file": "a: b",
            "number of finished iterations": 3,
        }
        header |= {"# of training words": 9, "hidden layer size": HIDDEN, "compression layer size": self.compression}
        header |= {"direct connections": self.direct, "direct order": 3, "vocabulary size": 5, "class size": 4}
        header["independent sentences mode"] = int(self.independent)
        text = "".join(f"{name}: {value}\n" for name, value in header.items()) + "\n\nVocabulary:\n"
        text += "".join(f"{index:6}\t{9:10}\t{WORDS[index]}\t{CLASSES[index]}\n" for index in range(5))
        blocks = [self.state, self.into, self.narrow, self.out, self.centroids[self.indices]]
        if file_format == 0:
            lines = ("\nWeights 0->1:\n" + "".join(f"{value:.4f}\n" for value in block.flat) for block in blocks)
            return (text + "".join(lines)).encode()
        data = [block.astype("<f4").tobytes() for block in blocks]
        if file_format == 2:
            packed = sum(int(index) << 3 * position for position, index in enumerate(self.indices))
            packed = packed.to_bytes(3 * self.direct // 8 + 2, "little")
            data[-1] = (3).to_bytes(4, "little") + self.centroids.astype("<f4").tobytes() + packed
        return text.encode() + b"".join(data)

    def read(self, words, state=None):
        """Each word's log10 probability, None for an unknown one, and the last state. Needs no direct weights."""
        state, scores, previous = self.state if state is None else state, [], "</s>"
        for word in words:
            state = np.ones(HIDDEN) if self.independent and previous == "</s>" else state
            vector = self.into[:, WORDS.index(previous)] if previous in WORDS else 0
            top = state = 1 / (1 + np.exp(-vector - self.into[:, 5:] @ state))
            top = 1 / (1 + np.exp(-self.narrow @ state)) if self.compression else top
            shares, previous = np.exp(self.out @ top), word
            if word in WORDS:
                word_class = CLASSES[WORDS.index(word)]
                within = shares[WORDS.index(word)] / shares[:5][np.equal(CLASSES, word_class)].sum()
                scores.append(math.log10(shares[5 + word_class] / shares[5:].sum() * within))
            else:
                scores.append(None)
        return scores, state


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        rnnlm.main([*" ".join(map(str, arguments)).split(), "-device", "cpu"])
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize("file_format", range(3), ids=["text", "binary", "quantised"])
def test_damaged_models(tmp_path, file_format):
    (path := tmp_path / "model").write_bytes(Plain(compression=2, direct=40).file(file_format))
    assert_survives_damage(path, lambda path: lm.load(path, device="cpu", threads=1).score(["a b x", "d"]))


def figure(output, name):
    return float(re.search(f"{re.escape(name)}: (.*)", output)[1])


@pytest.mark.parametrize("file_format", [0, 1])
@pytest.mark.parametrize("shape", [{}, {"independent": True, "compression": 2}, {"compression": 5}], ids=str)
def test_models_follow_rnnlms_equations(tmp_path, command, file_format, shape):
    plain, text = Plain(**shape), "a d zebra b\n\nc a\n"
    (tmp_path / "model").write_bytes(plain.file(file_format))
    (tmp_path / "text").write_text(text)
    expected = plain.read(text.replace("\n", " </s> ").split())[0]
    output = command("-rnnlm model -test text -debug 2")
    actual = [float(line.split("\t")[1]) for line in output.splitlines() if "\t" in line]
    np.testing.assert_allclose(actual, [0 if score is None else 10**score for score in expected], rtol=1e-5)
    assert figure(output, "PPL net") == pytest.approx(10 ** -np.mean([score for score in expected if score]), rel=1e-5)
    model = LanguageModel.load(tmp_path / "model")
    model.save(tmp_path / "ours")
    assert lm.load(tmp_path / "ours").score(["a d zebra b"])[0] == pytest.approx(
        sum(s or -5 for s in expected[:5]), abs=1e-5
    )
    assert (10 ** model.next_scores(model.start())).sum() < 1  # the empty class keeps its share


def test_quantised_direct_weights_equal_their_centroids(tmp_path):
    scores = []
    for file_format in range(3):
        (tmp_path / "model").write_bytes(Plain(direct=50).file(file_format))
        scores.append(lm.load(tmp_path / "model").score(["a d b b c"])[0])
    assert scores == pytest.approx([scores[0]] * 3)
    assert scores[0] != pytest.approx(sum(Plain().read(["a", "d", "b", "b", "c", "</s>"])[0]), abs=0.01)


@pytest.mark.parametrize("file_format", range(3))
def test_a_model_cut_short_is_refused(tmp_path, file_format):
    data = Plain(direct=50).file(file_format)
    for size in range(10, len(data) - 8, 7):
        (tmp_path / "model").write_bytes(data[:size])
        with pytest.raises(InputError, match="a damaged rnnlm model"):
            lm.load(tmp_path / "model")


@pytest.mark.parametrize("independent", [False, True])
def test_lists_start_from_the_previous_first_hypothesis(tmp_path, command, monkeypatch, independent):
    monkeypatch.setattr("manystream.runtime.files._BLOCK_CHARACTERS", 40)
    plain, random, lines, expected = Plain(independent), np.random.default_rng(0), [], []
    state = plain.read(["</s>"])[1]
    for utterance in range(150):
        for rank in range(random.integers(1, 5)):
            words = random.choice([*WORDS[1:], "zebra"], random.integers(5)).tolist()
            scores, after = plain.read([*words, "</s>"], state)
            following = following if rank else after  # noqa: F821
            lines.append(f"u{utterance} {' '.join(words)}\n")
            expected.append(sum(score or -5 for score in scores))
        state = following
    (tmp_path / "model").write_bytes(plain.file(1))
    (tmp_path / "lists").write_text("".join(lines))
    np.testing.assert_allclose(np.array(command("-rnnlm model -nbest -test lists").split(), float), expected, atol=1e-4)
    assert len(expected) > rnnlm_scoring._LEAD_TOKENS


def test_mixing_with_another_models_probabilities(tmp_path, command):
    (tmp_path / "model").write_bytes(Plain(True).file(1))
    (tmp_path / "text").write_text("a zebra\n")
    (tmp_path / "lists").write_text("u1 a zebra\n")
    (tmp_path / "other").write_text("0.5\n0.01 and a remark\n0.25\n")
    first, _, last = Plain(True).read(["a", "zebra", "</s>"])[0]
    known = math.log10(0.6 * 10**first + 0.4 * 0.5) + math.log10(0.6 * 10**last + 0.4 * 0.25)
    output = command("-rnnlm model -test text -lm-prob other -lambda 0.6")
    assert figure(output, "test log probability") == pytest.approx(first + last - 8, abs=1e-5)
    assert figure(output, "PPL other") == pytest.approx(800 ** (1 / 3))
    assert figure(output, "PPL combine") == pytest.approx(10 ** -((known + math.log10(0.004)) / 3), rel=1e-5)
    assert float(command("-rnnlm model -test lists -nbest -lm-prob other -lambda 0.6")) == pytest.approx(
        known - 2, abs=1e-5
    )
    for content, message in (("0.5\n", "fewer lines"), ("0.5\n-2.3\n1\n", "line 2: not a probability")):
        (tmp_path / "other").write_text(content)
        with pytest.raises(InputError, match=message):
            command("-rnnlm model -test text -lm-prob other")


def test_train_test_and_generate(tmp_path, text_file, command):
    flags = "-hidden 20 -class 4 -bptt 4 -direct 1 -direct-order 4 -independent -rand-seed 1 -binary -beta 1e-7"
    static = figure(
        command("-train", text_file, "-valid", text_file, "-rnnlm model -test", text_file, flags), "PPL net"
    )
    assert static < 2
    assert figure((tmp_path / "model.output.txt").read_text(), "PPL net") == pytest.approx(static, rel=1e-4)
    generated = command("-rnnlm model -gen 60 -debug 0")
    assert (len(generated.split()) + generated.count("\n"), generated[:4]) == (60, "the ")
    (tmp_path / "new").write_text("school near the dog\n" * 300)
    assert figure(command("-rnnlm model -test new -dynamic 0.1"), "PPL net") < figure(
        command("-rnnlm model -test new"), "PPL net"
    )
    with pytest.raises(OptionError, match="unrecognized arguments: -write-compressed"):
        command("-rnnlm model -test new -write-compressed x")


def test_an_rnnlm_model_trains_further_and_its_file_is_kept(tmp_path, command):
    (tmp_path / "model").write_bytes(Plain(compression=2).file(1))
    (tmp_path / "text").write_text("a b zebra c\n" * 300)
    before = figure(command("-rnnlm model -test text"), "PPL net")
    assert figure(command("-rnnlm model -train text -valid text -test text -hidden 99"), "PPL net") < before / 1.5
    assert (tmp_path / "model.rnnlm").read_bytes() == Plain(compression=2).file(1)


@needs_data
@pytest.mark.parametrize("name", ["text", "binary", "independent", "compression", "direct"])
def test_recorded_scores(command, name):
    model, text = DATA / f"rnnlm/{name}.rnn.xz", DATA / "rnnlm/test.txt"
    recorded, output = (DATA / f"rnnlm/{name}.scores").read_text(), command("-rnnlm", model, "-test", text, "-debug 2")
    number = re.compile(r"\d+\.\d+")
    assert number.sub("", output) == number.sub("", recorded)
    actual, expected = (np.array(number.findall(lines), float) for lines in (output, recorded))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-10)
    perplexity = lm.load(model).evaluate(text).perplexity_without_oov
    assert perplexity == pytest.approx(figure(recorded, "PPL net"), rel=1e-5)


@pytest.mark.parametrize("word", [b"\0", b"</s>"])
def test_a_word_that_would_pass_for_a_line_end_is_refused(tmp_path, word):
    (tmp_path / "model").write_bytes(Plain().file(0).replace(b"\tb\t", b"\t" + word + b"\t"))
    with pytest.raises(InputError, match="vocabulary is inconsistent"):
        lm.load(tmp_path / "model")
