"""The protocol of VisDrone's own toolkit."""

from collections.abc import Sequence

import numpy as np

from yolo4sod.data.dataset import Dataset, Role, Sample
from yolo4sod.evaluation.curves import Curve, Ranking
from yolo4sod.evaluation.matching import IOU_THRESHOLDS, Comparison, by_preference
from yolo4sod.evaluation.scores import Scores, average_precisions

RECALL_LIMITS = (1, 10, 100)


def visdrone_scores(dataset: Dataset, found: Sequence[np.ndarray], limit: int | None) -> Scores:
    """Scores each image's first `limit` detections outside its ignored regions, in their order."""
    truth, kept = zip(*map(_outside_ignored_regions, dataset.samples, found), strict=True)
    classes = len(dataset.class_names)

    def curves_of_first(count: int | None) -> list[list[Curve]]:
        comparison = Comparison(truth, [rows[:count] for rows in kept])
        ranking, pairs = Ranking(comparison, classes), by_preference(comparison.same_class_pairs())
        none = np.zeros(len(comparison.truth), bool)
        matches = (comparison.match(pairs[pairs["overlap"] >= t]) for t in IOU_THRESHOLDS)
        return [ranking.curves(match, none) for match in matches]

    curves = curves_of_first(limit)
    figures = average_precisions([[curve.area() for curve in row] for row in curves])
    fewer = {n: curves_of_first(n) for n in RECALL_LIMITS if limit is None or n < limit}
    for count, rows in [*fewer.items(), (limit, curves)]:
        figures[f"AR{count or ''}"] = np.mean(
            [[c.final_recall for c in row] for row in rows], axis=0
        )
    held = np.concatenate([np.unique(objects["label"]) for objects in truth])
    images_with_class = np.bincount(held, minlength=classes)
    settings: dict[str, float | None] = {"max_detections": limit}
    return Scores.over_classes("visdrone", dataset, figures, curves[0], settings, images_with_class)


def _outside_ignored_regions(sample: Sample, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The objects and detections of which less than half is ignored.

    The toolkit counts whole pixels from 1, and takes a region with both its edges.
    """
    regions = sample.annotations["box"][sample.annotations["role"] >= Role.CROWD]
    if not len(regions):
        return sample.objects, found
    size = (sample.width, sample.height)
    ignored = np.zeros((sample.height + 1, sample.width + 1), bool)
    for left, top, width, height in _whole_pixels(regions):
        ignored[top : top + height + 1, left : left + width + 1] = True
    sums = ignored.cumsum(0, dtype=np.int32).cumsum(1, dtype=np.int32)

    def outside(rows: np.ndarray) -> np.ndarray:
        corners, sides = np.hsplit(_whole_pixels(rows["box"]), 2)
        (x1, y1), (x2, y2) = corners.clip(max=size).T, (corners + sides).clip(max=size).T
        covered = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
        return rows[2 * covered < sides.prod(1)]

    return outside(sample.objects), outside(found)


def _whole_pixels(boxes: np.ndarray) -> np.ndarray:
    """Left, top, width and height, at least 1. Halves round up, even after a subtraction."""
    exact = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return np.floor(exact + 0.5 + 1e-9).clip(1, 2**30).astype(np.int64)
