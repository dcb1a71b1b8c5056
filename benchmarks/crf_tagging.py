"""Tagging speed beside crf_test and python-crfsuite, and agreement with each peer on the CoNLL-2000 test set."""

import math
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pycrfsuite

from manystream import crf
from manystream.compat import pycrfsuite as ours

from common import MANYSTREAM, find_peer, median_run, parser, run, run_once, save
from crf_data import Conll, expand, read_columns, train

TOKENS = 2_000_000  # that the commands tag
ROUNDS = 9
WAPITI_PATTERNS = [
    "u:w=%X[0,0]",
    "*:t=%x[0,1]",
    "u:tt=%x[-1,1]/%x[1,1]",
    'u:end=%m[0,0,".?.?$"]',
    r'u:up=%t[0,0,"^\u"]',
]


class Tagging(NamedTuple):
    """A peer's label for each token, and that label's marginal probability."""

    labels: list[str]
    marginals: list[float]


def parse_tagging(output: str) -> Tagging:
    """Read the label/marginal pairs with which CRF++ and Wapiti end their lines."""
    pairs = re.findall(r"(?m)\t(\S+)/(\d\.\d{6})$", output)
    return Tagging([label for label, _ in pairs], [float(marginal) for _, marginal in pairs])


def tag_with_python_crfsuite(model: Path, sentences: list[list[list[str]]]) -> Tagging:
    tagger = pycrfsuite.Tagger()
    tagging = Tagging([], [])
    with tagger.open(str(model)):
        for sentence in sentences:
            for position, label in enumerate(tagger.tag(sentence)):
                tagging.labels.append(label)
                tagging.marginals.append(tagger.marginal(label, position))
    return tagging


def agreement(name: str, path: Path, data: Any, peer: Tagging, by_marginal: bool = False) -> dict[str, Any]:
    """Return how many of our labels differ from a peer's, and the largest difference between marginals."""
    model = crf.load(path)
    marginals = np.concatenate(model.marginals_many(data))
    best = np.array(model.labels)[marginals.argmax(axis=1)] if by_marginal else np.concatenate(model.tag_many(data))
    peer_columns = [model.labels.index(label) for label in peer.labels]
    gaps = np.abs(marginals[np.arange(len(peer.labels)), peer_columns] - peer.marginals)
    return {"model": name, "other labels": int((best != peer.labels).sum()), "largest gap": float(gaps.max())}


def microseconds_per_sentence(tag: Callable[[Any], Any], sentences: list[Any]) -> float:
    started = time.perf_counter()
    for sentence in sentences:
        tag(sentence)
    return (time.perf_counter() - started) / len(sentences) * 1e6


class Comparison:
    """Our model of CoNLL-2000, and the test set in the forms that the peers read."""

    def __init__(self, conll: Conll, work: Path) -> None:
        self._conll = conll
        self._work = work
        sentences = read_columns(conll.test)
        self._tokens = [[tuple(row[:2]) for row in sentence] for sentence in sentences]
        self._attributes = [expand(conll.template, sentence) for sentence in sentences]
        self._model = work / "conll.model"
        self._crfpp_model = work / "crfpp.model"
        self._crfsuite_model = work / "python.crfsuite"
        train(conll.train, self._model, "--template", conll.template)

    def _time_commands(self, crf_test: str) -> None:
        work = self._work
        peer_model = self._crfpp_model
        our_model = self._model
        text = work / "many.txt"
        copies = math.ceil(TOKENS / sum(map(len, self._tokens)))
        text.write_bytes(self._conll.test.read_bytes() * copies)
        commands: dict[str, list[Any]] = {
            "`crf_test`": [crf_test, "-m", peer_model, "-o", work / "0.out", text],
            "`manystream crf_test`": [*MANYSTREAM, "crf_test", "-p", 1, "-m", peer_model, "-o", work / "1.out", text],
            "`crf tag`, our model": [*MANYSTREAM, "crf", "tag", our_model, text, "--threads", 1, "-o", work / "2.out"],
        }
        rounds = [{name: run(*command) for name, command in commands.items()} for _ in range(3)]
        assert (work / "0.out").read_bytes() == (work / "1.out").read_bytes()
        seconds = {name: median_run([runs[name] for runs in rounds]).seconds for name in commands}
        rows = [
            {"program": name, "seconds": seconds[name], "speed-up": seconds["`crf_test`"] / seconds[name]}
            for name in commands
        ]
        save("crf_tagging", rows)

    def against_crfpp(self, crf_learn: str, crf_test: str) -> list[dict[str, Any]]:
        """Time the tagging commands, and return the agreement on CRF++'s model and on ours in its two formats."""
        conll = self._conll
        work = self._work

        def tag(model: Path) -> Tagging:
            return parse_tagging(run(crf_test, "-v1", "-m", model, conll.test).output)

        run_once(work / "crfpp.json", crf_learn, "-p", 1, "-c", 1, conll.template, conll.train, self._crfpp_model)
        self._time_commands(crf_test)
        rows = [agreement("CRF++'s", self._crfpp_model, self._tokens, tag(self._crfpp_model))]
        crf.load(self._model).save(work / "exported", "crf++")
        rows.append(agreement("ours as `crf++`, in CRF++", self._model, self._tokens, tag(work / "exported")))
        crf.load(self._model).save(work / "exported", "crf++-text")
        run(crf_learn, "-C", work / "exported", work / "converted")
        rows.append(agreement("ours as `crf++-text`, in CRF++", self._model, self._tokens, tag(work / "converted")))
        return rows

    def against_wapiti(self, wapiti: str) -> list[dict[str, Any]]:
        """Return the agreement on a model that Wapiti trains, for its two ways to choose labels."""
        conll = self._conll
        patterns = self._work / "patterns"
        patterns.write_text("\n".join(WAPITI_PATTERNS) + "\n")
        model = self._work / "wapiti.model"
        run(wapiti, "train", "-p", patterns, "-i", 30, conll.train, model)
        tagging = parse_tagging(run(wapiti, "label", "-p", "-s", "-m", model, conll.test).output)
        by_marginal = agreement("Wapiti's, by best marginal", model, self._tokens, tagging, by_marginal=True)
        labels = run(wapiti, "label", "-l", "-m", model, conll.test).output.split()
        differs = np.concatenate(crf.load(model).tag_many(self._tokens)) != labels
        return [by_marginal, {"model": "Wapiti's, by best path", "other labels": int(differs.sum())}]

    def against_python_crfsuite(self) -> list[dict[str, Any]]:
        """Return the agreement on a model that python-crfsuite trains, and on ours in its format."""
        trainer = pycrfsuite.Trainer(verbose=False)
        for sentence in read_columns(self._conll.train):
            trainer.append(expand(self._conll.template, sentence), [row[-1] for row in sentence])
        trainer.train(str(self._crfsuite_model))
        exported = self._work / "exported"
        crf.load(self._model).save(exported, "crfsuite")
        with_its_model = tag_with_python_crfsuite(self._crfsuite_model, self._attributes)
        with_our_model = tag_with_python_crfsuite(exported, self._attributes)
        return [
            agreement("python-crfsuite's", self._crfsuite_model, self._attributes, with_its_model),
            agreement("ours as `crfsuite`, in python-crfsuite", self._model, self._tokens, with_our_model),
        ]

    def time_sentences(self) -> None:
        """Time one call for each sentence. This needs the model that `against_python_crfsuite` trains."""
        peer = pycrfsuite.Tagger()
        peer.open(str(self._crfsuite_model))
        tagger = ours.Tagger()
        tagger.open(str(self._crfsuite_model))
        names = self._attributes
        dicts = [[dict(name.split(":", 1) for name in token) for token in sentence] for sentence in names]
        short = [sentence[:3] for sentence in names]
        cases: dict[str, tuple[list[Any], Callable[[Any], Any], list[Any]]] = {
            "lists of names": (names, tagger.tag, names),
            "dicts": (dicts, tagger.tag, dicts),
            "lists of names, three tokens": (short, tagger.tag, short),
            "lists of names; ours from words, by the template": (names, crf.load(self._model).tag, self._tokens),
        }
        rows = []
        for name, (peer_data, our_tag, our_data) in cases.items():
            rounds = [
                (microseconds_per_sentence(peer.tag, peer_data), microseconds_per_sentence(our_tag, our_data))
                for _ in range(ROUNDS)
            ]
            peer_time, our_time = map(statistics.median, zip(*rounds, strict=True))
            times = {"python-crfsuite µs": peer_time, "our µs": our_time, "speed-up": peer_time / our_time}
            rows.append({"tokens given as": name, **times})
        save("crf_sentence", rows)


def main() -> None:
    options = parser(__doc__).parse_args()
    comparison = Comparison(Conll(options.data, options.work), options.work)
    rows = []
    if (crf_learn := find_peer("crf_learn")) and (crf_test := find_peer("crf_test")):
        rows += comparison.against_crfpp(crf_learn, crf_test)
    if wapiti := find_peer("wapiti"):
        rows += comparison.against_wapiti(wapiti)
    rows += comparison.against_python_crfsuite()
    save("crf_agreement", rows)
    comparison.time_sentences()


if __name__ == "__main__":
    main()
