import shlex
from contextlib import nullcontext

import manual
from support import ENVIRONMENT, grammar_sentences
from typer.testing import CliRunner

from manystream import lm
from manystream.cli.main import build_app
from manystream.cluster import session


def test_the_examples_run_on_this_machine(spark, quick_start, tmp_path, monkeypatch):
    """A command for a standalone master runs on the tests' cluster. One for a local master starts its own."""
    run_as_process = manual.run_command

    def run_command(command):
        if "spark://" not in command:
            run_as_process(command)
            return
        result = CliRunner().invoke(build_app(), shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert "near" in lm.load("my.model").words

    monkeypatch.setattr(manual, "run_command", run_command)
    monkeypatch.setattr(session, "open_session", lambda *_: nullcontext(spark))
    monkeypatch.chdir(tmp_path)
    for name, value in (quick_start | {"SPARK_LOCAL_IP": "127.0.0.1"}).items():
        monkeypatch.setitem(ENVIRONMENT, name, value)
    manual.texts()
    manual.columns()
    manual.write("text/part.txt", sentences := grammar_sentences(300))
    changes = {"hdfs://nn": str(tmp_path), "workers 16 --threads 4": "workers 2 --threads 1", "workers=16": "workers=2"}
    frame = spark.createDataFrame([(sentence,) for sentence in sentences], ["text"])
    manual.follow("spark", {"spark": spark, "frame": frame}, changes)
