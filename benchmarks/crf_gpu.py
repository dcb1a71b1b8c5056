"""On a GPU: each placement on CoNLL-2000, with and without a cap on its memory, and decoding against one CPU thread."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manystream import DeviceError, crf
from manystream.crf.data.source import open_source
from manystream.crf.held_out import HeldOut
from manystream.runtime.devices import why_no_gpu
from manystream.runtime.options import DeviceName

from common import gpu_name, parser, save, timed
from crf_data import Conll

CRFPP_OBJECTIVE = 7713.39
CAP = 0.25  # gigabytes: the optimiser needs 0.31 with its five memories, and 0.19 with one
CPU: dict[str, dict[str, Any]] = {
    "one CPU thread": {"device": "cpu", "threads": 1},
    "all CPU threads": {"device": "cpu"},
}
GPU: dict[str, dict[str, Any]] = {
    "GPU": {"placement": "gpu"},
    "cooperative": {"placement": "cooperative"},
    "cooperative, capped": {"placement": "cooperative", "gpu_memory": CAP},
    **{f"GPU, capped, {m} memories": {"placement": "gpu", "gpu_memory": CAP, "memories": m} for m in (1, 2, 3)},
}


def measure_training(conll: Conll, model: Path, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the iterations and seconds that training takes to reach CRF++'s objective."""
    try:
        crf.train(conll.train, template=conll.template, max_iterations=3, **settings)  # compiles the kernels
    except DeviceError:
        return {"placement": f"{name}: does not fit"}
    history = crf.train(conll.train, model, template=conll.template, tolerance=1e-5, **settings).history
    iterations = int(next(row["iteration"] for row in history if row["objective"] <= CRFPP_OBJECTIVE))
    return {"placement": name, "iterations": iterations, "seconds": sum(row["seconds"] for row in history[:iterations])}


def measure_decoding(conll: Conll, model: Path, devices: list[DeviceName]) -> list[dict[str, Any]]:
    """Time the decoder alone on ten copies of the training set, and count labels that differ from the CPU's."""
    rows = []
    labels = {}
    for device in devices:
        tagger = crf.load(model, device=device, threads=1)
        source = open_source(conll.train, None, "auto", "utf-8", "upos", False)
        sequences = HeldOut(source, tagger._parameters, 1).sequences
        copies = sequences.take(np.tile(np.arange(sequences.size), 10))
        decoder = tagger._decoder(constrain=False)
        decoder.decode(copies)  # warms up
        seconds, decoded = timed(partial(decoder.decode, copies))
        labels[device] = decoded.path
        differences = int((labels[device] != labels["cpu"]).sum())
        rows.append({"device": device, "tokens/s": len(decoded.path) / seconds, "other labels": differences})
    return rows


def main() -> None:
    options = parser(__doc__).parse_args()
    conll = Conll(options.data, options.work)
    model = options.work / "gpu.crf"
    has_gpu = not why_no_gpu()
    placements = CPU | GPU if has_gpu else CPU
    training = [measure_training(conll, model, name, settings) for name, settings in placements.items()]
    decoding = measure_decoding(conll, model, ["cpu", "cuda"] if has_gpu else ["cpu"])
    if has_gpu:
        save("crf_gpu_training", training, gpu_name())
        save("crf_gpu_decoding", decoding, gpu_name())
    else:
        print(*training, *decoding, sep="\n")


if __name__ == "__main__":
    main()
