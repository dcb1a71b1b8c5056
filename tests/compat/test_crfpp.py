"""crf_learn and crf_test, beside files that CRF++ 0.59 made."""

import os
import re
import select
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, assert_one_error, run
from tagging import assert_same_output, weights_of

from manystream import InputError, crf
from manystream.compat import crfpp

STORED = ROOT / "tests/crf/stored"


def learn(*arguments, template=STORED / "template", data=STORED / "train.txt"):
    *flags, model = map(str, arguments)
    crfpp.learn([*flags, str(template), str(data), model])


def assert_same_weights(ours, theirs, tolerance):
    mine, wanted = weights_of(crf.load(ours)), weights_of(crf.load(theirs))
    assert max(abs(mine.get(key, 0) - wanted.get(key, 0)) for key in mine | wanted) < tolerance


def test_crf_learn_finds_crfpps_weights(tmp_path):
    done = run("crf_learn", "-t", STORED / "template", STORED / "train.txt", tmp_path / "model", "--eta=1e-7")
    count = re.search(r"maxid: (\d+)", (STORED / "crfpp.model.txt").read_text("utf-8"))[1]
    assert f"Number of features:  {count}\n" in done.stdout
    assert re.search(rf"\niter=0 terr=0\.\d{{5}} serr=[01]\.\d{{5}} act={count} obj=[\d.]+ diff=1.00000\n", done.stdout)
    crfpp.learn(["-C", str(tmp_path / "model.txt"), str(tmp_path / "converted")])
    for name in ("model", "model.txt", "converted"):
        assert_same_weights(tmp_path / name, STORED / "crfpp.model", 0.01)


@pytest.mark.parametrize(("cost", "step"), [(1, 0.5), (0.1, 0.1)])
def test_mira_steps_to_a_margin_of_one_or_as_far_as_the_cost_allows(tmp_path, cost, step):
    """Only b is wrong at first. Its Δ is +1 for Y and −1 for X, so ‖Δ‖² = 2."""
    data, template = tmp_path / "data", tmp_path / "template"
    data.write_text("a X\nb Y\n")
    template.write_text("U:%x[0,0]\n")
    learn("-a", "MIRA", "-c", cost, tmp_path / "model", template=template, data=data)
    wanted = {("U:b", None, "Y"): step, ("U:b", None, "X"): -step}
    assert weights_of(crf.load(tmp_path / "model")) == pytest.approx(wanted)


def test_cost_and_frequency_mean_what_they_do_in_crfpp(tmp_path):
    learn("-a", "CRF-L1", "-c", 4, "-f", 3, "-e", 1e-7, tmp_path / "model")
    options = {"template": STORED / "template", "l1": 0.25, "min_count": 3, "tolerance": 1e-7}
    crf.train(STORED / "train.txt", tmp_path / "wanted", **options)
    assert_same_weights(tmp_path / "model", tmp_path / "wanted", 0.02)


def test_crf_test_prints_crfpps_output(tmp_path):
    done = run("crf_test", "-v2", "-m", STORED / "crfpp.model", input=(STORED / "test.txt").read_text("utf-8"))
    assert_same_output(done.stdout, (STORED / "crfpp.v2").read_text("utf-8"))
    files = [str(STORED / "test.txt")] * 2
    crfpp.test(["-n", "3", "-v1", f"--model={STORED / 'crfpp.model'}", "-o", str(tmp_path / "out"), *files])
    assert_same_output((tmp_path / "out").read_text("utf-8"), (STORED / "crfpp.n3").read_text("utf-8") * 2)


@pytest.mark.parametrize("flags", [[], ["-v2"]])
def test_crf_test_takes_a_label_in_some_sentences_only(tmp_path, flags):
    def tagged(text):
        (tmp_path / "data").write_text(text, "utf-8")
        crfpp.test([*flags, "-m", str(STORED / "crfpp.model"), "-o", str(tmp_path / "out"), str(tmp_path / "data")])
        return (tmp_path / "out").read_text("utf-8")

    sentences = ["the D B-NP\ncat N I-NP\n\n", "a  D\ndog\tN \n\n", "runs V B-VP note\n"]
    assert_same_output(tagged("".join(sentences)), "".join(map(tagged, sentences)))
    with pytest.raises(InputError, match="line 4: the number of columns is 1, and the model's templates read 2"):
        tagged(sentences[0] + "dog\n")


@pytest.mark.parametrize("command", ["crf_test", "crf tag"])
def test_a_sentence_from_an_open_pipe_is_tagged_as_it_ends(tmp_path, monkeypatch, command):
    model, pipe, (answers, output) = crf.load(STORED / "crfpp.model"), tmp_path / "pipe", os.pipe()
    model.tag_file(STORED / "test.txt", tmp_path / "compiled")
    os.mkfifo(pipe)
    with open(output, "w") as stdout, open(answers, "rb", 0) as reader, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(sys, "stdout", stdout)
        if command == "crf_test":
            done = pool.submit(crfpp.test, ["-m", str(STORED / "crfpp.model"), str(pipe)])
        else:
            done = pool.submit(model.tag_file, pipe)
        with open(os.open(pipe, os.O_RDWR), "wb", 0) as writer:
            for word, before, ending in (("猫", "\ufeff\n", "\n"), ("dog", "", "\r\n")):
                for byte in f"{before}{word} N{ending}{ending}".encode():
                    assert not select.select([reader], [], [], 0.005)[0]
                    writer.write(bytes([byte]))
                assert select.select([reader], [], [], 60)[0]
                assert reader.read(99).decode() == f"{word}\tN\t{model.tag([(word, 'N')])[0]}\n\n"
        done.result()


def test_crf_learn_takes_a_header_row_for_a_token(tmp_path):
    (tmp_path / "data").write_text("word tag label\na D X\nb N Y\n")
    learn(tmp_path / "model", data=tmp_path / "data")
    assert crf.load(tmp_path / "model").labels == ["X", "Y", "label"]


def test_text_in_any_encoding_passes_through(tmp_path):
    data, template, model, out = (tmp_path / name for name in ("data", "template", "model", "out"))
    data.write_bytes("猫 名\n跑 动\n\n".encode("gbk"))
    template.write_text("U:%x[0,0]\n")
    learn(model, template=template, data=data)
    crfpp.test(["-m", str(model), "-o", str(out), str(data)])
    assert out.read_bytes().decode("gbk") == "猫\t名\t名\n跑\t动\t动\n\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["crf_learn", STORED / "template"], "give TEMPLATE TRAIN MODEL"),
        (["crf_learn", "-c", "0", STORED / "template", STORED / "train.txt", "model"], "-c cannot be 0"),
        (["crf_test", STORED / "test.txt"], "-m/--model"),
    ],
)
def test_wrong_flags(tmp_path, arguments, message):
    assert_one_error(run(*arguments, cwd=tmp_path), message, 2)
