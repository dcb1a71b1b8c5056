"""pyctcdecode's decoder, with its scores and its pruning options, on our search."""

import os
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from manystream.compat.pyctcdecode import constants
from manystream.compat.pyctcdecode.alphabet import Alphabet
from manystream.compat.pyctcdecode.language_model import LanguageModel, visible_files
from manystream.decoding.ctc import WIDEST_BEAM
from manystream.decoding.ctc_setup import Setup, hot_fields
from manystream.decoding.ctc_streams import Streams
from manystream.decoding.guide import Guide
from manystream.decoding.hotwords import HotWords
from manystream.decoding.posteriors import log_probabilities
from manystream.kernels.native.records import fill
from manystream.lm.predictor import LN_10
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, OptionError, require_range
from manystream.runtime.files import FilePath, read_text
from manystream.runtime.outputs import write_lines

WordFrames = list[tuple[str, tuple[int, int]]]
_GUESS_PENALTY = 1.5  # for each letter of an unfinished word that the model lacks, or one such would take all letters


class State(NamedTuple):
    context: tuple[int, ...]
    model: int  # its checksum


class OutputBeam(NamedTuple):
    text: str
    last_lm_state: State | None
    text_frames: WordFrames
    logit_score: float
    lm_score: float


class BatchBeam(NamedTuple):
    text: str
    text_frames: WordFrames
    logit_score: float
    lm_score: float


@lru_cache(8)
def _hot_words(phrases: tuple[str, ...]) -> HotWords:
    """pyctcdecode boosts each word of a phrase on its own, and all alike."""
    return HotWords((word for phrase in phrases for word in phrase.split()), is_literal=True)


class BeamSearchDecoderCTC:
    model_container: ClassVar[dict[bytes, LanguageModel | None]] = {}  # Transformers' processor reads these three
    _ALPHABET_SERIALIZED_FILENAME, _LANGUAGE_MODEL_SERIALIZED_DIRECTORY = "alphabet.json", "language_model"

    def __init__(self, alphabet: Alphabet, language_model: LanguageModel | None = None) -> None:
        self._alphabet, self._language_model, self._model_key = alphabet, language_model, os.urandom(16)
        self.model_container[self._model_key] = language_model
        self._setups: dict[float | None, Setup] = {}  # the latest, by the offset that its n-grams hold

    def __reduce__(self) -> tuple[type, tuple[Alphabet, LanguageModel | None]]:
        return type(self), (self._alphabet, self._language_model)

    @property
    def _setup(self) -> Setup:
        own = self._language_model
        offset = own.unk_score_offset if own and own.unigrams else None
        if offset not in (setups := self._setups):
            guide = Guide([own.with_unigrams_favoured()] if own else [])
            self._setups = setups = {offset: Setup(self._alphabet.for_search(), guide, is_literal=True)}
        return setups[offset]

    def reset_params(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        unk_score_offset: float | None = None,
        lm_score_boundary: bool | None = None,
    ) -> None:
        if own := self._language_model:
            own.reset_params(
                alpha=alpha, beta=beta, unk_score_offset=unk_score_offset, score_boundary=lm_score_boundary
            )

    @classmethod
    def clear_class_models(cls) -> None:
        cls.model_container.clear()

    def cleanup(self) -> None:
        self.model_container.pop(self._model_key, None)

    def _model_fields(self) -> dict[str, Any]:
        own, ngram = self._language_model, self._setup.ngram
        if own is None or ngram is None:
            return {}
        unknown_loss = -own.unk_score_offset * LN_10 + ngram.unseen_loss * ngram.vocabulary.closed
        fields = {"scale": own.alpha, "word_bonus": own.beta, "unknown_loss": unknown_loss, "unknown_penalty": 0}
        return fields | {"guess_penalty": _GUESS_PENALTY * (own.unk_score_offset < 0), "end_id": own.score_boundary - 1}

    def _start_context(self, state: State | None) -> np.ndarray:
        own, ngram = self._language_model, self._setup.ngram
        if state is None or ngram is None:
            return np.where(own is None or own.score_boundary, self._setup.start_context, np.int32(-1))
        if not isinstance(state, State) or state.model != ngram.fingerprint:
            raise OptionError("lm_start_state is no state of this model; give a beam's last_lm_state")
        return np.array(state.context, np.int32)

    def _beams(
        self, logits: Any, beam_width: int, beam_prune_logp: float, token_min_logp: float, prune_history: bool,
        hotwords: Iterable[str] | None, hotword_weight: float, state: State | None, count: int,
    ) -> list[OutputBeam]:  # fmt: skip
        require_range("beam_width", beam_width, 1, WIDEST_BEAM)
        setup, hot = self._setup.forked(), _hot_words(tuple(hotwords or ()))
        record = setup.record({"hotword_bonus": hotword_weight * bool(hot.count)}, beam_width, not prune_history)
        fill(record, margin=max(0, -beam_prune_logp), label_floor=token_min_logp, crowd=0)
        fill(record, **self._model_fields(), **hot_fields(hot))
        streams = Streams(setup, record, 1, self._start_context(state))
        streams.push([log_probabilities(logits, setup.alphabet)])
        found, beams = streams.best(0, streams.finished_beams()[0], count), []
        for own, word in found:
            if own.score >= found[0][0].score + min(0, beam_prune_logp):
                context = tuple(streams.utterances[0].contexts[word].tolist())
                last = State(context, setup.ngram.fingerprint) if setup.ngram and not setup.outer else None
                frames = [(text, (int(start), int(end))) for text, start, end in own.words]
                beams.append(OutputBeam(own.text, last, frames, own.acoustic, own.score))
        return beams

    def decode_beams(
        self,
        logits: Any,
        beam_width: int = constants.DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = constants.DEFAULT_PRUNE_LOGP,
        token_min_logp: float = constants.DEFAULT_MIN_TOKEN_LOGP,
        prune_history: bool = constants.DEFAULT_PRUNE_BEAMS,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = constants.DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: State | None = None,
    ) -> list[OutputBeam]:
        pruning = beam_width, beam_prune_logp, token_min_logp, prune_history
        return self._beams(logits, *pruning, hotwords, hotword_weight, lm_start_state, beam_width)

    def decode(
        self,
        logits: Any,
        beam_width: int = constants.DEFAULT_BEAM_WIDTH,
        beam_prune_logp: float = constants.DEFAULT_PRUNE_LOGP,
        token_min_logp: float = constants.DEFAULT_MIN_TOKEN_LOGP,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = constants.DEFAULT_HOTWORD_WEIGHT,
        lm_start_state: State | None = None,
    ) -> str:
        pruning = beam_width, beam_prune_logp, token_min_logp, True
        return self._beams(logits, *pruning, hotwords, hotword_weight, lm_start_state, 1)[0].text

    def _each(self, decode: Any, logits_list: Sequence[Any], arguments: tuple[Any, ...], options: Any) -> list[Any]:
        options = options | ({"hotwords": list(options["hotwords"])} if options.get("hotwords") else {})
        with ThreadPoolExecutor(1 if self._setup.outer else pick_threads(None)) as threads:
            return list(threads.map(lambda logits: decode(logits, *arguments, **options), logits_list))

    def decode_batch(self, pool: Any, logits_list: Sequence[Any], *arguments: Any, **options: Any) -> list[str]:
        """Takes the options of `decode`. It uses threads of its own, and not `pool`."""
        return self._each(self.decode, logits_list, arguments, options)

    def decode_beams_batch(
        self, pool: Any, logits_list: Sequence[Any], *arguments: Any, **options: Any
    ) -> list[list[BatchBeam]]:
        """Takes the options of `decode_beams`."""
        found = self._each(self.decode_beams, logits_list, arguments, options)
        return [[BatchBeam(beam.text, *beam[2:]) for beam in beams] for beams in found]

    def save_to_dir(self, filepath: FilePath) -> None:
        write_lines(Path(filepath, self._ALPHABET_SERIALIZED_FILENAME), [self._alphabet.dumps()])
        if self._language_model:
            (folder := Path(filepath, self._LANGUAGE_MODEL_SERIALIZED_DIRECTORY)).mkdir()
            self._language_model.save_to_dir(folder)

    @classmethod
    def parse_directory_contents(cls, filepath: FilePath) -> dict[str, str | None]:
        names = {
            "alphabet": cls._ALPHABET_SERIALIZED_FILENAME,
            "language_model": cls._LANGUAGE_MODEL_SERIALIZED_DIRECTORY,
        }
        found = visible_files(filepath)
        if not (found.issuperset(names.values()) or found == {names["alphabet"]}):
            raise DataError(f"{filepath}: holds {sorted(found)}; it needs {' and '.join(names.values())}")
        return {part: os.path.join(filepath, name) if name in found else None for part, name in names.items()}

    @classmethod
    def load_from_dir(cls, filepath: FilePath, unigram_encoding: str | None = None) -> Self:
        alphabet, folder = cls.parse_directory_contents(filepath).values()
        model = LanguageModel.load_from_dir(folder, unigram_encoding) if folder else None
        return cls(Alphabet.loads("".join(read_text(str(alphabet)))), model)

    @classmethod
    def load_from_hf_hub(cls, model_id: str, cache_dir: FilePath | None = None, **options: Any) -> Self:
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
    """`kenlm_model_path` may name any of our models too."""
    alphabet, weights = Alphabet.build_alphabet(labels), (alpha, beta, unk_score_offset, lm_score_boundary)
    model = None if kenlm_model_path is None else LanguageModel(kenlm_model_path, unigrams, *weights)
    return BeamSearchDecoderCTC(alphabet, model)
