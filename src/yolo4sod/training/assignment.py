"""Assigns predictions to objects.

No shape depends on a tensor's values and nothing is read back to the host, so a CUDA graph can
replay the assignment.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from yolo4sod.ops.boxes import box_centres, iou

POSITIVES_PER_OBJECT = 6
IOU_POWER = 6
MIN_QUALITY = 0.05  # an object that no prediction overlaps yet still needs a gradient
RESERVATION_ROUNDS = 12  # this many objects with the same candidates each get a positive
IOU_LEVELS = 4096  # IoU is quantized so that one integer holds a priority and an object index


class AssignmentResult(NamedTuple):
    """Both are `(objects, POSITIVES_PER_OBJECT)`."""

    indices: Tensor  # into the batch's flattened predictions
    qualities: Tensor  # the objectness target and the loss weight; 0 where not assigned


def find_candidates(
    boxes: Tensor, image_shape: Sequence[int], strides: Sequence[int], num_anchors: int
) -> Tensor:
    """For each box, the indices of all anchors in the 2 x 2 cells nearest its center, by level."""
    centers = box_centres(boxes)
    pair, anchors = (torch.arange(n, device=boxes.device) for n in (2, num_anchors))
    indices, start = [], 0
    for stride in strides:
        height, width = (-(-size // stride) for size in image_shape)
        first = (centers / stride - 0.5).floor().long()
        columns = first[:, :1].clamp(0, max(0, width - 2)) + pair[:width]
        rows = first[:, 1:].clamp(0, max(0, height - 2)) + pair[:height]
        cells = (rows[:, :, None] * width + columns[:, None, :]).flatten(1)
        indices.append((start + anchors[:, None] * (height * width) + cells[:, None]).flatten(1))
        start += num_anchors * height * width
    return torch.cat(indices, dim=1)


@torch.no_grad()
def assign_targets(
    predictions: Mapping[str, Tensor], boxes: Tensor, labels: Tensor, candidates: Tensor
) -> AssignmentResult:
    """Assigns to each object the candidates that align best with it by score and IoU.

    Args:
        predictions: The detector's outputs, with the batch and prediction dimensions flattened.
        boxes: `(objects, 4)`.
        labels: `(objects,)`. Rows with a negative label are padding.
        candidates: `(objects, k)` indices into `predictions`.
    """
    is_object = labels[:, None] >= 0
    overlaps = iou(predictions["boxes"][candidates], boxes[:, None]).clamp(min=1e-3)
    scores = predictions["objectness_logits"][candidates].float().sigmoid()
    scores *= predictions["class_logits"][candidates, labels[:, None]].float().sigmoid()
    alignments = scores.clamp(min=1e-9).sqrt() * overlaps**IOU_POWER

    # A prediction belongs to the object with the highest priority, which is unique and above 0.
    object_count = max(1, len(boxes))
    object_indices = torch.arange(len(boxes), device=boxes.device)[:, None]
    priorities = (overlaps * IOU_LEVELS).long() * object_count + object_indices
    max_priorities = labels.new_zeros(len(predictions["boxes"]))

    def request_candidates(columns: Tensor, bonus: int, mask: Tensor) -> Tensor:
        indices = candidates.gather(1, columns)
        requests = (priorities.gather(1, columns) + 2 * bonus * IOU_LEVELS * object_count) * mask
        max_priorities.scatter_reduce_(0, indices.flatten(), requests.flatten(), "amax")
        return (max_priorities[indices] % object_count == object_indices) & mask

    # Each object first reserves its best free candidate. Earlier rounds have the higher bonus.
    is_pending = is_object
    for bonus in range(RESERVATION_ROUNDS, 0, -1):
        is_taken = max_priorities[candidates] > 0
        columns = alignments.masked_fill(is_taken, -1).argmax(1, keepdim=True)
        is_pending = is_pending & ~request_candidates(columns, bonus, is_pending)
    owners = max_priorities[candidates]
    is_reserved = (owners > 0) & (owners % object_count == object_indices)

    positive_count = min(POSITIVES_PER_OBJECT, candidates.shape[1])
    columns = alignments.masked_fill(is_reserved, torch.inf).topk(positive_count).indices
    is_assigned = request_candidates(columns, 0, is_object)
    alignments, overlaps = (x.gather(1, columns) * is_assigned for x in (alignments, overlaps))
    best_overlaps = overlaps.amax(1, keepdim=True).clamp(min=MIN_QUALITY)
    qualities = alignments / alignments.amax(1, keepdim=True).clamp(min=1e-30) * best_overlaps
    return AssignmentResult(candidates.gather(1, columns), qualities)
