"""From text to a measured gain, as users run it."""

import json
import re

import pytest
from support import assert_one_error, results, run
from typer.testing import CliRunner

from manystream import ManystreamError
from manystream.cli.main import build_app

LISTS = {
    "u1": [("The cat near home run.", -1.0), ("The cat near home runs.", -1.5)],
    "u2": [("The dogs near town sleep", -2.0), ("", -30.0)],
}


@pytest.fixture
def files(tmp_path, text_file):
    (tmp_path / "lists").write_text(json.dumps(LISTS))
    (tmp_path / "ref").write_text("u1 the cat near home runs\nu2 the dogs near town sleep\nu3 lost\n")
    assert results("lm", "ngram", text_file, "--order", 5, "-o", tmp_path / "arpa.gz")["order"] == 5
    return {"cwd": tmp_path}


def test_ngram_mixture_completion_and_vectors(files, tmp_path, model_file, text_file):
    alone = results("lm", "eval", "arpa.gz", text_file, **files)["perplexity"]
    mixed = results(
        "lm", "eval", model_file, text_file, "--ngram", "arpa.gz", "--tune", text_file, "--dynamic", **files
    )
    assert mixed["perplexity"] < 1.01 * alone < 1.75
    assert sum(mixed["mixture"]) == pytest.approx(1)
    assert results("info", "arpa.gz", **files)["ngrams"][0] == 16
    (tmp_path / "questions").write_text("1a) the cat near home [run]\n1b) the cat near home [runs]\n")
    assert run("lm", "complete", "arpa.gz", "questions", **files).stdout == "1b) the cat near home runs\n"
    assert run("lm", "vectors", model_file).stdout.startswith("15 24\n")
    assert "PPL net: " in run("rnnlm", "-rnnlm", model_file, "-test", text_file, "-hidden", 5).stdout


def test_rescore_lists_and_count_errors(files, tmp_path, model_file):
    flags = "--lm", model_file, "--ngram", "arpa.gz", "--normalize"
    found = results(
        "rescore",
        "nbest",
        "lists",
        *flags,
        "--tune",
        "lists",
        "ref",
        "--save-weights",
        "w",
        "-o",
        "out",
        "--ref",
        "ref",
        **files,
    )
    assert (found["first_choice_error_rate"], found["error_rate"], found["oracle_error_rate"]) == (
        2 / 11,
        1 / 11,
        1 / 11,
    )
    wanted = "u1 The cat near home runs.\nu2 The dogs near town sleep\n"
    assert (
        (tmp_path / "out").read_text()
        == run("rescore", "nbest", "lists", *flags, "--weights", "w", **files).stdout
        == wanted
    )

    done = run("wer", "ref", "out", "--align", "--compare", "ref", "--no-normalize", **files)
    assert "1 utterance is missing from out, and counts as deleted: u3" in done.stderr
    assert "HYP: The cat" in done.stdout
    assert "-36.36 points" in done.stdout
    done = run("wer", "ref", "lists", "--oracle", "--json", **files)
    assert "only one side has case or punctuation" in done.stderr
    rates = json.loads(done.stdout)
    assert rates.items() >= {"substitutions": 1, "deletions": 1, "insertions": 0, "oracle_error_rate": 1 / 11}.items()
    assert_one_error(run("rescore", "nbest", "lists", "-o", "lists", **files), "already uses that file")


def test_rescore_lattices(files, tmp_path):
    (tmp_path / "words").write_text("the 11\ncat 12\nnear 13\nhome 14\nrun 15\nruns 16\n")
    lattice = "u1\n0 1 11\n1 2 12\n2 3 13\n3 4 14\n4 5 15 0,1,\n4 5 16 0,2,\n5\n"
    flags = "-", "--lm", "arpa.gz", "--nbest-out", "lists", "--lattices-out", "new", "--lattice-format", "slf"
    done = run("rescore", "lattice", *flags, "--words", "words", "--beam", 99, input=lattice, **files)
    assert done.stdout == run("rescore", "lattice", "new", **files).stdout == "u1 the cat near home runs\n"
    assert len(json.loads((tmp_path / "lists").read_text())["hypotheses"]) == 2
    assert_one_error(run("rescore", "lattice", *flags, input=lattice, **files), "--words")


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    """Write files, and return what a command prints, or the error that it ends with."""
    monkeypatch.chdir(tmp_path)

    def command(line, files=()):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        done = CliRunner().invoke(build_app(), line.split())
        assert isinstance(done.exception, ManystreamError | None), done.output
        return done

    return command


def test_espnet_is_not_scored_against_its_own_reference(in_process):
    output = [{"text": "hot tea", "rec_text": "▁hat▁tee<eos>", "score": -1.0}]
    files = {"data.json": json.dumps({"utts": {"u1": {"output": output}}}), "ref": "u1 hot tea\n"}
    rates = json.loads(in_process("wer ref data.json --oracle --json", files).stdout)
    assert rates["error_rate"] == rates["oracle_error_rate"] == 1
    done = in_process("rescore nbest data.json")
    assert (done.stdout, "nothing could change" in done.stderr) == ("u1 hat tee\n", True)


def test_nemo_beams_take_their_ids_from_the_manifest(in_process):
    files = {"beams": "a b c\t-1.5\na\t-2.5\n", "manifest": '{"audio_filepath": "wav/u1.wav", "text": "a"}\n'}
    assert in_process("rescore nbest beams --manifest manifest --word-penalty 1", files).stdout == "u1 a\n"
    done = in_process("rescore nbest beams --ref manifest --tune beams manifest -o out --json")
    assert json.loads(done.stdout).items() >= {"first_choice_error_rate": 2, "oracle_error_rate": 0}.items()


@pytest.mark.parametrize("command", ["nbest lists", "lattice lat.1", "lattice ark:lat.1 --tune lat.1 ref"])
def test_word_numbers_are_refused_without_a_model_too(in_process, command):
    files = {"lists": "u1-1 12 7\nu1-2 3\n", "lat.1": "u1\n0 1 2 1,1,\n1\n", "ref": "u1 a\n"}
    assert "--words" in str(in_process(f"rescore {command}", files).exception)


@pytest.mark.parametrize(
    "flags",
    [
        "test --lattices-out test --lattice-format slf",
        "test --tune dev ref --lattices-out dev --lattice-format slf",
        "test --tune dev ref -o dev/u1.slf",
        "test --ref ark:ref -o ref",
        "test --tune dev ref --save-weights ref",
        "ark:test/u1.slf --lattices-out ark,t:test/u1.slf",
        "test --lattices-out new --lattice-format slf -o new/u1.slf",
    ],
)
def test_no_input_of_lattice_rescoring_is_replaced(in_process, tmp_path, flags):
    lattice = "I=0\nI=1\nJ=0 S=0 E=1 W=a\n"
    files = {"test/u1.slf": lattice, "dev/u1.slf": lattice, "new/other": "", "ref": "u1 a\n"}
    assert re.search("choose another name|another folder", str(in_process(f"rescore lattice {flags}", files).exception))
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.parametrize("output", ["text", "ac_cost", "words"])
def test_no_file_of_a_folder_of_lists_is_replaced(in_process, tmp_path, output):
    files = {"kal/text": "u-1 a\n", "kal/words": "u-1 7\n", "kal/ac_cost": "u-1 1\n", "kal/lm_cost": "u-1 2\n"}
    assert "already uses that file" in str(in_process(f"rescore nbest kal -o kal/{output}", files).exception)
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_lattices_on_standard_output_stand_alone_and_empty_files_are_named(in_process):
    files = {"decode/lat.1": "u1\n0 1 a 1,2,\n1\n", "decode/lat.2": ""}
    done = in_process("rescore lattice decode -o out --lattices-out -", files)
    assert done.stdout == "u1\n0\t1\ta\t1,2,\n1\t0,0,\n\n"
    assert "warning: decode/lat.2 holds no lattice" in done.stderr
