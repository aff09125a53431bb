"""The one-shot-aggregation block of YOLOv4-tiny."""

import torch
from torch import Tensor, nn

from yolo4sod.layers.conv import CBL, Unit


class OSABlock(nn.Module):
    """Cross-stage partial one-shot aggregation (Scaled-YOLOv4).

    After a 3x3 unit, the second half of the channels passes two more. A 1x1 unit aggregates the
    outputs of those two, and the result is appended to the first unit's.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, H, W)`; `out_channels` divides by 4.

    Example:
        >>> OSABlock(64, 128)(torch.rand(1, 64, 20, 20)).shape
        torch.Size([1, 128, 20, 20])
    """

    def __init__(self, in_channels: int, out_channels: int, *, unit: Unit = CBL) -> None:
        super().__init__()
        if out_channels % 4:
            raise ValueError(f"out_channels must be a multiple of 4, not {out_channels}")
        half, quarter = out_channels // 2, out_channels // 4
        self.entry = unit(in_channels, half, 3)
        self.first = unit(quarter, quarter, 3)
        self.second = unit(quarter, quarter, 3)
        self.aggregate = unit(half, half)

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        first = self.first(x.chunk(2, dim=1)[1])
        aggregated = self.aggregate(torch.cat([self.second(first), first], dim=1))
        return torch.cat([x, aggregated], dim=1)
