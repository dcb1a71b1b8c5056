"""From recordings to transcripts: cut them into windows, batch the windows of all, and put the results together."""

import os
import re
import warnings
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from manystream.decoding import tuning
from manystream.decoding.guide import Guide, Models, load_models
from manystream.decoding.hotwords import read_phrases
from manystream.decoding.results import Word
from manystream.decoding.weights import Weights
from manystream.lm.base import predictor_of
from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress
from manystream.transcription import hub
from manystream.transcription.journal import Journal, identity_of
from manystream.transcription.meter import Meter
from manystream.transcription.options import DEFAULT_RECOGNISER, TRANSCRIBING, TranscribeOptions
from manystream.transcription.recogniser import Recogniser, Text
from manystream.transcription.results import Segment, Transcript, joined
from manystream.transcription.spelling import Spelling, is_traditional
from manystream.transcription.text_model import UserText
from manystream.transcription.windows import Window, seconds_of, windows_of
from manystream.vad.recordings import Paths, as_token, recordings

_LANGUAGE_NAMES = {"english": "en", "chinese": "zh", "mandarin": "zh"}
_SMALLER = "choose a smaller --asr or --beam, or --device cpu"


@dataclass
class _Recording:
    id: str
    identity: str | None
    segments: list[Segment] = field(default_factory=list)
    waiting: int = 0  # windows
    is_read: bool = False
    is_damaged: bool = False

    def transcript(self) -> Transcript:
        spoken = (segment for segment in self.segments if segment.text or segment.text_without_model)
        return Transcript(self.id, tuple(sorted(spoken, key=lambda segment: segment.start)))


class Transcriber:
    """A recogniser with its models, loaded once for any number of recordings. Threads may share it, and take turns.

    `models` are language models or their files. `text` names files of text, of which a model is made and kept.
    """

    def __init__(
        self,
        models: Models = None,
        *,
        text: Paths | None = None,
        weights: Weights | None = None,
        verbose: bool = False,
        **options: Unpack[TranscribeOptions],
    ) -> None:
        self._options = given = checked_against(TRANSCRIBING, options)
        self._device, self._threads = pick_device(given.get("device", "auto")), pick_threads(given.get("threads"))
        self._verbose, self._lock, self._given = verbose, ForkSafeLock(), weights or Weights()
        encoding, self._name = given.get("encoding", "utf-8"), os.fspath(given.get("asr", DEFAULT_RECOGNISER))
        phrases, loaded = (
            read_phrases(given.get("hotwords"), encoding),
            load_models(models, self._device, self._threads),
        )
        user_text = UserText(text, encoding) if text else None
        with Progress(verbose) as progress, watching_memory(_SMALLER):
            self._recogniser = self._load(loaded, phrases, user_text, progress)
        self._weights = self._given.over(self._recogniser.default_weights())
        sample = user_text.sample if user_text else " ".join(phrases)
        self._spelling = Spelling(self._guide.phrases, is_traditional(given.get("language"), sample))

    def _load(self, models: list[Any], phrases: list[str], text: UserText | None, progress: Progress) -> Recogniser:
        from manystream.transcription.whisper.tokens import Tokens

        device, threads, beam = self._device, self._threads, self._options.get("beam")
        with hub.loading(self._name):
            folder = hub.folder_of(self._name, progress.is_enabled)
            config = hub.recogniser_config(folder)
            tokens = Tokens(folder, config) if config["model_type"] == "whisper" else None
        language = re.split("[-_]", self._options.get("language", "").lower())[0]
        language = _LANGUAGE_NAMES.get(language, language)
        if tokens:
            tokens.check_language(language)
        if text:
            models = [*models, text.model(device, threads, progress)]
            terms = text.terms(tokens.count_pieces if tokens else None)
            progress.say(
                f"terms:      {', '.join(terms[:8]) or 'none'}{f', and {len(terms) - 8} more' * (len(terms) > 8)}"
            )
            phrases = list(dict.fromkeys([*phrases, *terms]))
        self._guide, self._models = Guide(models, phrases), models
        progress.say(f"recogniser: {self._name}, on {'the GPU' if device == 'cuda' else f'{threads} CPU thread(s)'}")
        with hub.loading(self._name), progress.explaining_delay("loading; a first run also compiles kernels"):
            if tokens:
                from manystream.transcription.whisper.recogniser import Whisper

                return Whisper(folder, config, tokens, self._guide, language, beam, device, threads)
            from manystream.transcription.ctc import CtcRecogniser

            return CtcRecogniser(folder, self._guide, beam, device, threads)

    @property
    def weights(self) -> Weights:
        """Those in use."""
        return Weights(**self._weights)

    def _settings(self, times: bool, compare: bool) -> str:
        """Return a checksum of all that decides a transcript."""
        options = [self._options.get(name) for name in ("beam", "language", "channel")]
        models = [predictor_of(model).fingerprint for model in self._models]
        settings = self._name, options, models, self._guide.phrases, self._weights, times, compare
        return f"{zlib.crc32(ascii(settings).encode()):08x}"

    def _segment(self, window: tuple[float, float], found: Text, compare: bool) -> Segment:
        start, end = window
        if found.language and self._guide.language not in (None, found.language) and found.text:
            warnings.warn(
                f"some speech seems to be in {found.language!r}, so the model is not used there; "
                f"if it is all {self._guide.language!r}, give --language {self._guide.language}",
                stacklevel=1,
            )
        words = tuple(
            Word(self._spelling(text, found.language), round(start + first, 3), round(min(start + last, end), 3))
            for text, first, last in found.words
        )
        text, plain = (self._spelling(own, found.language) for own in (found.text, found.plain if compare else ""))
        return Segment(start, round(end, 3), text, words, plain)

    def _windows(self, audio: Any, rate: float | None = None) -> Iterator[Window]:
        return windows_of(audio, rate, self._options.get("channel"))

    def _encoded(self, window: Window) -> Any:
        with self._lock, watching_memory(_SMALLER):
            return self._recogniser.encode(window)

    def _search(self, batch: list[tuple[_Recording, Any, Any]], journal: Journal, times: bool, compare: bool) -> None:
        with self._lock, watching_memory(_SMALLER):
            texts = self._recogniser.search([encoded for *_, encoded in batch], self._weights, times, compare)
        finished = []
        for (recording, span, _), text in zip(batch, texts, strict=True):
            recording.segments.append(self._segment(span, text, compare))
            recording.waiting -= 1
            finished.append((recording.identity, recording.segments[-1]))
        journal.add(finished)
        batch.clear()

    def _transcripts(
        self, sources: Mapping[str, Any], rate: float | None, journal: Journal, on_error: OnError, **asked: bool
    ) -> Iterator[Transcript]:
        queue, batch = deque[_Recording](), list[tuple[_Recording, Any, Any]]()

        def finished() -> Iterator[Transcript]:
            while queue and queue[0].is_read and not queue[0].waiting:
                if not (recording := queue.popleft()).is_damaged:
                    yield recording.transcript()

        with Progress(self._verbose) as progress:
            meter = Meter(progress, len(sources))
            if len(journal):
                progress.say(f"going on after {len(journal):,} finished segment(s)")
            for name, audio in sources.items():
                queue.append(recording := _Recording(name, None if rate else identity_of(audio), is_damaged=True))
                with skipping_bad_file(on_error):
                    meter.begin(seconds_of(audio) if self._verbose and recording.identity else None)
                    for window in self._windows(audio, rate):
                        if earlier := journal.find(recording.identity, window.start):
                            recording.segments.append(earlier)
                            continue
                        batch.append((recording, (window.start, window.end), self._encoded(window)))
                        recording.waiting += 1
                        if len(batch) == self._recogniser.batch:
                            self._search(batch, journal, **asked)
                        meter.show(window)
                    recording.is_damaged = False
                recording.is_read = True
                yield from finished()
            self._search(batch, journal, **asked)
            yield from finished()

    def transcribe(
        self, audio: Any, rate: float | None = None, *, times: bool = True, compare: bool = False
    ) -> Transcript:
        """`audio` is a file, or an array with a column for each channel and `rate` samples a second.

        `times` asks for each word's times, and `compare` for the recogniser's own transcript too.
        """
        is_file = isinstance(audio, str | os.PathLike)
        if is_file and os.path.isdir(audio):
            raise InputError(f"{display_name(audio)}: is a folder; give it to transcribe_all")
        if not is_file and rate is None:
            raise OptionError("samples need their rate; call transcribe(samples, 16000) or the like")
        sources = recordings(audio) if is_file else {"audio": audio}
        (transcript,) = self._transcripts(
            sources, None if is_file else rate, Journal(None, ""), None, times=times, compare=compare
        )
        return transcript

    def transcribe_all(
        self,
        audio: Paths | Mapping[str, FilePath],
        *,
        times: bool = True,
        compare: bool = False,
        journal: FilePath | None = None,
        on_error: OnError = None,
    ) -> Iterator[Transcript]:
        """Yield a transcript for each of some files, or those in folders. Their windows are searched in batches.

        Finished segments are added to the file `journal`, and a later call goes on from them. With `on_error`, it is
        given each bad file's error, and the others go on.
        """
        sources = audio if isinstance(audio, Mapping) else recordings(audio, on_error)
        kept = Journal(journal, self._settings(times, compare) if journal else "")
        return self._transcripts(sources, None, kept, on_error, times=times, compare=compare)

    def tune(self, audio: Paths | Mapping[str, FilePath], references: Mapping[str, str]) -> tuning.Tuning:
        """Fit the weights that were not given, and use them from now on. Each window is encoded once."""
        sources = audio if isinstance(audio, Mapping) else recordings(audio)
        files = {as_token(name): file for name, file in sources.items()}
        references = tuning.references_for(list(files), references)
        tuning.free_weights(self._weights, self._given)
        keys, encoded = [], []
        with Progress(self._verbose) as progress:
            meter = Meter(progress, len(references))
            for key in references:
                meter.begin(None)
                for window in self._windows(files[key]):
                    keys.append(key)
                    encoded.append(self._recogniser.compact(self._encoded(window)))
                    meter.show(window)

            def by_key(texts: Sequence[Text]) -> dict[str, str]:
                found: dict[str, list[str]] = {key: [] for key in references}
                for key, text in zip(keys, texts, strict=True):
                    found[key].append(text.text)
                return {key: joined(parts) for key, parts in found.items()}

            def searched(weights: dict[str, float]) -> dict[str, str]:
                progress.say("tuning:     " + ", ".join(f"{name} {value:g}" for name, value in weights.items()))
                return by_key(self._recogniser.search(encoded, weights))

            def chosen(weights: dict[str, float]) -> dict[str, str]:
                return by_key(self._recogniser.choose_again(encoded, weights))

            with self._lock, watching_memory("tune on less speech"):
                self._weights, report = tuning.tune(searched, self._weights, self._given, references, chosen)
        return report


def transcribe(
    audio: Any,
    rate: float | None = None,
    *,
    models: Models = None,
    text: Paths | None = None,
    **options: Unpack[TranscribeOptions],
) -> Transcript:
    """Transcribe one recording: a file, or samples at `rate`. For more, keep a `Transcriber`."""
    return Transcriber(models, text=text, **options).transcribe(audio, rate)
