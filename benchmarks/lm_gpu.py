"""On a GPU: training speed against PyTorch's LSTM with cuDNN and autocast, and the presets' perplexity."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from manystream import lm

from common import Treebank, gpu_name, gpu_turn, parser, save

WORDS = 10_000
BPTT = 32
EPOCHS = 2
PEER_STEPS = 200


class Shape(NamedTuple):
    layers: int
    width: int
    streams: int


SHAPES = [Shape(*sizes) for sizes in [(2, 200, 20), (2, 200, 128), (1, 256, 512), (2, 650, 20), (1, 768, 128)]]
SHAPES += [Shape(2, 1024, 64), Shape(1, 1024, 256)]


def peer_step(shape: Shape) -> Callable[[], None]:
    """Return one training step of a PyTorch network, on random words. It has no dropout and no loss scaling."""
    embedding = torch.nn.Embedding(WORDS, shape.width)
    cells = torch.nn.LSTM(shape.width, shape.width, shape.layers)
    output = torch.nn.Linear(shape.width, WORDS)
    network = torch.nn.ModuleList([embedding, cells, output]).cuda()
    optimiser = torch.optim.SGD(network.parameters(), lr=1, fused=True)
    ids = torch.randint(WORDS, (BPTT + 1, shape.streams), device="cuda")
    state = tuple(torch.zeros(shape.layers, shape.streams, shape.width, device="cuda").half() for _ in range(2))

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            hidden, next_state = cells(embedding(ids[:-1]), state)
            loss = torch.nn.functional.cross_entropy(output(hidden).flatten(0, 1), ids[1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.25)
        optimiser.step()
        for part, next_part in zip(state, next_state, strict=True):
            part.copy_(next_part.detach())

    return step


def words_per_second(step: Callable[[], Any], shape: Shape) -> float:
    for steps in (PEER_STEPS // 10, PEER_STEPS):  # the first round warms up
        started = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    return PEER_STEPS * BPTT * shape.streams / (time.perf_counter() - started)


def peer_speeds(shape: Shape) -> tuple[float, float]:
    """Return PyTorch's words a second as it is usually run, and with its whole step in a CUDA graph."""
    step = peer_step(shape)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        eager = words_per_second(step, shape)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return eager, words_per_second(graph.replay, shape)


def our_speed(ptb: Treebank, shape: Shape, epochs: float = EPOCHS) -> float:
    sizes: dict[str, Any] = {"layers": shape.layers, "hidden": shape.width, "streams": shape.streams, "bptt": BPTT}
    epochs *= min(1, shape.streams / 128)
    options: dict[str, Any] = {"output": "full", "tied": False, "dropout": 0, "epochs": epochs, "device": "cuda"}
    return lm.train(ptb.train, valid=ptb.valid, ngram_vectors=0, **sizes, **options).words_per_second


def speed_row(ptb: Treebank, shape: Shape) -> dict[str, Any]:
    ours = our_speed(ptb, shape)
    eager, graphed = peer_speeds(shape)
    return {
        "layers x width": f"{shape.layers}x{shape.width}",
        "streams": shape.streams,
        "our words/s": ours,
        "PyTorch's": eager,
        "speed-up": ours / eager,
        "PyTorch's in a graph": graphed,
        "speed-up over that": ours / graphed,
    }


def preset_row(ptb: Treebank, preset: str) -> dict[str, Any]:
    model = ptb.train.with_name("gpu.model")
    done = ptb.fit(model, f"--preset {preset} --device cuda")
    return {
        "preset": preset,
        "whole process, seconds": done.seconds,
        "words/s": done.json["words_per_second"],
        "valid perplexity": done.json["valid_perplexity"],
        "test perplexity": lm.load(model, device="cuda").perplexity(ptb.test),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--presets", nargs="*", default=["fast", "balanced", "best"])
    options = arguments.parse_args()
    ptb = Treebank(options.data, options.work)
    save("lm_gpu_speed", [speed_row(ptb, shape) for shape in SHAPES], gpu_name())
    if options.presets:
        for preset in options.presets:  # fills the cache of compiled kernels
            lm.train(ptb.train, valid=ptb.valid, preset=preset, epochs=0.01, dropout=0.4, device="cuda")
        save("lm_gpu_presets", [preset_row(ptb, preset) for preset in options.presets], gpu_name())


if __name__ == "__main__":
    with gpu_turn():
        main()
