"""Coordinate Attention."""

import importlib
import os
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.ops import attention as plain_passes


class CoordAttention(nn.Module):
    """Scales each channel by one gate for its row and one for its column (Hou et al. 2021).

    The gates come from the means of the rows and columns, so padding an image changes them.

    Args:
        channels: Channels of the input and the output.
        reduction: The gates are computed in `max(8, channels // reduction)` channels.
        fused: Use the Triton kernels where they apply: on CUDA, with Triton, outside an export.
            The weights are the same either way.

    Shape:
        `(N, channels, H, W)` to the same.

    Example:
        >>> CoordAttention(64)(torch.rand(2, 64, 15, 20)).shape
        torch.Size([2, 64, 15, 20])
    """

    def __init__(self, channels: int, reduction: int = 32, *, fused: bool = False) -> None:
        super().__init__()
        hidden = max(8, channels // reduction)
        self.squeeze = nn.Conv2d(channels, hidden, 1)
        self.norm = nn.BatchNorm2d(hidden)
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)
        self.fused = fused and _load_kernels()

    def forward(self, x: Tensor) -> Tensor:
        if self._suits_kernels(x):
            return self._attend(x, torch.ops.yolo4sod)
        if plain_passes.is_one_image_in_planes(x) and not torch.is_grad_enabled():
            return self._attend_to_planes(x.squeeze(0)).unsqueeze(0)
        return self._attend(x, plain_passes)

    def _attend(self, x: Tensor, passes: ModuleType) -> Tensor:
        lines = _on_lines(self.squeeze, passes.axis_means(x))
        normed = self.norm(lines.flatten(0, 1)[:, :, None, None]).view_as(lines)
        rows, columns = F.hardswish(normed).split([x.shape[2], x.shape[3]], dim=1)
        row_gates = _on_lines(self.row_gate, rows).sigmoid()
        return passes.apply_gates(x, row_gates, _on_lines(self.column_gate, columns).sigmoid())

    def _attend_to_planes(self, planes: Tensor) -> Tensor:
        """The same for `(C, H, W)`, with no transposing: small steps take half of the time here."""
        _, height, width = planes.shape
        squeeze = self.squeeze
        rows = _on_channels(squeeze, planes.sum(2), 1 / width)
        lines = torch.cat([rows, _on_channels(squeeze, planes.sum(1), 1 / height)], dim=1)
        normed = F.hardswish(self.norm(lines.view(1, -1, height + width, 1)), inplace=True)
        rows, columns = normed.view_as(lines).split_with_sizes([height, width], dim=1)
        row_gates = _on_channels(self.row_gate, rows).sigmoid_()
        column_gates = _on_channels(self.column_gate, columns).sigmoid_()
        return plain_passes.gate_planes(planes, row_gates, column_gates)

    def _suits_kernels(self, x: Tensor) -> bool:
        if not self.fused or x.dtype == torch.float64 or torch.compiler.is_exporting():
            return False
        return x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"


def use_fused_attention(model: nn.Module, fused: bool = True) -> None:
    """Sets `fused` on every `CoordAttention` in `model`."""
    for module in model.modules():
        if isinstance(module, CoordAttention):
            module.fused = fused and _load_kernels()


def _load_kernels() -> bool:
    """Registers the operators now, since `torch.compile` could not do so while it traces."""
    return bool(find_spec("triton") and importlib.import_module("yolo4sod.ops.fused_attention"))


def _on_lines(conv: nn.Conv2d, lines: Tensor) -> Tensor:
    """A 1x1 convolution of `(N, lines, C)`. On so little data, a matrix product starts sooner."""
    return F.linear(lines, conv.weight.flatten(1), conv.bias)


def _on_channels(conv: nn.Conv2d, lines: Tensor, scale: float = 1) -> Tensor:
    """The same for `scale` times `(C, lines)`."""
    assert conv.bias is not None
    return torch.addmm(conv.bias.unsqueeze(1), conv.weight.flatten(1), lines, alpha=scale)
