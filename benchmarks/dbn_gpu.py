"""On a GPU: the whole training of 784-500-500-2000-10 against one CPU thread."""

from typing import Any

from manystream import dbn
from manystream.runtime.devices import why_no_gpu
from manystream.runtime.options import DeviceName

from common import gpu_name, gpu_turn, parser, save
from dbn_data import Mnist, read_images

RECIPE: dict[str, Any] = {
    "hidden": "500,500,2000", "pretrain_epochs": 5, "epochs": 30, "batch": 512, "threads": 1, "non_characters": False,
}  # fmt: skip
WARM_UP: dict[str, Any] = RECIPE | {"pretrain_epochs": 0.1, "epochs": 0.1}

mnist = Mnist(parser(__doc__).parse_args().data)
images, labels = read_images(mnist.train)
test = read_images(mnist.test)
devices: list[DeviceName] = ["cpu"] if why_no_gpu() else ["cpu", "cuda"]
rows = []
for device in devices:
    with gpu_turn(device == "cuda"):
        dbn.train(images, labels=labels, device=device, **WARM_UP)  # compiles the kernels
        done = dbn.train(images, labels=labels, device=device, **RECIPE)
    test_error = done.model.evaluate(*test).error_rate
    rows.append({"device": device, "seconds": done.seconds, "test error": f"{test_error:.2%}"})
    rows[-1]["speed-up"] = rows[0]["seconds"] / done.seconds

if why_no_gpu():
    print(*rows, sep="\n")
else:
    save("dbn_gpu", rows, gpu_name())
