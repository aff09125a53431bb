"""This project's neck as a backbone for torchvision's detectors."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from yolo4sod.errors import InputError
from yolo4sod.layers.bifpn import BiFPN
from yolo4sod.layers.conv import CBS
from yolo4sod.models.detector import Detector
from yolo4sod.models.feature_maps import FeatureMaps, adapt_normalization, get_normalization
from yolo4sod.models.timm_backbone import timm_backbone
from yolo4sod.models.variants import VARIANTS

# torchvision's detectors apply this before their backbone sees an image.
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class BackboneWithNeck(nn.Module):
    """A backbone and a `BiFPN`, as torchvision's Faster R-CNN, RetinaNet and FCOS take them.

    Args:
        backbone: The name of a timm model; a module that returns feature maps; or a detector from
            `build_detector`, whose backbone and neck are copied and stand in for the `BiFPN`.
            Images are converted to the `mean` and `std` of its outermost `pretrained_cfg`.
        out_channels: Channels of every output.
        strides: Of the outputs. The default suits Faster R-CNN; RetinaNet and FCOS want
            `(8, 16, 32, 64, 128)`.
        pretrained: Download the timm model's weights.
        neck_options: `passes`, `fusion`, `attention` and `depth` of `BiFPN`.

    Shape:
        `(N, 3, H, W)`, normalised as torchvision's detectors do by default, to a dict of maps
        `(N, out_channels, ceil(H / stride), ceil(W / stride))` with the keys `"0"`, `"1"`, ...

    Example:
        >>> maps = BackboneWithNeck("resnet18", out_channels=32)(torch.rand(2, 3, 100, 128))
        >>> [tuple(x.shape[2:]) for x in maps.values()]
        [(25, 32), (13, 16), (7, 8), (4, 4), (2, 2)]
    """

    def __init__(
        self,
        backbone: str | nn.Module,
        out_channels: int = 256,
        *,
        strides: Sequence[int] = (4, 8, 16, 32, 64),
        pretrained: bool = False,
        **neck_options: Any,
    ) -> None:
        super().__init__()
        if not strides or strides[0] < 1 or any(b != 2 * a for a, b in pairwise(strides)):
            raise InputError(f"each stride must be twice the one before, not {tuple(strides)}")
        if pretrained and not isinstance(backbone, str):
            raise InputError("pretrained is for a timm name; a module brings its own weights")
        if backbone in VARIANTS:
            raise InputError(f"{backbone} is no timm model; pass its model from build_detector")
        self.out_channels = out_channels
        self.neck: nn.Module
        if isinstance(backbone, Detector):
            if neck_options:
                raise InputError(f"a detector brings its own neck; drop {', '.join(neck_options)}")
            self.body = FeatureMaps(_trained_part(backbone), strides)
            self.neck = _Projections(self.body.out_channels, out_channels)
        else:
            if isinstance(backbone, str):
                backbone = timm_backbone(backbone, pretrained=pretrained, normalization=IMAGENET)
            elif get_normalization(backbone) not in (None, IMAGENET):
                backbone = adapt_normalization(backbone, IMAGENET)
            self.body = FeatureMaps(backbone, strides)
            self.neck = BiFPN(self.body.out_channels, out_channels, **neck_options)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {str(level): x for level, x in enumerate(self.neck(self.body(images)))}


def _trained_part(detector: Detector) -> nn.Module:
    backbone, neck = copy.deepcopy((detector.backbone, detector.neck))
    return adapt_normalization(backbone.cpu().float(), IMAGENET).append(neck.cpu().float()).train()


class _Projections(nn.ModuleList):
    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__(CBS(channels, out_channels) for channels in in_channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [project(x) for project, x in zip(self, maps, strict=True)]
