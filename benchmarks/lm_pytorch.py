"""The peer that a user would write: PyTorch's LSTM with an adaptive softmax, trained for a given time.

It has tied word vectors, dropout, fused AdamW and a rate that falls to zero at the end. It prints one JSON object.
"""

import argparse
import json
import math
import time
from collections import Counter
from pathlib import Path

STARTED = time.perf_counter()

import torch  # noqa: E402  (its import is part of the whole process)

WIDTH = 320
CUTOFFS = [500, 2000, 5000]
STREAMS = 64
BPTT = 32
DECAY_PER_EPOCH = 0.6
VALIDATIONS = 6


class Network(torch.nn.Module):
    def __init__(self, words: int, dropout: float) -> None:
        super().__init__()
        self.cells = torch.nn.LSTM(WIDTH, WIDTH)
        self.output = torch.nn.AdaptiveLogSoftmaxWithLoss(WIDTH, words, CUTOFFS, div_value=1.0, head_bias=True)
        for projection, _ in self.output.tail:
            torch.nn.init.eye_(projection.weight)
        self.dropout = torch.nn.Dropout1d(dropout)

    def _dropped(self, values: torch.Tensor) -> torch.Tensor:
        """Drop the same units of a stream at every time."""
        return values * self.dropout(values.new_ones(*values.shape[1:], 1)).squeeze(-1)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor, state: tuple | None) -> tuple[torch.Tensor, tuple]:
        tables = [self.output.head.weight[: CUTOFFS[0]], *(rows.weight for _, rows in self.output.tail)]
        hidden, state = self.cells(self._dropped(torch.nn.functional.embedding(inputs, torch.cat(tables))), state)
        loss = self.output(self._dropped(hidden).flatten(0, 1), targets.flatten()).loss
        return loss, tuple(part.detach() for part in state)


def words_of(path: Path) -> list[str]:
    return path.read_text().replace("\n", " </s> ").split()


def as_streams(ids: torch.Tensor, streams: int) -> torch.Tensor:
    """Return the text as [time, streams]."""
    return ids[: len(ids) // streams * streams].view(streams, -1).T.contiguous()


@torch.no_grad()
def perplexity(network: Network, ids: torch.Tensor) -> float:
    network.eval()
    text = as_streams(ids, 16)
    total = 0.0
    state = None
    for window in (text[start : start + 129] for start in range(0, len(text) - 1, 128)):
        loss, state = network(window[:-1], window[1:], state)
        total += float(loss) * (len(window) - 1)
    network.train()
    return math.exp(total / (len(text) - 1))


def train(network: Network, text: torch.Tensor, valid: torch.Tensor, seconds: float, rate: float) -> dict:
    """Train until `seconds` after the start of the process."""
    decay = DECAY_PER_EPOCH / (rate * len(text) / (STREAMS * BPTT))
    optimiser = torch.optim.AdamW(network.parameters(), rate, betas=(0.8, 0.999), weight_decay=decay, fused=True)
    history = []
    steps = 0
    while True:
        streams = as_streams(text.roll(int(torch.randint(len(text), ()))), STREAMS)
        state = None
        for start in range(0, len(streams) - BPTT, BPTT):
            progress = (time.perf_counter() - STARTED) / seconds
            if progress * (VALIDATIONS if seconds > 100 else 1) >= len(history) + 1:
                history.append({"seconds": progress * seconds, "valid_perplexity": perplexity(network, valid)})
            if progress >= 1:
                tokens = steps * STREAMS * BPTT
                return {"history": history, "epochs": tokens / len(text), "words_per_second": tokens / seconds}
            steps += 1
            optimiser.param_groups[0]["lr"] = rate * min(1, steps / 30, 2 * (1 - progress))
            optimiser.zero_grad()
            loss, state = network(streams[start : start + BPTT], streams[start + 1 : start + BPTT + 1], state)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.cells.parameters(), 0.5, foreach=True)
            optimiser.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs=3, help="the training, validation and test text")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--dropout", type=float, required=True)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    texts = list(map(words_of, options.texts))
    ids = {word: index for index, (word, _) in enumerate(Counter(texts[0]).most_common())}
    text, valid, test = (torch.tensor([ids[word] for word in words]) for words in texts)
    network = Network(len(ids), options.dropout)
    figures = train(network, text, valid, options.seconds, options.rate)
    figures["valid_perplexity"] = figures["history"][-1]["valid_perplexity"]
    print(json.dumps(figures | {"test_perplexity": perplexity(network, test)}))


if __name__ == "__main__":
    main()
