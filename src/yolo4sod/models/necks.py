"""Necks: the backbone's maps in, one map a head out, finest first."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from yolo4sod.layers.conv import Unit
from yolo4sod.layers.fusion import Concat, WeightedConcat
from yolo4sod.layers.spp import SPP, SPPCSP
from yolo4sod.layers.two_way import Block, TwoWayPass, csp_node_block, resize_to
from yolo4sod.models.units import UNITS
from yolo4sod.models.variants import Variant


class TopDownStep(nn.Module):
    """The neck of YOLOv4-tiny."""

    def __init__(self, in_channels: Sequence[int], widths: Sequence[int], unit: Unit) -> None:
        super().__init__()
        self.out_channels = (widths[0] + in_channels[0], widths[1])
        self.top = unit(in_channels[1], widths[1])
        self.up = unit(widths[1], widths[0])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        fine, top = maps[0], self.top(maps[1])
        return [torch.cat([resize_to(self.up(top), fine.shape[2:]), fine], dim=1), top]


def panet_block(in_channels: int, width: int, *, unit: Unit, depth: int) -> nn.Sequential:
    """A 1x1 unit, then `depth` times a 3x3 unit to twice the width and a 1x1 unit back."""
    block = nn.Sequential(unit(in_channels, width))
    for _ in range(depth):
        block.extend([unit(width, 2 * width, 3), unit(2 * width, width)])
    return block


def panet_top(in_channels: int, width: int, *, unit: Unit) -> nn.Sequential:
    return nn.Sequential(
        panet_block(in_channels, width, unit=unit, depth=1),
        SPP(),
        panet_block(4 * width, width, unit=unit, depth=1),
    )


def build_neck(variant: Variant, in_channels: Sequence[int]) -> TwoWayPass | TopDownStep:
    unit, depth = UNITS[variant.neck_activation], variant.neck_depth
    if variant.neck == "top-down":
        return TopDownStep(in_channels, variant.neck_widths, unit)
    top: Block
    block: Block
    if variant.neck == "panet":
        top = partial(panet_top, unit=unit)
        block = partial(panet_block, unit=unit, depth=depth)
    else:
        top = partial(SPPCSP, unit=unit)
        block = partial(csp_node_block, unit=unit, depth=depth, attention=variant.attention)
    return TwoWayPass(
        in_channels,
        variant.neck_widths,
        len(variant.strides),
        top=top,
        block=block,
        fusion=WeightedConcat if variant.bifpn else Concat,
        skip=variant.bifpn,
        unit=unit,
    )
