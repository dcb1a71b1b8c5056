"""Fit the network's weights to features and labels, with PyTorch."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from manystream.runtime.errors import DivergenceError
from manystream.runtime.progress import Progress
from manystream.vad.clips import UNLABELLED, Clips
from manystream.vad.methods.network import CONVOLUTIONS, SHAPES, TAPS, Weights

BATCH_CLIPS = 16
_VALIDATIONS = 20  # in one run, evenly spaced
_INITIAL_GAINS = {"input": 1.4, "narrow": 0.7}  # a layer's first weights have a deviation of its gain / √inputs
_DEFAULT_INITIAL_GAIN = 0.4
_MAX_GRADIENT_NORM = 1.0

_Tensors = dict[str, torch.Tensor]


class Plan(NamedTuple):
    """The settings of one run."""

    steps: int
    learning_rate: float  # the highest of the schedule
    seed: int
    device: str


class FitResult(NamedTuple):
    """The weights with the lowest validation loss, and the validation loss before training and with those weights."""

    weights: Weights
    loss_before: float
    loss: float


def random_weights(seed: int) -> Weights:
    """Return weights from which to train a new network."""
    random = np.random.default_rng(seed)
    weights = {}
    for layer, (inputs, outputs) in SHAPES.items():
        deviation = _INITIAL_GAINS.get(layer, _DEFAULT_INITIAL_GAIN) / math.sqrt(inputs)
        weights[f"{layer}.weights"] = random.normal(0, deviation, (inputs, outputs)).astype(np.float32)
        weights[f"{layer}.bias"] = np.zeros(outputs, np.float32)
    return weights


def _affine(weights: _Tensors, layer: str, x: torch.Tensor) -> torch.Tensor:
    return functional.linear(x, weights[f"{layer}.weights"].T, weights[f"{layer}.bias"])


def _convolve(weights: _Tensors, index: int, x: torch.Tensor) -> torch.Tensor:
    """Return a convolution of `x` [clip, frame, unit]. Beyond a clip's ends, its first and last frames are repeated."""
    convolution = CONVOLUTIONS[index]
    before = x[:, :1].expand(-1, convolution.frames_behind, -1)
    after = x[:, -1:].expand(-1, convolution.frames_ahead, -1)
    # Convolutions are fastest on pictures whose channels lie last in memory, so a clip becomes one of height 1.
    pictures = torch.cat([before, x, after], 1).mT[:, :, None]
    filters = weights[f"layers.{index}.weights"].T.unflatten(1, (1, TAPS, -1)).permute(0, 3, 1, 2)
    out = functional.conv2d(pictures, filters, weights[f"layers.{index}.bias"], dilation=(1, convolution.dilation))
    return out[:, :, 0].mT


def logits(weights: _Tensors, features: torch.Tensor) -> torch.Tensor:
    """Return the logit of speech [clip, frame] for `features` [clip, frame, feature]."""
    x = _affine(weights, "input", features).relu()
    x = _affine(weights, "narrow", x)
    for index in range(len(CONVOLUTIONS)):
        x = x + _convolve(weights, index, x).relu()
    return _affine(weights, "output", x)[..., 0]


def _summed_loss(weights: _Tensors, batch: Clips, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the cross-entropy summed over the labelled frames, and the number of those frames."""
    features = torch.as_tensor(batch.features).to(device).float()
    labels = torch.as_tensor(batch.labels).to(device).float()
    frame_weights = (labels != UNLABELLED).float()
    loss = functional.binary_cross_entropy_with_logits(
        logits(weights, features), labels * frame_weights, frame_weights, reduction="sum"
    )
    return loss, frame_weights.sum()


@torch.no_grad()
def _mean_loss(weights: _Tensors, clips: Clips, device: str) -> float:
    losses = []
    frame_counts = []
    for first in range(0, len(clips.labels), BATCH_CLIPS):
        loss, frame_count = _summed_loss(weights, clips.select(slice(first, first + BATCH_CLIPS)), device)
        losses.append(float(loss))
        frame_counts.append(float(frame_count))
    return sum(losses) / sum(frame_counts)


def _learning_rate(plan: Plan, step: int) -> float:
    """Return the rate for a step, counting from 1. It rises for the first 5%, and falls to 0 over the last 2/3."""
    warm_up = 20 * step / plan.steps
    decay = 1.5 * (1 - (step - 1) / plan.steps)
    return plan.learning_rate * min(warm_up, 1, decay)


def _is_time_to_validate(plan: Plan, step: int) -> bool:
    return step * _VALIDATIONS // plan.steps > (step - 1) * _VALIDATIONS // plan.steps


def _update(weights: _Tensors, optimiser: torch.optim.Optimizer, batch: Clips, device: str) -> None:
    loss, frame_count = _summed_loss(weights, batch, device)
    optimiser.zero_grad()
    (loss / frame_count.clamp(min=1)).backward()
    torch.nn.utils.clip_grad_norm_(weights.values(), _MAX_GRADIENT_NORM)
    optimiser.step()


def fit(initial_weights: Weights, train: Clips, valid: Clips, plan: Plan, progress: Progress) -> FitResult:
    """Train on random batches of `train`. If no validation beats the initial weights, those are returned."""
    weights = {
        name: torch.tensor(array, device=plan.device, requires_grad=True) for name, array in initial_weights.items()
    }
    optimiser = torch.optim.AdamW(weights.values(), plan.learning_rate, betas=(0.9, 0.98), weight_decay=0.02)
    random = np.random.default_rng(plan.seed)
    clip_count = len(train.labels)
    loss_before = _mean_loss(weights, valid, plan.device)
    best = FitResult(initial_weights, loss_before, loss_before)
    for step in range(1, plan.steps + 1):
        optimiser.param_groups[0]["lr"] = _learning_rate(plan, step)
        indices = random.choice(clip_count, min(BATCH_CLIPS, clip_count), replace=False)
        _update(weights, optimiser, train.select(indices), plan.device)
        if not _is_time_to_validate(plan, step):
            continue
        loss = _mean_loss(weights, valid, plan.device)
        if not math.isfinite(loss):
            raise DivergenceError("training diverged; lower --learning-rate")
        if loss < best.loss:
            snapshot = {name: tensor.detach().cpu().numpy().copy() for name, tensor in weights.items()}
            best = FitResult(snapshot, loss_before, loss)
        progress.update(step / plan.steps, f"validation loss {loss:.4f}")
    return best
