"""Open a language model of any kind, known by its first bytes."""

from pathlib import Path

from manystream.lm.base import Model
from manystream.lm.rnn import rnnlm_file
from manystream.runtime.families import is_model_file
from manystream.runtime.files import FilePath, check_readable, reading


def is_recurrent(path: FilePath) -> bool:
    check_readable(path)
    if not Path(path).is_file():  # a pipe can be read only once, and only ARPA text arrives that way
        return False
    with reading(path) as file:
        start = file.read(9)
    return is_model_file(start) or rnnlm_file.recognises(path)


def load(path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8") -> Model:
    """A model of manystream's or rnnlm's, or an ARPA file. `encoding` is that of the words in the last two."""
    if is_recurrent(path):
        from manystream.lm.model import LanguageModel

        return LanguageModel.load(path, device=device, threads=threads, encoding=encoding)
    from manystream.lm.ngram_model import NgramModel

    return NgramModel.load(path, encoding=encoding)
