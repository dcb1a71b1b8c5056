"""Find entities with features of your own, through sklearn-crfsuite's interface.

    python examples/crf_entities.py train.txt test.txt

A line has a word first and its label last, as in B-PER, I-PER or O.
"""

import sys
from pathlib import Path

from manystream.compat.sklearn_crfsuite import CRF, metrics

Features = dict[str, str | float]


def features_of(words: list[str], position: int) -> Features:
    """Return the features of one word in a sentence."""
    word = words[position]
    features: Features = {
        "bias": 1.0,
        "word": word.lower(),
        "ending": word[-3:],
        "title": word.istitle(),
        "digits": word.isdigit(),
    }
    for offset in (-2, -1, 1, 2):
        if 0 <= position + offset < len(words):
            features[f"word{offset:+}"] = words[position + offset].lower()
    return features


def read(path: str) -> tuple[list[list[Features]], list[list[str]]]:
    """Return the features and the labels of each sentence in a file."""
    sentences = []
    labels = []
    for block in Path(path).read_text("utf-8").strip().split("\n\n"):
        rows = [line.split() for line in block.splitlines()]
        words = [row[0] for row in rows]
        sentences.append([features_of(words, position) for position in range(len(words))])
        labels.append([row[-1] for row in rows])
    return sentences, labels


train_sentences, train_labels = read(sys.argv[1])
model = CRF(c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True).fit(train_sentences, train_labels)

test_sentences, gold = read(sys.argv[2])
predicted = model.predict(test_sentences)
entities = sorted(set(model.classes_) - {"O"})
print(f"F1 {metrics.flat_f1_score(gold, predicted, labels=entities, average='micro'):.4f}")
print(metrics.flat_classification_report(gold, predicted, labels=entities, digits=3, zero_division=0))
