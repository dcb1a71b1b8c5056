"""From recordings to transcripts: cut them into windows, batch the windows of all, and put the results together."""

import os
import re
import warnings
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

from manystream.decoding import tuning
from manystream.decoding.guide import Guide, Models, load_models
from manystream.decoding.hotwords import read_phrases
from manystream.decoding.results import Word
from manystream.decoding.weights import Weights
from manystream.lm.base import Model, predictor_of
from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.forking import ForkSafeLock
from manystream.runtime.options import validate_options
from manystream.runtime.progress import Progress
from manystream.runtime.recordings import Paths, as_token, recordings
from manystream.runtime.wording import counted
from manystream.transcription import hub
from manystream.transcription.journal import Journal, identity_of
from manystream.transcription.meter import Meter
from manystream.transcription.options import DEFAULT_RECOGNISER, TRANSCRIBING, TranscribeOptions
from manystream.transcription.recogniser import Recogniser, WindowText
from manystream.transcription.results import Segment, Transcript, joined
from manystream.transcription.spelling import Spelling, is_traditional
from manystream.transcription.text_model import UserText
from manystream.transcription.windows import Audio, Window, stated_seconds, windows_of

_LANGUAGE_CODES = {"english": "en", "chinese": "zh", "mandarin": "zh"}
_MEMORY_REMEDY = "choose a smaller --asr or --beam, or --device cpu"


def _language_code(tag: str) -> str:
    """Return a language's code without its region, such as "zh" for "zh-TW" or "Mandarin"."""
    language = re.split("[-_]", tag.lower())[0]
    return _LANGUAGE_CODES.get(language, language)


def _describe_device(device: str, threads: int) -> str:
    if device == "cuda":
        return "the GPU"
    return counted(threads, "CPU thread")


@dataclass
class _Recording:
    """A recording whose transcript is under way."""

    id: str
    identity: str | None  # in the journal
    segments: list[Segment] = field(default_factory=list)
    pending_windows: int = 0  # encoded, but not searched yet
    is_whole: bool = False  # whether it was read to its end without an error

    def transcript(self) -> Transcript:
        spoken = (segment for segment in self.segments if segment.text or segment.text_without_model)
        return Transcript(self.id, tuple(sorted(spoken, key=lambda segment: segment.start)))


class _PendingWindow(NamedTuple):
    """A window that waits for its batch to fill."""

    recording: _Recording
    start: float
    end: float
    encoded: object


@dataclass
class _Run:
    """The state of one call of `transcribe` or `transcribe_all`."""

    journal: Journal
    times: bool
    compare: bool
    queue: deque[_Recording] = field(default_factory=deque)  # read, but not yielded yet
    batch: list[_PendingWindow] = field(default_factory=list)

    def pop_finished(self) -> Iterator[Transcript]:
        """Yield the transcripts that are complete, in the order of their recordings."""
        while self.queue and not self.queue[0].pending_windows:
            recording = self.queue.popleft()
            if recording.is_whole:
                yield recording.transcript()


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
        self._options = validate_options(TRANSCRIBING, options)
        self._device = pick_device(self._options.get("device", "auto"))
        self._threads = pick_threads(self._options.get("threads"))
        self._recogniser_name = os.fspath(self._options.get("asr", DEFAULT_RECOGNISER))
        self._verbose = verbose
        self._lock = ForkSafeLock()

        encoding = self._options.get("encoding", "utf-8")
        phrases = read_phrases(self._options.get("hotwords"), encoding)
        loaded_models = load_models(models, self._device, self._threads)
        user_text = UserText(text, encoding) if text else None
        with Progress(verbose) as progress, watching_memory(_MEMORY_REMEDY):
            self._recogniser = self._load(loaded_models, phrases, user_text, progress)

        self._fixed_weights = weights or Weights()
        self._weights = self._fixed_weights.over(self._recogniser.default_weights())
        sample = user_text.sample if user_text else " ".join(phrases)
        self._respell = Spelling(self._guide.phrases, is_traditional(self._options.get("language"), sample))

    def _load(
        self, models: list[Model], phrases: list[str], text: UserText | None, progress: Progress
    ) -> Recogniser[Any]:
        """Make the guide, and return the recogniser. Its name and language are checked before any model is trained."""
        from manystream.transcription.whisper.tokens import Tokens

        name = self._recogniser_name
        with hub.translate_load_errors(name):
            folder = hub.folder_of(name, progress.is_enabled)
            config = hub.read_config(folder)
            hub.check_extra(config)
            whisper_tokens = Tokens(folder, config) if config["model_type"] == "whisper" else None
        language = _language_code(self._options.get("language", ""))
        if whisper_tokens:
            whisper_tokens.check_language(language)

        if text:
            count_pieces = whisper_tokens.count_pieces if whisper_tokens else None
            models, phrases = text.add_to(
                models,
                phrases,
                device=self._device,
                threads=self._threads,
                progress=progress,
                count_pieces=count_pieces,
            )
        self._models = models
        self._guide = Guide(models, phrases)

        beam = self._options.get("beam")
        progress.say(f"recogniser: {name}, on {_describe_device(self._device, self._threads)}")
        with hub.translate_load_errors(name), progress.explaining_delay("loading; a first run also compiles kernels"):
            if whisper_tokens:
                from manystream.transcription.whisper.recogniser import Whisper

                return Whisper(folder, config, whisper_tokens, self._guide, language, beam, self._device, self._threads)
            from manystream.transcription.ctc import CtcRecogniser

            return CtcRecogniser(folder, self._guide, beam, self._device, self._threads)

    @property
    def weights(self) -> Weights:
        """The weights in use: given, default or tuned."""
        return Weights(**self._weights)

    def _settings_checksum(self, times: bool, compare: bool) -> str:
        """Return a checksum of all that decides a transcript, apart from the recording."""
        options = [self._options.get(name) for name in ("beam", "language", "channel")]
        fingerprints = [predictor_of(model).fingerprint for model in self._models]
        settings = (self._recogniser_name, options, fingerprints, self._guide.phrases, self._weights, times, compare)
        return f"{zlib.crc32(ascii(settings).encode()):08x}"

    def _warn_of_other_language(self, result: WindowText) -> None:
        expected = self._guide.language
        if result.text and result.language and expected not in (None, result.language):
            warnings.warn(
                f"some speech seems to be in {result.language!r}, so the model is not used there; "
                f"if it is all {expected!r}, give --language {expected}",
                stacklevel=1,
            )

    def _segment(self, window: _PendingWindow, result: WindowText, compare: bool) -> Segment:
        """Return a window's text in the user's spelling, with times from the start of the recording."""
        words = []
        for word in result.words:
            start = round(window.start + word.start, 3)
            end = round(min(window.start + word.end, window.end), 3)
            words.append(Word(self._respell(word.text, result.language), start, end))
        text = self._respell(result.text, result.language)
        text_without_model = self._respell(result.text_without_model, result.language) if compare else ""
        return Segment(window.start, round(window.end, 3), text, tuple(words), text_without_model)

    def _windows(self, audio: Audio, rate: float | None = None) -> Iterator[Window]:
        return windows_of(audio, rate, self._options.get("channel"))

    def _encode(self, window: Window) -> object:
        with self._lock, watching_memory(_MEMORY_REMEDY):
            return self._recogniser.encode(window)

    def _search_batch(self, run: _Run) -> None:
        """Search the windows that are waiting, and give each one's segment to its recording and to the journal."""
        encoded = [window.encoded for window in run.batch]
        with self._lock, watching_memory(_MEMORY_REMEDY):
            results = self._recogniser.search(encoded, self._weights, run.times, run.compare)
        finished = []
        for window, result in zip(run.batch, results, strict=True):
            self._warn_of_other_language(result)
            segment = self._segment(window, result, run.compare)
            window.recording.segments.append(segment)
            window.recording.pending_windows -= 1
            finished.append((window.recording.identity, segment))
        run.journal.add(finished)
        run.batch.clear()

    def _add_windows(self, run: _Run, recording: _Recording, windows: Iterator[Window], meter: Meter) -> None:
        """Encode a recording's windows, apart from those in the journal, and search each batch as it fills."""
        for window in windows:
            if finished_segment := run.journal.find(recording.identity, window.start):
                recording.segments.append(finished_segment)
                continue
            run.batch.append(_PendingWindow(recording, window.start, window.end, self._encode(window)))
            recording.pending_windows += 1
            if len(run.batch) == self._recogniser.batch:
                self._search_batch(run)
            meter.finish_window(window)

    def _transcripts(
        self, run: _Run, sources: Mapping[str, Any], rate: float | None = None, on_error: OnError = None
    ) -> Iterator[Transcript]:
        """Yield the transcript of each source. They are files, or with `rate`, arrays of samples."""
        with Progress(self._verbose) as progress:
            meter = Meter(progress, len(sources))
            if len(run.journal):
                progress.say(f"resuming:   {len(run.journal):,} of the segments finished in an earlier run")
            for recording_id, audio in sources.items():
                recording = _Recording(recording_id, None if rate else identity_of(audio))
                with skipping_bad_file(on_error):
                    meter.begin_recording(stated_seconds(audio) if self._verbose and recording.identity else None)
                    self._add_windows(run, recording, self._windows(audio, rate), meter)
                    recording.is_whole = True
                run.queue.append(recording)
                yield from run.pop_finished()
            self._search_batch(run)
            yield from run.pop_finished()

    def transcribe(
        self, audio: Audio, rate: float | None = None, *, times: bool = True, compare: bool = False
    ) -> Transcript:
        """Transcribe a file, or an array with a column for each channel and `rate` samples a second.

        `times` asks for each word's times, and `compare` for the recogniser's own transcript too.
        """
        run = _Run(Journal(), times, compare)
        if isinstance(audio, str | os.PathLike):
            if os.path.isdir(audio):
                raise InputError(f"{display_name(audio)}: is a folder; give it to transcribe_all")
            (transcript,) = self._transcripts(run, recordings(audio))
        elif rate is None:
            raise OptionError("samples need their rate; call transcribe(samples, 16000) or the like")
        else:
            (transcript,) = self._transcripts(run, {"audio": audio}, rate)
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

        Finished segments are added to the file `journal`, and a later call goes on from them. If there is an
        `on_error`, it is called with each bad file's error, and the other files go on.
        """
        sources = audio if isinstance(audio, Mapping) else recordings(audio, on_error)
        checksum = self._settings_checksum(times, compare) if journal else ""
        return self._transcripts(_Run(Journal(journal, checksum), times, compare), sources, on_error=on_error)

    def _encode_all(self, files: Mapping[str, FilePath], progress: Progress) -> tuple[list[str], list[object]]:
        """Return the recording's id and the compact encoding of each window of these files."""
        meter = Meter(progress, len(files))
        window_ids = []
        encoded = []
        for recording_id, file in files.items():
            meter.begin_recording(None)
            for window in self._windows(file):
                window_ids.append(recording_id)
                encoded.append(self._recogniser.compact(self._encode(window)))
                meter.finish_window(window)
        return window_ids, encoded

    def tune(self, audio: Paths | Mapping[str, FilePath], references: Mapping[str, str]) -> tuning.Tuning:
        """Fit the weights that were not given, and use them from now on. Each window is encoded once."""
        sources = audio if isinstance(audio, Mapping) else recordings(audio)
        files = {as_token(name): file for name, file in sources.items()}
        references = tuning.references_for(list(files), references)
        tuning.require_free_weights(self._weights, self._fixed_weights)
        with Progress(self._verbose) as progress:
            window_ids, encoded = self._encode_all({key: files[key] for key in references}, progress)

            def join_by_recording(results: Sequence[WindowText]) -> dict[str, str]:
                parts: dict[str, list[str]] = {key: [] for key in references}
                for key, result in zip(window_ids, results, strict=True):
                    parts[key].append(result.text)
                return {key: joined(texts) for key, texts in parts.items()}

            def search(weights: tuning.WeightValues) -> dict[str, str]:
                progress.say("tuning:     " + ", ".join(f"{name} {value:g}" for name, value in weights.items()))
                return join_by_recording(self._recogniser.search(encoded, weights))

            def choose_again(weights: tuning.WeightValues) -> dict[str, str]:
                return join_by_recording(self._recogniser.choose_again(encoded, weights))

            with self._lock, watching_memory("tune on less speech"):
                self._weights, report = tuning.tune(
                    search, self._weights, self._fixed_weights, references, choose_again
                )
        return report


def transcribe(
    audio: Audio,
    rate: float | None = None,
    *,
    models: Models = None,
    text: Paths | None = None,
    **options: Unpack[TranscribeOptions],
) -> Transcript:
    """Transcribe one recording: a file, or samples at `rate`. For more, keep a `Transcriber`."""
    return Transcriber(models, text=text, **options).transcribe(audio, rate)
