"""Number the words of many lines in compiled code, so that Python sees each distinct word once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.lm.text.reading import LINE_END, OTHER_SPACE


class Numbered(NamedTuple):
    """Lines of text, as indices into a list of their distinct words. Index 0 is LINE_END, and ends each line."""

    words: list[str]
    numbers: np.ndarray

    @classmethod
    def from_text(cls, text: str, ascii_spaces: bool = False) -> "Numbered":
        """Number lines that all end in a line break. With `ascii_spaces`, only ASCII white space separates words."""
        from manystream.kernels.numbering.cpu import number

        encoded_words, numbers = number(text.encode(errors="replace"))
        joined = b" ".join(encoded_words).decode()  # one call decodes them all
        if not ascii_spaces and OTHER_SPACE.search(joined):  # the kernel knows ASCII's spaces only
            return cls.from_text(OTHER_SPACE.sub(" ", text))
        words = joined.split(" ") if encoded_words else []
        return cls([LINE_END, *words], numbers)


def join_as_lines(sentences: Sequence[str]) -> str:
    """Join sentences so that each is exactly one line, whatever it holds."""
    text = "\n".join([*sentences, ""])
    if text.count("\n") > len(sentences) or LINE_END in text:
        return "".join(sentence.replace("\n", " ").replace(LINE_END, " ") + "\n" for sentence in sentences)
    return text
