"""What `lm train` gives on the Penn Treebank with no flags: no validation file, and an empty kernel cache."""

import os
import tempfile

from common import Treebank, manystream, parser, save

options = parser(__doc__).parse_args()
ptb = Treebank(options.data, options.work)
model = options.work / "default.model"
with tempfile.TemporaryDirectory() as cache:
    os.environ["NUMBA_CACHE_DIR"] = cache
    done = manystream("lm", "train", ptb.train, "-o", model, "--json")
    figures = {
        "seconds": done.seconds,
        "epochs": done.json["epochs"],
        "words/s": done.json["words_per_second"],
        "peak MB": done.megabytes,
        "test perplexity": ptb.test_perplexity(model),
    }
save("lm_default", [figures])
