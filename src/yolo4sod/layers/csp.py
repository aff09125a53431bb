"""The cross-stage partial block and the bottleneck inside it."""

import torch
from torch import Tensor, nn

from yolo4sod.layers.attention import CoordAttention
from yolo4sod.layers.conv import CBM, Unit

# A residual branch that starts small lets a deep network learn as early as a shallow one.
INITIAL_RESIDUAL_GAIN = 0.25


class Bottleneck(nn.Module):
    """A 1x1 and a 3x3 unit, optionally with attention after them and a residual sum around them."""

    def __init__(
        self,
        channels: int,
        hidden_channels: int,
        *,
        unit: Unit = CBM,
        residual: bool = True,
        attention: bool = False,
    ) -> None:
        super().__init__()
        self.reduce = unit(channels, hidden_channels)
        self.expand = unit(hidden_channels, channels, 3)
        self.attention = CoordAttention(channels) if attention else nn.Identity()
        self.residual = residual
        for module in self.expand.modules():
            if residual and isinstance(module, nn.BatchNorm2d):
                nn.init.constant_(module.weight, INITIAL_RESIDUAL_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        y = self.attention(self.expand(self.reduce(x)))
        return x + y if self.residual else y


class CSPBlock(nn.Module):
    """Sends one branch through bottlenecks and another past them, then joins both (CSPNet).

    The defaults give a stage of CSPDarknet53.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        depth: Number of bottlenecks.
        branch_channels: Channels of each branch. Default: half of `out_channels`.
        hidden_channels: Channels inside a bottleneck. Default: `branch_channels`.
        unit: `CBM`, `CBS` or `CBL`.
        residual: Whether a bottleneck adds its input to its output.
        attention: Whether `CoordAttention` follows each 3x3 unit.
        transition: Whether a 1x1 unit closes the main branch.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, H, W)`.

    Example:
        >>> CSPBlock(32, 64, depth=2, attention=True)(torch.rand(1, 32, 20, 20)).shape
        torch.Size([1, 64, 20, 20])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        depth: int = 1,
        *,
        branch_channels: int | None = None,
        hidden_channels: int | None = None,
        unit: Unit = CBM,
        residual: bool = True,
        attention: bool = False,
        transition: bool = True,
    ) -> None:
        super().__init__()
        branch = branch_channels or out_channels // 2
        hidden = hidden_channels or branch
        self.bypass = unit(in_channels, branch)
        self.main = nn.Sequential()
        # Without a residual sum, the first bottleneck's own 1x1 unit can open the branch.
        if residual or in_channels != branch:
            self.main.append(unit(in_channels, branch))
        for _ in range(depth):
            self.main.append(
                Bottleneck(branch, hidden, unit=unit, residual=residual, attention=attention)
            )
        if transition:
            self.main.append(unit(branch, branch))
        self.join = unit(2 * branch, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.main(x), self.bypass(x)], dim=1))
