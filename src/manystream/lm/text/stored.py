"""A tokenizer inside a model file."""

import numpy as np

from manystream.lm.text.tokenizer import Tokenizer
from manystream.runtime.modelfile import ModelFile


def with_tokenizer(file: ModelFile, tokenizer: Tokenizer) -> ModelFile:
    file.header["tokenizer"], pieces = tokenizer.to_stored()
    if pieces:
        file.arrays["tokenizer.pieces"] = np.frombuffer(pieces, np.uint8)
    return file


def tokenizer_in(file: ModelFile, unit: str) -> Tokenizer:
    """A network of format version 1 stored no tokenizer, and took text as it was written."""
    if file.version == 1 and "tokenizer" not in file.header:
        return Tokenizer(unit)
    pieces = file.arrays.get("tokenizer.pieces", np.empty(0, np.uint8))
    tokenizer = Tokenizer.from_stored(file.header["tokenizer"], pieces.tobytes())
    if tokenizer.unit != unit:
        raise ValueError("its tokenizer is of another unit")
    return tokenizer
