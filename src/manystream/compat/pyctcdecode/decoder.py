"""pyctcdecode's decoder, with its scores and its pruning options, on our search."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from manystream.compat.pyctcdecode import constants
from manystream.compat.pyctcdecode.alphabet import Alphabet
from manystream.compat.pyctcdecode.language_model import LanguageModel, visible_files
from manystream.decoding.ctc import MAX_BEAM
from manystream.decoding.ctc_setup import Setup, fill_hot_words
from manystream.decoding.ctc_streams import Streams
from manystream.decoding.guide import Guide
from manystream.decoding.hotwords import HotWords
from manystream.decoding.posteriors import Posteriors, log_probabilities
from manystream.decoding.results import Hypothesis
from manystream.kernels.native.records import fill
from manystream.lm.predictor import LN_10
from manystream.lm.text.vocabulary import END_ID
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, OptionError, require_range
from manystream.runtime.files import FilePath, read_text
from manystream.runtime.outputs import write_lines

WordFrames = list[tuple[str, tuple[int, int]]]  # each word, with its first frame and the one after its last
Result = TypeVar("Result")

# For each letter of an unfinished word that the model lacks. Without it, one such word would swallow all later letters.
_GUESS_PENALTY = 1.5


class State(NamedTuple):
    """Stands in for `kenlm.State`."""

    context: tuple[int, ...]
    model: int  # the fingerprint of the model that it belongs to


class OutputBeam(NamedTuple):
    """One result of `decode_beams`."""

    text: str
    last_lm_state: State | None
    text_frames: WordFrames
    logit_score: float  # the recogniser's own log probability
    lm_score: float  # that, with the model's and the hot words' scores added


class BatchBeam(NamedTuple):
    """One result of `decode_beams_batch`, which has no state."""

    text: str
    text_frames: WordFrames
    logit_score: float
    lm_score: float


class _Pruning(NamedTuple):
    """pyctcdecode's pruning options, under its names."""

    beam_width: int
    beam_prune_logp: float
    token_min_logp: float
    prune_history: bool


@lru_cache(8)
def _hot_words(phrases: tuple[str, ...]) -> HotWords:
    """Return the automaton of some phrases. pyctcdecode boosts each of their words on its own, and all alike."""
    return HotWords((word for phrase in phrases for word in phrase.split()), is_literal=True)


def _output_beam(hypothesis: Hypothesis, state: State | None) -> OutputBeam:
    frames = [(text, (int(start), int(end))) for text, start, end in hypothesis.words]
    return OutputBeam(hypothesis.text, state, frames, hypothesis.acoustic, hypothesis.score)


def _without_state(beam: OutputBeam) -> BatchBeam:
    return BatchBeam(beam.text, beam.text_frames, beam.logit_score, beam.lm_score)


class BeamSearchDecoderCTC:
    """Stands in for pyctcdecode's class of this name."""

    # Transformers' processor reads these three, and `_model_key`.
    model_container: ClassVar[dict[bytes, LanguageModel | None]] = {}
    _ALPHABET_SERIALIZED_FILENAME = "alphabet.json"
    _LANGUAGE_MODEL_SERIALIZED_DIRECTORY = "language_model"

    def __init__(self, alphabet: Alphabet, language_model: LanguageModel | None = None) -> None:
        self._alphabet = alphabet
        self._language_model = language_model
        self._model_key = os.urandom(16)
        self.model_container[self._model_key] = language_model
        self._latest_setup: tuple[float | None, Setup] | None = None  # with the offset that is built into its n-grams

    def __reduce__(self) -> tuple[type, tuple[Alphabet, LanguageModel | None]]:
        return type(self), (self._alphabet, self._language_model)

    @property
    def _setup(self) -> Setup:
        """The search's setup, which is built again when the offset for words outside the unigrams changes."""
        model = self._language_model
        offset = model.unk_score_offset if model and model.unigrams else None
        latest = self._latest_setup  # read once, since another thread may replace it
        if latest is None or latest[0] != offset:
            guide = Guide([model.with_unigrams_favoured()] if model else [])
            latest = (offset, Setup(self._alphabet.for_search(), guide, is_literal=True))
            self._latest_setup = latest
        return latest[1]

    def reset_params(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        unk_score_offset: float | None = None,
        lm_score_boundary: bool | None = None,
    ) -> None:
        """Set those of the language model's weights that are not None."""
        if self._language_model:
            self._language_model.reset_params(
                alpha=alpha, beta=beta, unk_score_offset=unk_score_offset, score_boundary=lm_score_boundary
            )

    @classmethod
    def clear_class_models(cls) -> None:
        cls.model_container.clear()

    def cleanup(self) -> None:
        self.model_container.pop(self._model_key, None)

    def _fill_model_weights(self, record: np.ndarray) -> None:
        """Make a SEARCH record score words by pyctcdecode's formula."""
        model = self._language_model
        ngram = self._setup.ngram
        if model is None or ngram is None:
            return
        unknown_loss = -model.unk_score_offset * LN_10
        if ngram.vocabulary.closed:
            unknown_loss += ngram.unseen_loss
        fill(
            record,
            lm_scale=model.alpha,
            word_bonus=model.beta,
            unknown_loss=unknown_loss,
            unknown_penalty=0,
            guess_penalty=_GUESS_PENALTY if model.unk_score_offset < 0 else 0,
            end_id=END_ID if model.score_boundary else -1,
        )

    def _start_context(self, state: State | None) -> np.ndarray:
        """Return the n-gram context from which a search starts."""
        setup = self._setup
        if state is not None and setup.ngram is not None:
            if not isinstance(state, State) or state.model != setup.ngram.fingerprint:
                raise OptionError("lm_start_state is no state of this model; give a beam's last_lm_state")
            return np.array(state.context, np.int32)
        if self._language_model is None or self._language_model.score_boundary:
            return setup.start_context
        return np.full_like(setup.start_context, -1)  # not even the start of a sentence

    def _search(
        self,
        logits: Posteriors,
        pruning: _Pruning,
        hotwords: Iterable[str] | None,
        hotword_weight: float,
        start_state: State | None,
        nbest: int,
    ) -> list[OutputBeam]:
        require_range("beam_width", pruning.beam_width, 1, MAX_BEAM)
        setup = self._setup.forked()
        hot_words = _hot_words(tuple(hotwords or ()))
        weights = {"hotword_bonus": hotword_weight} if hot_words.count else {}
        margin = max(0, -pruning.beam_prune_logp)
        record = setup.search_record(weights, pruning.beam_width, recombines=pruning.prune_history)
        fill(record, margin=margin, label_floor=pruning.token_min_logp, recombine_above=0)
        fill_hot_words(record, hot_words)
        self._fill_model_weights(record)

        streams = Streams(setup, record, 1, self._start_context(start_state))
        streams.push([log_probabilities(logits, setup.alphabet)])
        results = streams.best(0, streams.finished_beams()[0], nbest)

        best_hypothesis, _ = results[0]
        beams = []
        for hypothesis, last_word in results:
            if hypothesis.score >= best_hypothesis.score - margin:
                state = None
                if setup.ngram and not setup.outer_readers:
                    state = State(tuple(streams.utterances[0].contexts[last_word].tolist()), setup.ngram.fingerprint)
                beams.append(_output_beam(hypothesis, state))
        return beams

    def decode_beams(
        self,
        logits: Posteriors,
        beam_width: int = constants.DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = constants.DEFAULT_PRUNE_LOGP,
        token_min_logp: float = constants.DEFAULT_MIN_TOKEN_LOGP,
        prune_history: bool = constants.DEFAULT_PRUNE_BEAMS,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = constants.DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: State | None = None,
    ) -> list[OutputBeam]:
        """Return the texts that are left in the beam, best first. `logits` is frames × labels."""
        pruning = _Pruning(beam_width, beam_prune_logp, token_min_logp, prune_history)
        return self._search(logits, pruning, hotwords, hotword_weight, lm_start_state, nbest=beam_width)

    def decode(
        self,
        logits: Posteriors,
        beam_width: int = constants.DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = constants.DEFAULT_PRUNE_LOGP,
        token_min_logp: float = constants.DEFAULT_MIN_TOKEN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = constants.DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: State | None = None,
    ) -> str:
        """Return the best text."""
        pruning = _Pruning(beam_width, beam_prune_logp, token_min_logp, prune_history=True)
        return self._search(logits, pruning, hotwords, hotword_weight, lm_start_state, nbest=1)[0].text

    def _decode_each(
        self,
        decode: Callable[..., Result],
        logits_list: Sequence[Posteriors],
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> list[Result]:
        if options.get("hotwords"):  # an iterator would serve only the first utterance
            options = options | {"hotwords": list(options["hotwords"])}
        thread_count = 1 if self._setup.outer_readers else pick_threads(None)
        with ThreadPoolExecutor(thread_count) as threads:
            return list(threads.map(lambda logits: decode(logits, *arguments, **options), logits_list))

    def decode_batch(
        self, pool: object, logits_list: Sequence[Posteriors], *arguments: Any, **options: Any
    ) -> list[str]:
        """Call `decode` on each utterance, with these options. It uses threads of its own, and ignores `pool`."""
        return self._decode_each(self.decode, logits_list, arguments, options)

    def decode_beams_batch(
        self, pool: object, logits_list: Sequence[Posteriors], *arguments: Any, **options: Any
    ) -> list[list[BatchBeam]]:
        """Call `decode_beams` on each utterance, with these options. It too ignores `pool`."""
        results = self._decode_each(self.decode_beams, logits_list, arguments, options)
        return [list(map(_without_state, beams)) for beams in results]

    def save_to_dir(self, filepath: FilePath) -> None:
        """Write the alphabet and the language model into a folder that exists."""
        write_lines(Path(filepath, self._ALPHABET_SERIALIZED_FILENAME), [self._alphabet.dumps()])
        if self._language_model:
            model_folder = Path(filepath, self._LANGUAGE_MODEL_SERIALIZED_DIRECTORY)
            model_folder.mkdir()
            self._language_model.save_to_dir(model_folder)

    @classmethod
    def parse_directory_contents(cls, filepath: FilePath) -> dict[str, str | None]:
        """Return the paths of a saved decoder's alphabet and of its language model, which may be None."""
        alphabet_name = cls._ALPHABET_SERIALIZED_FILENAME
        model_name = cls._LANGUAGE_MODEL_SERIALIZED_DIRECTORY
        names = visible_files(filepath)
        if not (names >= {alphabet_name, model_name} or names == {alphabet_name}):
            raise DataError(f"{filepath}: holds {sorted(names)}; it needs {alphabet_name} and {model_name}")
        return {
            "alphabet": os.path.join(filepath, alphabet_name),
            "language_model": os.path.join(filepath, model_name) if model_name in names else None,
        }

    @classmethod
    def load_from_dir(cls, filepath: FilePath, unigram_encoding: str | None = None) -> Self:
        """Load what `save_to_dir` wrote."""
        alphabet_path, model_folder = cls.parse_directory_contents(filepath).values()
        model = LanguageModel.load_from_dir(model_folder, unigram_encoding) if model_folder else None
        return cls(Alphabet.loads("".join(read_text(str(alphabet_path)))), model)

    @classmethod
    def load_from_hf_hub(cls, model_id: str, cache_dir: FilePath | None = None, **options: Any) -> Self:
        """Download a saved decoder from the Hugging Face hub, and load it."""
        from huggingface_hub import snapshot_download

        return cls.load_from_dir(snapshot_download(model_id, cache_dir=cache_dir, **options))


def build_ctcdecoder(
    labels: Sequence[str],
    kenlm_model_path: Any = None,
    unigrams: Collection[str] | None = None,
    alpha: float = constants.DEFAULT_ALPHA,
    beta: float = constants.DEFAULT_BETA,
    unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
    lm_score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
) -> BeamSearchDecoderCTC:
    """Return a decoder for a recogniser's labels. `kenlm_model_path` may name any of our models too."""
    alphabet = Alphabet.build_alphabet(labels)
    if kenlm_model_path is None:
        return BeamSearchDecoderCTC(alphabet)
    model = LanguageModel(kenlm_model_path, unigrams, alpha, beta, unk_score_offset, lm_score_boundary)
    return BeamSearchDecoderCTC(alphabet, model)
