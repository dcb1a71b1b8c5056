"""One epoch's time and memory with ten times the text, and with a vocabulary of 500,000 words."""

import random
from itertools import accumulate

from common import Treebank, manystream, parser, save

WORDS, ZIPF_TOKENS = 500_000, 1_500_000

options = parser(__doc__).parse_args()
ptb, model, rows = Treebank(options.data, options.work), options.work / "scale.model", []
longer, wider = options.work / "ten-times.txt", options.work / "wide.txt"
with longer.open("w") as file:
    for _ in range(10):
        file.write(ptb.train.read_text())
# Made-up text: every word once, among words drawn by Zipf's law. Written in pieces, because on Linux a child's
# peak memory starts from its parent's.
draws, weights = random.Random(0), list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
with wider.open("w") as file:
    for first in range(0, WORDS, 5):
        common = draws.choices(range(WORDS), cum_weights=weights, k=5 * ZIPF_TOKENS // WORDS)
        print(*(f"w{word}" for word in draws.sample([*range(first, first + 5), *common], 5 + len(common))), file=file)

ptb.warm_up(model, "")
ptb.warm_up(model, "--output sampled")
for name, text, flags in [
    ("Penn Treebank", ptb.train, ""),
    ("the same, ten times", longer, ""),
    ("2 million made-up tokens", wider, "--output class"),
    ("2 million made-up tokens", wider, "--output sampled"),
]:
    done = manystream("lm", "train", text, "-o", model, "--hidden", 256, "--epochs", 1, "--json", *flags.split())
    info = manystream("info", model, "--json").json
    sizes = {"text": name, "vocabulary": info["vocabulary"], "softmax": info["output"]}
    rows.append(sizes | {"seconds": done.seconds, "words/s": done.json["words_per_second"], "peak MB": done.megabytes})
save("lm_scale", rows)
