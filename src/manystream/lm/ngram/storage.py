"""N-gram models in model files. The trie's arrays are stored as kernels read them, so a file is mapped, not parsed."""

import numpy as np

from manystream.kernels.ngram import Trie
from manystream.lm.ngram.arpa import MAX_ORDER
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.stored import tokenizer_in, with_tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.modelfile import ModelFile

KIND, VERSION = "ngram-model", 1
_DTYPES = {"words": np.int32, "scores": np.float32, "backoffs": np.float32, "children": np.int32}


def as_file(table: NgramPredictor) -> ModelFile:
    header = {"order": table.reach + 1, "unit": table.tokenizer.unit, "closed": table.vocabulary.closed}
    arrays = {f"trie.{name}": getattr(table.trie, name) for name in _DTYPES}
    return with_tokenizer(ModelFile(KIND, VERSION, header, arrays | table.vocabulary.to_arrays()), table.tokenizer)


def from_file(file: ModelFile) -> NgramPredictor:
    """Check the sizes on which look-up relies. The entries themselves are not read."""
    vocabulary, order = Vocabulary.from_arrays(file.arrays, bool(file.header["closed"])), file.header["order"]
    arrays = {name: file.arrays[f"trie.{name}"] for name in _DTYPES}
    has_types = all(array.dtype == _DTYPES[name] and array.ndim == 1 for name, array in arrays.items())
    if not (has_types and type(order) is int and 1 <= order <= MAX_ORDER):
        raise ValueError("its order or its arrays' types are wrong")
    trie = Trie(**arrays, reach=order - 1)
    table = NgramPredictor(vocabulary, tokenizer_in(file, file.header["unit"]), trie)
    has_sizes = len(vocabulary) < len(trie.words) == len(trie.scores) and len(trie.children) == len(trie.backoffs) + 1
    if not has_sizes or table.spans[-1] != range(len(trie.backoffs), len(trie.words)):
        raise ValueError("its arrays do not fit together")
    return table
