"""Spatial pyramid pooling, alone and inside a cross-stage partial block."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.layers.conv import CBS, Unit


class SPP(nn.Module):
    """Concatenates the 13x13, 9x9 and 5x5 max pools of a map with the map itself, in that order.

    Shape:
        `(N, C, H, W)` to `(N, 4 * C, H, W)`.

    Example:
        >>> SPP()(torch.rand(1, 8, 20, 20)).shape
        torch.Size([1, 32, 20, 20])
    """

    def forward(self, x: Tensor) -> Tensor:
        # Chained 5x5 pools give the values of the larger ones with fewer comparisons.
        maps = [x]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return torch.cat(maps[::-1], dim=1)


class SPPCSP(nn.Module):
    """`SPP` between convolutions, with a bypass around all of them (Scaled-YOLOv4).

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, H, W)`.

    Example:
        >>> SPPCSP(64, 32)(torch.rand(1, 64, 20, 20)).shape
        torch.Size([1, 32, 20, 20])
    """

    def __init__(self, in_channels: int, out_channels: int, *, unit: Unit = CBS) -> None:
        super().__init__()
        self.bypass = unit(in_channels, out_channels)
        self.main = nn.Sequential(
            unit(in_channels, out_channels),
            unit(out_channels, out_channels, 3),
            unit(out_channels, out_channels),
            SPP(),
            unit(4 * out_channels, out_channels),
            unit(out_channels, out_channels, 3),
        )
        self.join = unit(2 * out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.main(x), self.bypass(x)], dim=1))
