"""A teacher made of the model's own predictions, averaged over flips and scales."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.models.detector import Detector

VIEWS = ((1.0, False), (1.0, True), (0.75, True), (1.25, False))  # scale, horizontal flip
EPSILON = 1e-6


class AveragedViews(nn.Module):
    """Gives a detector's outputs as the mean over `VIEWS`, on the grid of the unchanged image.

    Boxes and classes are weighted by objectness. Objectness comes from the unscaled views alone:
    at another scale, an object is found by another anchor, so a mean would lower every peak.
    """

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model, self.strides = model, model.config.architecture.strides

    @torch.no_grad()
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        views = torch.stack([self._predict_view(images, *view) for view in VIEWS])
        boxes, objectness, classes = views[..., :4], views[..., 4:5], views[..., 5:]
        weights = (objectness + EPSILON) / (objectness + EPSILON).sum(0)
        unscaled = [x for x, (scale, _) in zip(objectness, VIEWS, strict=True) if scale == 1]
        return {
            "boxes": (weights * boxes).sum(0),
            "objectness_logits": torch.stack(unscaled).mean(0)[..., 0].logit(EPSILON),
            "class_logits": (weights * classes).sum(0).logit(EPSILON),
        }

    def _predict_view(self, images: Tensor, scale: float, flip: bool) -> Tensor:
        """`(N, predictions, fields)`: the box in the pixels of `images`, then probabilities."""
        height, width = images.shape[2:]
        view_height, view_width = round(scale * height), round(scale * width)
        view = F.interpolate(images, (view_height, view_width), mode="bilinear")
        outputs = self.model(view.flip(3) if flip else view)
        x1, y1, x2, y2 = outputs["boxes"].unbind(2)
        if flip:
            x1, x2 = view_width - x2, view_width - x1
        x_scale, y_scale = width / view_width, height / view_height
        boxes = torch.stack([x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale], dim=2)
        logits = torch.cat([outputs["objectness_logits"][..., None], outputs["class_logits"]], 2)
        fields = torch.cat([boxes, logits.float().sigmoid()], dim=2).mT

        levels, start = [], 0
        for stride, anchors in zip(self.strides, self.model.config.anchors, strict=True):
            rows, columns = -(-view_height // stride), -(-view_width // stride)
            end = start + len(anchors) * rows * columns
            grid = fields[..., start:end].reshape(len(images), -1, rows, columns)
            size = -(-height // stride), -(-width // stride)
            grid = F.interpolate(grid.flip(3) if flip else grid, size, mode="nearest-exact")
            levels.append(grid.reshape(*fields.shape[:2], -1))
            start = end
        return torch.cat(levels, dim=2).mT
