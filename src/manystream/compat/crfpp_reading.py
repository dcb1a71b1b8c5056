"""Read column files by CRF++'s rules, which differ a little from those of our own commands."""

import re

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.files import FileSource, sequence_starts
from manystream.kernels.sparse import starts_of
from manystream.runtime.errors import InputError
from manystream.runtime.files import ANY_BYTES, FilePath

_BLANKS = re.compile(r"[ \t]+")


class TrainingColumns(FileSource):
    """A training file. Every line is a token, so the first is never taken for a header."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(path, "columns", ANY_BYTES, "upos", False)
        self.may_have_heading = False


class TaggingColumns(FileSource):
    """A file to tag. Each line needs `min_columns`, and may have any number of others, which are printed back."""

    def __init__(self, path: FilePath, min_columns: int) -> None:
        super().__init__(path, "columns", ANY_BYTES, "upos", False, as_it_arrives=True)
        self._min_columns = min_columns

    def _column_block(self, text: str) -> Block:
        ids, widths, token_lines = self._split(text, tabs_only=False)
        locate = self._places(token_lines)
        starts = sequence_starts(token_lines)
        too_short = np.flatnonzero(widths < self._min_columns)
        if len(too_short):
            token = too_short[0]
            raise InputError(
                f"{locate(token)}: the number of columns is {widths[token]}, and the model's templates read "
                f"{self._min_columns}; give each token the columns that the model learnt from"
            )
        min_width = int(widths.min()) if len(widths) else 1
        if (widths == min_width).all():
            return Block(self.name, starts, self._words, ids.reshape(-1, min_width), None, locate)
        # The templates read the columns that all tokens have, and the whole lines are kept for printing.
        cells = ids[starts_of(widths)[:-1, None] + np.arange(min_width)]
        lines = _BLANKS.sub("\t", text).split("\n")
        line_ids = self._words.ids((lines[index].strip("\t") for index in token_lines.tolist()), add=True)
        return Block(self.name, starts, self._words, cells, None, locate, whole_lines=line_ids)
