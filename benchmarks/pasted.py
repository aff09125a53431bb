"""Labeled images pasted into one image, so that tiling can be scored."""

import torch
from PIL import Image

from yolo4sod import Detections, evaluate_detections
from yolo4sod.data.dataset import Dataset


class Pasted:
    """Every fifth photo from `first`, at its own size, in rows of `side` with grey between."""

    def __init__(self, dataset, first, side=5):
        samples = dataset.samples[first::5][: side * side]
        self.dataset = Dataset(dataset.class_names, samples)
        self.corners, top = [], 0
        for row in range(0, len(samples), side):
            left = 0
            for sample in samples[row : row + side]:
                self.corners.append((left, top, left + sample.width, top + sample.height))
                left += sample.width
            top += max(sample.height for sample in samples[row : row + side])
        self.image = Image.new("RGB", (max(c[2] for c in self.corners), top), (114, 114, 114))
        for sample, corners in zip(samples, self.corners, strict=True):
            self.image.paste(Image.open(sample.path), corners)

    def one_by_one(self, predictor):
        paths = (sample.path for sample in self.dataset.samples)
        return evaluate_detections(predictor.stream(paths), self.dataset).overall["AP50"]

    def score(self, found: Detections):
        """Hands each box to the nearest photo, so that each has its 500 detections."""
        corners = torch.tensor(self.corners).float()
        centres = (found.boxes[:, None, :2] + found.boxes[:, None, 2:]) / 2
        outside = (corners[:, :2] - centres).maximum(centres - corners[:, 2:]).amax(2)
        owners, parts = outside.argmin(1), []
        for index, (left, top, _, _) in enumerate(self.corners):
            fields = found[owners == index].to_dict()
            fields["boxes"] = fields["boxes"] - torch.tensor([left, top, left, top])
            parts.append(Detections.from_dict(fields, found.class_names))
        return evaluate_detections(parts, self.dataset).overall["AP50"]
