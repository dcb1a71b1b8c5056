"""One epoch's time and memory with ten times the text, and with a vocabulary of 500,000 words."""

from common import PLAIN_NETWORK, Treebank, manystream, parser, repeated, save, wide_text

options = parser(__doc__).parse_args()
ptb = Treebank(options.data, options.work)
model = options.work / "scale.model"
longer = repeated(ptb.train, 10)
wider = wide_text(options.work)

ptb.warm_up(model, "")
ptb.warm_up(model, "--output sampled")
rows = []
for name, text, flags in [
    ("Penn Treebank", ptb.train, ""),
    ("the same, ten times", longer, ""),
    ("2 million made-up tokens", wider, "--output class"),
    ("2 million made-up tokens", wider, "--output sampled"),
]:
    done = manystream(
        "lm", "train", text, "-o", model, "--hidden", 256, "--epochs", 1, "--json", *f"{flags} {PLAIN_NETWORK}".split()
    )
    info = manystream("info", model, "--json").json
    sizes = {"text": name, "vocabulary": info["vocabulary"], "softmax": info["output"]}
    rows.append(sizes | {"seconds": done.seconds, "words/s": done.json["words_per_second"], "peak MB": done.megabytes})
save("lm_scale", rows)
