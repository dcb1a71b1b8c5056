"""Write a tokenizer into a model file, and read it back."""

import numpy as np

from manystream.lm.text.tokenizer import Tokenizer
from manystream.runtime.modelfile import ModelFile


def with_tokenizer(file: ModelFile, tokenizer: Tokenizer) -> ModelFile:
    """Add the tokenizer to the file, and return the file."""
    settings, pieces = tokenizer.to_stored()
    file.header["tokenizer"] = settings
    if pieces:
        file.arrays["tokenizer.pieces"] = np.frombuffer(pieces, np.uint8)
    return file


def tokenizer_in(file: ModelFile, unit: str) -> Tokenizer:
    """Return a file's tokenizer. Raises ValueError if that is not of this unit.

    A network of format version 1 stores no tokenizer, and takes text as it is written.
    """
    if file.version == 1 and "tokenizer" not in file.header:
        return Tokenizer(unit)
    pieces = file.arrays.get("tokenizer.pieces", np.empty(0, np.uint8))
    tokenizer = Tokenizer.from_stored(file.header["tokenizer"], pieces.tobytes())
    if tokenizer.unit != unit:
        raise ValueError("its tokenizer is of another unit")
    return tokenizer
