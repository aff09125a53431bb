"""From a detector's outputs to `Detections`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from yolo4sod.defaults import IOU_THRESHOLD, SCORE_THRESHOLD
from yolo4sod.errors import InputError
from yolo4sod.inference.detections import Detections
from yolo4sod.models.config import numbered_classes
from yolo4sod.ops.nms import DuplicateFilter
from yolo4sod.ops.scores import check_finite_outputs, check_limits, confident_predictions


@torch.no_grad()
def postprocess(
    outputs: Mapping[str, Tensor],
    score_threshold: float = SCORE_THRESHOLD,
    iou_threshold: float = IOU_THRESHOLD,
    max_detections: int | None = None,
    *,
    multi_label: bool = False,
    class_agnostic: bool = False,
    diou: bool = False,
    class_names: Sequence[str] | None = None,
) -> list[Detections]:
    """Filters a batch of predictions by score and removes duplicates, in float32.

    A score is a prediction's objectness times the probability of a class. By default each
    object is reported once: a prediction keeps its best class, and of two boxes of different
    classes with an IoU above 0.8 (or `iou_threshold`, if higher) the lower-scoring is dropped.

    Args:
        outputs: `"boxes"` `(N, A, 4)`, `"objectness_logits"` `(N, A)`, `"class_logits"`
            `(N, A, classes)`.
        score_threshold: Only scores above it are kept.
        iou_threshold: A box that overlaps a better one of its class by more is a duplicate.
        max_detections: Keep only this many of the best. Default: all.
        multi_label: Report every class that passes, and suppress only within each class.
        class_agnostic: Apply `iou_threshold` to boxes of different classes too.
        diou: Measure overlap by DIoU instead of IoU.
        class_names: Default: the labels, as text.

    Returns:
        One `Detections` an image, in the pixels of the network's input.

    Raises:
        FloatingPointError: If `outputs` contains NaN or infinity.
    """
    check_limits(score_threshold, iou_threshold, max_detections)
    duplicate_filter = DuplicateFilter(iou_threshold, multi_label, class_agnostic, diou)
    all_boxes, objectness, classes = _checked_outputs(outputs)
    check_finite_outputs([objectness, classes, all_boxes])
    names = tuple(class_names or numbered_classes(classes.shape[2]))
    if len(names) != classes.shape[2]:
        raise InputError(f"got {len(names)} class names for {classes.shape[2]} classes")
    found = []
    for image in range(len(all_boxes)):
        rows, scores, labels = confident_predictions(
            objectness[image], classes[image], score_threshold, multi_label=multi_label
        )
        candidates = Detections(all_boxes[image, rows].float(), scores, labels, names)
        found.append(candidates.apply_nms(duplicate_filter)[:max_detections])
    return found


def _checked_outputs(outputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    boxes, objectness = outputs["boxes"], outputs["objectness_logits"]
    classes = outputs["class_logits"]
    leading = objectness.shape
    if len(leading) != 2 or boxes.shape != (*leading, 4) or classes.shape[:-1] != leading:
        raise InputError(
            "expected boxes (N, A, 4), objectness_logits (N, A) and class_logits (N, A, C), got "
            f"{tuple(boxes.shape)}, {tuple(leading)} and {tuple(classes.shape)}"
        )
    return boxes, objectness, classes
