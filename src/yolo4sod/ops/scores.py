"""The score filter, and the checks of its inputs."""

from collections.abc import Iterable

import torch
from torch import Tensor

from yolo4sod.errors import InputError


def check_limits(
    score_threshold: float, iou_threshold: float, max_detections: int | None = None
) -> None:
    for name, value in (("score", score_threshold), ("IoU", iou_threshold)):
        if not 0 <= value <= 1:
            raise InputError(f"the {name} threshold must lie in 0..1, not {value}")
    if max_detections is not None and max_detections < 0:
        raise InputError(f"max_detections cannot be negative, got {max_detections}")


def check_finite_outputs(
    outputs: Iterable[Tensor], compute_dtype: torch.dtype | None = None
) -> None:
    """Raises `FloatingPointError` for NaN or infinity, which would pass as an empty result.

    Args:
        outputs: Tensors that a network computed.
        compute_dtype: The network's precision. Default: the dtype of the non-finite tensor.
    """
    for output in outputs:
        # A sum is 30 times as fast as `isfinite`, which only has to rule out the sum's overflow.
        total = output.sum(dtype=torch.float32 if output.dtype == torch.float16 else None)
        if total.isfinite() or output.isfinite().all():
            continue
        cause = "its weights probably contain NaN or infinity, as after training has diverged"
        if (compute_dtype or output.dtype) == torch.float16:
            cause = (
                "an activation probably exceeded the float16 maximum of 65504, so set precision "
                f"to float32 or bfloat16; if that fails too, {cause}"
            )
        raise FloatingPointError(f"the model's outputs are not finite: {cause}")


def confident_predictions(
    objectness_logits: Tensor, class_logits: Tensor, threshold: float, *, multi_label: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Finds each prediction and class whose objectness times probability is above `threshold`.

    Args:
        objectness_logits: `(A,)`, in any float type.
        class_logits: `(A, classes)`.
        threshold: From 0 to 1.
        multi_label: Return every class of a prediction that passes, not only its best.

    Returns:
        The predictions' indices, float32 scores and labels.
    """
    objectness = objectness_logits.float().sigmoid()
    # No score exceeds its objectness, so the classes of most predictions are never read.
    indices = (objectness > threshold).nonzero()[:, 0]
    scores = objectness[indices, None] * class_logits[indices].float().sigmoid()
    rows, labels = select_classes(scores, threshold, multi_label=multi_label)
    return indices[rows], scores[rows, labels], labels


def select_classes(scores: Tensor, threshold: float, *, multi_label: bool) -> tuple[Tensor, Tensor]:
    """Returns the rows and columns of the `(A, classes)` `scores` that are candidates for NMS."""
    passing = scores > threshold
    if not multi_label:
        labels = torch.arange(scores.shape[1], device=scores.device)
        passing &= labels == scores.argmax(1, keepdim=True)
    rows, columns = passing.nonzero().unbind(1)
    return rows, columns
