"""Stores convolution kernels in a quarter of the bytes. The model still computes in floats."""

from collections.abc import Mapping

import torch
from torch import Tensor

SCALE_SUFFIX = ".scale"
SMALLEST_KERNEL = 16_384  # smaller ones save little, and are where rounding hurts most


def to_int8(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rounds each large kernel to int8, with one float32 scale an output channel beside it."""
    stored = dict(state)
    for name, tensor in state.items():
        if tensor.ndim == 4 and tensor.numel() >= SMALLEST_KERNEL:
            scale = tensor.float().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30) / 127
            stored[name] = (tensor / scale).round().to(torch.int8)
            stored[name + SCALE_SUFFIX] = scale
    return stored


def from_int8(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = dict(stored)
    for name, tensor in stored.items():
        if tensor.dtype == torch.int8:
            state[name] = tensor * state.pop(name + SCALE_SUFFIX)
    return state
