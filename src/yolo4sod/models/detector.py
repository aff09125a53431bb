"""The detector: backbone, neck and head."""

import torch
from torch import Tensor, nn

from yolo4sod.errors import InputError
from yolo4sod.models.backbones import build_backbone
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.head import Head
from yolo4sod.models.necks import build_neck


class Detector(nn.Module):
    """Any variant, as a plain module. `build_detector` makes one.

    Shape:
        `(N, 3, H, W)` RGB in 0..1, of any size, to the same dict in training and evaluation:
        `"boxes"` `(N, A, 4)` as float32 x1, y1, x2, y2 in input pixels, `"objectness_logits"`
        `(N, A)` and `"class_logits"` `(N, A, classes)`.
    """

    def __init__(self, config: DetectorConfig, *, pretrained_backbone: bool = False) -> None:
        super().__init__()
        self.backbone = build_backbone(config, pretrained_backbone)
        self.neck = build_neck(config.architecture, self.backbone.out_channels)
        self.head = Head(config, self.neck.out_channels)

    @property
    def config(self) -> DetectorConfig:
        """Can be replaced by one for the same network, such as with other anchors."""
        return self.head.config

    @config.setter
    def config(self, config: DetectorConfig) -> None:
        self.head.config = config

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.config.class_names

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if images.ndim != 4 or images.shape[1] != 3 or 0 in images.shape[2:]:
            raise InputError(f"expected images of shape N x 3 x H x W, got {tuple(images.shape)}")
        if not images.is_floating_point():
            raise InputError(f"expected images as floats in 0..1, got {images.dtype}")
        return self.head(self.neck(self.backbone(images)))


class RawDetector(nn.Module):
    """A detector's network without its decoding, for back ends that share one `Decoder`."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = detector.backbone, detector.neck, detector.head

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.head.raw_maps(self.neck(self.backbone(images)))


def skeleton(config: DetectorConfig) -> Detector:
    """The detector's shapes alone: nothing is initialised, and no size takes any memory."""
    with torch.device("meta"):
        return Detector(config)


def unwrap_detector(model: object) -> Detector:
    """The detector itself, or the one inside `torch.compile` or a data-parallel wrapper."""
    modules = model.modules() if isinstance(model, nn.Module) else []
    for module in modules:
        if isinstance(module, Detector):
            return module
        if not (hasattr(module, "_orig_mod") or hasattr(module, "module")):
            break
    raise InputError(
        f"expected a model from build_detector or load_detector, got {type(model).__name__}"
    )
