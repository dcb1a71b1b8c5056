"""`info` and `doctor`."""

import platform
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from manystream import __version__, lm
from manystream.cli import crf, dbn, hmm, profile, svm, vad
from manystream.cli.shared import Device, Json, Model, ModelEncoding, Threads, report
from manystream.runtime import settings
from manystream.runtime.devices import pick_device, pick_threads, why_no_gpu
from manystream.runtime.errors import DeviceError
from manystream.runtime.progress import Progress


def info(
    model: Model,
    top: Annotated[int, typer.Option(help="How many of a CRF's strongest weights to list.", min=0)] = 10,
    model_encoding: ModelEncoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Describe a model file, a checkpoint or an ARPA file."""
    from manystream.crf.loading import recognises
    from manystream.runtime.modelfile import kind_if_ours
    from manystream.svm.formats import is_libsvm

    families = {"dbn": dbn, "dbn-checkpoint": dbn, "hmm": hmm, "svm": svm, "vad": vad}
    if family := families.get(kind_if_ours(model) or ""):
        family.describe(model, as_json)
    elif is_libsvm(model):
        svm.describe(model, as_json)
    elif recognises(model):
        crf.describe(model, model_encoding, top, as_json)
    else:
        _describe_language_model(model, model_encoding, as_json)


def _describe_ngram_or_mixture(path: str, model_encoding: str, as_json: bool) -> None:
    from manystream.lm.loading import VERSIONS
    from manystream.runtime.modelfile import ModelFile, kind_if_ours, verify

    facts: dict[str, Any] = {"kind": "arpa"}
    if kind_if_ours(path):
        verify(path)  # loading only maps such a file
        file = ModelFile.load(path, VERSIONS, arrays=False)
        facts = {"kind": file.kind, "format_version": file.version}
    model = lm.load(path, device="cpu", encoding=model_encoding)
    if isinstance(model, lm.Mixture):
        facts |= {"models": [repr(part).strip("<>") for part in model.models], "weights": model.weights}
    if isinstance(model, lm.NgramModel):
        facts |= {"order": len(counts := model.counts), "ngrams": list(counts)}
    report(facts | {"unit": model.tokenizer.unit, "text": model.tokenizer.describe()}, as_json)


def _describe_language_model(model: str, model_encoding: str, as_json: bool) -> None:
    from manystream.lm.loading import is_recurrent
    from manystream.lm.rnn import rnnlm_file
    from manystream.lm.rnn.storage import VERSIONS, StoredModel
    from manystream.runtime.modelfile import ModelFile, translate_read_errors

    if not is_recurrent(model):
        _describe_ngram_or_mixture(model, model_encoding, as_json)
        return
    if rnnlm_file.recognises(model):
        stored, kind = StoredModel.load(model, model_encoding), {"kind": "rnnlm", "format_version": 10}
    else:
        with translate_read_errors(model):
            file = ModelFile.load(model, VERSIONS)
            stored, kind = StoredModel.from_file(file), {"kind": file.kind, "format_version": file.version}
    unused = {"activation": stored.config.cell != "elman", "direct_order": not stored.config.direct}
    config = {name: value for name, value in stored.config.options.items() if not unused.get(name)}
    sizes = {
        "vocabulary": len(stored.vocabulary),
        "parameters": sum(array.size for array in stored.weights.values()),
    }
    if stored.config.output == "class":
        sizes["classes"] = stored.vocabulary.class_count
    report(kind | config | {"text": stored.tokenizer.describe()} | sizes | stored.summary, as_json)


def _version(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def doctor(
    calibrate: Annotated[bool, typer.Option("--calibrate", help="Measure the machine's speed instead.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Describe this machine, and check every kernel on it against the plain reference."""
    from manystream.kernels.native import isa

    families = [
        import_module(f"manystream.{name}.selfcheck") for name in ("lm", "crf", "dbn", "hmm", "svm", "itemsets")
    ]
    devices = ["cpu", "cuda"] if device == "auto" and pick_device(device) == "cuda" else [pick_device(device)]
    vectors = "AVX-512" if isa.AVX512 else "AVX2" if isa.AVX2 else "portable vectors"
    facts = {"manystream": __version__, "python": platform.python_version()}
    facts |= {package: _version(package) for package in ("numpy", "numba", "torch", "triton")}
    facts["cpu"] = f"{isa.CPU_NAME}, {vectors}, {pick_threads(threads)} threads, {isa.fastest_precision()} products"
    facts["gpu"] = f"none ({reason})" if (reason := why_no_gpu()) else sys.modules["torch"].cuda.get_device_name()
    facts["tuned"] = " ".join(f"{name}={value}" for name, value in settings.stored().items()) or "nothing"
    if calibrate:
        with Progress(True) as progress, progress.explaining_delay("measuring this machine"):
            figures = profile.calibration(device, pick_threads(threads))
        report(facts | figures if as_json else facts, as_json)
        if not as_json:
            profile.show_calibration(figures)
        return
    with Progress(True) as progress, progress.explaining_delay("compiling kernels for this machine"):
        checks = [
            (name, check)
            for name in devices
            for family in families
            for check in family.check_device(name, pick_threads(threads))
        ]
    passed = all(check.passed for _, check in checks)
    if as_json:
        rows = [{"device": name, "passed": check.passed, **check._asdict()} for name, check in checks]
        report({**facts, "checks": rows, "passed": passed}, as_json)
    else:
        report(facts, as_json)
        print()
        for name, check in checks:
            verdict = "ok" if check.passed else "FAILED"
            print(f"{verdict:6} {name:4} {check.precision:5} error {check.error:.0e}  {check.model}")
    if not passed:
        raise DeviceError("some kernels disagree with the reference; train with a --device and --precision that passed")
