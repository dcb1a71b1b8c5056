"""The CTC search against pyctcdecode and flashlight-text, on wav2vec2's output for LibriSpeech. One thread."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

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
    hot_word_list,
    hot_word_row,
    in_babble,
    model_file,
    samples_of,
    speech_set,
    transcription_folder,
)

RECOGNISER = "facebook/wav2vec2-base-960h"
BEAM = 100
FRAME_SECONDS = 0.02
Frames = dict[str, np.ndarray]  # each utterance's log probabilities, [frames, labels]
System = Callable[[Frames, dict[str, float]], dict[str, str]]  # decodes some utterances with some weights


class TunedSystem(NamedTuple):
    decode: System
    weights: dict[str, dict[str, float]]  # for clean speech and for babble


@cache
def _recogniser() -> CtcRecogniser:
    return CtcRecogniser(hub.folder_of(RECOGNISER), Guide(), None, "cpu", 1)


def posteriors(speech: Speech, work: Path) -> Frames:
    """Return the recogniser's output for a set. It is computed once, and kept."""
    path = work / f"{speech.name}.npz"
    if not path.exists():
        frames: dict[str, Any] = {
            key: _recogniser().encode(Window(0, samples_of(file))).frames for key, file in speech.files.items()
        }
        np.savez(path, **frames)
    return dict(Archive(path))


def ours(
    labels: list[str], models: list[Any], beam: int | None = BEAM, **options: Any
) -> tuple[System, dict[str, float]]:
    """Return our search, and its default weights."""
    decoder = decoding.Decoder(labels, models, beam=beam, threads=1, **options)

    def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
        decoder._weights = weights
        return {key: hypotheses[0].text for key, hypotheses in decoder.decode_all(frames)}

    return decode, decoder.weights.given()


def pyctcdecode(labels: list[str], arpa: Path) -> System:
    """Return pyctcdecode's search. Our `letter_penalty` sets its penalty for an unknown word, so both are tuned."""
    from pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder([label.lower() for label in labels], str(arpa))

    def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
        decoder.reset_params(
            alpha=float(weights["lm_scale"]),
            beta=float(weights["word_bonus"]),
            unk_score_offset=float(-10 * weights["letter_penalty"]),
        )
        return {key: decoder.decode(utterance, BEAM) for key, utterance in frames.items()}

    return decode


def flashlight(labels: list[str], arpa: Path, words: tuple[str, ...]) -> Callable[[int, int, float], System]:
    """Return a function that makes flashlight's lexicon search, over all the model's words.

    The function takes the beam, the most labels to try in a frame, and the beam's margin.
    """
    from flashlight.lib.text import decoder as peer
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    ids = {label.lower(): number for number, label in enumerate(labels)}
    words = (*(word for word in words if set(word) <= ids.keys()), "<unk>")
    model = KenLM(str(arpa), Dictionary(list(words)))
    trie = peer.Trie(len(labels), ids["|"])
    for number, word in enumerate(words[:-1]):
        _, unigram_score = model.score(model.start(False), number)
        trie.insert([ids[letter] for letter in f"{word}|"], number, unigram_score)
    trie.smear(peer.SmearingMode.MAX)

    def system(beam: int, max_labels: int, margin: float) -> System:
        def decode(frames: Frames, weights: dict[str, float]) -> dict[str, str]:
            scores = weights["lm_scale"] * math.log(10), weights["word_bonus"], -math.inf, 0, True
            options = peer.LexiconDecoderOptions(beam, max_labels, margin, *scores, peer.CriterionType.CTC)
            decoder = peer.LexiconDecoder(options, trie, model, ids["|"], ids["<pad>"], len(words) - 1, [], False)
            texts = {}
            for key, utterance in frames.items():
                best = decoder.decode(utterance.ctypes.data, *utterance.shape)[0]
                texts[key] = " ".join(words[number] for number in best.words if number >= 0)
            return texts

        return decode

    return system


class Comparison:
    """Each public method is a part that `--only` can name."""

    def __init__(self, data: Path, work: Path) -> None:
        self._data = data
        self._work = work
        self._labels = read_labels(hub.folder_of(RECOGNISER) / "vocab.json")
        dev, test, other = (speech_set(data, work, name) for name in ("dev", "test", "other"))
        self._all_references = dev.references | test.references | other.references
        noisy_dev = dict(list(posteriors(in_babble(dev.every(3), work), work).items())[::2])
        self._tuning = {"clean": posteriors(dev, work), "babble": noisy_dev}
        self._tests = {
            "test": ("clean", posteriors(test, work)),
            "other": ("clean", posteriors(other, work)),
            "test in babble": ("babble", posteriors(in_babble(test, work), work)),
        }
        self._ngram = lm.load(self._file("ngram"), threads=1)
        self._network = lm.load(self._file("model"), threads=1)

    def _file(self, suffix: str) -> Path:
        return model_file(self._data, self._work, f"books.{suffix}")

    def _references(self, frames: Frames) -> dict[str, str]:
        return {key: self._all_references[key] for key in frames}

    def _tune(self, system: System, start: dict[str, float]) -> dict[str, dict[str, float]]:
        """Return a system's best weights for each condition. Every system is tuned by the same search."""
        weights = {}
        for condition, frames in self._tuning.items():
            references = self._references(frames)
            weights[condition], _ = tuning.tune(partial(system, frames), start, decoding.Weights(), references)
        print(weights, flush=True)
        return weights

    def _tuned_systems(self) -> dict[str, TunedSystem]:
        labels = self._labels
        ngram = self._ngram
        arpa = self._file("arpa")
        peer = pyctcdecode(labels, arpa)
        flashlight_with = flashlight(labels, arpa, ngram.words)
        with_ngram, defaults = ours(labels, [ngram])
        with_both, _ = ours(labels, [ngram, self._network])
        ngram_weights = self._tune(with_ngram, defaults)
        flashlight_weights = self._tune(flashlight_with(50, 8, 15), {"lm_scale": 0.55, "word_bonus": -1.0})
        peer_weights = self._tune(peer, {"lm_scale": 0.5, "word_bonus": 0.5, "letter_penalty": 1.0})
        return {
            "pyctcdecode": TunedSystem(peer, peer_weights),
            "no model": TunedSystem(ours(labels, [])[0], {condition: {} for condition in self._tuning}),
            "4-gram, untuned": TunedSystem(with_ngram, dict.fromkeys(self._tuning, defaults)),
            "4-gram": TunedSystem(with_ngram, ngram_weights),
            "4-gram, beam 16": TunedSystem(ours(labels, [ngram], 16)[0], ngram_weights),
            "4-gram and network": TunedSystem(with_both, self._tune(with_both, defaults)),
            "flashlight, beam 100": TunedSystem(flashlight_with(100, 8, 25), flashlight_weights),
            "flashlight, beam 25": TunedSystem(flashlight_with(25, 5, 15), flashlight_weights),
        }

    def peers(self) -> None:
        """Measure every system's speed and errors on each test set, against pyctcdecode's."""
        systems = self._tuned_systems()
        rows = []
        for set_name, (condition, frames) in self._tests.items():
            references = self._references(frames)
            audio_seconds = sum(map(len, frames.values())) * FRAME_SECONDS
            baseline = None
            seconds = {}
            for name, system in systems.items():
                seconds[name], texts = cpu_timed(partial(system.decode, frames, system.weights[condition]))
                row = {
                    "speech": set_name,
                    "search": name,
                    "times real time": audio_seconds / seconds[name],
                    "times pyctcdecode": seconds["pyctcdecode"] / seconds[name],
                }
                rows.append(row | error_columns(references, texts, baseline))
                baseline = baseline or texts
                print(rows[-1], flush=True)
        save("transcription_ctc", rows, weights={name: system.weights for name, system in systems.items()})

    def hot_words(self) -> None:
        """Measure what a list of hot words changes, with the default beam and weights."""
        _, frames = self._tests["test"]
        references = self._references(frames)
        listed = hot_word_list(self._data, self._work, references)
        rows = []
        for name, models in {"no model": [], "4-gram": [self._ngram]}.items():
            systems = ours(self._labels, models, None), ours(self._labels, models, None, hotwords=listed)
            before, after = (decode(frames, weights) for decode, weights in systems)
            rows.append({"search": f"wav2vec2, {name}"} | hot_word_row(references, listed, before, after))
        save("transcription_ctc_hotwords", rows, listed=len(listed))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["peers", "hot_words"])
    options = arguments.parse_args()
    comparison = Comparison(options.data, transcription_folder(options.work))
    for part in [options.only] if options.only else ["peers", "hot_words"]:
        getattr(comparison, part)()
