"""The second factor of a class-factored softmax: a word's probability among the words of its class."""

from typing import NamedTuple

from manystream.kernels import Array


class Classes(NamedTuple):
    bounds: Array  # class c is the rows bounds[c] to bounds[c + 1] of the table
    largest: int  # rows in the largest class
