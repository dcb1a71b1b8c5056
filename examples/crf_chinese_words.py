"""Cut Chinese into words, by marking each character as a word's Beginning, Middle or End, or as a Single.

    python examples/crf_chinese_words.py segmented.txt 他说的确实在理

The file has one sentence on each line, with spaces between its words. A /tag after a word is dropped.
"""

import re
import sys
from pathlib import Path

from manystream import crf


def marks_of(word: str) -> str:
    """Return a label for each character of a word."""
    if len(word) == 1:
        return "S"
    return "B" + "M" * (len(word) - 2) + "E"


def with_spaces(text: str, marks: list[str]) -> str:
    """Return the text with a space after each word."""
    pieces = [f"{character} " if mark in "ES" else character for character, mark in zip(text, marks, strict=True)]
    return "".join(pieces).strip()


lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
sentences = [re.sub(r"/[A-Za-z]\S*", "", line).split() for line in lines]
texts = ["".join(words) for words in sentences]
labels = ["".join(map(marks_of, words)) for words in sentences]

test_size = len(sentences) // 10
model = crf.train(texts[test_size:], labels=labels[test_size:]).model
print(f"F1 {model.evaluate(texts[:test_size], labels[:test_size], constrain=True).f1:.4f}")
for text in sys.argv[2:]:
    print(with_spaces(text, model.tag(text, constrain=True)))
