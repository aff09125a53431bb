"""COCO's protocol."""

from collections.abc import Sequence

import numpy as np

from yolo4sod.data.dataset import Dataset, Role
from yolo4sod.evaluation.curves import Curve, Ranking
from yolo4sod.evaluation.matching import IOU_THRESHOLDS, Comparison, by_preference
from yolo4sod.evaluation.scores import Scores, average_precisions

AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def coco_scores(dataset: Dataset, found: Sequence[np.ndarray], limit: int | None) -> Scores:
    """Scores each image's best `limit` detections over all classes."""
    comparison = Comparison.of_best(dataset, found, limit)
    ranking, pairs = Ranking(comparison, len(dataset.class_names)), comparison.same_class_pairs()
    crowds, true_areas = comparison.truth["role"] == Role.CROWD, comparison.truth["area"]
    boxes = comparison.found["box"]
    found_areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)

    def curves_within(low: float, high: float) -> list[list[Curve]]:
        ignored = crowds | (true_areas < low) | (true_areas > high)
        excused = (found_areas < low) | (found_areas > high)
        ranked = by_preference(pairs, last_resort=ignored)
        matches = (comparison.match(ranked[ranked["overlap"] >= t], crowds) for t in IOU_THRESHOLDS)
        return [ranking.curves(match, ignored, excused) for match in matches]

    def precisions(curves: list[list[Curve]]) -> dict[str, np.ndarray]:
        return average_precisions([[curve.sampled_area() for curve in row] for row in curves])

    curves = curves_within(0, np.inf)
    figures = precisions(curves)
    for size, (low, high) in AREA_RANGES.items():
        figures[f"AP_{size}"] = precisions(curves_within(low, high))["AP"]
    figures["AR"] = np.mean([[curve.final_recall for curve in row] for row in curves], axis=0)
    return Scores.over_classes("coco", dataset, figures, curves[0], {"max_detections": limit})
