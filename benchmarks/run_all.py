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
GPU_SECONDS = 580
# A script may need the models of those before it.
ON_CPU = """lm_default lm_peers lm_rounds lm_threads lm_streams lm_scale lm_ngram transcription_whisper
transcription_ctc main_job rescoring_errors rescoring_speed rescoring_pocketsphinx formats_peers crf_training
crf_tagging crf_chinese dbn_accuracy dbn_compression dbn_rbm dbn_trainers dbn_chinese hmm_training vad_accuracy
audio_formats svm_training itemsets_mining spark_training spark_failures spark_scale spark_traffic split_policies
machine_shares machine_tuning"""
ON_GPU = """split_gpu, lm_gpu --share 0.05, itemsets_mining --gpu,
hmm_training --gpu, crf_gpu, svm_training --gpu, dbn_gpu"""


def outcome(command: list[str], seconds: float | None) -> str:
    with subprocess.Popen(command, cwd=HERE.parent, start_new_session=True) as process:
        try:
            return "FAILED" if process.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    options, steps, lines = gpu_parser(__doc__).parse_args(), {}, []
    if not options.data.is_dir():
        sys.exit(f"{options.data} is not a folder; set DATA to one laid out as in docs/benchmarks.md")
    if options.gpu and (reason := why_no_gpu()):
        sys.exit(f"no GPU: {reason}")
    options.work.mkdir(parents=True, exist_ok=True)
    if options.gpu:
        steps["doctor"] = [*MANYSTREAM, "doctor", "--device", "cuda"]
        steps["tests"] = [sys.executable, "-m", "pytest", "-q", "-n", "4", "-k", "gpu and not sm90"]
    folders = [str(options.data.resolve()), str(options.work.resolve())]
    for script, *flags in map(str.split, ON_GPU.split(",") if options.gpu else ON_CPU.split()):
        steps[script] = [sys.executable, str(HERE / f"{script}.py"), *folders, *flags]
    deadline = time.monotonic() + GPU_SECONDS
    for name, command in steps.items():
        started = time.monotonic()
        result = outcome(command, max(0, deadline - started) if options.gpu else None)
        lines.append(f"{result:11} {time.monotonic() - started:6.0f} s  {name}")
    lines.append(f"{outcome([sys.executable, str(HERE / 'report.py')], None):21} report")
    print(*lines, sep="\n")
    sys.exit(not all(line.startswith("ok") for line in lines))


if __name__ == "__main__":
    main()
