"""The training loss, against labels and against a teacher's predictions."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.errors import InputError
from yolo4sod.models.config import NO_LABEL, DetectorConfig
from yolo4sod.ops.boxes import complete_iou
from yolo4sod.training.assignment import assign_targets, find_candidates

LOSS_TERMS = ("box", "objectness", "class")
BOX_GAIN, OBJECTNESS_GAIN, CLASS_GAIN = 5.0, 0.6, 0.8
DISTILLED_FRACTION = 0.01  # of the teacher's predictions; the rest have a negligible objectness
PADDING_ROW = (0, 0, 0, 8, 8, NO_LABEL)

Outputs = Mapping[str, Tensor]


def pack_targets(targets: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """One float32 row per object: the image's index in the batch, x1, y1, x2, y2, the label."""
    boxes, labels = (torch.cat([target[key] for target in targets]) for key in ("boxes", "labels"))
    counts = torch.tensor([len(target["labels"]) for target in targets], device=boxes.device)
    return torch.column_stack([torch.repeat_interleave(counts), boxes, labels]).float()


def pad_objects(objects: Tensor, row_count: int) -> Tensor:
    """Appends rows that the loss ignores."""
    return torch.cat([objects, objects.new_tensor(PADDING_ROW).repeat(row_count - len(objects), 1)])


class DetectionLoss(nn.Module):
    """Cross-entropy on objectness everywhere; CIoU and class cross-entropy on the positives.

    Args:
        config: The model's `config`.
        label_smoothing: Moves the class targets this fraction of the way to one half.
    """

    def __init__(self, config: DetectorConfig, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing, self.image_size = label_smoothing, config.image_size
        self.strides = config.architecture.strides
        self.num_anchors = len(config.anchors[0])

    def forward(
        self, outputs: Outputs, targets: Sequence[Mapping[str, Tensor]], image_shape: Sequence[int]
    ) -> dict[str, Tensor]:
        """The `"box"`, `"objectness"` and `"class"` terms; their sum is the loss.

        Args:
            outputs: The detector's.
            targets: For each image, `"boxes"` `(n, 4)` in its pixels and `"labels"` `(n,)`.
            image_shape: The height and width of the batch.
        """
        if (image_size := int(targets[0].get("image_size", self.image_size))) != self.image_size:
            raise InputError(
                f"the crops have image_size={image_size}, but the model would predict at "
                f"image_size={self.image_size}; call crops.configure_model(model) before "
                "DetectionLoss(model.config)"
            )
        objects = pack_targets(targets).to(outputs["boxes"].device)
        terms = self.compute_supervised_terms(outputs, objects, image_shape)
        return dict(zip(LOSS_TERMS, terms, strict=True))

    def compute_supervised_terms(
        self, outputs: Outputs, objects: Tensor, image_shape: Sequence[int]
    ) -> Tensor:
        """`LOSS_TERMS` for `objects` from `pack_targets`, with static shapes."""
        batch_size, prediction_count, class_count = outputs["class_logits"].shape
        predictions = _flatten_batch(outputs)
        boxes, labels = objects[:, 1:5], objects[:, 5].long()
        candidates = find_candidates(boxes, image_shape, self.strides, self.num_anchors)
        candidates += objects[:, :1].long() * prediction_count
        indices, qualities = assign_targets(predictions, boxes, labels, candidates)

        objectness = torch.zeros_like(predictions["objectness_logits"], dtype=torch.float32)
        objectness.index_add_(0, indices.flatten(), qualities.flatten())
        classes = (labels[:, None, None] == torch.arange(class_count, device=labels.device)).float()
        classes += self.label_smoothing * (0.5 - classes)
        return _compute_terms(
            predictions, objectness, indices, qualities, boxes[:, None], classes, batch_size
        )


def compute_distillation_terms(outputs: Outputs, teacher_outputs: Outputs) -> Tensor:
    """`LOSS_TERMS` with the teacher's prediction at the same cell and anchor as the target."""
    teacher = _flatten_batch(teacher_outputs)
    objectness = teacher["objectness_logits"].float().sigmoid()
    weights, indices = objectness.topk(round(DISTILLED_FRACTION * len(objectness)), sorted=False)
    boxes, classes = teacher["boxes"][indices], teacher["class_logits"][indices].float().sigmoid()
    batch_size = len(outputs["boxes"])
    return _compute_terms(
        _flatten_batch(outputs), objectness, indices, weights, boxes, classes, batch_size
    )


def _flatten_batch(outputs: Outputs) -> dict[str, Tensor]:
    return {name: x.flatten(0, 1) for name, x in outputs.items()}


def _compute_terms(
    predictions: Outputs,
    objectness: Tensor,
    indices: Tensor,
    weights: Tensor,
    boxes: Tensor,
    classes: Tensor,
    batch_size: int,
) -> Tensor:
    """`objectness` is the target of all predictions; `boxes` and `classes`, of `indices`."""
    # The backward pass of `x[indices]` is serial in repeated indices, which padding has many of.
    predicted_boxes, class_logits = (
        predictions[name].index_select(0, indices.flatten()).unflatten(0, indices.shape).float()
        for name in ("boxes", "class_logits")
    )
    box_error = ((1 - complete_iou(predicted_boxes, boxes)) * weights).sum()
    objectness_error = F.binary_cross_entropy_with_logits(
        predictions["objectness_logits"].float(), objectness, reduction="sum"
    )
    class_error = F.binary_cross_entropy_with_logits(
        class_logits, classes.expand_as(class_logits), weights[..., None], reduction="sum"
    )
    terms = [BOX_GAIN * box_error, OBJECTNESS_GAIN * objectness_error, CLASS_GAIN * class_error]
    return torch.stack(terms) / weights.sum().clamp(min=batch_size)
