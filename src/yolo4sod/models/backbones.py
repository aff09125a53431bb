"""Backbones: an image in, the maps that the neck needs out, finest first."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.layers.csp import Bottleneck, CSPBlock
from yolo4sod.layers.osa import OSABlock
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.feature_maps import UNIT_RANGE, FeatureMaps
from yolo4sod.models.timm_backbone import timm_backbone
from yolo4sod.models.units import UNITS
from yolo4sod.models.variants import COARSEST_STRIDE, Variant


class CSPDarknet(nn.Module):
    """A stem, then stages that each halve the map and pass it through a CSP block."""

    pretrained_cfg = UNIT_RANGE

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        unit, widths = UNITS[variant.backbone_activation], variant.backbone_widths
        self.out_channels = widths[-len(variant.neck_widths) :]
        self.stem = unit(3, widths[0], 3, 2 if variant.stride_2_stage == "none" else 1)
        self.stages = nn.ModuleList()
        for index, depth in enumerate(variant.backbone_depths):
            width = widths[index + 1]
            down = unit(widths[index], width, 3, 2)
            block: nn.Module
            if index > 0 or variant.stride_2_stage == "none":
                block = CSPBlock(width, width, depth, unit=unit)
            elif variant.stride_2_stage == "csp":
                block = CSPBlock(
                    width,
                    width,
                    depth,
                    branch_channels=width,
                    hidden_channels=width // 2,
                    unit=unit,
                )
            else:
                block = nn.Sequential(
                    *(Bottleneck(width, width // 2, unit=unit) for _ in range(depth))
                )
            self.stages.append(nn.Sequential(down, block))

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        maps = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if index >= len(self.stages) - len(self.out_channels):
                maps.append(x)
        return maps


class CSPOSANet(nn.Module):
    """The backbone of YOLOv4-tiny: one-shot-aggregation blocks with max pools between them."""

    pretrained_cfg = UNIT_RANGE

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        unit = UNITS[variant.backbone_activation]
        first, *widths = variant.backbone_widths
        self.out_channels = (widths[-1] // 2, widths[-1])
        self.stem = nn.Sequential(unit(3, first, 3, 2), unit(first, widths[0], 3, 2))
        self.blocks = nn.ModuleList(OSABlock(*pair, unit=unit) for pair in pairwise(widths))
        self.exit = unit(widths[-1], widths[-1], 3)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        for block in self.blocks:
            unpooled = block(x)
            x = F.max_pool2d(unpooled, 2, ceil_mode=True)
        aggregated = unpooled.chunk(2, dim=1)[1]
        return [aggregated, self.exit(x)]


def build_backbone(
    config: DetectorConfig, pretrained: bool
) -> CSPDarknet | CSPOSANet | FeatureMaps:
    variant = config.architecture
    if config.backbone:
        strides = [COARSEST_STRIDE >> n for n in reversed(range(len(variant.neck_widths)))]
        return FeatureMaps(timm_backbone(config.backbone, pretrained=pretrained), strides)
    return CSPOSANet(variant) if variant.backbone == "osa" else CSPDarknet(variant)
