"""Run every CPU benchmark, or every GPU check and benchmark, and redraw the docs. A failure does not stop the rest."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from manystream.runtime.devices import why_no_gpu

from common import MANYSTREAM, gpu_parser

HERE = Path(__file__).parent
GPU_SECONDS = 580  # for all steps together
# A script may need the models of those before it.
CPU_SCRIPTS = """lm_default lm_peers lm_rounds lm_threads lm_streams lm_scale lm_ngram lm_kenlm transcription_whisper
transcription_ctc main_job rescoring_errors rescoring_speed rescoring_pocketsphinx formats_peers crf_training
crf_tagging crf_chinese dbn_accuracy dbn_compression dbn_rbm dbn_trainers dbn_chinese hmm_training vad_accuracy
audio_formats svm_training itemsets_mining whole_processes spark_training spark_failures spark_scale spark_traffic
split_policies machine_shares machine_tuning"""
GPU_SCRIPT_FLAGS = {
    "split_gpu": [],
    "lm_gpu": ["--share", "0.05"],
    "itemsets_mining": ["--gpu"],
    "hmm_training": ["--gpu"],
    "crf_gpu": [],
    "svm_training": ["--gpu"],
    "dbn_gpu": [],
}


def run_step(command: list[str], timeout_seconds: float | None) -> str:
    """Run a command, and return its outcome in a word or three. One that is cut short is killed with its children."""
    with subprocess.Popen(command, cwd=HERE.parent, start_new_session=True) as process:
        try:
            return "FAILED" if process.wait(timeout_seconds) else "ok"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def script_command(script: str, data: Path, work: Path) -> list[str]:
    """Return the command that runs one benchmark script."""
    return [sys.executable, str(HERE / f"{script}.py"), str(data.resolve()), str(work.resolve())]


def cpu_steps(data: Path, work: Path) -> dict[str, list[str]]:
    """Return the command of each CPU benchmark, by name and in order."""
    return {script: script_command(script, data, work) for script in CPU_SCRIPTS.split()}


def gpu_steps(data: Path, work: Path) -> dict[str, list[str]]:
    """Return the command of each GPU check and benchmark, by name and in order."""
    steps = {
        "doctor": [*MANYSTREAM, "doctor", "--device", "cuda"],
        "tests": [sys.executable, "-m", "pytest", "-q", "-n", "4", "-k", "gpu and not sm90"],
    }
    for script, flags in GPU_SCRIPT_FLAGS.items():
        steps[script] = script_command(script, data, work) + flags
    return steps


def main() -> None:
    options = gpu_parser(__doc__).parse_args()
    if not options.data.is_dir():
        sys.exit(f"{options.data} is not a folder; set DATA to one laid out as in docs/benchmarks.md")
    if options.gpu:
        reason = why_no_gpu()
        if reason:
            sys.exit(f"no GPU: {reason}")
    options.work.mkdir(parents=True, exist_ok=True)
    steps = gpu_steps(options.data, options.work) if options.gpu else cpu_steps(options.data, options.work)

    summary = []
    deadline = time.monotonic() + GPU_SECONDS
    for name, command in steps.items():
        started = time.monotonic()
        timeout_seconds = max(0, deadline - started) if options.gpu else None
        outcome = run_step(command, timeout_seconds)
        summary.append(f"{outcome:11} {time.monotonic() - started:6.0f} s  {name}")
    outcome = run_step([sys.executable, str(HERE / "report.py")], None)
    summary.append(f"{outcome:21} report")
    print(*summary, sep="\n")
    if not all(line.startswith("ok") for line in summary):
        sys.exit(1)


if __name__ == "__main__":
    main()
