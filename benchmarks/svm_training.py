"""SVMs against LIBSVM, scikit-learn and its Intel extension, on MNIST and on CoNLL-2000 words."""

import statistics
import sys
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from manystream import svm

from common import gpu_name, gpu_parser, manystream, save, timed
from jobs import digits, words

ROUNDS, SETTINGS = 3, {"C": 10, "cache_size": 1024}
options = gpu_parser(__doc__).parse_args()


mnist = partial(digits, options.data)


def whole_command() -> None:
    """First, and written in pieces, because a child's peak memory starts from its parent's."""
    paths, model, rows = [options.work / f"mnist.{part}" for part in ("train", "t10k")], options.work / "svm.model", []
    pixels = [f"{value / 255:.6g}" for value in range(256)]
    for path in paths:
        with path.open("w") as file:
            for image, label in zip(*mnist(path.suffix[1:]), strict=True):
                print(
                    label, *(f"{at + 1}:{pixels[value]}" for at, value in enumerate(image.tolist()) if value), file=file
                )
    manystream("svm", "train", paths[1], "-o", model)  # fills the cache of compiled kernels
    for threads in (1, 2):
        done = manystream("svm", "train", paths[0], "-o", model, "-c", 10, "--threads", threads, "--device", "cpu")
        tested = manystream("svm", "predict", model, paths[1], "--threads", threads, "--json")
        row = {"threads": threads, "`svm train` seconds": done.seconds, "peak MB": done.megabytes}
        rows.append(row | {"`svm predict` seconds": tested.seconds, "test accuracy": f"{tested.json['accuracy']:.2%}"})
    save("svm_mnist", rows)


def objective(model: svm.Model) -> float:
    """Computed afresh in float64, the same way for both programs."""
    kernel, weights = (
        rbf_kernel(model._parameters.vectors, gamma=model._parameters.kernel.gamma),
        model._parameters.weights.toarray(),
    )
    return ((weights @ kernel) * weights).sum() / 2 - np.abs(weights).sum()


def agreement(name: str, x: Any, y: np.ndarray, test: Any, answers: np.ndarray, gamma: float) -> dict[str, Any]:
    from libsvm import svmutil

    data, ours, theirs = (str(options.work / f"agreement.{part}") for part in ("data", "ours", "theirs"))
    dump_svmlight_file(x, y, data, zero_based=False)
    flags, problem = f"-c 10 -g {gamma} -m 1024 -q", svmutil.svm_problem(*svmutil.svm_read_problem(data))
    peer_seconds, peer = timed(partial(svmutil.svm_train, problem, flags))
    svmutil.svm_save_model(theirs, peer)
    seconds = manystream("svm-train", *flags.split(), "--threads", 1, "--device", "cpu", data, ours).seconds
    models = [svm.load(path) for path in (ours, theirs)]
    by_us = [model.predict(test) for model in models]
    by_peer = [svmutil.svm_predict(answers, test, svmutil.svm_load_model(path), "-q")[0] for path in (ours, theirs)]
    row = {"data": name, "LIBSVM seconds": peer_seconds, "`svm-train` seconds": seconds}
    row["objective gap"] = abs(objective(models[0]) / objective(models[1]) - 1)
    pairs = {"same predictions": (0, 1), "LIBSVM with our model": (0, 0), "we with its model": (1, 1)}
    return row | {column: f"{np.mean(by_us[a] == by_peer[b]):.2%}" for column, (a, b) in pairs.items()}


def race(makers: dict[str, Any], x: np.ndarray, y: np.ndarray) -> list[dict[str, Any]]:
    rows = []
    for name, make in makers.items():
        make().fit(x[:3000], y[:3000]).predict(x[:100])
        times = []
        for _ in range(1 if name == "scikit-learn" else ROUNDS):
            seconds, fitted = timed(partial(make(**SETTINGS).fit, x, y))
            more, predicted = timed(partial(fitted.predict, test))
            times.append((seconds, more))
        fit, predict = map(statistics.median, zip(*times, strict=True))
        base = rows[0] if rows else {"training seconds": fit, "prediction seconds": predict}
        row = {"program": name, "training seconds": fit, "training speed-up": base["training seconds"] / fit}
        row |= {"prediction seconds": predict, "prediction speed-up": base["prediction seconds"] / predict}
        rows.append(row | {"accuracy": f"{np.mean(predicted == answers):.2%}"})
    return rows


if not options.gpu:
    whole_command()
(images, labels), (test, answers) = ((x / 255, y) for x, y in map(mnist, ("train", "t10k")))
with threadpool_limits(1):
    if options.gpu:
        makers = {"scikit-learn": SVC, "GPU": partial(svm.SVC, device="cuda")}
        save("svm_gpu", race(makers, images[:20_000], labels[:20_000]), gpu_name())
        sys.exit()
    import sklearnex.svm

    makers = {"scikit-learn": SVC, "scikit-learn-intelex": partial(sklearnex.svm.SVC, n_jobs=1)}
    makers |= {f"manystream, {n} thread{'s' * (n > 1)}": partial(svm.SVC, threads=n, device="cpu") for n in (1, 2)}
    peers = {name: metadata.version(name) for name in ("scikit-learn", "scikit-learn-intelex", "libsvm-official")}
    save("svm_peers", race(makers, images[:20_000], labels[:20_000]), peers=peers)
    x, y = words(options.data, 25_000)
    sets = [
        ("20,000 words, 2 classes, sparse", x[:20_000], y[:20_000], x[20_000:], y[20_000:], 0.1),
        ("10,000 digits, 10 classes, dense", images[:10_000], labels[:10_000], test[:5000], answers[:5000], 0.02),
    ]
    save("svm_agreement", [agreement(*own) for own in sets], peers=peers)
