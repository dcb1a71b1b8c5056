"""The model that `--text` makes: an n-gram model, with a network if the text is large, kept for the next time."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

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
from manystream.vad.recordings import Paths

_RECIPE = b"1"  # part of a kept model's name; change it when the same text would give another model
# A network adds to an n-gram model only once it has read about a million words. It gets a second for each 40 kB.
_LEAST_FOR_A_NETWORK, _BYTES_A_SECOND, _MOST_SECONDS = 5_000_000, 40_000, 300
_TERM = re.compile(rf"[^\W\d_{UNSPACED_LETTERS}][^\W_{UNSPACED_LETTERS}]{{2,24}}")
_MOST_TERMS, _SAMPLE_CHARACTERS = 300, 5_000_000
_LEAST_PIECES, _ONE_USE_IN = 3, 50_000  # a term is cut into so many of the recogniser's pieces, and is this common


def _folder() -> Path:
    folder = machine.home() / "texts"
    with writing(folder, f"set {machine.HOME_VARIABLE} to a folder that can be written"):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # a model gives its text away
    return folder


class UserText:
    def __init__(self, text: Paths, encoding: str) -> None:
        paths = [text] if isinstance(text, str | os.PathLike) else text
        source = Source.for_training([Path(path) for path in paths], encoding)
        self._name, self.sample = source.name, "\n".join(source.sample(_SAMPLE_CHARACTERS))
        self._blocks = list(source.blocks())  # a pipe can be read only once
        digest, self._size = hashlib.sha256(_RECIPE), 0
        for block in map(str.encode, self._blocks):
            digest.update(block)
            self._size += len(block)
        self._digest = digest.hexdigest()[:32]

    def _source(self) -> Source:
        return Source.of_blocks(iter(self._blocks), self._name)

    def model(self, device: str, threads: int | None, progress: Progress) -> Model:
        path = _folder() / f"{self._digest}.model"
        if path.exists():
            try:
                model = loading.load(path, device=device, threads=threads)
                progress.say(f"model:      of {self._name}, kept from an earlier run")
                return model
            except InputError:
                path.unlink()
        progress.say(f"model:      learning {self._name}; kept in {path}")
        if self._size < _LEAST_FOR_A_NETWORK:
            order = suitable_order(new_tokenizer(self._source().sample, {"normalize": True}, self._name))
            estimate_ngram(self._source(), path, order=order, binary=True, normalize=True)
        else:
            seconds = min(_MOST_SECONDS, self._size / _BYTES_A_SECOND)
            progress.say(f"            this takes about {seconds:.0f} seconds, once")
            trainer.train(
                self._source(), path, with_ngram=True, normalize=True, max_time=seconds, verbose=progress.is_enabled,
                device=device, threads=threads,  # type: ignore[arg-type]
            )  # fmt: skip
        os.chmod(path, 0o600)
        return loading.load(path, device=device, threads=threads)

    def terms(self, count_pieces: Callable[[str], int] | None = None) -> list[str]:
        """Return the text's unusual words, commonest first, as it writes them.

        They have capitals or digits inside, or are names, or a recogniser's tokenizer has to cut them small.
        """
        text = self.sample
        spellings, totals = Counter(_TERM.findall(text)), Counter[str]()
        for spelling, count in spellings.items():
            totals[spelling.lower()] += count
        names = set(re.findall(r"(?<=[a-z,] )[A-Z]\w+", text))
        usual = {spelling.lower(): spelling for spelling, _ in reversed(spellings.most_common())}
        least, terms = totals.total() / _ONE_USE_IN, list[str]()
        for word, count in totals.most_common():
            if count < least or len(terms) == _MOST_TERMS:
                break
            term = usual[word]
            is_odd = not term.isupper() and not term[1:].islower()
            is_name = term in names and word not in spellings
            pieces = min(count_pieces(term), count_pieces(word)) if count_pieces else 1 + is_name
            terms += [term] * (pieces + (is_odd or is_name) >= _LEAST_PIECES or is_odd)
        return terms
