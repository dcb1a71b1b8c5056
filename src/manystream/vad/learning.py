"""Fit the network's weights to features and labels, with PyTorch."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from manystream.runtime.errors import DivergenceError
from manystream.runtime.progress import Progress
from manystream.vad.methods.network import LAYERS, SHAPES, Weights

CLIP, BATCH, UNKNOWN = 512, 16, -1
_CHECKS = 20


class Clips(NamedTuple):
    features: np.ndarray  # [clip, frame, feature]
    labels: np.ndarray  # 1 for speech, 0, or UNKNOWN


def first_weights(seed: int) -> Weights:
    random, weights = np.random.default_rng(seed), {}
    for name, shape in SHAPES.items():
        spread = (1.4 if name == "input" else 0.7 if name == "narrow" else 0.4) / math.sqrt(shape[0])
        weights[f"{name}.weights"] = random.normal(0, spread, shape).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[1], np.float32)
    return weights


def logits(weights: dict[str, Any], features: torch.Tensor) -> torch.Tensor:
    def affine(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weights[f"{name}.weights"].T, weights[f"{name}.bias"])

    x = affine("narrow", affine("input", features).relu())
    for number, (spacing, ahead) in enumerate(LAYERS):
        padded = torch.cat([x[:, :1].expand(-1, 2 * spacing - ahead, -1), x, x[:, -1:].expand(-1, ahead, -1)], 1)
        # As a picture of height 1 with its channels last, which is the layout that convolutions are fastest in.
        taps = weights[f"layers.{number}.weights"].T.unflatten(1, (1, 3, -1)).permute(0, 3, 1, 2)
        out = functional.conv2d(padded.mT[:, :, None], taps, weights[f"layers.{number}.bias"], dilation=(1, spacing))
        x = x + out[:, :, 0].mT.relu()
    return affine("output", x)[..., 0]


def _losses(weights: dict[str, Any], clips: Clips, chosen: Any, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Their sum, and the frames that count."""
    features, labels = (torch.as_tensor(own[chosen]).to(device).float() for own in clips)
    known = (labels != UNKNOWN).float()
    loss = functional.binary_cross_entropy_with_logits(
        logits(weights, features), labels * known, known, reduction="sum"
    )
    return loss, known.sum()


@torch.no_grad()
def _mean_loss(weights: dict[str, Any], clips: Clips, device: str) -> float:
    parts = [_losses(weights, clips, slice(at, at + BATCH), device) for at in range(0, len(clips.labels), BATCH)]
    return sum(float(loss) for loss, _ in parts) / sum(float(count) for _, count in parts)


def fit(
    start: Weights, train: Clips, valid: Clips, steps: int, rate: float, seed: int, device: str, progress: Progress
) -> tuple[Weights, float, float]:
    """The weights with the least validation loss, and that loss before and after."""
    weights = {name: torch.tensor(array, device=device, requires_grad=True) for name, array in start.items()}
    optimiser = torch.optim.AdamW(weights.values(), rate, (0.9, 0.98), weight_decay=0.02)
    random = np.random.default_rng(seed)
    best, least = start, (before := _mean_loss(weights, valid, device))
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = rate * min(20 * step / steps, 1, 1.5 * (1 - (step - 1) / steps))
        chosen = random.choice(len(train.labels), min(BATCH, len(train.labels)), replace=False)
        loss, count = _losses(weights, train, chosen, device)
        optimiser.zero_grad()
        (loss / count.clamp(min=1)).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        if step * _CHECKS // steps > (step - 1) * _CHECKS // steps:
            if not math.isfinite(now := _mean_loss(weights, valid, device)):
                raise DivergenceError("training diverged; lower --learning-rate")
            if now < least:
                best, least = {name: own.detach().cpu().numpy().copy() for name, own in weights.items()}, now
            progress.update(step / steps, f"validation loss {now:.4f}")
    return best, before, least
