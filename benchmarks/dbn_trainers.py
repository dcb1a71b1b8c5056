"""MNIST, 784-500-300-10 with sigmoids: each trainer, with and without pre-training."""

from typing import Any

from manystream import dbn

from common import parser, save
from dbn_data import Mnist, read_images

EPOCHS: dict[Any, int] = {"momentum": 30, "adam": 30, "cg-classic": 10, "cg": 15, "rprop": 100}
PLAIN: dict[str, Any] = {
    "hidden": "500,300",
    "units": "sigmoid",
    "distortion": 0,
    "dropout": 0,
    "input_dropout": 0,
    "device": "cpu",
}

mnist = Mnist(parser(__doc__).parse_args().data)
images, labels = read_images(mnist.train)
test = read_images(mnist.test)
rows = []
races = []
for pretraining in (0, 10):
    histories = {}
    for trainer, epochs in EPOCHS.items():
        dbn.train(images[:500], labels=labels[:500], trainer=trainer, epochs=2, **PLAIN)  # compiles the kernels
        done = dbn.train(images, labels=labels, trainer=trainer, epochs=epochs, pretrain_epochs=pretraining, **PLAIN)
        histories[trainer] = done.history
        rows.append(
            {
                "trainer": f"`{trainer}`",
                "pre-training epochs": pretraining,
                "epochs": epochs,
                "seconds": done.seconds,
                "last loss": f"{done.history[-1]['loss']:.2g}",
                "valid error": f"{done.error_rate:.2%}",
                "test error": f"{done.model.evaluate(*test).error_rate:.2%}",
            }
        )
    # How soon the improved conjugate gradients reach the loss at which the classic ones end.
    classic = histories["cg-classic"][-1]
    improved = next(row for row in histories["cg"] if row["loss"] <= classic["loss"])
    races.append(
        {
            "pre-training epochs": pretraining,
            "loss": f"{classic['loss']:.2g}",
            "`cg-classic` seconds": classic["seconds"],
            "`cg` seconds": improved["seconds"],
            "speed-up": classic["seconds"] / improved["seconds"],
        }
    )
save("dbn_trainers", rows)
save("dbn_conjugate", races)
