"""Mish from a single sigmoid. On the CPU, PyTorch's own takes several times as long."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

CHUNK = 1 << 18  # elements: the float32 intermediates of a chunk stay in the cache


def mish_(x: Tensor) -> Tensor:
    """`F.mish` of `(N, C, H, W)` maps, in float32. Overwrites `x` unless its gradient is needed."""
    if x.is_cuda and torch.compiler.is_compiling():
        # exp, log1p and tanh would make the fused kernel compute-bound.
        sigmoid = x.float().sigmoid()
        half = sigmoid - 0.5 * sigmoid * sigmoid
        return (x * half / (1 - half)).to(x.dtype)
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.mish(x)
    x = x.contiguous(memory_format=torch.channels_last)
    return _ChunkedMish.apply(x) if x.requires_grad else _write_mish(x, x)


def _write_mish(x: Tensor, result: Tensor) -> Tensor:
    for inputs, outputs in _chunks(x, result):
        values = inputs.float()
        outputs.copy_(_tanh_softplus_(values.sigmoid()).mul_(values))
    return result


class _ChunkedMish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _write_mish(x, torch.empty_like(x))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        result = torch.empty_like(x)
        for inputs, gradients, outputs in _chunks(x, gradient, result):
            values = inputs.float()
            sigmoid = values.sigmoid()
            gate = _tanh_softplus_(sigmoid.clone())
            slope = sigmoid.mul_(values).addcmul_(sigmoid * gate, gate, value=-1).add_(gate)
            outputs.copy_(slope).mul_(gradients)
        return result


def _tanh_softplus_(sigmoid: Tensor) -> Tensor:
    """tanh(softplus(x)) is h / (1 - h), where h = s - s * s / 2 and s = sigmoid(x)."""
    half = sigmoid.addcmul_(sigmoid, sigmoid, value=-0.5)
    return half.div_(1 - half)


def _chunks(*maps: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(x.permute(0, 2, 3, 1).reshape(-1).split(CHUNK) for x in maps), strict=True)
