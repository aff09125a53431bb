"""Merges the detections of one image at several scales.

The scale with the most confident detections is the primary one, and reports all of them. Every
other scale adds only the object sizes that its neighbor towards the primary one cannot detect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from yolo4sod.inference.detections import Detections
from yolo4sod.inference.tiling import TileGrid
from yolo4sod.ops.nms import DuplicateFilter, find_parts, nms

# Independent of the caller's thresholds, so that those do not change the primary scale.
CONFIDENT_SCORE, SAME_OBJECT_IOU = 0.25, 0.5


@dataclass(frozen=True)
class Pyramid:
    """The network passes over one image.

    Attributes:
        levels: One grid of tiles per scale, finest first.
        is_adaptive: Select the primary level from the detections. Otherwise it is the finest.
        is_single_view: The image is only resized, so there is nothing to merge.
    """

    levels: tuple[TileGrid, ...]
    is_adaptive: bool = False
    is_single_view: bool = False

    def merge_levels(
        self, detections_per_level: Sequence[Detections], duplicate_filter: DuplicateFilter
    ) -> Detections:
        """Takes boxes in image pixels, and returns each object once, by descending score."""
        if self.is_single_view:
            return detections_per_level[0]
        primary_index = 0
        if self.is_adaptive:
            confidences = list(map(_sum_confidence, detections_per_level))
            primary_index = confidences.index(max(confidences))
        selected = []
        for index, detections in enumerate(detections_per_level):
            if index < primary_index:
                detections = detections[self.levels[index + 1].is_small(detections.boxes)]
            elif index > primary_index:
                detections = detections[self.levels[index - 1].may_miss(detections.boxes)]
            selected.append(detections)
        merged = Detections.concatenate(selected, selected[0].class_names)
        merged = merged.apply_nms(duplicate_filter)
        # At too fine a scale, the roof or a wheel of a large object is detected as another one.
        is_large = self.levels[0].is_large(merged.boxes)
        return merged[~find_parts(merged.boxes, merged.labels, is_large)]


def _sum_confidence(detections: Detections) -> float:
    """Sums the squared score of each object. Squaring discounts weak false positives."""
    confident = detections[detections.scores > CONFIDENT_SCORE]
    kept_indices = nms(confident.boxes, confident.scores, SAME_OBJECT_IOU)
    return float(confident.scores[kept_indices].square().sum())
