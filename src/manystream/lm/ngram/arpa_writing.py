"""Write ARPA files, a block of lines at a time and on all threads."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from manystream.kernels.arpa import Entries
from manystream.kernels.arpa.cpu import Lines
from manystream.kernels.ngram import Trie
from manystream.lm.ngram.notes import notes_of
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.reading import START
from manystream.runtime.errors import InputError
from manystream.runtime.families import NGRAM
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import creating
from manystream.runtime.spill import release_pages
from manystream.runtime.threads import map_in_order

_LINES_AT_ONCE = 1 << 15


def entries_at(trie: Trie, order: int, span: range) -> Entries:
    """Return the n-grams at these indices, which are all of one order. Those that are only prefixes are left out."""
    indices = np.arange(span.start, span.stop, dtype=np.int32)
    indices = indices[~np.isnan(trie.scores[span.start : span.stop])]
    scores = trie.scores[indices]
    backoffs = trie.backoffs[indices] if order <= trie.reach else np.zeros_like(scores)
    ids = np.empty((len(indices), order), np.int32)
    ids[:, -1] = trie.words[indices]
    for column in reversed(range(order - 1)):
        indices = (np.searchsorted(trie.children, indices, side="right") - 1).astype(np.int32)
        ids[:, column] = trie.words[indices]
    return Entries(ids, scores, backoffs)


def entry_spans(span: range) -> Iterator[range]:
    """Cut the indices of one order into blocks."""
    return (span[start : start + _LINES_AT_ONCE] for start in range(0, len(span), _LINES_AT_ONCE))


def write_arpa(model: NgramPredictor, path: FilePath) -> None:
    """Write a model, compressed if the name says so. "-" is standard output."""
    trie = model.as_trie()
    words = [word.encode() for word in (*model.vocabulary.words, START)]
    lines = Lines(words)

    def format_block(order: int, span: range) -> bytes:
        entries = entries_at(trie, order, span)
        for array in (trie.words, trie.scores, trie.backoffs, trie.children):
            release_pages(array)
        if entries.ids.view(np.uint32).max(initial=0) >= len(words):
            raise InputError("the n-gram model has been altered; make it or fetch it again")
        return lines.format(entries)

    with creating(path, NGRAM) as file:
        file.write(b"\n".join([*notes_of(model.tokenizer), b"\\data\\\n"]))
        for order, count in enumerate(model.counts, 1):
            file.write(b"ngram %d=%d\n" % (order, count))
        for order, span in enumerate(model.spans, 1):
            file.write(b"\n\\%d-grams:\n" % order)
            for block in map_in_order(partial(format_block, order), entry_spans(span), model.threads):
                file.write(block)
        file.write(b"\n\\end\\\n")
