"""Whisper with our models inside its search: errors in Mandarin and English, hot words, one long file, and speed."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile

from manystream import lm, rescoring
from manystream.decoding import Weights, attention, tuning
from manystream.transcription import Transcriber, hub
from manystream.transcription.results import joined
from manystream.transcription.whisper.recogniser import Encoded
from manystream.transcription.windows import windows_of

from common import cpu_timed, parser, save
from recordings import (
    RATE,
    Speech,
    error_columns,
    hot_word_row,
    model_file,
    own_folder,
    rare_words,
    samples_of,
    speech_set,
)

BASE, SMALL = "openai/whisper-base", "openai/whisper-small"
SPEAKERS = "BAC009S0150", "BAC009S0252"
LIST_SIZE, BEAM, TIMED_RECORDINGS = 32, 5, 20
Texts = dict[str, str]


class Heard:
    """A set's windows after the encoder, whose results and times are kept on disk. Everything runs on one thread."""

    def __init__(self, speech: Speech, work: Path, asr: str = BASE) -> None:
        self.said, self.keys, self.windows, self.asr, self.seconds = speech.said, [], [], asr, 0.0
        (folder := work / f"frames-{Path(asr).name}").mkdir(exist_ok=True)
        self.alone = self.recogniser()
        for key, file in speech.files.items():
            seconds, windows = cpu_timed(lambda file=file: list(windows_of(file)))
            self.seconds += seconds
            for window in windows:
                if not (path := folder / f"{zlib.crc32(window.samples.data):08x}-{len(window.samples)}.npz").exists():
                    seconds, encoded = cpu_timed(lambda window=window: self.alone.encode(window))
                    np.savez(path, frames=encoded.frames.astype(np.float16), seconds=seconds)
                with np.load(path) as kept:
                    self.seconds += float(kept["seconds"])
                    self.windows.append(Encoded(kept["frames"], len(window.samples) / RATE))
                self.keys.append(key)

    def recogniser(self, *models: Any, **options: Any) -> Any:
        return Transcriber(models, asr=self.asr, threads=1, **options)._recogniser

    def by_key(self, rows: Sequence[int], texts: Sequence[Any]) -> Texts:
        parts = defaultdict(list)
        for row, text in zip(rows, texts, strict=True):
            parts[self.keys[row]].append(text.text)
        return {key: joined(own) for key, own in parts.items()}

    def searched(self, recognisers: dict[str, Any]) -> dict[str, tuple[float, Texts]]:
        """Return each one's seconds from files to texts, and its texts, with default weights.

        A batch's keys, values and first pass are made once, and counted for each. The windows remember the texts that
        the last one found.
        """
        seconds, texts, alone = defaultdict(float), defaultdict(list), self.alone
        for recogniser in recognisers.values():
            recogniser._decoder = alone._decoder
        for first in range(0, len(self.windows), alone.batch):
            batch = self.windows[first : first + alone.batch]
            shared, plain = cpu_timed(lambda batch=batch: alone.search(batch, {}))
            seconds["no model"] += shared
            texts["no model"] += plain
            with mock.patch.object(alone._decoder, "load_window"):
                for name, own in recognisers.items():
                    for window in batch:
                        window.found.clear()
                    spent, found = cpu_timed(lambda own=own, batch=batch: own.search(batch, own.default_weights()))
                    seconds[name] += shared + spent
                    texts[name] += found
        blank, rows = dict.fromkeys(self.said, ""), range(len(self.windows))
        return {name: (self.seconds + seconds[name], blank | self.by_key(rows, texts[name])) for name in texts}

    def rows(self, results: dict[str, tuple[float, Texts]]) -> list[dict[str, Any]]:
        _, baseline = results["no model"]
        rows = [
            {"search": name}
            | error_columns(self.said, texts, None if texts is baseline else baseline)
            | {"seconds": spent}
            for name, (spent, texts) in results.items()
        ]
        print(*rows, sep="\n", file=sys.stderr, flush=True)
        return rows


def _of_speaker(texts: dict[str, Any], speaker: str) -> dict[str, Any]:
    return {key: text for key, text in texts.items() if key.startswith(speaker)}


def _tuned_across_speakers(heard: Heard, recogniser: Any, untuned: Texts) -> tuple[Texts, dict[str, Any]]:
    """Tune as `--tune` does on one speaker, and transcribe the other."""
    found, chosen, defaults = {}, {}, recogniser.default_weights()

    def texts(speaker: str, search: Callable[..., Any]) -> tuning.Texts:
        rows = [row for row, key in enumerate(heard.keys) if key.startswith(speaker)]
        return lambda weights: heard.by_key(rows, search([heard.windows[row] for row in rows], weights))

    for known in SPEAKERS:
        searched = texts(known, recogniser.search)
        chosen[known], _ = tuning.tune(
            lambda weights, own=searched: untuned if weights == defaults else own(weights),
            defaults, Weights(), _of_speaker(heard.said, known), texts(known, recogniser.choose_again),
        )  # fmt: skip
    for known, other in (SPEAKERS, SPEAKERS[::-1]):
        is_new = chosen[known] != defaults
        found |= texts(other, recogniser.search)(chosen[known]) if is_new else _of_speaker(untuned, other)
    return dict.fromkeys(heard.said, "") | found, chosen


def _best_lists(heard: Heard) -> dict[str, list[tuple[str, float]]]:
    """The 32 best of a wide search with no model. They all differ when normalised, which makes strong lists."""
    recogniser, lists, search = heard.recogniser(beam=LIST_SIZE), [], attention.search

    def keeping(*arguments: Any) -> Any:
        lists.extend(found := search(*arguments))
        return found

    margins = dict.fromkeys(("_WIDE_MARGIN", "_MARGIN", "_FINISHED_MARGIN"), 12.0)
    with mock.patch.multiple(attention, search=keeping, **margins):
        recogniser.search([Encoded(window.frames, window.seconds) for window in heard.windows], {})
    ranked = (sorted(texts, key=lambda text: -text.acoustic)[:LIST_SIZE] for texts in lists)
    scored = ([(recogniser._tokens.text(text.tokens), text.acoustic) for text in texts] for texts in ranked)
    return dict(zip(heard.keys, scored, strict=True))


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work = data, work

    def _speech(self, *names: str) -> Speech:
        sets = [speech_set(self._data, self._work, name) for name in names]
        files, said = ({key: value for own in sets for key, value in own[part].items()} for part in (1, 2))
        return Speech("+".join(names), files, said)

    def _models(self, *names: str) -> list[lm.Model]:
        return [lm.load(model_file(self._data, self._work, name), threads=1) for name in names]

    def _kept(self, name: str, make: Callable[[], Texts]) -> Texts:
        if not (path := self._work / f"{name}.txt").exists():
            rescoring.write_transcripts(path, make())
        return rescoring.read_transcripts(path, side="hypothesis")

    def _rescored(self) -> Texts:
        heard, models, best = Heard(self._speech("mandarin"), self._work), self._models("news.ngram", "news.model"), {}
        lists = _best_lists(heard)
        print(f"{np.mean(list(map(len, lists.values()))):.1f} texts a list", file=sys.stderr)
        for known, other in (SPEAKERS, SPEAKERS[::-1]):
            rescorer = rescoring.Rescorer(models)
            rescorer.tune(_of_speaker(lists, known), _of_speaker(heard.said, known))
            best |= rescorer.rescore(_of_speaker(lists, other)).best()
        return best

    def rescored(self) -> Texts:
        return self._kept("mandarin-rescored", self._rescored)

    def mandarin(self) -> None:
        heard, (ngram, network) = Heard(self._speech("mandarin"), self._work), self._models("news.ngram", "news.model")
        choices = {"5-gram": [ngram], "network": [network], "both": [ngram, network]}
        recognisers = {name: heard.recogniser(*models) for name, models in choices.items()}
        results, both = heard.searched(recognisers), recognisers["both"]
        rows, (_, plain), (_, untuned) = heard.rows(results), results["no model"], results["both"]
        tuned, weights = _tuned_across_speakers(heard, both, untuned)
        rows.append({"search": "both, tuned"} | error_columns(heard.said, tuned, plain))
        rows.append({"search": "32 best rescored by both, tuned"} | error_columns(heard.said, self.rescored(), plain))
        rows.append({"search": "both, tuned, against that"} | error_columns(heard.said, tuned, self.rescored()))
        by_speaker = {
            speaker: error_columns(*(_of_speaker(own, speaker) for own in (heard.said, untuned, plain)))
            for speaker in SPEAKERS
        }
        save("transcription_mandarin", rows, weights=weights, untuned_by_speaker=by_speaker)

    def small(self) -> None:
        heard = Heard(self._speech("mandarin"), self._work, SMALL)
        save("transcription_small", [heard.rows(heard.searched({}))[0] | {"search": "Whisper small, no model"}])

    def english(self) -> None:
        heard, test = Heard(self._speech("test", "other"), self._work), self._speech("test").said
        ngram, network, treebank = self._models("books.ngram", "books.model", "ptb.ngram")
        _, listed = rare_words(self._data, self._work, test)
        choices = {"4-gram": [ngram], "4-gram and network": [ngram, network], "Penn Treebank's 4-gram": [treebank]}
        recognisers = {name: heard.recogniser(*models) for name, models in choices.items()}
        results = heard.searched(recognisers | {"hot words": heard.recogniser(hotwords=listed)})
        (_, hot), (_, plain) = results.pop("hot words"), results["no model"]
        save("transcription_english", heard.rows(results))
        row = {"search": "Whisper base, no model"} | hot_word_row(test, listed, plain, hot)
        save("transcription_whisper_hotwords", [row], listed=len(listed))
        rescoring.write_transcripts(self._work / "english-both.txt", results["4-gram and network"][1])

    def joined(self) -> None:
        """Needs the transcripts of `english`."""
        speech, path = self._speech("test"), self._work / "joined.flac"
        if not path.exists():
            soundfile.write(path, np.concatenate(list(map(samples_of, speech.files.values()))), RATE)
        separate = rescoring.read_transcripts(self._work / "english-both.txt", side="hypothesis")
        transcriber = Transcriber(self._models("books.ngram", "books.model"), asr=BASE, threads=1)
        seconds, whole = cpu_timed(lambda: transcriber.transcribe(path, times=False))
        apart = error_columns(speech.said, {key: separate[key] for key in speech.files})
        together = error_columns({"all": " ".join(map(speech.said.get, speech.files))}, {"all": whole.text})
        rows = [{"speech": "760 recordings"} | apart, {"speech": "joined into one"} | together | {"seconds": seconds}]
        save("transcription_joined", rows)

    def speed(self) -> None:
        rows = []
        for language, name, text in (("en", "test", "books"), ("zh", "mandarin", "news")):
            speech = (speech := self._speech(name)).every(len(speech.files) // TIMED_RECORDINGS)
            models, fastest = self._models(f"{text}.ngram", f"{text}.model"), None
            systems = {"faster-whisper, int8": _faster_whisper(self._work), "`generate`, float32": _transformers()}
            systems |= {"ours, no model": _ours([]), "ours, n-gram and network": _ours(models)}
            for system, transcribe in systems.items():
                transcribe(speech.every(len(speech.files)), language)
                seconds, texts = cpu_timed(lambda: transcribe(speech, language))  # noqa: B023
                times = {"seconds": seconds, "of faster-whisper's": seconds / (fastest := fastest or seconds)}
                rows.append({"language": language, "system": system} | times | error_columns(speech.said, texts))
        save("transcription_speed", rows)


def _ours(models: list[lm.Model]) -> Callable[[Speech, str], Texts]:
    transcriber = Transcriber(models, asr=BASE, threads=1, beam=BEAM)
    return lambda speech, _: {own.id: own.text for own in transcriber.transcribe_all(speech.files, times=False)}


def _faster_whisper(work: Path) -> Callable[[Speech, str], Texts]:
    """It is told the language, and makes one attempt with no times, which is its fastest beam search."""
    import ctranslate2
    import faster_whisper

    if not (folder := work / "faster-whisper-base").exists():
        converter = ctranslate2.converters.TransformersConverter(
            str(hub.folder_of(BASE)), copy_files=["tokenizer.json"]
        )
        converter.convert(str(folder))
    model = faster_whisper.WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=1)

    def transcribe(file: Path, language: str) -> str:
        segments, _ = model.transcribe(str(file), language, beam_size=BEAM, temperature=0, without_timestamps=True)
        return " ".join(segment.text for segment in segments)

    return lambda speech, language: {key: transcribe(file, language) for key, file in speech.files.items()}


def _transformers() -> Callable[[Speech, str], Texts]:
    import torch
    import transformers

    torch.set_num_threads(1)
    processor = transformers.WhisperProcessor.from_pretrained(hub.folder_of(BASE))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(hub.folder_of(BASE))

    def transcribe(file: Path, language: str) -> str:
        features = processor(samples_of(file), sampling_rate=RATE, return_tensors="pt").input_features
        return processor.decode(
            model.generate(features, language=language, num_beams=BEAM)[0], skip_special_tokens=True
        )

    return lambda speech, language: {key: transcribe(file, language) for key, file in speech.files.items()}


if __name__ == "__main__":
    PARTS = ["rescored", "mandarin", "small", "english", "joined", "speed"]
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS)
    options = arguments.parse_args()
    benchmark = Benchmark(options.data, own_folder(options.work))
    for part in [options.only] if options.only else PARTS:
        getattr(benchmark, part)()
