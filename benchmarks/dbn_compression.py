"""Compress a model of MNIST's ten digits. Run dbn_accuracy.py first, which trains it."""

from common import manystream, parser, save
from dbn_data import Mnist

METHODS = {  # a curve of the figure for each, with each point's label and flags
    "sparsity": [(f"{share:.0%}", f"--sparsity {share}") for share in (0, 0.5, 0.75, 0.9, 0.95, 0.99)],
    "rank": [(str(rank), f"--rank {rank}") for rank in (128, 64, 32, 16)],
    "both": [("128, 70%", "--rank 128 --sparsity 0.7")],
    "sparsity, 32 bits": [("91%", "--sparsity 0.91 --bits 32")],
}

options = parser(__doc__).parse_args()
mnist = Mnist(options.data)
model = options.work / "mnist.plain.model"
compressed = options.work / "small.model"
original_kilobytes = model.stat().st_size / 1000
original_error = mnist.test_error(model)
curves = {"as trained": [("", original_kilobytes, 100 * original_error)]}
rows = []
for method, settings in METHODS.items():
    curves[method] = []
    for label, flags in settings:
        report = manystream("dbn", "compress", model, "-o", compressed, "--json", *flags.split()).json
        error = mnist.test_error(compressed)
        before = report["before"]
        after = report["after"]
        curves[method].append((label, after["bytes"] / 1000, 100 * error))
        rows.append(
            {
                "flags": f"`{flags}`",
                "kB": after["bytes"] / 1000,
                "times smaller": before["bytes"] / after["bytes"],
                "µs": after["microseconds"],
                "times faster": before["microseconds"] / after["microseconds"],
                "valid error": f"{after['error_rate']:.2%}",
                "test error": f"{error:.2%}",
            }
        )
original = {
    "flags": "as trained",
    "kB": original_kilobytes,
    "times smaller": "",
    "µs": before["microseconds"],
    "times faster": "",
    "valid error": f"{before['error_rate']:.2%}",
    "test error": f"{original_error:.2%}",
}
save("dbn_compression", [original, *rows], curves=curves)
