"""Find and read a recogniser's tokenizer. Only files of data are fetched and read."""

import io
import json
import os
import re
from pathlib import Path

from manystream.lm.text.pieces import JsonPieces, ListedPieces, Pieces, SentencePieces
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, reading

_NAMES = (
    "tokenizer.json", "tokenizer.model", "bpe.model", "spiece.model", "sentencepiece.bpe.model", "tokens.txt",
    "vocab.json", "vocab.txt",
)  # fmt: skip
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
MOST_BYTES = 1 << 27
_REMEDY = "give the recogniser's tokenizer.json, SentencePiece model or tokens.txt, or its name on the Hugging Face hub"


def is_hub_name(name: str) -> bool:
    return not os.path.exists(name) and _HUB_NAME.fullmatch(name) is not None


def _from_hub(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    for file in _NAMES:
        try:
            return Path(hf_hub_download(name, file))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError:  # offline; another of the names may be in the cache
            continue
        except (OSError, ValueError):
            break
    raise InputError(f"{name}: no such file, and no tokenizer of that name could be fetched from the hub; {_REMEDY}")


def _located(name: str) -> Path:
    if os.path.isdir(name):
        found = next((path for file in _NAMES if (path := Path(name, file)).is_file()), None)
        if found is None:
            raise InputError(f"{name}: no tokenizer in this folder; {_REMEDY}")
        return found
    return _from_hub(name) if is_hub_name(name) and not name.endswith((".json", ".txt", ".model")) else Path(name)


def _token_list(text: str) -> dict[str, int]:
    """Read lines of `token id`, as icefall and sherpa-onnx write them, or of a token alone, numbered from 0."""
    lines = [line for line in text.split("\n") if line]
    rows = [line.split() for line in lines]
    if all(row and row[-1].isdecimal() and len(row) <= 2 for row in rows):
        return {row[0] if len(row) == 2 else "<space>": int(row[-1]) for row in rows}
    if any(len(row) > 1 for row in rows):
        line = next(line for line, row in zip(lines, rows, strict=True) if len(row) > 1 and not row[-1].isdecimal())
        raise ValueError(f"the line {line!r:.40} is not a token, nor a token and its id")
    return {row[0] if row else "<space>": number for number, row in enumerate(rows)}


def _parsed(data: bytes, name: str) -> Pieces:
    if re.match(rb"\n.\n", data, re.DOTALL) and b"\x15" in data[:100]:  # a protocol buffer that starts with a piece
        return SentencePieces(data)
    text = "".join(decode(io.BufferedReader(io.BytesIO(data)), name, "utf-8"))
    if re.match(r'\s*\{\s*"', text):
        return (JsonPieces if isinstance(json.loads(text).get("model"), dict) else ListedPieces)(text.encode())
    return ListedPieces(json.dumps(_token_list(text)).encode())


def load_pieces(place: FilePath) -> Pieces:
    """Read a file, the tokenizer in a folder, or that of a model on the Hugging Face hub."""
    name = os.fspath(place)
    with reading(_located(name)) as file:
        data = file.read(MOST_BYTES)
    try:
        if len(data) == MOST_BYTES:
            raise ValueError(f"it has over {MOST_BYTES >> 20} MB")
        return _parsed(data, name)
    except (ValueError, RecursionError, StopIteration, InputError) as error:
        cause = "it is not UTF-8 text" if type(error) is InputError else re.split("[\n;]", str(error))[0]
        raise InputError(f"{name}: not a tokenizer that can be read ({cause:.100}); {_REMEDY}") from None
