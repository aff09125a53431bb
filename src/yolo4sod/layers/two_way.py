"""The top-down and bottom-up pass over a feature pyramid that the necks are settings of."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.layers.conv import Unit
from yolo4sod.layers.csp import CSPBlock
from yolo4sod.layers.fusion import Fusion

Block = Callable[[int, int], nn.Module]
"""Builds a module from its input and output channels."""


def resize_to(x: Tensor, size: Sequence[int]) -> Tensor:
    """Nearest neighbours. For an odd size, that equals doubling and dropping the last line."""
    return x if tuple(x.shape[2:]) == tuple(size) else F.interpolate(x, size=tuple(size))


def csp_node_block(
    in_channels: int, width: int, *, unit: Unit, depth: int, attention: bool
) -> nn.Module:
    """The block in a node of the CSP necks: no residual sums, and both branches at full width."""
    return nn.Sequential(
        unit(in_channels, width),
        CSPBlock(
            width,
            width,
            depth,
            branch_channels=width,
            unit=unit,
            residual=False,
            attention=attention,
            transition=False,
        ),
    )


class Node(nn.Module):
    """Fuses maps of one size and width, and passes them through a block."""

    def __init__(self, fusion: Fusion, block: Block, width: int) -> None:
        super().__init__()
        self.fusion = fusion
        self.block = block(fusion.out_channels(width), width)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.block(self.fusion(maps))


class TwoWayPass(nn.Module):
    """Carries context down a pyramid, then detail back up. Levels are listed finest first.

    Args:
        in_channels: Channels of each input level.
        widths: Channels of each level's nodes.
        num_outputs: How many levels to return, from the finest. The way up stops there.
        top: Builds the module that turns the coarsest input into the first node.
        block: Builds the block of every other node.
        fusion: How a node fuses its inputs.
        skip: Whether a node on the way up also takes its level's lateral input, as in BiFPN.
        unit: The unit of the lateral, upward and downward convolutions.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        widths: Sequence[int],
        num_outputs: int,
        *,
        top: Block,
        block: Block,
        fusion: type[Fusion],
        skip: bool,
        unit: Unit,
    ) -> None:
        super().__init__()
        below_top = range(len(widths) - 1)
        above_bottom = range(1, num_outputs)
        self.takes_lateral = [skip and level in below_top for level in above_bottom]
        self.out_channels = tuple(widths[:num_outputs])

        self.top = top(in_channels[-1], widths[-1])
        self.laterals = nn.ModuleList(unit(in_channels[i], widths[i]) for i in below_top)
        self.ups = nn.ModuleList(unit(widths[i + 1], widths[i]) for i in below_top)
        self.top_down = nn.ModuleList(Node(fusion(2), block, widths[i]) for i in below_top)
        self.downs = nn.ModuleList(unit(widths[i - 1], widths[i], 3, 2) for i in above_bottom)
        self.bottom_up = nn.ModuleList(
            Node(fusion(3 if self.takes_lateral[i - 1] else 2), block, widths[i])
            for i in above_bottom
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        laterals = [lateral(maps[level]) for level, lateral in enumerate(self.laterals)]

        nodes = [self.top(maps[-1])]
        for level in reversed(range(len(laterals))):
            up = resize_to(self.ups[level](nodes[0]), laterals[level].shape[2:])
            nodes.insert(0, self.top_down[level]([laterals[level], up]))

        outputs = [nodes[0]]
        for below, node in enumerate(self.bottom_up):
            # The convolution rounds an odd size up, where some backbones round it down.
            down = resize_to(self.downs[below](outputs[below]), nodes[below + 1].shape[2:])
            inputs = [down, nodes[below + 1]]
            if self.takes_lateral[below]:
                inputs.append(laterals[below + 1])
            outputs.append(node(inputs))
        return outputs
