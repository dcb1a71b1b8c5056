"""The CTC search against pyctcdecode and flashlight-text, on wav2vec2's output for LibriSpeech. One thread."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from manystream import decoding, lm
from manystream.decoding import tuning
from manystream.decoding.alphabet import read_labels
from manystream.decoding.guide import Guide
from manystream.decoding.posteriors import Archive
from manystream.transcription import hub
from manystream.transcription.ctc import CtcRecogniser
from manystream.transcription.windows import Window

from common import cpu_timed, parser, save
from recordings import (
    Speech,
    error_columns,
    hot_word_row,
    in_babble,
    model_file,
    own_folder,
    rare_words,
    samples_of,
    speech_set,
)

RECOGNISER, BEAM, FRAME_SECONDS = "facebook/wav2vec2-base-960h", 100, 0.02
Frames = dict[str, np.ndarray]
System = Callable[[Frames, dict[str, float]], dict[str, str]]  # decodes some utterances with some weights


@cache
def _recogniser() -> CtcRecogniser:
    return CtcRecogniser(hub.folder_of(RECOGNISER), Guide(), None, "cpu", 1)


def posteriors(speech: Speech, work: Path) -> Frames:
    if not (path := work / f"{speech.name}.npz").exists():
        encoded = {key: _recogniser().encode(Window(0, samples_of(file))) for key, file in speech.files.items()}
        np.savez(path, **{key: own.frames for key, own in encoded.items()})
    return dict(Archive(path))


def ours(labels: list[str], models: list[Any], beam: int = BEAM, **options: Any) -> tuple[System, dict[str, float]]:
    decoder = decoding.Decoder(labels, models, beam=beam, threads=1, **options)

    def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
        decoder._weights = weights
        return {key: found[0].text for key, found in decoder.decode_all(frames)}

    return decode, decoder.weights.given()


def pyctcdecode(labels: list[str], arpa: Path) -> System:
    """Its penalty for an unknown word is tuned in the place of ours for a letter."""
    from pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder([label.lower() for label in labels], str(arpa))

    def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
        decoder.reset_params(*map(float, (weights["lm_scale"], weights["word_bonus"], -10 * weights["letter_penalty"])))
        return {key: decoder.decode(own, BEAM) for key, own in frames.items()}

    return decode


def flashlight(labels: list[str], arpa: Path, words: tuple[str, ...]) -> Callable[[int, int, float], System]:
    """Its lexicon decoder, with all the model's words. Returns a system for a beam, labels a frame and a margin."""
    from flashlight.lib.text import decoder as peer
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    ids = {label.lower(): number for number, label in enumerate(labels)}
    words = (*(word for word in words if set(word) <= ids.keys()), "<unk>")
    model, trie = KenLM(str(arpa), Dictionary(list(words))), peer.Trie(len(labels), ids["|"])
    for number, word in enumerate(words[:-1]):
        trie.insert([ids[letter] for letter in f"{word}|"], number, model.score(model.start(False), number)[1])
    trie.smear(peer.SmearingMode.MAX)

    def system(beam: int, most_labels: int, margin: float) -> System:
        def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
            scores = weights["lm_scale"] * math.log(10), weights["word_bonus"], -math.inf, 0, True
            options = peer.LexiconDecoderOptions(beam, most_labels, margin, *scores, peer.CriterionType.CTC)
            decoder = peer.LexiconDecoder(options, trie, model, ids["|"], ids["<pad>"], len(words) - 1, [], False)
            best = {key: decoder.decode(own.ctypes.data, *own.shape)[0].words for key, own in frames.items()}
            return {key: " ".join(words[number] for number in own if number >= 0) for key, own in best.items()}

        return decode

    return system


class Comparison:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work, self._labels = data, work, read_labels(hub.folder_of(RECOGNISER) / "vocab.json")
        dev, test, other = (speech_set(data, work, name) for name in ("dev", "test", "other"))
        self._said = dev.said | test.said | other.said
        noisy_dev = dict(list(posteriors(in_babble(dev.every(3), work), work).items())[::2])
        self._tuning = {"clean": posteriors(dev, work), "babble": noisy_dev}
        self._tests = {
            "test": ("clean", posteriors(test, work)),
            "other": ("clean", posteriors(other, work)),
            "test in babble": ("babble", posteriors(in_babble(test, work), work)),
        }
        self._ngram, self._network = (lm.load(self._file(kind), threads=1) for kind in ("ngram", "model"))

    def _file(self, kind: str) -> Path:
        return model_file(self._data, self._work, f"books.{kind}")

    def _references(self, frames: Frames) -> dict[str, str]:
        return {key: self._said[key] for key in frames}

    def _tuned(self, system: System, start: dict[str, float]) -> dict[str, dict[str, float]]:
        """Every system is tuned by the same search, for each condition."""
        found = {}
        for condition, frames in self._tuning.items():
            texts = lambda weights, frames=frames: system(frames, weights)  # noqa: E731
            found[condition], _ = tuning.tune(texts, start, decoding.Weights(), self._references(frames))
        print(found, flush=True)
        return found

    def peers(self) -> None:
        labels, ngram, arpa = self._labels, self._ngram, self._file("arpa")
        peer, flashlight_with = pyctcdecode(labels, arpa), flashlight(labels, arpa, ngram.words)
        (with_ngram, defaults), (with_both, _) = ours(labels, [ngram]), ours(labels, [ngram, self._network])
        ngram_weights = self._tuned(with_ngram, defaults)
        flashlight_weights = self._tuned(flashlight_with(50, 8, 15), {"lm_scale": 0.55, "word_bonus": -1.0})
        systems = {
            "pyctcdecode": (peer, self._tuned(peer, {"lm_scale": 0.5, "word_bonus": 0.5, "letter_penalty": 1.0})),
            "no model": (ours(labels, [])[0], {condition: {} for condition in self._tuning}),
            "4-gram, untuned": (with_ngram, dict.fromkeys(self._tuning, defaults)),
            "4-gram": (with_ngram, ngram_weights),
            "4-gram, beam 16": (ours(labels, [ngram], 16)[0], ngram_weights),
            "4-gram and network": (with_both, self._tuned(with_both, defaults)),
            "flashlight, beam 100": (flashlight_with(100, 8, 25), flashlight_weights),
            "flashlight, beam 25": (flashlight_with(25, 5, 15), flashlight_weights),
        }
        rows = []
        for name, (condition, frames) in self._tests.items():
            baseline, peer_seconds, said = None, None, self._references(frames)
            for system, (decode, weights) in systems.items():
                seconds, texts = cpu_timed(lambda: decode(frames, weights[condition]))  # noqa: B023
                speed = {"times real time": sum(map(len, frames.values())) * FRAME_SECONDS / seconds}
                speed["times pyctcdecode"] = (peer_seconds := peer_seconds or seconds) / seconds
                rows.append({"speech": name, "search": system} | speed | error_columns(said, texts, baseline))
                baseline = baseline or texts
                print(rows[-1], flush=True)
        save("transcription_ctc", rows, weights={name: weights for name, (_, weights) in systems.items()})

    def hot_words(self) -> None:
        frames, rows = self._tests["test"][1], []
        said = self._references(frames)
        _, listed = rare_words(self._data, self._work, said)
        for name, models in {"no model": [], "4-gram": [self._ngram]}.items():
            systems = ours(self._labels, models, None), ours(self._labels, models, None, hotwords=listed)
            before, after = (decode(frames, weights) for decode, weights in systems)
            rows.append({"search": f"wav2vec2, {name}"} | hot_word_row(said, listed, before, after))
        save("transcription_ctc_hotwords", rows, listed=len(listed))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["peers", "hot_words"])
    options = arguments.parse_args()
    comparison = Comparison(options.data, own_folder(options.work))
    for part in [options.only] if options.only else ["peers", "hot_words"]:
        getattr(comparison, part)()
