"""On a GPU: speed against an eager PyTorch LSTM loop of the same shape, and the presets' perplexity."""

import time

import torch

from common import Treebank, gpu_name, parser, save

SHAPES = [(2, 200, 20), (2, 200, 128), (1, 256, 512), (2, 650, 20), (1, 1024, 256)]  # layers, width, streams
WORDS = 10_000
BPTT = 35

arguments = parser(__doc__)
arguments.add_argument("--device", default="cuda", help="cpu only checks that the script runs")
arguments.add_argument("--share", type=float, default=1, help="shorten every run to this share")
options = arguments.parse_args()
device = options.device
share = options.share


def eager_speed(layers: int, width: int, streams: int) -> float:
    """Return the words a second at which a plain PyTorch loop trains on random words."""
    embedding = torch.nn.Embedding(WORDS, width)
    cells = torch.nn.LSTM(width, width, layers)
    output = torch.nn.Linear(width, WORDS)
    network = torch.nn.ModuleList([embedding, cells, output]).to(device)
    optimiser = torch.optim.SGD(network.parameters(), lr=1)
    ids = torch.randint(WORDS, (BPTT + 1, streams), device=device)
    steps = max(1, round(200 * share))
    state = None
    for _ in range(2):  # the first round warms up
        started = time.perf_counter()
        for _ in range(steps):
            hidden, state = cells(embedding(ids[:-1]), state)
            loss = torch.nn.functional.cross_entropy(output(hidden).flatten(0, 1), ids[1:].flatten())
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.25)
            optimiser.step()
            state = tuple(part.detach() for part in state)
        loss.item()  # waits for the device
    return steps * BPTT * streams / (time.perf_counter() - started)


ptb = Treebank(options.data, options.work)
model = options.work / "gpu.model"
speeds = []
for layers, width, streams in SHAPES:
    shape = f"--layers {layers} --hidden {width} --streams {streams} --bptt {BPTT} --output full --no-tied"
    ours = ptb.fit(model, f"{shape} --device {device} --epochs {4 * share}").json["words_per_second"]
    eager = eager_speed(layers, width, streams)
    speeds.append({"shape": f"{layers}x{width}", "streams": streams, "eager words/s": eager, "our words/s": ours})
presets = []
for preset, seconds in [("balanced", 30), ("best", 480)]:
    done = ptb.fit(model, f"--preset {preset} --max-time {seconds * share} --device {device}")
    presets.append({"preset": preset, "seconds": done.seconds, "test perplexity": ptb.test_perplexity(model)})
if device == "cuda":
    save("lm_gpu_speed", speeds, gpu_name())
    save("lm_gpu_presets", presets, gpu_name())
else:
    print(*speeds, *presets, sep="\n")
