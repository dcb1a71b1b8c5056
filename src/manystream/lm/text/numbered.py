"""Number the words of many lines in compiled code, so that Python sees each distinct word once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.lm.text.reading import LINE_END, OTHER_SPACE


class Numbered(NamedTuple):
    """Lines as numbers into `words`, each closed by a 0, which is LINE_END."""

    words: list[str]
    numbers: np.ndarray

    @classmethod
    def from_text(cls, text: str, ascii_spaces: bool = False) -> "Numbered":
        """Every line must end in a line break."""
        from manystream.kernels.numbering.cpu import number

        words, numbers = number(text.encode(errors="replace"))
        joined = b" ".join(words).decode()
        if not ascii_spaces and OTHER_SPACE.search(joined):  # the kernel knows ASCII's spaces only
            return cls.from_text(OTHER_SPACE.sub(" ", text))
        return cls([LINE_END, *(joined.split(" ") if words else [])], numbers)


def one_a_line(sentences: Sequence[str]) -> str:
    """Join sentences so that each is exactly one line, whatever it holds."""
    text = "\n".join([*sentences, ""])
    if text.count("\n") > len(sentences) or LINE_END in text:
        return "".join(sentence.replace("\n", " ").replace(LINE_END, " ") + "\n" for sentence in sentences)
    return text
