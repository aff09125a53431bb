"""Box geometry. Boxes are `(..., 4)` tensors of x1, y1, x2, y2; pairs broadcast."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

TINY = 1e-9  # keeps a quotient of two zeros at zero


def box_sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def box_centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_areas(boxes: Tensor) -> Tensor:
    width, height = box_sizes(boxes).unbind(-1)
    return width * height


def to_xywh(boxes: Tensor) -> Tensor:
    """Left, top, width and height, as COCO writes a box."""
    return torch.cat([boxes[..., :2], box_sizes(boxes)], dim=-1)


def clip_boxes(boxes: Tensor, width: float, height: float) -> Tensor:
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def rescale_boxes(boxes: Tensor, old_size: Sequence[float], new_size: Sequence[float]) -> Tensor:
    """Follows an image that is resized from one (width, height) to another."""
    scales = [new / old for old, new in zip(old_size, new_size, strict=True)]
    return boxes * boxes.new_tensor(scales * 2)


def has_area(boxes: Tensor) -> Tensor:
    return (box_sizes(boxes) > 0).all(-1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """The area that both boxes cover."""
    # An axis at a time: a broadcast is slow when the last dimension has two elements.
    width, height = (
        (a[..., end].minimum(b[..., end]) - a[..., start].maximum(b[..., start])).clamp(min=0)
        for start, end in ((0, 2), (1, 3))
    )
    return width * height


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union."""
    shared = intersection(a, b)
    return shared / (box_areas(a) + box_areas(b) - shared).clamp(min=TINY)


def centre_distance(a: Tensor, b: Tensor) -> Tensor:
    """The squared distance of the centres over the squared diagonal of the box around both."""
    hull = a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])
    distance = (box_centres(a) - box_centres(b)).square().sum(-1)
    return distance / hull.square().sum(-1).clamp(min=TINY)


def distance_iou(a: Tensor, b: Tensor) -> Tensor:
    """DIoU (Zheng et al. 2020)."""
    return iou(a, b) - centre_distance(a, b)


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU (Zheng et al. 2020): DIoU less a penalty for another aspect ratio."""
    angle_a, angle_b = (torch.atan2(*box_sizes(x).clamp(min=1e-4).unbind(-1)) for x in (a, b))
    aspect = (2 / math.pi * (angle_a - angle_b)).square()
    overlap = iou(a, b)
    trade_off = (aspect / (1 - overlap + aspect).clamp(min=TINY)).detach()
    return overlap - centre_distance(a, b) - trade_off * aspect
