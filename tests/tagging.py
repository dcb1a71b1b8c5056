"""Made-up tagging data, and a CRF written the plain way, with which to check ours."""

import itertools
import math
import re

import numpy as np

TEMPLATE = ["U0:%x[0,0]", "U1:%x[-1,1]/%x[0,1]", "U2:%x[2,0]", "B"]
EDGE_TEMPLATE = [*TEMPLATE, "B1:%x[0,1]"]
CONLLU = """# sent_id = 1
1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tdo\tdo\tAUX\tVB\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\t_\t_\t_\t_\t_\t_
3\tNew York\tNew York\tPROPN\tNNP\t_\t1\tobj\t_\tSpaceAfter=No

# sent_id = 2
1\t#\t#\tSYM\tSYM\t_\t0\troot\t_\t_

"""
_WORDS = {
    "D": ["the", "a", "The"],
    "J": ["red", "old", "light", "well-fed"],
    "N": ["cat", "dog", "light", "runs", "3.5", "猫", "a:b"],
    "V": ["runs", "sees", "light"],
    ".": [".", "#"],
}


def corpus(count, seed=0, noise=0.05):
    """Sequences of (word, tag), and their chunk labels, a few of which are wrong."""
    random, sequences, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        pairs = []
        for phrase in random.choice(["DN", "DJN", "N", "V", "VV", "."], random.integers(1, 5)):
            chunk = "NP" if "N" in phrase else "VP"
            pairs += [(tag, "O" if tag == "." else f"{'I' if i else 'B'}-{chunk}") for i, tag in enumerate(str(phrase))]
        sequences.append([(str(random.choice(_WORDS[tag])), tag) for tag, _ in pairs])
        labels.append([label if random.random() > noise else "O" for _, label in pairs])
    return sequences, labels


def columns_text(sequences, labels, separator=" "):
    lines = []
    for sequence, sequence_labels in zip(sequences, labels, strict=True):
        lines += [separator.join([*token, label]) for token, label in zip(sequence, sequence_labels, strict=True)]
        lines.append("")
    return "".join(line + "\n" for line in lines)


def as_dicts(sequences):
    return [
        [{"word": word, "tag": tag, "length": len(word) / 4, "first": i == 0} for i, (word, tag) in enumerate(sequence)]
        for sequence in sequences
    ]


def attribute_text(sequences, labels):
    def line(token, label):
        texts = [f"{k}:{v}".replace(":", "\\:") if isinstance(v, str) else f"{k}:{v:g}" for k, v in token.items()]
        return "\t".join([label, *texts]) + "\n"

    pairs = zip(as_dicts(sequences), labels, strict=True)
    return ["".join(map(line, sequence, sequence_labels)) for sequence, sequence_labels in pairs]


def expand(line, sequence, position):
    """Return a template's line with its macros filled in for one token."""

    def cell(macro):
        row = position + int(macro[1])
        if row < 0:
            return f"_B{row}"
        if row >= len(sequence):
            return f"_B+{row + 1 - len(sequence)}"
        return sequence[row][int(macro[2])]

    return re.sub(r"%x\[(-?\d+),(\d+)\]", cell, line)


def weights_of(model):
    features = model.strongest(10**9) + model.strongest(10**9, transitions=True)
    return {(attribute, previous, label): weight for attribute, previous, label, weight in features}


def path_features(template, sequence, path):
    return [
        (expand(line, sequence, position), path[position - 1] if line[0] == "B" else None, path[position])
        for line in template
        for position in range(line[0] == "B", len(sequence))
    ]


def all_paths(template, weights, labels, sequence, allowed=lambda path: True):
    """Each path's probability."""
    paths = filter(allowed, itertools.product(labels, repeat=len(sequence)))
    scores = {path: sum(weights.get(key, 0) for key in path_features(template, sequence, path)) for path in paths}
    total = np.logaddexp.reduce(list(scores.values()))
    return {path: math.exp(score - total) for path, score in scores.items()}


def assert_same_output(actual, expected, tolerance=1e-5):
    """The same text, but for the last digits of probabilities."""
    ours, theirs = (re.split(r"(\d\.\d{6})", text) for text in (actual, expected))
    assert ours[::2] == theirs[::2]
    np.testing.assert_allclose(np.array(ours[1::2], float), np.array(theirs[1::2], float), atol=tolerance)


_SUBJECTS = ["我们/r", "学生/n", "张/nr  小平/nr", "李/nr  红/nr", "[北京/ns  大学/n]nt", "[上海/ns  图书馆/n]nt"]
_DATES = ["１９９８年/t  １２月/t", "２００３年/t  ５月/t  ３１日/t", "今天/t"]
_PLACES = ["北京/ns", "上海/ns", "图书馆/n", "家/n"]
_DEEDS = ["看/v  书/n", "研究/v  云/n  计算/v", "学习/v", "发展/v  经济/n"]


def news_lines(count, seed=0):
    """Made-up sentences, written as People's Daily is."""
    random = np.random.default_rng(seed)
    parts = _DATES, ["，/w"], _SUBJECTS, ["在/p"], _PLACES, _DEEDS, ["。/w"]
    return ["  ".join(random.choice(choices) for choices in parts) for _ in range(count)]
