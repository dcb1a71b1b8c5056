"""Read a model of any format, which is recognised by its first bytes, and write one in any format."""

import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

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


class _ForeignFormat(NamedTuple):
    name: str
    magic: bytes  # what its files start with
    read: Callable[[bytes], Parameters]


_FOREIGN_FORMATS = (
    _ForeignFormat("crfsuite", b"lCRF", crfsuite.read),
    _ForeignFormat("crf++", b"d\0\0\0\0\0\0\0", crfpp.read_binary),
    _ForeignFormat("crf++-text", b"version:", crfpp.read_text),
    _ForeignFormat("wapiti", b"#mdl#", wapiti.read),
)
_WRITERS: dict[str, Callable[[Parameters], Iterator[bytes | memoryview]]] = {
    "crfsuite": crfsuite.write,
    "crf++": crfpp.write_binary,
    "crf++-text": crfpp.write_text,
}
_BYTE_ORDER_MARK = "\ufeff".encode()
_PIECE_BYTES = 1 << 24


def _first_bytes(path: FilePath) -> bytes:
    check_readable(path)
    with reading(path) as file:
        return file.read(16).removeprefix(_BYTE_ORDER_MARK)


def _foreign_format(start: bytes) -> _ForeignFormat | None:
    """Return the format of another program's file that starts with these bytes, if there is one."""
    return next((format for format in _FOREIGN_FORMATS if start.startswith(format.magic)), None)


def recognises(path: FilePath) -> bool:
    """Return whether a file looks like a CRF model of any format."""
    if not os.path.isfile(path):
        return False
    start = _first_bytes(path)
    if is_model_file(start):
        return kind_of(path) in VERSIONS
    return _foreign_format(start) is not None


def read_parameters(path: FilePath, encoding: str = "utf-8") -> tuple[Parameters, str]:
    """Return the model in a file, and the name of the file's format. `encoding` is that of a foreign model's text."""
    check_encoding(encoding)
    if os.path.isfile(path) and is_model_file(_first_bytes(path)):
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS)
            parameters = Parameters.from_file(file)
            parameters.check()
            return parameters, file.kind
    check_readable(path)
    with reading(path) as foreign_file:
        raw = _read_if_model(foreign_file, os.fspath(path))
    return read_foreign(raw, os.fspath(path), encoding)


def _read_if_model(file: IO[bytes], name: str) -> bytes:
    """Return all the bytes of a foreign model, or only the start of any other file."""
    pieces = [file.read(_PIECE_BYTES).removeprefix(_BYTE_ORDER_MARK)]
    if not _foreign_format(pieces[0]):
        return pieces[0]
    while piece := file.read(_PIECE_BYTES):
        pieces.append(piece)
        if len(pieces) * _PIECE_BYTES > host_memory() / 4:
            raise InputError(f"{name}: unpacked, it is over a quarter of the memory; give a smaller model")
    return b"".join(pieces)


def read_foreign(raw: bytes, name: str, encoding: str) -> tuple[Parameters, str]:
    """Return the model in the bytes of another program's file, and the name of their format."""
    format = _foreign_format(raw)
    if format is None:
        raise InputError(f"{name}: not a CRF model; give one made by manystream, CRF++, CRFsuite or Wapiti")
    try:
        parameters = format.read(raw)
        parameters.check()
        if encoding != ANY_BYTES:
            parameters = _recode_as_utf8(parameters, encoding, format.name)
    except UnicodeError:
        raise InputError(
            f"{name}: its strings are not {encoding}; name their encoding, as in --model-encoding gb18030"
        ) from None
    except (ValueError, LookupError, OverflowError, struct.error, InputError) as error:
        raise InputError(
            f"{name}: not a whole {format.name} model ({error}); give the file as that program wrote it"
        ) from None
    return parameters, format.name


def _recode_as_utf8(parameters: Parameters, encoding: str, format_name: str) -> Parameters:
    """Return the model with its strings turned from `encoding` into UTF-8. Raise UnicodeError if they are not in it."""
    errors = "surrogateescape" if format_name == "wapiti" else "strict"  # its expressions may cut a character in two

    def recode(raw: bytes) -> bytes:
        return as_bytes(raw.decode(encoding, errors))

    labels = [as_bytes(label).decode(encoding) for label in parameters.labels]
    letters = parameters.attributes.letters.tobytes()
    if labels == parameters.labels and recode(letters) == letters and encoding.lower().replace("-", "") == "utf8":
        return parameters
    attributes = Lexicon.of(list(map(recode, parameters.attributes.raw())))
    edges = Lexicon.of(list(map(recode, parameters.edges.raw())))
    templates = parameters.templates
    if templates:
        lines = (as_bytes(line).decode(encoding) for line in templates.lines)
        templates = Templates.parse(enumerate(lines, 1), "the model's templates", templates.dialect)
    return replace(parameters, labels=labels, templates=templates, attributes=attributes, edges=edges)


def write_parameters(parameters: Parameters, path: FilePath, format: str) -> None:
    """Write a model in one of the formats of `ModelFormat`."""
    if format == "manystream":
        parameters.as_file().save(path)
        return
    with creating(path, CRF) as file:
        file.writelines(_WRITERS[format](parameters))
