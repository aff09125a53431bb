"""Pascal VOC's protocol, with the precision and recall that Wei et al. 2023 report."""

from collections.abc import Sequence

import numpy as np

from yolo4sod.data.dataset import Dataset, Role
from yolo4sod.evaluation.curves import Curve, Ranking
from yolo4sod.evaluation.matching import IOU_THRESHOLDS, Comparison, by_preference
from yolo4sod.evaluation.scores import Scores, average_precisions

SCORE_STEPS = np.arange(100) / 100


def voc_scores(dataset: Dataset, found: Sequence[np.ndarray], limit: int | None) -> Scores:
    """Precision and recall are taken at the score threshold with the best mean F1."""
    comparison = Comparison.of_best(dataset, found, limit)
    ranking, roles = Ranking(comparison, len(dataset.class_names)), comparison.truth["role"]
    ignored = roles != Role.OBJECT

    # A detection has only its closest object: if that is taken, it is a duplicate.
    pairs = by_preference(comparison.same_class_pairs(), last_resort=roles == Role.CROWD)
    closest = pairs[np.diff(pairs["detection"], prepend=-1) != 0]
    matches = [comparison.match(closest[closest["overlap"] >= t], ignored) for t in IOU_THRESHOLDS]
    curves = [ranking.curves(match, ignored) for match in matches]

    counted = ranking.counted(matches[0], ignored)
    claims = [ranking.scores[ranked[counted[ranked]]] for ranked in ranking.by_class]
    precision, recall, f1 = np.stack(list(map(_by_threshold, curves[0], claims)), axis=1)
    best = int(np.nansum(f1, axis=0).argmax())
    figures = {"precision": precision[:, best], "recall": recall[:, best], "F1": f1[:, best]}
    figures |= average_precisions([[curve.area() for curve in row] for row in curves])
    settings = {"max_detections": limit, "score_threshold": float(SCORE_STEPS[best])}
    return Scores.over_classes("voc", dataset, figures, curves[0], settings)


def _by_threshold(curve: Curve, claims: np.ndarray) -> np.ndarray:
    """Precision, recall and F1 of the scores above each step. Scores come falling."""
    if not curve.objects:
        return np.full((3, len(SCORE_STEPS)), np.nan)
    right, claimed = (np.searchsorted(-scores, -SCORE_STEPS) for scores in (curve.scores, claims))
    f1 = 2 * right / (claimed + curve.objects)
    return np.stack([right / np.maximum(claimed, 1), right / curve.objects, f1])
