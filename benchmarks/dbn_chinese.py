"""3,755 synthetic Chinese characters, tested on fonts that training never saw."""

from common import manystream, parser, save
from dbn_data import synthetic_chinese

work = parser(__doc__).parse_args().work
model = work / "fonts.model"
train, valid, test = (synthetic_chinese(work, part) for part in ("train", "valid", "test"))
rows = []
for features in ("directions", "pixels"):
    flags = "--features", features, "--epochs", 20, "--pretrain-epochs", 0
    done = manystream("dbn", "train", train, "--valid", valid, "-o", model, *flags)
    scores = manystream("dbn", "eval", model, test, "--json").json
    rows.append(
        {
            "features": features,
            "seconds": done.seconds,
            "peak MB": done.megabytes,
            "top-1": f"{scores['accuracy']:.2%}",
            "top-10": f"{scores['top_10_accuracy']:.2%}",
        }
    )
save("dbn_chinese", rows)
