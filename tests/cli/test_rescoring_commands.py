"""From text to a measured gain, as users run it."""

import json

import pytest
from support import assert_one_error, results, run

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
    assert "1 utterance(s) are missing from out, and count as deleted: u3" in done.stderr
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
