"""The neck of Wei et al. 2023 as a layer for any detector."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from torch import Tensor, nn

from yolo4sod.layers.conv import CBS
from yolo4sod.layers.fusion import Fusion, WeightedConcat, WeightedSum
from yolo4sod.layers.two_way import TwoWayPass, csp_node_block

FUSIONS: dict[str, type[Fusion]] = {"concat": WeightedConcat, "sum": WeightedSum}


class BiFPN(nn.Module):
    """A bidirectional feature pyramid with learned fusion weights and CSP blocks.

    Args:
        in_channels: Channels of each level, finest first.
        out_channels: Channels of every output, or one number a level.
        extra_blocks: Adds coarser levels, as in torchvision's `FeaturePyramidNetwork`: its
            `LastLevelMaxPool` or `LastLevelP6P7`.
        passes: How often to go down and up. Each pass takes the outputs of the one before.
        fusion: `"concat"` as in Wei et al. 2023, or `"sum"` as in EfficientDet. Both are weighted.
        attention: Whether the blocks hold `CoordAttention`.
        depth: Bottlenecks in each block.

    Shape:
        A dict or list of maps `(N, in_channels[i], H_i, W_i)`, each about half the size of the one
        before, to the same kind of container with `(N, out_channels, H_i, W_i)`.

    Example:
        >>> maps = {"fine": torch.rand(1, 16, 25, 40), "coarse": torch.rand(1, 32, 13, 20)}
        >>> {name: tuple(x.shape) for name, x in BiFPN([16, 32], out_channels=24)(maps).items()}
        {'fine': (1, 24, 25, 40), 'coarse': (1, 24, 13, 20)}
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int | Sequence[int],
        extra_blocks: nn.Module | None = None,
        *,
        passes: int = 1,
        fusion: Literal["concat", "sum"] = "concat",
        attention: bool = True,
        depth: int = 2,
    ) -> None:
        super().__init__()
        levels = len(in_channels)
        widths = [out_channels] * levels if isinstance(out_channels, int) else list(out_channels)
        if len(widths) != levels:
            raise ValueError(f"{levels} levels come in, but out_channels lists {len(widths)}")
        if fusion not in FUSIONS:
            raise ValueError(f"unknown fusion {fusion!r}; choose from {', '.join(FUSIONS)}")
        if passes < 1:
            raise ValueError(f"passes must be at least 1, not {passes}")
        self.in_channels = list(in_channels)
        self.out_channels = out_channels
        self.extra_blocks = extra_blocks
        self.passes = nn.ModuleList(
            TwoWayPass(
                widths if index else in_channels,
                widths,
                levels,
                top=CBS,
                block=partial(csp_node_block, unit=CBS, depth=depth, attention=attention),
                fusion=FUSIONS[fusion],
                skip=True,
                unit=CBS,
            )
            for index in range(passes)
        )

    def forward(
        self, maps: Mapping[str, Tensor] | Sequence[Tensor]
    ) -> dict[str, Tensor] | list[Tensor]:
        named = maps if isinstance(maps, Mapping) else {str(n): x for n, x in enumerate(maps)}
        levels, names = list(named.values()), list(named)
        channels = [x.shape[1] for x in levels]
        if channels != self.in_channels:
            raise ValueError(f"expected maps with {self.in_channels} channels, got {channels}")
        for two_way in self.passes:
            levels = two_way(levels)
        if self.extra_blocks is not None:
            levels, names = self.extra_blocks(levels, list(named.values()), names)
        return dict(zip(names, levels, strict=True)) if isinstance(maps, Mapping) else levels
