"""What no command may do to a user's files."""

import gzip
import os
import shutil
import subprocess
from pathlib import Path

import manual
import pytest
import typer.main
from support import COMMAND, ENVIRONMENT, ROOT, assert_one_error, run

from manystream import InputError, OutputError
from manystream.cli.main import build_app
from manystream.runtime.files import LONGEST_LINE

COMMANDS = typer.main.get_command(build_app())
STORED = {
    "lm": "lm/stored/version-1.model",
    "arpa": "lm/stored/pieces.arpa.xz",
    "crf": "crf/stored/version-1.model",
    "dbn": "dbn/stored/dense-v1.model",
    "hmm": "hmm/stored/gaussian-1.model",
    "svm": "svm/stored/svm-1.model",
    "vad": "vad/stored/vad-1.model",
}
# Each is given the output last. None reads its data before it has checked that.
WRITERS = [
    ("lm", "lm train data -o"),
    ("arpa", "lm ngram data -o"),
    ("crf", "crf train data -o"),
    ("crf", "crf export crf --to crfsuite -o"),
    ("crf", "crf_learn template data"),
    ("dbn", "dbn train data -o"),
    ("dbn", "dbn compress dbn -o"),
    ("onnx", "dbn export dbn -o"),
    ("hmm", "hmm train data -o"),
    ("svm", "svm train data -o"),
    ("svm", "svm export svm -o"),
    ("svm", "svm-train data"),
    ("vad", "vad train talk.wav -o"),
    ("text", "lm vectors lm -o"),
    ("text", "crf tag crf data -o"),
    ("text", "hmm decode hmm data -o"),
    ("text", "svm predict svm data -o"),
    ("text", "itemsets data -o"),
    ("text", "rescore nbest data --lm lm -o"),
]


def call(line):
    COMMANDS.main(line.split(), standalone_mode=False)


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data", "template", "talk.wav"):
        Path(name).write_text("1 2\n")
    names = {family: "arpa.xz" if family == "arpa" else family for family in STORED}
    return {family: shutil.copy(ROOT / "tests" / path, names[family]) for family, path in STORED.items()}


@pytest.mark.parametrize(("family", "line"), WRITERS, ids=[line for _, line in WRITERS])
def test_an_output_replaces_only_its_own_kind(models, family, line):
    Path("corpus.txt").write_text("the user's only copy\n")
    targets = [name for other, name in models.items() if other != family] + ["corpus.txt"] * (family != "text")
    for target in targets:
        before = Path(target).read_bytes()
        with pytest.raises(OutputError, match="choose another name"):
            call(f"{line} {target}")
        assert Path(target).read_bytes() == before


def test_models_hold_no_path_and_replace_their_own_family(tmp_path, monkeypatch):
    (folder := tmp_path / "acme").mkdir()
    monkeypatch.chdir(folder)
    for make in (manual.texts, manual.columns, manual.readings, manual.tables):
        make()
    for line in (
        f"lm train {folder}/test.txt --valid {folder}/valid.txt --epochs 1 --hidden 8",
        f"lm ngram {folder}/test.txt",
        f"crf train {folder}/train.txt --template {folder}/template --max-iterations 1",
        f"hmm train {folder}/readings.csv --states 1",
        f"svm train {folder}/train.csv",
    ):
        for output in ("model", "model", "/dev/null"):
            call(f"{line} -q -o {output}")
        assert b"acme" not in Path("model").read_bytes()
        Path("model").unlink()


def test_a_line_past_the_limit_is_refused(models):
    Path("long.gz").write_bytes(gzip.compress(b"1 " * (1 << 20), 1) * (LONGEST_LINE // (1 << 21) + 1))
    lines = "lm score lm", "lm eval lm", "wer data", "rescore nbest --lm lm -o out", "crf tag crf", "hmm train -o new"
    for line in (*lines, "itemsets", "svm predict svm"):
        with pytest.raises(InputError, match=f"line 1: longer than the limit of {LONGEST_LINE:,}"):
            call(f"{line} long.gz")


def test_standard_output_may_be_named_or_closed(model_file):
    done = run("lm", "ngram", "-", "-o", "/dev/stdout", "-q", input="a b\nb a\n")
    assert done.stdout.endswith("\\end\\\n")
    assert "ngrams" in done.stderr
    assert run("rescore", "nbest", "-", "--lm", model_file, "-o", "/dev/stdout", input="u1 the\n").stdout == "u1 the\n"
    command = [*COMMAND, "info", model_file]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, preexec_fn=lambda: os.close(1))
    assert_one_error(done, "standard output is closed")
