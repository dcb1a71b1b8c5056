"""N-gram models in model files. The arrays are stored as kernels read them, so a file is mapped and not parsed.

Format version 1 holds a `Trie`, and version 2 a `PackedTrie`.
"""

import numpy as np

from manystream.kernels.ngram import BLOCK, CODES, PackedArray, PackedTrie, Trie
from manystream.kernels.ngram.cpu import MAX_ORDER
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.stored import tokenizer_in, with_tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.modelfile import ModelFile

KIND = "ngram-model"
VERSION = 2
_PLAIN_VERSION = 1


def as_file(model: NgramPredictor) -> ModelFile:
    table = model.listing_table()
    header = {"order": model.reach + 1, "unit": model.tokenizer.unit, "closed": model.vocabulary.closed}
    header["has_suffixes"] = table.has_suffixes
    arrays = model.vocabulary.to_arrays()
    for name, field in table._asdict().items():
        if isinstance(field, PackedArray):
            arrays[f"trie.{name}.blocks"] = field.blocks
            arrays[f"trie.{name}.bits"] = field.bits
            header[f"{name}_length"] = field.length
        elif isinstance(field, np.ndarray):
            arrays[f"trie.{name}"] = field.reshape(-1)
    version = _PLAIN_VERSION if isinstance(table, Trie) else VERSION
    return with_tokenizer(ModelFile(KIND, version, header, arrays), model.tokenizer)


def _array(file: ModelFile, name: str, dtype: type, length: int | None = None) -> np.ndarray:
    array = file.arrays[f"trie.{name}"]
    if array.dtype != dtype or array.ndim != 1 or length not in (None, len(array)):
        raise ValueError("its arrays do not fit together")
    return array


def _plain_trie(file: ModelFile, reach: int) -> Trie:
    words = _array(file, "words", np.int32)
    backoffs = _array(file, "backoffs", np.float32)
    scores = _array(file, "scores", np.float32, len(words))
    return Trie(words, scores, backoffs, _array(file, "children", np.int32, len(backoffs) + 1), reach)


def _packed_array(file: ModelFile, name: str) -> PackedArray:
    length = file.header[f"{name}_length"]
    bits = _array(file, f"{name}.bits", np.int64)
    if type(length) is not int or length < 1 or len(bits) == 0:
        raise ValueError("its arrays do not fit together")
    return PackedArray(_array(file, f"{name}.blocks", np.int64, -(-length // BLOCK) + 1), bits, length)


def _packed_trie(file: ModelFile, reach: int, unigrams: int) -> PackedTrie:
    words = _packed_array(file, "words")
    children = _packed_array(file, "children")
    prefixes = children.length - 1
    return PackedTrie(
        words=words,
        scores=_array(file, "scores", np.uint8, words.length - unigrams + 1),
        backoffs=_array(file, "backoffs", np.uint8, max(prefixes - unigrams, 0) + 1),
        children=children,
        reach=reach,
        unigram_scores=_array(file, "unigram_scores", np.float32, unigrams),
        unigram_backoffs=_array(file, "unigram_backoffs", np.float32, min(prefixes, unigrams)),
        score_codebooks=_array(file, "score_codebooks", np.float32, reach * CODES).reshape(reach, CODES),
        backoff_codebooks=_array(file, "backoff_codebooks", np.float32, reach * CODES).reshape(reach, CODES),
    )


def from_file(file: ModelFile, threads: int) -> NgramPredictor:
    """Return the model, after checking the sizes on which look-up relies. The entries themselves are not read."""
    vocabulary = Vocabulary.from_arrays(file.arrays, bool(file.header["closed"]))
    order = file.header["order"]
    if not (type(order) is int and 1 <= order <= MAX_ORDER):
        raise ValueError("its order is wrong")
    table: Trie | PackedTrie
    if file.version == _PLAIN_VERSION:
        table = _plain_trie(file, order - 1)
        highest_order = len(table.backoffs), len(table.words)
    else:
        table = _packed_trie(file, order - 1, len(vocabulary) + 1)
        highest_order = table.children.length - 1, table.words.length
    table = table._replace(has_suffixes=file.header.get("has_suffixes") is True)
    model = NgramPredictor(vocabulary, tokenizer_in(file, file.header["unit"]), table, threads)
    is_ascending = all(span.start <= span.stop for span in model.spans)
    if not is_ascending or (model.spans[-1].start, model.spans[-1].stop) != highest_order:
        raise ValueError("its arrays do not fit together")
    return model
