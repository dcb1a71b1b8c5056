"""Open a language model of any kind. The kind is recognised from the file's first bytes."""

import os
from pathlib import Path

from manystream.lm import mixture
from manystream.lm.base import Model
from manystream.lm.model import LanguageModel
from manystream.lm.ngram import storage as ngram_storage
from manystream.lm.ngram_model import NgramModel
from manystream.lm.options import SCORING_PRECISIONS
from manystream.lm.rnn import rnnlm_file
from manystream.lm.rnn import storage as network_storage
from manystream.runtime.devices import check_device, pick_threads
from manystream.runtime.errors import require_choice
from manystream.runtime.families import is_model_file
from manystream.runtime.files import FilePath, check_readable, reading
from manystream.runtime.modelfile import ModelFile, kind_if_ours, translate_read_errors

VERSIONS = network_storage.VERSIONS | {ngram_storage.KIND: ngram_storage.VERSION, mixture.KIND: mixture.VERSION}
_SIGNATURE_BYTES = 9  # enough for `is_model_file`


def is_recurrent(path: FilePath) -> bool:
    """Return whether a file holds a single network: a model or checkpoint of ours, or a model of rnnlm's."""
    check_readable(path)
    if not Path(path).is_file():  # a pipe can be read only once, and only ARPA text arrives that way
        return False
    with reading(path) as file:
        signature = file.read(_SIGNATURE_BYTES)
    if is_model_file(signature):
        return kind_if_ours(path) not in (ngram_storage.KIND, mixture.KIND)
    return rnnlm_file.recognises(path)


def _from_file(file: ModelFile, name: str, device: str, threads: int | None, precision: str | None) -> Model:
    if file.kind == ngram_storage.KIND:
        return NgramModel(ngram_storage.from_file(file, pick_threads(threads)))
    if file.kind == mixture.KIND:
        parts = file.parts(VERSIONS, network_storage.VERSIONS, name)
        models = [_from_file(part, name, device, threads, precision) for part in parts]
        return mixture.Mixture(models, file.header["weights"])
    return LanguageModel(network_storage.StoredModel.from_file(file), device, threads, precision)


def load(
    path: FilePath,
    *,
    device: str = "auto",
    threads: int | None = None,
    encoding: str = "utf-8",
    precision: str | None = None,
) -> Model:
    """Open a model of manystream's, rnnlm's or KenLM's, or an ARPA file. `encoding` is that of others' words.

    `precision` is that of a network's products on a CPU: "fp32" or "int16". The default is int16 only inside a search.
    """
    if precision is not None:
        require_choice("--precision", precision, SCORING_PRECISIONS)
    if is_recurrent(path):
        return LanguageModel.load(path, device=device, threads=threads, encoding=encoding, precision=precision)
    if kind_if_ours(path) != mixture.KIND:
        return NgramModel.load(path, threads=threads, encoding=encoding)
    check_device(device)  # refuse a bad device here, since below that would be reported as a damaged file
    with translate_read_errors(path):
        file = ModelFile.load(path, VERSIONS, mapped=True)
        return _from_file(file, os.fspath(path), device, pick_threads(threads), precision)
