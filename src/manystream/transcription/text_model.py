"""What `--text` adds to a search: a model of the text, which is kept for the next time, and the text's terms."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from manystream.lm import loading, trainer
from manystream.lm.base import Model
from manystream.lm.ngram_model import estimate_ngram, suitable_order
from manystream.lm.text.choosing import new_tokenizer
from manystream.lm.text.reading import Source
from manystream.lm.text.scripts import UNSPACED_LETTERS
from manystream.runtime import machine
from manystream.runtime.errors import InputError
from manystream.runtime.outputs import writing
from manystream.runtime.progress import Progress
from manystream.runtime.recordings import Paths
from manystream.transcription.spelling import has_unusual_case

CountPieces = Callable[[str], int]  # returns the number of a recogniser's tokens that spell a word

_RECIPE_VERSION = b"2"  # part of a kept model's name; change it when the same text would give another model
_MIN_BYTES_FOR_NETWORK = 5_000_000  # a network adds to an n-gram model only once it has read about a million words
_BYTES_PER_TRAINING_SECOND = 40_000
_MAX_TRAINING_SECONDS = 300

_SAMPLE_CHARACTERS = 5_000_000  # in which terms are looked for
_TERM = re.compile(rf"[^\W\d_{UNSPACED_LETTERS}][^\W_{UNSPACED_LETTERS}]{{2,24}}")
_CAPITALISED_WITHIN_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_MAX_TERMS = 300
_MAX_WORDS_PER_USE = 50_000  # a term must occur at least once in this many words
_MIN_PIECES = 3  # a word that the recogniser cuts into this many is a term; a name needs one fewer
_TERMS_SHOWN = 8


def _model_folder() -> Path:
    folder = machine.home() / "texts"
    with writing(folder, f"set {machine.HOME_VARIABLE} to a folder that can be written"):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # a model gives its text away
    return folder


def _is_term(spelling: str, is_name: bool, count_pieces: CountPieces | None) -> bool:
    """Return whether a recogniser is likely to need help with a word."""
    if has_unusual_case(spelling):
        return True
    if count_pieces is None:
        return is_name
    pieces = min(count_pieces(spelling), count_pieces(spelling.lower()))
    return pieces >= (_MIN_PIECES - 1 if is_name else _MIN_PIECES)


def _describe_terms(terms: Sequence[str]) -> str:
    shown = ", ".join(terms[:_TERMS_SHOWN]) or "none"
    return f"{shown}, and {len(terms) - _TERMS_SHOWN} more" if len(terms) > _TERMS_SHOWN else shown


class UserText:
    """The files of `--text`. They are read into memory, because a pipe can be read only once."""

    def __init__(self, text: Paths, encoding: str) -> None:
        paths = [text] if isinstance(text, str | os.PathLike) else text
        source = Source.for_training([Path(path) for path in paths], encoding)
        self._name = source.name
        self.sample = "\n".join(source.sample(_SAMPLE_CHARACTERS))
        self._blocks = list(source.blocks())
        self._byte_count = 0
        digest = hashlib.sha256(_RECIPE_VERSION)
        for block in map(str.encode, self._blocks):
            digest.update(block)
            self._byte_count += len(block)
        self._digest = digest.hexdigest()[:32]

    def _source(self) -> Source:
        return Source.of_blocks(iter(self._blocks), self._name)

    def _train(self, path: Path, device: str, threads: int | None, progress: Progress) -> None:
        """Save an n-gram model of the text, mixed with a network if the text is large."""
        if self._byte_count < _MIN_BYTES_FOR_NETWORK:
            tokenizer = new_tokenizer(self._source().sample, {"normalize": True}, self._name)
            estimate_ngram(self._source(), path, order=suitable_order(tokenizer), binary=True, normalize=True)
            return
        seconds = min(_MAX_TRAINING_SECONDS, self._byte_count / _BYTES_PER_TRAINING_SECOND)
        progress.say(f"            this takes about {seconds:.0f} seconds, once")
        options: dict[str, Any] = {"device": device, "threads": threads, "verbose": progress.is_enabled}
        trainer.train(self._source(), path, with_ngram=True, normalize=True, max_time=seconds, **options)

    def model(self, device: str, threads: int | None, progress: Progress) -> Model:
        """Return the text's model. It is trained unless an undamaged one was kept from an earlier run."""
        path = _model_folder() / f"{self._digest}.model"
        if path.exists():
            try:
                model = loading.load(path, device=device, threads=threads)
            except InputError:
                path.unlink()
            else:
                progress.say(f"model:      of {self._name}, kept from an earlier run")
                return model
        progress.say(f"model:      learning {self._name}; kept in {path}")
        self._train(path, device, threads, progress)
        os.chmod(path, 0o600)
        return loading.load(path, device=device, threads=threads)

    def terms(self, count_pieces: CountPieces | None = None) -> list[str]:
        """Return the text's unusual words, commonest first, as it usually writes them.

        They have capitals inside, or are names, or a recogniser's tokenizer has to cut them small.
        """
        spelling_counts = Counter(_TERM.findall(self.sample))
        word_counts = Counter[str]()  # ignoring case
        for spelling, count in spelling_counts.items():
            word_counts[spelling.lower()] += count
        usual_spellings = {spelling.lower(): spelling for spelling, _ in reversed(spelling_counts.most_common())}
        capitalised = set(_CAPITALISED_WITHIN_SENTENCE.findall(self.sample))
        min_count = word_counts.total() / _MAX_WORDS_PER_USE

        terms: list[str] = []
        for word, count in word_counts.most_common():
            if count < min_count or len(terms) == _MAX_TERMS:
                break
            spelling = usual_spellings[word]
            is_name = spelling in capitalised and word not in spelling_counts
            if _is_term(spelling, is_name, count_pieces):
                terms.append(spelling)
        return terms

    def add_to(
        self,
        models: Sequence[Model],
        phrases: Sequence[str],
        *,
        device: str,
        threads: int | None,
        progress: Progress,
        count_pieces: CountPieces | None = None,
    ) -> tuple[list[Model], list[str]]:
        """Return `models` followed by the text's model, and the hot `phrases` followed by the text's terms."""
        model = self.model(device, threads, progress)
        terms = self.terms(count_pieces)
        progress.say(f"terms:      {_describe_terms(terms)}")
        return [*models, model], list(dict.fromkeys([*phrases, *terms]))
