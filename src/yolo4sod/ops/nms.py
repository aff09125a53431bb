"""Greedy non-maximum suppression that compares only boxes close enough to matter."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from yolo4sod.errors import InputError
from yolo4sod.ops.boxes import box_areas, box_centres, box_sizes, distance_iou, intersection, iou
from yolo4sod.ops.neighbours import NeighbourGrid

BOXES_AT_ONCE = 1024
MAX_DENSE_BOXES = 128  # up to this count, comparing all pairs is faster than building a grid
PART_SHARE = 0.9  # of a box that must lie in another to be a part of it
# Two labels on one vehicle mostly overlap by more than this, a rider and a motorcycle by less.
CROSS_CLASS_IOU_THRESHOLD = 0.8


@dataclass(frozen=True)
class DuplicateFilter:
    """NMS within each class, then across classes. The fields are the options of `postprocess`."""

    iou_threshold: float
    multi_label: bool = False
    class_agnostic: bool = False
    diou: bool = False

    def __post_init__(self) -> None:
        if self.multi_label and self.class_agnostic:
            raise InputError(
                "multi_label and class_agnostic are mutually exclusive: "
                "class-agnostic NMS keeps one class per box"
            )

    @property
    def cross_class_threshold(self) -> float:
        return max(self.iou_threshold, CROSS_CLASS_IOU_THRESHOLD)

    def select_indices(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Returns the indices of the boxes that are not duplicates, by descending score."""
        groups = None if self.class_agnostic else labels
        kept = nms(boxes, scores, self.iou_threshold, groups, diou=self.diou)
        if self.multi_label or self.class_agnostic:
            return kept
        return kept[nms(boxes[kept], scores[kept], self.cross_class_threshold, diou=self.diou)]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    groups: Tensor | None = None,
    *,
    diou: bool = False,
) -> Tensor:
    """The indices of the boxes that no better, surviving box overlaps by more than the threshold.

    Args:
        boxes: `(n, 4)` finite corners.
        scores: `(n,)`. Of two equal scores, the earlier is the better.
        iou_threshold: From 0 to 1.
        groups: `(n,)` integers, such as labels. Only boxes of one group suppress each other.
        diou: Measure overlap by DIoU, which spares neighbours whose centres lie apart.

    Returns:
        Indices in order of falling score.
    """
    order = scores.argsort(descending=True, stable=True)
    if len(order) < 2:
        return order
    groups = torch.zeros_like(order) if groups is None else groups[order]
    boxes = boxes[order].float()
    if len(order) <= MAX_DENSE_BOXES:
        overlaps = (distance_iou if diou else iou)(boxes[:, None], boxes).double()
        suppresses = ((overlaps > iou_threshold) & (groups[:, None] == groups)).triu(1)
        return order[_resolve_suppression(len(order), suppresses.nonzero().T)]
    contest = _Contest(boxes, groups, iou_threshold, diou)
    return order[contest.survivors(torch.arange(len(order), device=order.device))]


def find_parts(boxes: Tensor, groups: Tensor, wholes: Tensor) -> Tensor:
    """A mask of the boxes that lie in an earlier one of their group that `wholes` marks."""
    parts = torch.zeros_like(wholes)
    if not wholes.any():
        return parts
    grid = NeighbourGrid(box_centres(boxes.double()), box_sizes(boxes.double()) / 2, groups)
    seekers = wholes.nonzero()[:, 0]
    for places, inner in grid.pairs(seekers, torch.arange(len(boxes), device=boxes.device)):
        outer = seekers[places]
        inside = intersection(boxes[outer], boxes[inner]) > PART_SHARE * box_areas(boxes[inner])
        parts[inner[inside & (outer < inner)]] = True
    return parts


def _resolve_suppression(box_count: int, pairs: Tensor) -> Tensor:
    """Returns the mask of greedy NMS, given `(2, n)` indices where row 0 suppresses row 1.

    Applying all pairs at once until nothing changes converges to the sequential result.
    """
    suppressors, suppressed = pairs
    kept = torch.ones(box_count, dtype=torch.bool, device=pairs.device)
    while True:
        updated = torch.ones_like(kept).index_fill_(0, suppressed[kept[suppressors]], False)
        if updated.equal(kept):
            return kept
        kept = updated


class _Contest:
    """Boxes, best first, and the grid in which each finds its rivals."""

    def __init__(self, boxes: Tensor, groups: Tensor, threshold: float, diou: bool) -> None:
        self.boxes, self.threshold = boxes, threshold
        self.overlap = distance_iou if diou else iou

        # On each axis, an IoU above t needs a shared length of t times the longer side. That
        # holds the centres within `spread` times either box's side; 1e-3 covers rounding.
        spread = max(1 - threshold, (1 - threshold) / max(2 * threshold, 1e-9)) + 1e-3
        sizes = box_sizes(boxes.double()).clamp(min=0)
        reaches = (sizes * spread).minimum(sizes.amax(0))
        self.grid = NeighbourGrid(box_centres(boxes.double()), reaches, groups)

    def survivors(self, ranks: Tensor) -> Tensor:
        if len(ranks) <= BOXES_AT_ONCE:
            return self._settle(ranks)
        # Most boxes fall to the few survivors of the better half, and never meet each other.
        better, worse = ranks.chunk(2)
        kept = self.survivors(better)
        alive = torch.ones_like(worse, dtype=torch.bool)
        for _, losers in self._clashes(kept, worse):
            alive[losers] = False
        return torch.cat([kept, self.survivors(worse[alive])])

    def _settle(self, ranks: Tensor) -> Tensor:
        clashes = [torch.stack(pair) for pair in self._clashes(ranks, ranks)]
        pairs = torch.cat([ranks.new_empty(2, 0), *clashes], dim=1)
        return ranks[_resolve_suppression(len(ranks), pairs)]

    def _clashes(self, attackers: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of positions in both lists of ranks where the first suppresses the second."""
        for winners, losers in self.grid.pairs(attackers, targets):
            a, b = attackers.index_select(0, winners), targets.index_select(0, losers)
            overlap = self.overlap(self.boxes.index_select(0, a), self.boxes.index_select(0, b))
            clash = ((overlap.double() > self.threshold) & (a < b)).nonzero()[:, 0]
            yield winners.index_select(0, clash), losers.index_select(0, clash)
