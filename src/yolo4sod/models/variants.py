"""The table of variants. Each network is one row."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from yolo4sod.errors import InputError

COARSEST_STRIDE = 32

Activation = Literal["mish", "silu", "leaky", "hardswish"]
Anchors = tuple[tuple[tuple[float, float], ...], ...]
"""Widths and heights in input pixels, for each head from the finest."""


@dataclass(frozen=True)
class Variant:
    """An architecture. The defaults describe `v1`; levels are listed finest first."""

    name: str
    summary: str
    anchors: Anchors

    backbone: Literal["darknet", "osa"] = "darknet"
    backbone_activation: Activation = "mish"
    backbone_widths: tuple[int, ...] = (32, 64, 128, 256, 512, 1024)  # the stem, then each stage
    backbone_depths: tuple[int, ...] = (1, 2, 8, 8, 4)
    stride_2_stage: Literal["csp", "plain", "none"] = "csp"

    neck: Literal["csp", "panet", "top-down"] = "csp"
    neck_activation: Activation = "silu"
    neck_widths: tuple[int, ...] = (128, 256, 512)  # the last is the stride-32 level
    neck_depth: int = 2
    bifpn: bool = False
    attention: bool = False

    strides: tuple[int, ...] = (8, 16, 32)
    centre_scales: tuple[float, ...] = (2.0, 2.0, 2.0)  # Darknet's scale_x_y
    size_decoding: Literal["squared", "exponential"] = "squared"
    image_size: int = 640

    def scaled(self, width: float, depth: float) -> Self:
        """This variant with `width` times the channels and `depth` times the bottlenecks."""

        def channels(counts: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(8 * max(1, round(count * width / 8)) for count in counts)

        def repeats(count: int) -> int:
            return max(1, round(count * depth))

        return replace(
            self,
            backbone_widths=channels(self.backbone_widths),
            backbone_depths=tuple(map(repeats, self.backbone_depths)),
            neck_widths=channels(self.neck_widths),
            neck_depth=repeats(self.neck_depth),
        )


COCO_ANCHORS = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
TINY_ANCHORS = (((23, 27), (37, 58), (81, 82)), ((81, 82), (135, 169), (344, 319)))
SMALL_OBJECT_ANCHORS = (
    ((5, 8), (8, 15), (15, 10)),
    ((15, 26), (28, 18), (32, 38)),
    ((62, 40), (58, 84), (150, 130)),
)

_V1 = Variant("v1", "the backbone of YOLOv4 with a CSP neck and SiLU", COCO_ANCHORS)
_V2 = replace(
    _V1,
    name="v2",
    summary="v1 with a stride-4 head in place of the stride-32 head",
    anchors=SMALL_OBJECT_ANCHORS,
    neck_widths=(64, 128, 256, 512),
    strides=(4, 8, 16),
)
_OURS = replace(
    _V2,
    name="ours",
    summary="v2, v3 and v4 together: the detector of Wei et al. 2023",
    bifpn=True,
    attention=True,
    image_size=1024,
)
_NANO = replace(
    _OURS,
    name="ours-nano",
    summary="the wiring of ours, narrow and shallow enough for a CPU",
    backbone_activation="hardswish",
    backbone_widths=(16, 32, 64, 128, 256),
    backbone_depths=(1, 2, 3, 1),
    stride_2_stage="none",
    neck_activation="hardswish",
    neck_widths=(16, 32, 64, 128),
    neck_depth=1,
)
_ROWS = (
    Variant(
        "yolov4",
        "CSPDarknet53, SPP and PANet",
        COCO_ANCHORS,
        neck="panet",
        neck_activation="leaky",
        centre_scales=(1.2, 1.1, 1.05),
        size_decoding="exponential",
        image_size=608,
    ),
    Variant(
        "yolov4-tiny",
        "CSPOSANet with one top-down step",
        TINY_ANCHORS,
        backbone="osa",
        backbone_activation="leaky",
        backbone_widths=(32, 64, 128, 256, 512),
        backbone_depths=(),
        neck="top-down",
        neck_activation="leaky",
        neck_widths=(128, 256),
        strides=(16, 32),
        centre_scales=(1.05, 1.05),
        size_decoding="exponential",
        image_size=416,
    ),
    Variant(
        "yolov4-csp",
        "Scaled-YOLOv4: a CSP neck, and Mish throughout",
        COCO_ANCHORS,
        stride_2_stage="plain",
        neck_activation="mish",
    ),
    _V1,
    _V2,
    replace(_V1, name="v3", summary="v1 with BiFPN and weighted concatenation", bifpn=True),
    replace(_V1, name="v4", summary="v1 with Coordinate Attention in the neck", attention=True),
    _OURS,
    replace(
        _NANO.scaled(width=2, depth=1), name="ours-small", summary="ours-nano at twice the width"
    ),
    _NANO,
)
VARIANTS = {row.name: row for row in _ROWS}


def list_variants() -> list[str]:
    """The names that `build_detector` takes."""
    return list(VARIANTS)


def find_variant(name: str) -> Variant:
    if name not in VARIANTS:
        raise InputError(f"unknown variant {name!r}; the variants are {', '.join(VARIANTS)}")
    return VARIANTS[name]
