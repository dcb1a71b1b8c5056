"""Tag parts of speech with the built-in template, from files whose first two columns are a word and its tag.

python examples/crf_parts_of_speech.py train.txt test.txt
"""

import sys
from pathlib import Path

from manystream import crf


def read(path: str) -> tuple[list[list[str]], list[list[str]]]:
    """Return the words and the tags of each sentence in a file."""
    words = []
    tags = []
    for block in Path(path).read_text("utf-8").strip().split("\n\n"):
        rows = [line.split() for line in block.splitlines()]
        words.append([row[0] for row in rows])
        tags.append([row[1] for row in rows])
    return words, tags


train_words, train_tags = read(sys.argv[1])
model = crf.train(train_words, labels=train_tags, layout="seen").model

test_words, test_tags = read(sys.argv[2])
print(f"accuracy {model.evaluate(test_words, test_tags).accuracy:.4f}")
for labels, probability in model.nbest(["Time", "flies", "like", "an", "arrow", "."], 3):
    print(f"{probability:.3f}", *labels)
