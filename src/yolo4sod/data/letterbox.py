"""Fits an image to the network, and boxes back to the image."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from yolo4sod.ops.boxes import clip_boxes, rescale_boxes

GREY = 114


def resize(pixels: Tensor, width: int, height: int) -> Tensor:
    """Resamples `(3, H, W)` uint8 pixels with antialiasing, so that tiny objects survive."""
    if pixels.shape[1:] == (height, width):
        return pixels
    # With any other stride for its one image, the result would come in planes, and slowly.
    batch = stack_pixels([pixels]).permute(0, 3, 1, 2)
    resample = partial(F.interpolate, size=(height, width), mode="bilinear", antialias=True)
    # Only the CPU resamples bytes.
    return (resample(batch) if batch.is_cpu else resample(batch.float()).round().byte())[0]


def pad(pixels: Tensor, width: int, height: int) -> Tensor:
    """Extends `(3, H, W)` uint8 pixels with grey on the right and at the bottom."""
    if pixels.shape[1:] == (height, width):
        return pixels
    canvas, (_, rows, columns) = pixels.new_empty((height, width, 3)).permute(2, 0, 1), pixels.shape
    # PyTorch would wake its threads to copy, and they spin on the cores that OpenVINO needs next.
    target: Any = canvas.numpy() if pixels.is_cpu else canvas
    target[:, :rows, :columns] = pixels.numpy() if pixels.is_cpu else pixels
    target[:, rows:] = target[:, :rows, columns:] = GREY
    return canvas


def stack_pixels(images: list[Tensor]) -> Tensor:
    """`(3, H, W)` images of one shape to one contiguous `(N, H, W, 3)` batch."""
    rows = [image.permute(1, 2, 0) for image in images]
    return (rows[0][None] if len(rows) == 1 else torch.stack(rows)).contiguous()


def to_floats(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`(N, H, W, 3)` uint8 to a channels-last `(N, 3, H, W)` in 0..1."""
    return pixels.to(dtype).div_(255).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Letterbox:
    """Resizes an image, then pads it to a multiple of `stride`. Sizes are (width, height)."""

    original: tuple[int, int]
    resized: tuple[int, int]
    stride: int

    @classmethod
    def fit(cls, original: tuple[int, int], long_side: int, stride: int) -> Self:
        width, height = (max(1, round(side * long_side / max(original))) for side in original)
        return cls(original, (width, height), stride)

    @property
    def padded(self) -> tuple[int, int]:
        width, height = self.resized
        return width + -width % self.stride, height + -height % self.stride

    def apply(self, pixels: Tensor) -> Tensor:
        return pad(resize(pixels, *self.resized), *self.padded)

    def restore(self, boxes: Tensor) -> Tensor:
        """Boxes in the network's pixels to the image's, cut off at its edges."""
        # Rounding the resized sides gives each axis a scale of its own.
        return clip_boxes(rescale_boxes(boxes, self.resized, self.original), *self.original)
