"""Precision-recall curves, and the areas under them."""

from typing import NamedTuple

import numpy as np

from yolo4sod.evaluation.matching import UNMATCHED, Comparison

COCO_RECALLS = np.linspace(0, 1, 101)


class Curve(NamedTuple):
    """One class's detections from the best down, with a point at each that finds an object."""

    scores: np.ndarray
    precision: np.ndarray
    objects: int

    @property
    def recall(self) -> np.ndarray:
        return np.arange(1, len(self.scores) + 1) / self.objects

    @property
    def final_recall(self) -> float:
        return len(self.scores) / self.objects if self.objects else np.nan

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each point's recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def area(self) -> float:
        """AP as Pascal VOC has taken it since 2010."""
        return self.envelope.sum() / self.objects if self.objects else np.nan

    def sampled_area(self) -> float:
        """AP as COCO takes it, at 101 recalls."""
        if not self.objects:
            return np.nan
        return np.append(self.envelope, 0)[np.searchsorted(self.recall, COCO_RECALLS)].mean()


class Ranking:
    """Each class's detections over all images, best first."""

    def __init__(self, comparison: Comparison, classes: int) -> None:
        self.true_labels, self.scores = comparison.truth["label"], comparison.found["score"].copy()
        labels = comparison.found["label"]
        order = np.lexsort([-self.scores, labels])
        self.by_class = np.split(order, np.searchsorted(labels[order], range(classes)))[1:]

    def curves(
        self, matches: np.ndarray, ignored: np.ndarray, excused: np.ndarray | bool = False
    ) -> list[Curve]:
        """A curve for each class.

        Args:
            matches: From `Comparison.match`.
            ignored: A mask of the annotations that count neither as found nor as missed.
            excused: A mask of the detections that are not wrong for matching nothing.
        """
        matched = matches != UNMATCHED
        counted = self.counted(matches, ignored, excused)
        sizes = np.bincount(self.true_labels[~ignored], minlength=len(self.by_class))
        curves = []
        for ranked, size in zip(self.by_class, sizes.tolist(), strict=True):
            ranked = ranked[counted[ranked]]
            (hits,) = np.nonzero(matched[ranked])
            precision = np.arange(1, len(hits) + 1) / (hits + 1)
            curves.append(Curve(self.scores[ranked[hits]], precision, size))
        return curves

    @staticmethod
    def counted(
        matches: np.ndarray, ignored: np.ndarray, excused: np.ndarray | bool = False
    ) -> np.ndarray:
        """A mask of the detections that are either right or wrong."""
        return ~np.where(matches == UNMATCHED, excused, np.append(ignored, False)[matches])
