"""Whole jobs on executors, with failures."""

import gzip
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import spark_tasks
from support import ENVIRONMENT, GRAMMAR_PERPLEXITY, assert_one_error, grammar_sentences, run, zipf_sentences
from tagging import EDGE_TEMPLATE, columns_text, corpus

from manystream import ClusterError, DivergenceError, InputError, OptionError, cluster, crf, lm
from manystream.cluster import session, spark_internals
from manystream.cluster.job import Job
from manystream.runtime.progress import Progress
from manystream.runtime.signals import Interrupted

SMALL = {"hidden": 24, "classes": 4, "workers": 2}
STORED = Path(__file__).with_name("stored")


def assert_learnt(result):
    assert result.model.perplexity(grammar_sentences(200, seed=1)) == pytest.approx(GRAMMAR_PERPLEXITY, rel=0.05)


def test_a_tensor_parallel_job_gives_the_model_of_one_machine(spark, tmp_path):
    lines = [" ".join(words) for words in zipf_sentences(1500)]
    (tmp_path / "a.gz").write_bytes(gzip.compress("\n".join(lines[:500]).encode()))
    (tmp_path / "b").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines[500:1400]).encode())
    (valid := tmp_path / "valid").write_text("\n".join(lines[1400:]))
    options = {"valid": valid, "hidden": 24, "classes": 6, "epochs": 0.5, "precision": "fp32", "dropout": 0.1}
    options |= {"max_vocab": 30, "reverse": True, "device": "cpu"}
    files = [tmp_path / "a.gz", tmp_path / "b"]
    on_spark, alone = cluster.train_lm(spark, files, tmp_path / "model", parts=3, **options), lm.train(files, **options)
    assert on_spark.valid_perplexity == pytest.approx(alone.valid_perplexity, rel=1e-4)
    assert on_spark.valid_oov_rate == alone.valid_oov_rate > 0
    assert lm.load(tmp_path / "model").words == alone.model.words
    np.testing.assert_allclose(lm.load(tmp_path / "model").score(lines), alone.model.score(lines), atol=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gz", "b", "model", "valid"]


def test_raw_text_in_word_pieces_gives_the_model_of_one_machine(spark, tmp_path):
    lines = grammar_sentences(60)
    prose = " ".join(f"{line.capitalize()}, {number} times." for number, line in enumerate(lines))
    (text := tmp_path / "text").write_text(textwrap.fill(prose, 70))
    options = {"valid": text, "hidden": 24, "classes": 6, "epochs": 0.5, "precision": "fp32", "device": "cpu"}
    alone = lm.train(text, unit="subword", max_vocab=310, **options)
    assert alone.model.tokenizer.normalizes
    (tmp_path / "tokenizer.json").write_bytes(alone.model.tokenizer.pieces.data)
    for pieces in ({"unit": "subword", "max_vocab": 310}, {"tokenizer": f"local://{tmp_path}/tokenizer.json"}):
        on_spark = cluster.train_lm(spark, text, tmp_path / "model", workers=2, parts=2, **pieces, **options)
        assert lm.load(tmp_path / "model").tokenizer == alone.model.tokenizer
        assert on_spark.valid_perplexity == pytest.approx(alone.valid_perplexity, rel=1e-4)


def test_an_rdd_trains_and_a_dataframe_goes_on_and_is_scored(spark, tmp_path):
    lines = grammar_sentences(3000)
    prose = [f"{one.capitalize()}. {two.capitalize()}!" for one, two in zip(lines[::2], lines[1::2], strict=True)]
    first = cluster.train_lm(spark, spark.sparkContext.parallelize(prose, 5), tmp_path / "first", epochs=12, **SMALL)
    assert_learnt(first)
    assert first.bytes_per_round > 0
    lines[0] = "the zebra near home runs"
    frame = spark.createDataFrame([(line.split(),) for line in lines] + [(None,)], "words array<string>")
    options = {"init": tmp_path / "first", "max_time": 1, "merge_every": 1, "wire": "bf16"}
    second = cluster.train_lm(spark, frame, tmp_path / "second", workers=2, **options)
    assert second.valid_perplexity <= second.history[0]["valid_perplexity"] < 1.05 * GRAMMAR_PERPLEXITY
    assert second.model.words == (*first.model.words, "zebra")
    scores = [row.log10_probability for row in frame.transform(cluster.score, tmp_path / "second", "words").collect()]
    assert scores[-1] is None
    np.testing.assert_allclose(scores[:-1], second.model.score(lines), atol=1e-4)


def test_a_model_with_ngram_vectors_goes_on_without_them(spark, tmp_path):
    lines = spark.sparkContext.parallelize(grammar_sentences(1000), 2)
    stored = Path(__file__).parent.parent / "lm/stored/version-3.model"
    with pytest.raises(OptionError, match="no n-gram vectors"):
        cluster.train_lm(spark, lines, tmp_path / "model", ngram_vectors=10)
    with pytest.warns(UserWarning, match="no n-gram vectors"):
        result = cluster.train_lm(spark, lines, tmp_path / "model", init=stored, workers=2, epochs=4)
    assert "n-gram" not in repr(result.model)
    assert result.valid_perplexity < 1.2 * GRAMMAR_PERPLEXITY


@contextmanager
def after_two_checkpoints(folder, action):
    def watch():
        while not done.wait(0.01):
            if len({path.name.split("-")[1] for path in folder.glob("*/step-*")}) >= 2:
                return action()
        return None

    done, watcher = threading.Event(), threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def busy_child(daemon):
    """Return the worker that is computing. Spark may keep an idle one beside it."""
    seconds = {child: child.cpu_times().user for child in psutil.Process(daemon).children()}
    while True:
        time.sleep(0.02)
        for child in seconds:
            if child.cpu_times().user > seconds[child]:
                return child


def train_through_failure(spark, text_file, tmp_path, capsys, fail, timeout):
    """Call `fail` mid-job with the process ids of a Python daemon and its executor. Return the result and the log."""
    processes = Job(spark, {"workers": 3}, Progress(False)).run(None, spark_tasks.processes)[0]
    options = SMALL | {"workers": 3, "local_folder": tmp_path / "local", "checkpoint_every": 0, "epochs": 40}
    with after_two_checkpoints(tmp_path / "local", lambda: fail(*processes)):
        result = cluster.train_lm(spark, text_file, tmp_path / "model", timeout=timeout, verbose=True, **options)
    log = capsys.readouterr().err
    assert result.restarts >= 1
    assert "resuming at epoch" in log
    assert result.epochs == pytest.approx(40, abs=0.1)
    assert_learnt(result)
    assert list((tmp_path / "local").iterdir()) == []
    return result, log


def test_a_lost_executor_is_replaced(spark, text_file, tmp_path, capsys):
    def kill(daemon, executor):
        os.kill(executor, signal.SIGKILL)

    result, _ = train_through_failure(spark, text_file, tmp_path, capsys, kill, timeout=120)
    assert result.workers == 3


def test_a_job_goes_on_without_a_worker_that_hangs_and_is_not_replaced(spark, text_file, tmp_path, capsys, monkeypatch):
    def hang(daemon, executor):
        monkeypatch.setattr(spark_internals, "task_slots", lambda _: 2)
        stopped.append(busy_child(daemon))
        stopped[0].suspend()

    stopped = []
    result, log = train_through_failure(spark, text_file, tmp_path, capsys, hang, timeout=2)
    assert "has not answered for 2 seconds" in log
    assert "going on with 2 workers" in log
    assert result.workers == 2
    assert not stopped[0].is_running()


def test_a_file_system_out_of_reach_is_tried_again_but_not_a_missing_module(spark, tmp_path):
    job = Job(spark, {"workers": 1}, Progress(False))
    assert job.run(None, partial(spark_tasks.unreachable_once, tmp_path / "tried")) == ["reached"]
    with pytest.raises(ClusterError, match="an executor's Python lacks no_such_package; install manystream on every"):
        job.run(None, spark_tasks.import_missing_package)
    assert job.restarts == 1


def test_a_stopped_job_resumes_with_other_workers_and_no_local_disks(spark, text_file, tmp_path, capsys):
    options = SMALL | {"local_folder": tmp_path / "local", "checkpoint_every": 0, "epochs": 60}
    stopping = after_two_checkpoints(tmp_path / "local", lambda: os.kill(os.getpid(), signal.SIGTERM))
    with stopping, pytest.raises(Interrupted, match="repeat the command"):
        cluster.train_lm(spark, text_file, tmp_path / "model", **options)
    shutil.rmtree(tmp_path / "local")
    with pytest.raises(OptionError, match="--hidden 9 conflicts"):
        cluster.train_lm(spark, text_file, tmp_path / "model", resume=True, hidden=9)
    result = cluster.train_lm(spark, text_file, tmp_path / "model", resume=True, workers=3, verbose=True)
    assert "resuming at epoch" in capsys.readouterr().err
    assert result.epochs == pytest.approx(60, abs=0.1)
    assert_learnt(result)


def test_checkpoints_of_version_1_resume(spark, tmp_path, capsys):
    shutil.copytree(STORED / "version-1.checkpoints", tmp_path / "model.checkpoints")
    result = cluster.train_lm(
        spark, STORED / "text.txt", tmp_path / "model", resume=True, workers=2, epochs=10, verbose=True
    )
    assert "resuming at epoch 6." in capsys.readouterr().err
    assert result.history[6]["train_perplexity"] == pytest.approx(result.history[5]["train_perplexity"], rel=0.1)


@pytest.mark.parametrize("options", [{"l2": 0.5}, {"l1": 0.2, "layout": "seen"}])
def test_a_crf_reaches_the_same_optimum(spark, tmp_path, options):
    (data := tmp_path / "data").write_text(columns_text(*corpus(200)), "utf-8")
    options = options | {"template": EDGE_TEMPLATE, "valid": data, "tolerance": 1e-6, "checkpoint_every": 0}
    on_spark, alone = cluster.train_crf(spark, data, tmp_path / "model", **options), crf.train(data, **options)
    assert (on_spark.features, on_spark.objective) == (alone.features, pytest.approx(alone.objective, rel=1e-4))
    assert crf.load(tmp_path / "model").evaluate(data).f1 == on_spark.history[-1]["valid_f1"]


def test_a_crf_resumes_with_other_workers(spark, tmp_path, capsys):
    (data := tmp_path / "data").write_text(columns_text(*corpus(200)), "utf-8")
    options = {"algorithm": "rprop", "tolerance": 0, "checkpoint_every": 0, "local_folder": tmp_path / "local"}
    stopping = after_two_checkpoints(tmp_path / "local", lambda: os.kill(os.getpid(), signal.SIGTERM))
    with stopping, pytest.raises(Interrupted):
        cluster.train_crf(spark, data, tmp_path / "model", workers=3, **options)
    result = cluster.train_crf(spark, data, tmp_path / "model", workers=2, algorithm="rprop", verbose=True)
    assert "resuming at iteration" in capsys.readouterr().err
    assert result.objective == pytest.approx(crf.train(data).objective, rel=1e-2)


@pytest.mark.parametrize(
    ("content", "options", "error", "message"),
    [
        (b"a b\n" * 3000 + b"\xff\n", {}, InputError, "text, line 3001: not valid utf-8"),
        (b"\n\n", {}, InputError, "holds no words"),
        (b"a b\n", {}, InputError, "too short to give every worker some"),
        (b"a b\n", {"workers": 4}, ClusterError, "4 workers must run at once, but Spark has 3 task slots"),
        (b"a b\n" * 99, {"workers": 3, "parts": 2}, OptionError, "--parts 2 does not suit"),
        (b"a b c d\nb a\n" * 999, {"learning_rate": 1e9}, DivergenceError, "lower --learning-rate"),
    ],
    ids=range(6),
)
def test_mistakes_come_back_as_on_one_machine(spark, tmp_path, content, options, error, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(error, match=message):
        cluster.train_lm(spark, tmp_path / "text", tmp_path / "model", **options)


def test_empty_validation_text_is_refused(spark, text_file, tmp_path):
    (tmp_path / "valid").write_text("\n \n")
    with pytest.raises(InputError, match="valid: holds no words"):
        cluster.train_lm(spark, text_file, tmp_path / "model", valid=tmp_path / "valid")


def test_dynamic_allocation_is_refused(spark, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: {"spark.dynamicAllocation.enabled": "True"})
    with pytest.raises(ClusterError, match=r"set spark\.dynamicAllocation\.enabled=false"):
        Job(spark, {}, Progress(False))


def test_what_keeps_spark_from_starting(text_file, tmp_path, monkeypatch):
    pytest.importorskip("pyspark")
    train = "lm", "train", text_file, "-o", tmp_path / "model"
    assert_one_error(run(*train, "--workers", 2), "--workers needs --spark", 2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert_one_error(run(*train, "--spark", f"spark://127.0.0.1:{unused.getsockname()[1]}"), "no master answers")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(ClusterError, match="needs Java 17"), session.open_session("local", None, 1):
        pass
    monkeypatch.setattr(session, "find_spec", lambda name: None)
    with pytest.raises(ClusterError, match=r"pip install .*pyspark"), session.open_session("local", None, 1):
        pass


def test_spark_submit(quick_start, text_file, tmp_path):
    programs = Path(sys.executable).parent
    command = [programs / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    command += [programs / "manystream-submit.py", "lm", "train", text_file, "-o", tmp_path / "model", "--hidden", "24"]
    environment = ENVIRONMENT | quick_start | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert lm.load(tmp_path / "model").perplexity(text_file) < 1.1 * GRAMMAR_PERPLEXITY
