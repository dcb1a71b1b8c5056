"""Scoring and stepping with one network on one thread: beside release 1, and beside ONNX Runtime.

The network is the one that release 1 trains on the Penn Treebank with no flags, so all read the same weights.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from manystream import lm

HISTORIES = (1, 10, 100)
ROUNDS = 3
ROUND_SECONDS = 0.2
SENTENCES_AT_ONCE = 16
EXPORT_CHECK_SENTENCES = 1000


def steps_per_second(step: Callable[[np.ndarray], None], words: np.ndarray) -> float:
    """Take a step for each row of words, over and over for a while."""
    count = 0
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < ROUND_SECONDS:
        step(words[count % len(words)])
        count += 1
    return count / seconds


def our_steps(model: lm.Model, histories: int) -> dict[str, Callable[[np.ndarray], None]]:
    state = model.start(histories)

    def advance(words: np.ndarray) -> None:
        nonlocal state
        state = model.advance(state, words)

    def with_one_word(words: np.ndarray) -> None:
        model.word_scores(state, words)
        advance(words)

    def with_all_words(words: np.ndarray) -> None:
        advance(words)
        model.next_scores(state)

    return {"advance": advance, "one word": with_one_word, "all words": with_all_words}


def runtime_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def runtime_step(session: Any, histories: int) -> Callable[[np.ndarray], None]:
    layers, _, width = session.get_inputs()[1].shape
    hidden = cell_state = np.zeros((layers, histories, width), np.float32)

    def step(words: np.ndarray) -> None:
        nonlocal hidden, cell_state
        _, hidden, cell_state = session.run(None, {"x": words[:, None], "h0": hidden, "c0": cell_state})

    return step


def sentence_ids(model: lm.Model, text: Path) -> list[list[int]]:
    ids = {word: index for index, word in enumerate(model.words)}
    return [[ids[word] for word in line.split()] for line in text.read_text().splitlines()]


def word_columns(sentences: list[list[int]], histories: int) -> np.ndarray:
    """Return the text as [steps, histories]."""
    ids = np.concatenate([[*sentence, 0] for sentence in sentences])
    return ids[: len(ids) // histories * histories].reshape(histories, -1).T.copy()


def runtime_scores(session: Any, sentences: list[list[int]]) -> np.ndarray:
    """Return log10 scores. Sentences of like length go together, so little is padded."""
    order = np.argsort(list(map(len, sentences)))
    scores = np.empty(len(sentences))
    for batch in np.array_split(order, len(order) // SENTENCES_AT_ONCE):
        lengths = np.array([len(sentences[index]) for index in batch])
        padded = np.array([sentences[index] + [0] * (lengths.max() - len(sentences[index])) for index in batch])
        scores[batch] = session.run(None, {"x": padded, "x_lens": lengths})[0] / -math.log(10)
    return scores


def measure_own(model_file: str, text_file: str, precision: str) -> None:
    """Print the speeds of whichever version of manystream this process has imported."""
    options = {} if precision == "default" else {"precision": precision}
    model = lm.load(model_file, device="cpu", threads=1, **options)
    sentences = sentence_ids(model, Path(text_file))
    tokens = sum(map(len, sentences)) + len(sentences)
    model.score(["the"])
    started = time.perf_counter()
    total = model.score(Path(text_file)).sum()
    figures = {"words/s": tokens / (time.perf_counter() - started), "perplexity": 10 ** (-total / tokens)}
    for histories in HISTORIES:
        words = word_columns(sentences, histories)
        for name, step in our_steps(model, histories).items():
            step(words[0])
            figures[f"{name}, {histories}"] = 1e6 / steps_per_second(step, words)
    print(json.dumps(figures))


def measure_runtime(folder: Path, suffix: str, sentences: list[list[int]]) -> dict[str, float]:
    session = runtime_session(folder / f"step{suffix}.onnx")
    figures = {}
    for histories in HISTORIES:
        words = word_columns(sentences, histories)
        step = runtime_step(session, histories)
        step(words[0])
        figures[f"all words, {histories}"] = 1e6 / steps_per_second(step, words)
    return figures


def export_rows(folder: Path, model: lm.Model, sentences: list[list[int]]) -> list[dict[str, Any]]:
    """Compare the exported graphs' scores with the model's own."""
    expected = model.score([[model.words[word] for word in sentence] for sentence in sentences])
    tokens = sum(map(len, sentences)) + len(sentences)
    rows = []
    for suffix in ("", ".int8"):
        path = folder / f"score{suffix}.onnx"
        session = runtime_session(path)
        started = time.perf_counter()
        scores = runtime_scores(session, sentences)
        rows.append(
            {
                "graph": f"`{path.name}`",
                "MB": path.stat().st_size / 1e6,
                "words/s": tokens / (time.perf_counter() - started),
                "largest error in a sentence's score": float(np.abs(scores - expected).max()),
                "perplexity against ours": f"{10 ** ((expected.sum() - scores.sum()) / tokens) - 1:+.3%}",
            }
        )
    return rows


def main() -> None:
    import release_one
    from common import parser, run, save
    from lm_quality import TRAININGS, Benchmark
    from lm_texts import prepared_texts

    options = parser(__doc__).parse_args()
    quality = Benchmark(options.data, options.work)
    quality.train(TRAININGS[0])
    model_file = quality.model_of(TRAININGS[0])
    text = prepared_texts(options.data, options.work, "ptb").test
    model = lm.load(model_file, device="cpu")
    folder = options.work / "exported"
    model.export_onnx(folder)
    sentences = sentence_ids(model, text)

    def own(prefix: list[str], precision: str) -> dict[str, float]:
        return run(*prefix, sys.executable, __file__, "--own", model_file, text, precision).json

    programs = {
        "release 1": partial(own, release_one.environment_prefix(options.work), "default"),
        "manystream, fp32": partial(own, [], "fp32"),
        "manystream, int16": partial(own, [], "int16"),
        "ONNX Runtime, float32": partial(measure_runtime, folder, "", sentences),
        "ONNX Runtime, int8": partial(measure_runtime, folder, ".int8", sentences),
    }
    rounds = [{name: measure() for name, measure in programs.items()} for _ in range(ROUNDS)]
    medians = {
        name: {key: median(results[name][key] for results in rounds) for key in rounds[0][name]} for name in programs
    }
    whole = ["words/s", "perplexity"]
    rows = [{"program": name} | {key: row[key] for key in whole} for name, row in medians.items() if "words/s" in row]
    save("lm_scoring", rows)
    jobs = [f"{job}, {count}" for job in ("advance", "one word", "all words") for count in HISTORIES]
    save(
        "lm_stepping",
        [{"step, histories": job} | {name: row.get(job, "") for name, row in medians.items()} for job in jobs],
    )
    save("lm_export", export_rows(folder, model, sentences[:EXPORT_CHECK_SENTENCES]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--own"]:
        measure_own(*sys.argv[2:])
    else:
        main()
