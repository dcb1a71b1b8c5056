"""Speed and perplexity of an LSTM of 256 units by stream count, on the Penn Treebank."""

import re

from common import PLAIN_NETWORK, Treebank, parser, save

arguments = parser(__doc__)
arguments.add_argument("--epochs", type=float, default=2)
options = arguments.parse_args()
ptb = Treebank(options.data, options.work)
model = options.work / "streams.model"
ptb.warm_up(model, "")
rows = []
for flags in [f"--streams {count}" for count in (1, 8, 32, 128, 512)] + [""]:
    done = ptb.fit(model, f"{flags} {PLAIN_NETWORK} --epochs {options.epochs}")
    rows.append(
        {
            "streams": int(re.findall(r"(\d+) streams? of", done.errors)[0]),
            "default": "" if flags else "yes",
            "words/s": done.json["words_per_second"],
            "valid perplexity": done.json["valid_perplexity"],
            "test perplexity": ptb.test_perplexity(model),
        }
    )
save("lm_streams", sorted(rows, key=lambda row: row["streams"]), epochs=options.epochs)
