"""Labelled images, whatever format they were read from."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from yolo4sod.data.images import load_image
from yolo4sod.models.config import NO_LABEL, match_classes
from yolo4sod.ops.boxes import box_areas, clip_boxes, has_area

EDGE_TOLERANCE = 0.01  # pixels: rounding in a label file is no fault


class Role(IntEnum):
    """What an annotation's box holds."""

    OBJECT = 0
    DIFFICULT = 1  # an object that the VOC protocol neither rewards nor misses
    CROWD = 2  # many objects of one class
    UNLABELLED = 3  # objects of any class


class Annotation(NamedTuple):
    box: tuple[float, float, float, float]
    label: int
    role: Role = Role.OBJECT
    area: float = math.nan  # COCO's, from the outline; by default that of the box


# One array an image keeps 100,000 images small, and float64 keeps the file's figures.
ANNOTATIONS = np.dtype([("box", "f8", 4), ("label", "i4"), ("role", "i4"), ("area", "f8")])


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its labels. Boxes are x1, y1, x2, y2 in pixels of the upright image."""

    path: Path
    width: int
    height: int
    annotations: np.ndarray  # of the type `ANNOTATIONS`
    coco_id: int | str | None = None

    @property
    def objects(self) -> np.ndarray:
        """The annotations of single objects."""
        return self.annotations[self.annotations["role"] <= Role.DIFFICULT]

    @property
    def boxes(self) -> Tensor:
        return torch.from_numpy(self.objects["box"].astype(np.float32))

    @property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.objects["label"].astype(np.int64))

    @property
    def ignored_regions(self) -> Tensor:
        """The places whose objects were not labelled one by one."""
        regions = self.annotations[self.annotations["role"] > Role.DIFFICULT]
        return torch.from_numpy(regions["box"].astype(np.float32))


@dataclass
class Dataset:
    """Labelled images, from `read_dataset`. Pixels are read only when they are asked for.

    An item is a `(3, H, W)` uint8 image and a dict with its `"boxes"` and `"labels"`.

    Attributes:
        class_names: In the order of the labels.
        samples: Each image's path, size and labels.
        mended: How often each kind of fault was mended.
        format: What the labels were saved as.
        coco_categories: The label for each category id of a COCO file.
    """

    class_names: tuple[str, ...] = ()
    samples: list[Sample] = field(default_factory=list)
    mended: Counter[str] = field(default_factory=Counter)
    format: str = ""
    coco_categories: dict[int | str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        sample = self.samples[index]
        return load_image(sample.path), {"boxes": sample.boxes, "labels": sample.labels}

    def label_of(self, name: str) -> int:
        """The label of the class with this name in any letter case. A new name is added."""
        (label,) = match_classes([name], self.class_names)
        if label == NO_LABEL:
            self.class_names += (name.strip(),)
        return label % len(self.class_names)

    def add(
        self,
        path: Path,
        size: tuple[int, int],
        annotations: Sequence[Annotation],
        coco_id: int | str | None = None,
    ) -> None:
        """Adds an image of `size` (width, height), and mends its annotations."""
        rows = np.array(list({row[:3]: row for row in annotations}.values()), ANNOTATIONS)
        written = torch.from_numpy(rows["box"].copy())
        boxes = clip_boxes(written, *size)
        kept = has_area(boxes)
        cut = ((boxes - written).abs() > EDGE_TOLERANCE).any(1)
        self.count("repeated rows dropped", len(annotations) - len(rows))
        self.count("boxes without area dropped", int((~kept).sum()))
        self.count("boxes cut at the edge", int((cut & kept).sum()))
        rows["box"] = boxes.numpy()
        rows["area"] = np.where(np.isnan(rows["area"]), box_areas(boxes).numpy(), rows["area"])
        self.samples.append(Sample(path, *size, rows[kept.numpy()], coco_id))

    def count(self, fault: str, times: int = 1) -> None:
        if times:
            self.mended[fault] += times

    def subset(self, samples: Iterable[Sample]) -> Self:
        return replace(self, samples=list(samples), mended=Counter())

    def class_sizes(self) -> np.ndarray:
        """How many objects each class has."""
        labels = np.concatenate([sample.objects["label"] for sample in self.samples])
        return np.bincount(labels, minlength=len(self.class_names))

    def summary(self) -> str:
        objects = sum(len(sample.objects) for sample in self.samples)
        mended = "".join(f"; {fault}: {count:,}" for fault, count in self.mended.items())
        crowds = sum(int((s.annotations["role"] == Role.CROWD).sum()) for s in self.samples)
        held = f"{objects:,} objects and {crowds:,} crowds" if crowds else f"{objects:,} objects"
        return f"{len(self):,} images with {held}{mended}"
