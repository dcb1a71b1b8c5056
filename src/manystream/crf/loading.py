"""Read a model of any kind, known by its first bytes, and write one in any format."""

import os
import struct
from dataclasses import replace
from typing import IO

from manystream.crf.formats import crfpp, crfsuite, wapiti
from manystream.crf.parameters import VERSIONS, Parameters
from manystream.crf.templates import Templates
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import InputError
from manystream.runtime.families import CRF
from manystream.runtime.files import ANY_BYTES, FilePath, check_encoding, check_readable, reading
from manystream.runtime.modelfile import ModelFile, is_model_file, kind_of, translate_read_errors
from manystream.runtime.outputs import creating

_READERS = {
    b"lCRF": ("crfsuite", crfsuite.read),
    b"d\0\0\0\0\0\0\0": ("crf++", crfpp.read_binary),
    b"version:": ("crf++-text", crfpp.read_text),
    b"#mdl#": ("wapiti", wapiti.read),
}
_WRITERS = {"crfsuite": crfsuite.write, "crf++": crfpp.write_binary, "crf++-text": crfpp.write_text}
_BYTE_ORDER_MARK = "\ufeff".encode()
_PIECE_BYTES = 1 << 24


def _start_of(path: FilePath) -> bytes:
    check_readable(path)
    with reading(path) as file:
        return file.read(16).removeprefix(_BYTE_ORDER_MARK)


def recognises(path: FilePath) -> bool:
    if not os.path.isfile(path):
        return False
    start = _start_of(path)
    return kind_of(path) in VERSIONS if is_model_file(start) else start.startswith(tuple(_READERS))


def read_parameters(path: FilePath, encoding: str = "utf-8") -> tuple[Parameters, str]:
    """Also returns the name of the file's format."""
    check_encoding(encoding)
    if os.path.isfile(path) and is_model_file(_start_of(path)):
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS)
            parameters = Parameters.from_file(file)
            parameters.check()
            return parameters, file.kind
    check_readable(path)
    with reading(path) as foreign:
        raw = _read_whole(foreign, os.fspath(path))
    return read_foreign(raw, os.fspath(path), encoding)


def _read_whole(file: IO[bytes], name: str) -> bytes:
    """Read no more than the start of a file that is no model."""
    pieces = [file.read(_PIECE_BYTES).removeprefix(_BYTE_ORDER_MARK)]
    while pieces[0].startswith(tuple(_READERS)) and (piece := file.read(_PIECE_BYTES)):
        pieces.append(piece)
        if len(pieces) * _PIECE_BYTES > host_memory() / 4:
            raise InputError(f"{name}: unpacked, it is over a quarter of the memory; give a smaller model")
    return b"".join(pieces)


def read_foreign(raw: bytes, name: str, encoding: str) -> tuple[Parameters, str]:
    for start, (kind, read) in _READERS.items():
        if raw.startswith(start):
            try:
                parameters = read(raw)
                parameters.check()
                return (parameters if encoding == ANY_BYTES else _in_utf8(parameters, encoding, kind)), kind
            except UnicodeError:
                raise InputError(
                    f"{name}: its strings are not {encoding}; name their encoding, as in --model-encoding gb18030"
                ) from None
            except (ValueError, LookupError, OverflowError, struct.error, InputError) as error:
                raise InputError(
                    f"{name}: not a whole {kind} model ({error}); give the file as that program wrote it"
                ) from None
    raise InputError(f"{name}: not a CRF model; give one made by manystream, CRF++, CRFsuite or Wapiti")


def _in_utf8(parameters: Parameters, encoding: str, kind: str) -> Parameters:
    errors = "surrogateescape" if kind == "wapiti" else "strict"  # its expressions may cut a character in two

    def recoded(raw: bytes) -> bytes:
        return as_bytes(raw.decode(encoding, errors))

    letters = parameters.attributes.letters.tobytes()
    labels = [as_bytes(label).decode(encoding) for label in parameters.labels]
    if labels == parameters.labels and recoded(letters) == letters and encoding.lower().replace("-", "") == "utf8":
        return parameters
    attributes, edges = (
        Lexicon.of(list(map(recoded, part.raw()))) for part in (parameters.attributes, parameters.edges)
    )
    templates = parameters.templates
    if templates:
        lines = (as_bytes(line).decode(encoding) for line in templates.lines)
        templates = Templates.parse(enumerate(lines, 1), "the model's templates", templates.dialect)
    return replace(parameters, labels=labels, templates=templates, attributes=attributes, edges=edges)


def write_parameters(parameters: Parameters, path: FilePath, kind: str) -> None:
    if kind == "manystream":
        parameters.as_file().save(path)
        return
    with creating(path, CRF) as file:
        file.writelines(_WRITERS[kind](parameters))
