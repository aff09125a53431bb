"""From the head's raw maps to boxes in pixels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from yolo4sod.models.config import DetectorConfig

BOX_FIELDS = 4
FIRST_CLASS_FIELD = 5  # after the box and the objectness
MAX_LOG_SIZE = 10.0  # keeps exp() finite in a network that is still untrained
LOGIT_MARGIN = 0.1  # covers the rounding of a limit to a half type


class Decoder:
    """Takes one `(N, anchors * fields, H, W)` map a level, and gives the detector's outputs."""

    def __init__(self, config: DetectorConfig) -> None:
        self.variant, self.anchors = config.architecture, config.anchors
        self.num_anchors = len(config.anchors[0])

    def __call__(self, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        """All predictions, ordered by level (finest first), anchor, row, then column."""
        levels = []
        for level, raw in enumerate(maps):
            # One plane a field keeps the arithmetic on contiguous memory.
            planes = raw.contiguous().unflatten(1, (self.num_anchors, -1)).transpose(1, 2)
            rows, columns = (torch.arange(n, device=raw.device) for n in raw.shape[2:])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy")).unsqueeze(1)
            anchors = self._anchor_sizes(level, raw)[:, :, None, None]
            levels.append(self._decode(planes, cells, anchors, level))
        return _joined(levels)

    def confident(self, maps: Sequence[Tensor], threshold: float) -> dict[str, Tensor]:
        """Only the predictions whose objectness may pass `threshold` in one of the images."""
        limit = math.log(max(threshold, 1e-45) / max(1 - threshold, 1e-3)) - LOGIT_MARGIN
        levels = []
        for level, raw in enumerate(maps):
            by_cell = raw.permute(0, 2, 3, 1).unflatten(3, (self.num_anchors, -1))
            passing = by_cell[..., BOX_FIELDS] > limit
            rows, columns, anchors = (passing.any(0) if len(raw) > 1 else passing[0]).nonzero().T
            fields, cells = by_cell[:, rows, columns, anchors].mT, torch.stack([columns, rows])
            sizes = self._anchor_sizes(level, raw)[:, anchors]
            levels.append(self._decode(fields, cells, sizes, level))
        return _joined(levels)

    def _anchor_sizes(self, level: int, like: Tensor) -> Tensor:
        # `new_tensor` would copy from the host, which synchronizes and cannot be in a CUDA graph.
        sizes = [size for anchor in self.anchors[level] for size in anchor]
        scalars = [like.new_full((1,), size, dtype=torch.float32) for size in sizes]
        return torch.cat(scalars).view(-1, 2).T

    def _decode(
        self, fields: Tensor, cells: Tensor, anchors: Tensor, level: int
    ) -> tuple[Tensor, Tensor]:
        """`(N, fields, ...)` to corners and logits; `cells` and `anchors` hold x and y first."""
        stride, scale = self.variant.strides[level], self.variant.centre_scales[level]
        raw = fields[:, :BOX_FIELDS].float()
        centres = raw[:, :2].sigmoid() * (scale * stride) + (cells + (1 - scale) / 2) * stride
        if self.variant.size_decoding == "squared":
            half_sizes = raw[:, 2:].sigmoid().square() * (2 * anchors)
        else:
            half_sizes = raw[:, 2:].clamp(max=MAX_LOG_SIZE).exp() * (anchors / 2)
        corners = torch.cat([centres - half_sizes, centres + half_sizes], dim=1)
        return corners.flatten(2), fields[:, BOX_FIELDS:].flatten(2)


def _joined(levels: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    boxes, logits = (torch.cat(parts, dim=2).mT for parts in zip(*levels, strict=True))
    return {"boxes": boxes, "objectness_logits": logits[..., 0], "class_logits": logits[..., 1:]}
