"""Matches detections with labelled objects, for all images at once."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from yolo4sod.data.dataset import Dataset, Role
from yolo4sod.inference.detections import Detections
from yolo4sod.models.config import match_classes
from yolo4sod.ops.boxes import TINY, box_areas, intersection

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED = -1
OVERLAPS_AT_ONCE = 1 << 22

# An image's detections, with the labels of the data set.
FOUND = np.dtype([("box", "f8", 4), ("label", "i8"), ("score", "f8")])
PAIRS = np.dtype([("detection", "i8"), ("object", "i8"), ("overlap", "f8")])


def as_found(detections: Detections, class_names: Sequence[str]) -> np.ndarray:
    found = np.empty(len(detections), FOUND)
    found["box"], found["score"], labels = detections.numpy()
    found["label"] = np.array(match_classes(detections.class_names, class_names))[labels]
    return found


def best_first(found: np.ndarray) -> np.ndarray:
    return found[np.argsort(-found["score"], kind="stable")]


class Comparison:
    """The annotations and detections of many images, and the pairs that overlap by half or more.

    Attributes:
        truth: All annotations, image after image.
        found: All detections, image after image; an image's best come first.
        pairs: Indices into both, of any two classes, and their overlap.
    """

    def __init__(self, truth: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> None:
        found = list(map(best_first, found))
        self.truth, self.found = np.concatenate(truth), np.concatenate(found)
        pairs, first_object, first_detection = [], 0, 0
        for objects, detections in zip(truth, found, strict=True):
            step = max(1, OVERLAPS_AT_ONCE // max(1, len(objects)))
            for start in range(0, len(detections), step):
                pairs.append(_overlapping(objects, detections[start : start + step]))
                pairs[-1]["object"] += first_object
                pairs[-1]["detection"] += first_detection + start
            first_object += len(objects)
            first_detection += len(detections)
        self.pairs = np.concatenate([np.empty(0, PAIRS), *pairs])

    @classmethod
    def of_best(cls, dataset: Dataset, found: Sequence[np.ndarray], limit: int | None) -> Self:
        """Each image's best `limit` detections, with unlabelled regions taken for background."""
        truth = [s.annotations[s.annotations["role"] != Role.UNLABELLED] for s in dataset.samples]
        return cls(truth, [best_first(rows)[:limit] for rows in found])

    def same_class_pairs(self) -> np.ndarray:
        claimed = self.found["label"][self.pairs["detection"]]
        return self.pairs[claimed == self.truth["label"][self.pairs["object"]]]

    def match(self, pairs: np.ndarray, shareable: np.ndarray | None = None) -> np.ndarray:
        """Lets each detection in turn take the first object in its `pairs` that is still free.

        Args:
            pairs: Sorted by detection, then by that detection's preference.
            shareable: A mask of the annotations that any number of detections may take.

        Returns:
            Each detection's annotation, or `UNMATCHED`.
        """
        matches = np.full(len(self.found), UNMATCHED)
        shareable = np.zeros(len(self.truth), bool) if shareable is None else shareable
        taken = np.zeros(len(self.truth), bool)
        detections, objects = pairs["detection"], pairs["object"]
        # A first choice is final once no earlier detection could still want it. Each round
        # settles all of those at once, which gives the result of taking turns.
        while len(detections):
            earliest = np.full(len(self.truth), len(self.found))
            np.minimum.at(earliest, objects, detections)
            first_choice = np.diff(detections, prepend=-1) != 0
            final = first_choice & (shareable[objects] | (earliest[objects] == detections))
            matches[detections[final]] = objects[final]
            taken[objects[final]] = ~shareable[objects[final]]
            still_open = (matches[detections] == UNMATCHED) & ~taken[objects]
            detections, objects = detections[still_open], objects[still_open]
        return matches


def by_preference(pairs: np.ndarray, last_resort: np.ndarray | None = None) -> np.ndarray:
    """Sorts for `match`: the larger overlap first, and of two equal ones the later object."""
    keys = [-pairs["object"], -pairs["overlap"]]
    keys += [] if last_resort is None else [last_resort[pairs["object"]]]
    return pairs[np.lexsort([*keys, pairs["detection"]])]


def _overlapping(objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Overlap is IoU, but for a crowd the share of the detection that lies in it."""
    true, claimed = (torch.from_numpy(rows["box"].copy()) for rows in (objects, detections))
    shared, areas = intersection(claimed[:, None], true), box_areas(claimed)[:, None]
    crowds = torch.from_numpy(objects["role"] >= Role.CROWD)
    whole = torch.where(crowds, areas, areas + box_areas(true) - shared)
    overlaps = (shared / whole.clamp(min=TINY)).numpy()
    rows, columns = np.nonzero(overlaps >= IOU_THRESHOLDS[0])
    pairs = np.empty(len(rows), PAIRS)
    pairs["detection"], pairs["object"], pairs["overlap"] = rows, columns, overlaps[rows, columns]
    return pairs
