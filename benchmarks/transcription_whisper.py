"""Whisper with our models inside its search: errors in Mandarin and English, hot words, one long file, and speed."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import soundfile

from manystream import lm, rescoring
from manystream.decoding import Weights, attention, tuning
from manystream.transcription import Transcriber, hub
from manystream.transcription.recogniser import WindowText
from manystream.transcription.results import joined
from manystream.transcription.whisper.recogniser import Encoded, Whisper
from manystream.transcription.windows import Window, windows_of

from common import cpu_timed, parser, save
from recordings import (
    RATE,
    Speech,
    error_columns,
    hot_word_list,
    hot_word_row,
    model_file,
    samples_of,
    speech_set,
    transcription_folder,
)

BASE = "openai/whisper-base"
SMALL = "openai/whisper-small"
SPEAKERS = "BAC009S0150", "BAC009S0252"
LIST_SIZE = 32  # texts in an n-best list
LIST_MARGIN = 12.0  # nats; the search for n-best lists keeps every text this close to the best
BEAM = 5  # of every system in the comparison of speed
TIMED_RECORDINGS = 20
Texts = dict[str, str]  # by the recording's id


class SearchResult(NamedTuple):
    seconds: float  # from audio files to texts
    texts: Texts


def _list_windows(file: Path) -> list[Window]:
    return list(windows_of(file))


class EncodedSpeech:
    """A set's windows after the encoder, whose results and times are kept on disk. Everything runs on one thread."""

    def __init__(self, speech: Speech, work: Path, asr: str = BASE) -> None:
        self.references = speech.references
        self.windows: list[Encoded] = []
        self.keys: list[str] = []  # the recording of each window
        self._asr = asr
        self._encoding_seconds = 0.0  # to read, cut and encode all recordings
        self._folder = work / f"frames-{Path(asr).name}"
        self._folder.mkdir(exist_ok=True)
        self._plain = self.recogniser()
        for key, file in speech.files.items():
            seconds, windows = cpu_timed(partial(_list_windows, file))
            self._encoding_seconds += seconds
            for window in windows:
                self._add_window(key, window)

    def _add_window(self, key: str, window: Window) -> None:
        path = self._folder / f"{zlib.crc32(window.samples.data):08x}-{len(window.samples)}.npz"
        if not path.exists():
            seconds, encoded = cpu_timed(partial(self._plain.encode, window))
            np.savez(path, frames=encoded.frames.astype(np.float16), seconds=seconds)
        with np.load(path) as stored:
            self._encoding_seconds += float(stored["seconds"])
            self.windows.append(Encoded(stored["frames"], len(window.samples) / RATE))
        self.keys.append(key)

    def recogniser(self, *models: lm.Model, **options: Any) -> Whisper:
        """Return Whisper with these language models in its search."""
        recogniser = Transcriber(models, asr=self._asr, threads=1, **options)._recogniser
        assert isinstance(recogniser, Whisper)
        return recogniser

    def join_by_recording(self, indices: Sequence[int], texts: Sequence[WindowText]) -> Texts:
        """Return each recording's text, from those of the windows at these indices."""
        parts = defaultdict(list)
        for index, text in zip(indices, texts, strict=True):
            parts[self.keys[index]].append(text.text)
        return {key: joined(window_texts) for key, window_texts in parts.items()}

    def search(self, recognisers: dict[str, Whisper]) -> dict[str, SearchResult]:
        """Return the results of Whisper alone, as "no model", and of each recogniser with its default weights.

        A batch's keys, values and first pass are made once, and counted for each recogniser. The windows remember the
        texts that the last recogniser found.
        """
        plain = self._plain
        seconds: dict[str, float] = defaultdict(float)
        texts: dict[str, list[WindowText]] = defaultdict(list)
        for recogniser in recognisers.values():
            recogniser._decoder = plain._decoder
        for first in range(0, len(self.windows), plain.batch):
            batch = self.windows[first : first + plain.batch]
            first_pass_seconds, batch_texts = cpu_timed(partial(plain.search, batch, {}))
            seconds["no model"] += first_pass_seconds
            texts["no model"] += batch_texts
            with mock.patch.object(plain._decoder, "load_window"):
                for name, recogniser in recognisers.items():
                    for window in batch:
                        window.found.clear()
                    second_pass_seconds, batch_texts = cpu_timed(partial(_search_untuned, recogniser, batch))
                    seconds[name] += first_pass_seconds + second_pass_seconds
                    texts[name] += batch_texts
        blank = dict.fromkeys(self.references, "")  # a recording may have no windows
        results = {}
        for name, window_texts in texts.items():
            transcripts = blank | self.join_by_recording(range(len(self.windows)), window_texts)
            results[name] = SearchResult(self._encoding_seconds + seconds[name], transcripts)
        return results


def _table(references: Texts, results: dict[str, SearchResult]) -> list[dict[str, Any]]:
    """Return a row for each search, which compares it with Whisper alone."""
    rows = []
    for name, (seconds, texts) in results.items():
        baseline = None if name == "no model" else results["no model"].texts
        rows.append({"search": name, **error_columns(references, texts, baseline), "seconds": seconds})
    return rows


def _search_untuned(recogniser: Whisper, batch: Sequence[Encoded]) -> list[WindowText]:
    return recogniser.search(batch, recogniser.default_weights())


def _of_speaker(texts: dict[str, Any], speaker: str) -> dict[str, Any]:
    return {key: text for key, text in texts.items() if key.startswith(speaker)}


def _tune_across_speakers(speech: EncodedSpeech, recogniser: Whisper, untuned: Texts) -> tuple[Texts, dict[str, Any]]:
    """Tune on each speaker as `--tune` does, and transcribe the other. Return the texts, and the weights by speaker."""
    defaults = recogniser.default_weights()

    def transcribe(speaker: str, search: Callable[..., list[WindowText]], weights: Any) -> Texts:
        indices = [index for index, key in enumerate(speech.keys) if key.startswith(speaker)]
        return speech.join_by_recording(indices, search([speech.windows[index] for index in indices], weights))

    def search_unless_done(speaker: str, weights: Any) -> Texts:
        return untuned if weights == defaults else transcribe(speaker, recogniser.search, weights)

    tuned_weights = {}
    for speaker in SPEAKERS:
        search = partial(search_unless_done, speaker)
        choose_again = partial(transcribe, speaker, recogniser.choose_again)
        references = _of_speaker(speech.references, speaker)
        tuned_weights[speaker], _ = tuning.tune(search, defaults, Weights(), references, choose_again)
    texts = dict.fromkeys(speech.references, "")
    for tuning_speaker, test_speaker in (SPEAKERS, SPEAKERS[::-1]):
        texts |= _of_speaker(search_unless_done(test_speaker, tuned_weights[tuning_speaker]), test_speaker)
    return texts, tuned_weights


def _nbest_lists(speech: EncodedSpeech) -> dict[str, list[tuple[str, float]]]:
    """Return the best texts of a wide search with no model. All differ when normalised, which makes strong lists."""
    recogniser = speech.recogniser(beam=LIST_SIZE)
    real_search = attention.search
    finished_by_window: list[list[attention.FinishedText]] = []

    def search_and_keep(*arguments: Any) -> Any:
        results = real_search(*arguments)
        finished_by_window.extend(results)
        return results

    wide_search = mock.patch.multiple(
        attention, search=search_and_keep, _WIDE_MARGIN=LIST_MARGIN, _MARGIN=LIST_MARGIN, _FINISHED_MARGIN=LIST_MARGIN
    )
    with wide_search:
        recogniser.search([Encoded(window.frames, window.seconds) for window in speech.windows], {})
    lists = {}
    for key, finished in zip(speech.keys, finished_by_window, strict=True):
        best = sorted(finished, key=lambda text: -text.acoustic)[:LIST_SIZE]
        lists[key] = [(recogniser._tokens.text(text.tokens), text.acoustic) for text in best]
    return lists


class Benchmark:
    """Each public method is a part that `--only` can name."""

    def __init__(self, data: Path, work: Path) -> None:
        self._data = data
        self._work = work

    def _speech(self, *names: str) -> Speech:
        """Return the union of the sets with these names."""
        union = Speech("+".join(names), {}, {})
        for name in names:
            speech = speech_set(self._data, self._work, name)
            union.files.update(speech.files)
            union.references.update(speech.references)
        return union

    def _models(self, *names: str) -> list[lm.Model]:
        return [lm.load(model_file(self._data, self._work, name), threads=1) for name in names]

    def _rescore_lists(self) -> Texts:
        speech = EncodedSpeech(self._speech("mandarin"), self._work)
        models = self._models("news.ngram", "news.model")
        lists = _nbest_lists(speech)
        print(f"{np.mean(list(map(len, lists.values()))):.1f} texts a list", file=sys.stderr)
        best: Texts = {}
        for tuning_speaker, test_speaker in (SPEAKERS, SPEAKERS[::-1]):
            rescorer = rescoring.Rescorer(models)
            rescorer.tune(_of_speaker(lists, tuning_speaker), _of_speaker(speech.references, tuning_speaker))
            best |= rescorer.rescore(_of_speaker(lists, test_speaker)).best()
        return best

    def rescored(self) -> Texts:
        """Return the Mandarin texts that rescoring n-best lists gives. They are made once, and kept."""
        path = self._work / "mandarin-rescored.txt"
        if not path.exists():
            rescoring.write_transcripts(path, self._rescore_lists())
        return rescoring.read_transcripts(path, side="hypothesis")

    def _search_speaker(self, speaker: str) -> dict[str, SearchResult]:
        """Transcribe one Mandarin speaker alone, with each model, and with both."""
        speech = self._speech("mandarin")
        own = Speech(speaker, _of_speaker(speech.files, speaker), _of_speaker(speech.references, speaker))
        encoded = EncodedSpeech(own, self._work)
        ngram, network = self._models("news.ngram", "news.model")
        choices = {"5-gram": [ngram], "network": [network], "both": [ngram, network]}
        return encoded.search({name: encoded.recogniser(*models) for name, models in choices.items()})

    def mandarin(self) -> None:
        """Measure each model inside the search. Each speaker has a process."""
        references = self._speech("mandarin").references
        for name in ("news.ngram", "news.model"):
            model_file(self._data, self._work, name)
        with ProcessPoolExecutor() as pool:
            first, second = pool.map(self._search_speaker, SPEAKERS)
        results = {
            name: SearchResult(first[name].seconds + second[name].seconds, first[name].texts | second[name].texts)
            for name in first
        }
        for name, result in results.items():
            rescoring.write_transcripts(self._work / f"mandarin-{name.replace(' ', '-')}.txt", result.texts)
        both = results["both"].texts
        gain = {"search": "both, against the 5-gram"} | error_columns(references, both, results["5-gram"].texts)
        save("transcription_mandarin", [*_table(references, results), gain])

    def tuned(self) -> None:
        """Measure tuning with both models on Mandarin, and rescoring."""
        speech = EncodedSpeech(self._speech("mandarin"), self._work)
        references = speech.references
        recogniser = speech.recogniser(*self._models("news.ngram", "news.model"))
        results = speech.search({"both": recogniser})
        plain = results["no model"].texts
        untuned = results["both"].texts
        tuned, weights = _tune_across_speakers(speech, recogniser, untuned)
        rescored = self.rescored()
        rows = [
            {"search": "both"} | error_columns(references, untuned, plain),
            {"search": "both, tuned"} | error_columns(references, tuned, plain),
            {"search": "32 best rescored by both, tuned"} | error_columns(references, rescored, plain),
            {"search": "both, tuned, against that"} | error_columns(references, tuned, rescored),
        ]
        save("transcription_tuned", rows, weights=weights)

    def small(self) -> None:
        """Measure the next larger Whisper alone, on Mandarin."""
        speech = EncodedSpeech(self._speech("mandarin"), self._work, SMALL)
        (row,) = _table(speech.references, speech.search({}))
        save("transcription_small", [row | {"search": "Whisper small, no model"}])

    def english(self) -> None:
        """Measure models and hot words on LibriSpeech."""
        speech = EncodedSpeech(self._speech("test", "other"), self._work)
        test_references = self._speech("test").references
        ngram, network, treebank = self._models("books.ngram", "books.model", "ptb.ngram")
        listed = hot_word_list(self._data, self._work, test_references)
        choices = {"4-gram": [ngram], "4-gram and network": [ngram, network], "Penn Treebank's 4-gram": [treebank]}
        recognisers = {name: speech.recogniser(*models) for name, models in choices.items()}
        results = speech.search(recognisers | {"hot words": speech.recogniser(hotwords=listed)})
        with_hot_words = results.pop("hot words").texts
        save("transcription_english", _table(speech.references, results))
        changes = hot_word_row(test_references, listed, results["no model"].texts, with_hot_words)
        save("transcription_whisper_hotwords", [{"search": "Whisper base, no model"} | changes], listed=len(listed))
        rescoring.write_transcripts(self._work / "english-both.txt", results["4-gram and network"].texts)

    def joined(self) -> None:
        """Compare one long file with the separate recordings in it. This needs the transcripts of `english`."""
        speech = self._speech("test")
        path = self._work / "joined.flac"
        if not path.exists():
            soundfile.write(path, np.concatenate(list(map(samples_of, speech.files.values()))), RATE)
        separate = rescoring.read_transcripts(self._work / "english-both.txt", side="hypothesis")
        transcriber = Transcriber(self._models("books.ngram", "books.model"), asr=BASE, threads=1)
        seconds, whole = cpu_timed(lambda: transcriber.transcribe(path, times=False))
        apart = error_columns(speech.references, {key: separate[key] for key in speech.files})
        whole_reference = " ".join(speech.references[key] for key in speech.files)
        together = error_columns({"all": whole_reference}, {"all": whole.text})
        rows = [{"speech": "760 recordings", **apart}, {"speech": "joined into one", **together, "seconds": seconds}]
        save("transcription_joined", rows)

    def speed(self) -> None:
        """Time our engine beside faster-whisper and Transformers."""
        rows = []
        for language, name, text in (("en", "test", "books"), ("zh", "mandarin", "news")):
            whole_set = self._speech(name)
            speech = whole_set.every(len(whole_set.files) // TIMED_RECORDINGS)
            models = self._models(f"{text}.ngram", f"{text}.model")
            systems = {
                "faster-whisper, int8": _faster_whisper(self._work),
                "`generate`, float32": _transformers(),
                "ours, no model": _ours([]),
                "ours, n-gram and network": _ours(models),
            }
            seconds = {}
            for system, transcribe in systems.items():
                transcribe(speech.every(len(speech.files)), language)  # warms up on one recording
                seconds[system], texts = cpu_timed(partial(transcribe, speech, language))
                row = {
                    "language": language,
                    "system": system,
                    "seconds": seconds[system],
                    "of faster-whisper's": seconds[system] / seconds["faster-whisper, int8"],
                }
                rows.append(row | error_columns(speech.references, texts))
        save("transcription_speed", rows)


def _ours(models: list[lm.Model]) -> Callable[[Speech, str], Texts]:
    transcriber = Transcriber(models, asr=BASE, threads=1, beam=BEAM)

    def transcribe(speech: Speech, _language: str) -> Texts:
        return {result.id: result.text for result in transcriber.transcribe_all(speech.files, times=False)}

    return transcribe


def _faster_whisper(work: Path) -> Callable[[Speech, str], Texts]:
    """It is told the language, and makes one attempt with no times, which is its fastest beam search."""
    import ctranslate2
    import faster_whisper

    folder = work / "faster-whisper-base"
    if not folder.exists():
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
        tokens = model.generate(features, language=language, num_beams=BEAM)[0]
        return processor.decode(tokens, skip_special_tokens=True)

    return lambda speech, language: {key: transcribe(file, language) for key, file in speech.files.items()}


if __name__ == "__main__":
    PARTS = ["mandarin", "rescored", "tuned", "small", "english", "joined", "speed"]
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=PARTS)
    options = arguments.parse_args()
    benchmark = Benchmark(options.data, transcription_folder(options.work))
    for part in [options.only] if options.only else PARTS:
        getattr(benchmark, part)()
