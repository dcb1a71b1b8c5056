"""Run every CPU benchmark, or every GPU check and benchmark, and redraw the docs. A failure does not stop the rest."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from manystream.runtime.containers import usable_cores
from manystream.runtime.devices import why_no_gpu

from common import MANYSTREAM, gpu_parser

HERE = Path(__file__).parent
GPU_SECONDS = 580  # for all steps together
# A script may need the models of those before it.
CPU_SCRIPTS = """lm_quality lm_scoring start_up busy_machine lm_peers lm_rounds lm_threads lm_streams
lm_scale lm_ngram lm_kenlm transcription_whisper
transcription_ctc main_job rescoring_errors rescoring_speed rescoring_pocketsphinx formats_peers crf_training
crf_tagging crf_chinese crf_text dbn_accuracy dbn_pages dbn_compression dbn_rbm dbn_trainers dbn_chinese hmm_training
hmm_words vad_accuracy vad_training audio_formats svm_training itemsets_mining whole_processes spark_training
spark_failures spark_scale
spark_copies spark_traffic spark_parts spark_cluster spark_startup split_policies machine_integers machine_shares
machine_tuning light_install"""
# A group's steps run at the same time. Those of the second spend minutes in a peer on one thread, and take turns on
# the GPU. The last two use every core.
GPU_GROUPS = [
    ["doctor", "tests"],
    ["svm_training", "dbn_gpu", "lm_gpu", "hmm_training", "itemsets_mining", "machine_integers"],
    ["crf_gpu"],
    ["split_gpu"],
]
CHECKS = {
    "doctor": [*MANYSTREAM, "doctor", "--device", "cuda"],
    "tests": [sys.executable, "-m", "pytest", "-q", "-n", "6", "-k", "gpu and not architectures"],
}


running: set[subprocess.Popen] = set()


def kill(process: subprocess.Popen) -> None:
    """End a step and its children, if it is still running."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def run_step(command: list[str], timeout_seconds: float | None) -> str:
    """Run a command, and return its outcome in a word or three. One that is cut short is killed with its children."""
    with subprocess.Popen(command, cwd=HERE.parent, start_new_session=True) as process:
        running.add(process)
        try:
            return "FAILED" if process.wait(timeout_seconds) else "ok"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            running.remove(process)
            kill(process)


def command_of(step: str, data: Path, work: Path, on_gpu: bool) -> list[str]:
    """Return the command of a check, or of a benchmark script. One that can measure either device gets `--gpu`."""
    if step in CHECKS:
        return CHECKS[step]
    flags = ["--gpu"] if on_gpu and step in CPU_SCRIPTS.split() else []
    return [sys.executable, str(HERE / f"{step}.py"), str(data.resolve()), str(work.resolve()), *flags]


def main() -> None:
    options = gpu_parser(__doc__).parse_args()
    if not options.data.is_dir():
        sys.exit(f"{options.data} is not a folder; set DATA to one laid out as in docs/benchmarks.md")
    if options.gpu:
        reason = why_no_gpu()
        if reason:
            sys.exit(f"no GPU: {reason}")
    options.work.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + GPU_SECONDS

    def timed_step(step: str) -> str:
        started = time.monotonic()
        timeout_seconds = max(0, deadline - started) if options.gpu else None
        outcome = run_step(command_of(step, options.data, options.work, options.gpu), timeout_seconds)
        return f"{outcome:11} {time.monotonic() - started:6.0f} s  {step}"

    summary: list[str] = []
    if options.gpu:
        threads = ThreadPoolExecutor(max(1, usable_cores() // 2))
        try:
            for group in GPU_GROUPS:
                summary += threads.map(timed_step, group)
        finally:  # Ctrl-C reaches only this thread
            threads.shutdown(wait=False, cancel_futures=True)
            for process in list(running):
                kill(process)
    else:
        summary += map(timed_step, CPU_SCRIPTS.split())
    outcome = run_step([sys.executable, str(HERE / "report.py")], None)
    summary.append(f"{outcome:21} report")
    print(*summary, sep="\n")
    if not all(line.startswith("ok") for line in summary):
        sys.exit(1)


if __name__ == "__main__":
    main()
