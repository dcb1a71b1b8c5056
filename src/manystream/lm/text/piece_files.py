"""Find and read a recogniser's tokenizer. Only data files are fetched, and no code is run."""

import io
import json
import os
import re
from pathlib import Path

from manystream.lm.text.pieces import JsonPieces, ListedPieces, Pieces, SentencePieces
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, reading

# The files that are looked for in a folder or on the hub, in order of preference.
_FILE_NAMES = (
    "tokenizer.json", "tokenizer.model", "bpe.model", "spiece.model", "sentencepiece.bpe.model", "tokens.txt",
    "vocab.json", "vocab.txt",
)  # fmt: skip
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
MOST_BYTES = 1 << 27
_REMEDY = "give the recogniser's tokenizer.json, SentencePiece model or tokens.txt, or its name on the Hugging Face hub"


def is_hub_name(name: str) -> bool:
    """Return whether this is no existing path, and has the form of a name on the Hugging Face hub."""
    return not os.path.exists(name) and _HUB_NAME.fullmatch(name) is not None


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    for file_name in _FILE_NAMES:
        try:
            return Path(hf_hub_download(name, file_name))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError:  # offline; another of the names may be in the cache
            continue
        except (OSError, ValueError):
            break
    raise InputError(f"{name}: no such file, and no tokenizer of that name could be fetched from the hub; {_REMEDY}")


def _locate(name: str) -> Path:
    """Return the tokenizer's file, given its path, its folder or its name on the hub."""
    if os.path.isdir(name):
        for file_name in _FILE_NAMES:
            path = Path(name, file_name)
            if path.is_file():
                return path
        raise InputError(f"{name}: no tokenizer in this folder; {_REMEDY}")
    if is_hub_name(name) and not name.endswith((".json", ".txt", ".model")):
        return _download(name)
    return Path(name)


def _parse_token_list(text: str) -> dict[str, int]:
    """Read lines of `token id`, as icefall and sherpa-onnx write them, or of a token alone, numbered from 0.

    Where a line seems to have no token, the token is the space.
    """
    lines = [line for line in text.split("\n") if line]
    rows = [line.split() for line in lines]
    has_ids = all(row and row[-1].isdecimal() and len(row) <= 2 for row in rows)
    if has_ids:
        return {row[0] if len(row) == 2 else "<space>": int(row[-1]) for row in rows}
    for line, row in zip(lines, rows, strict=True):
        if len(row) > 1 and not row[-1].isdecimal():
            raise ValueError(f"the line {line!r:.40} is not a token, nor a token and its id")
    if any(len(row) > 1 for row in rows):
        raise ValueError("not all of its lines are a token and its id")
    return {row[0] if row else "<space>": token_id for token_id, row in enumerate(rows)}


def _parse(data: bytes, name: str) -> Pieces:
    """Return the pieces in a file's bytes. The format is recognised by the content."""
    # A SentencePiece model is a protocol buffer that starts with a piece: two nested fields 1, then a score.
    if re.match(rb"\n.\n", data, re.DOTALL) and b"\x15" in data[:100]:
        return SentencePieces(data)
    text = "".join(decode(io.BufferedReader(io.BytesIO(data)), name, "utf-8"))
    is_json_object = re.match(r'\s*\{\s*"', text)
    if not is_json_object:
        return ListedPieces(json.dumps(_parse_token_list(text)).encode())
    if isinstance(json.loads(text).get("model"), dict):
        return JsonPieces(text.encode())
    return ListedPieces(text.encode())


def load_pieces(location: FilePath) -> Pieces:
    """Read a file, the tokenizer in a folder, or that of a model on the Hugging Face hub."""
    name = os.fspath(location)
    with reading(_locate(name)) as file:
        data = file.read(MOST_BYTES)
    try:
        if len(data) == MOST_BYTES:
            raise ValueError(f"it has over {MOST_BYTES >> 20} MB")
        return _parse(data, name)
    except (ValueError, RecursionError, InputError) as error:
        cause = "it is not UTF-8 text" if type(error) is InputError else re.split("[\n;]", str(error))[0]
        raise InputError(f"{name}: not a tokenizer that can be read ({cause:.100}); {_REMEDY}") from None
