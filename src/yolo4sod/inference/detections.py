"""The objects found in one image."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolo4sod.data.images import ImageSource, load_image, to_pillow
from yolo4sod.errors import InputError, import_extra
from yolo4sod.inference.drawing import draw_boxes
from yolo4sod.models.config import labels_of
from yolo4sod.ops.boxes import to_xywh
from yolo4sod.ops.nms import DuplicateFilter

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first.

    Attributes:
        boxes: `(n, 4)` float32 x1, y1, x2, y2 in pixels.
        scores: `(n,)` float32 from 0 to 1.
        labels: `(n,)` int64 indices into `class_names`.
        class_names: The name of every class that the model knows.

    Example:
        >>> boxes, scores = torch.tensor([[0.0, 0, 8, 4], [5, 5, 7, 9]]), torch.tensor([0.9, 0.3])
        >>> found = Detections(boxes, scores, torch.tensor([1, 0]), ("bus", "car"))
        >>> found[found.scores > 0.5].counts()
        {'car': 1}
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    class_names: tuple[str, ...]

    def __post_init__(self) -> None:
        shapes = [tuple(x.shape) for x in (self.boxes, self.scores, self.labels)]
        count = self.scores.numel()
        if shapes != [(count, 4), (count,), (count,)]:
            raise InputError(f"expected boxes (n, 4), scores (n,) and labels (n,), got {shapes}")

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"], class_names: tuple[str, ...]) -> Self:
        """All objects of `parts`, which may be none, in the order given."""
        return cls(
            torch.cat([part.boxes for part in parts] or [torch.empty(0, 4)]),
            torch.cat([part.scores for part in parts] or [torch.empty(0)]),
            torch.cat([part.labels for part in parts] or [torch.empty(0, dtype=torch.int64)]),
            class_names,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor | np.ndarray) -> Self:
        """Selects by position, slice, list of positions or mask. The result is `Detections` too."""
        if isinstance(index, slice) and index.step:  # a tensor takes no negative step
            index = range(len(self))[index]
        elif isinstance(index, np.ndarray):  # nor an array with one
            index = index.copy()
        rows = torch.arange(len(self), device=self.scores.device)[index].reshape(-1)
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def __iter__(self) -> Iterator[Self]:
        return (self[row : row + 1] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Detections({describe_counts(self.counts())})"

    @property
    def names(self) -> list[str]:
        """The class name of each object."""
        return [self.class_names[label] for label in self.labels.tolist()]

    @property
    def xywh(self) -> Tensor:
        """The boxes as left, top, width and height."""
        return to_xywh(self.boxes)

    def filter(self, *, classes: str | Iterable[str] | None = None, min_score: float = 0.0) -> Self:
        """Keeps the objects of the named classes that score at least `min_score`."""
        kept = self.scores >= min_score
        if classes is not None:
            kept &= torch.isin(
                self.labels, self.labels.new_tensor(labels_of(classes, self.class_names))
            )
        return self[kept]

    def apply_nms(self, duplicate_filter: DuplicateFilter) -> Self:
        """Returns the detections that are not duplicates, by descending score."""
        return self[duplicate_filter.select_indices(self.boxes, self.scores, self.labels)]

    def counts(self) -> dict[str, int]:
        """How many objects of each class were found, most frequent first."""
        return dict(Counter(self.names).most_common())

    def to(self, device: str | torch.device) -> Self:
        boxes, scores, labels = (x.to(device) for x in (self.boxes, self.scores, self.labels))
        return replace(self, boxes=boxes, scores=scores, labels=labels)

    def numpy(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The boxes, scores and labels as arrays."""
        on_cpu = self.to("cpu")
        return on_cpu.boxes.numpy(), on_cpu.scores.numpy(), on_cpu.labels.numpy()

    def to_records(self) -> list[dict[str, Any]]:
        """One plain dict an object, for `json.dump` or `pandas.DataFrame`."""
        boxes = self.boxes.double().round(decimals=2).tolist()
        scores = self.scores.double().round(decimals=4).tolist()
        return [
            {"class": self.class_names[label], "label": label, "score": score, "box": box}
            for label, score, box in zip(self.labels.tolist(), scores, boxes, strict=True)
        ]

    def to_dict(self) -> dict[str, Tensor]:
        """`"boxes"`, `"scores"` and `"labels"`, as torchvision and torchmetrics have them."""
        return {"boxes": self.boxes, "scores": self.scores, "labels": self.labels}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], class_names: Sequence[str]) -> Self:
        """The reverse of `to_dict`. Without `"scores"`, as in a target, every score is 1."""
        labels = torch.as_tensor(fields["labels"]).long()
        if len(labels) and not 0 <= labels.min() <= labels.max() < len(class_names):
            raise InputError(
                f"the labels span {labels.min()}..{labels.max()}, "
                f"but there are {len(class_names)} class names"
            )
        scores = torch.ones_like(labels) if fields.get("scores") is None else fields["scores"]
        boxes, scores = (torch.as_tensor(x).detach().float() for x in (fields["boxes"], scores))
        return cls(boxes if len(boxes) else boxes.reshape(0, 4), scores, labels, tuple(class_names))

    def to_supervision(self) -> "supervision.Detections":
        library = import_extra("supervision", feature="to_supervision", extra="supervision")
        boxes, scores, labels = (array.copy() for array in self.numpy())
        names = np.array(self.names, dtype=str)
        return library.Detections(boxes, None, scores, labels, data={"class_name": names})

    @classmethod
    def from_supervision(cls, found: "supervision.Detections", class_names: Sequence[str]) -> Self:
        labels = np.zeros(len(found)) if found.class_id is None else found.class_id
        fields = {"boxes": found.xyxy, "scores": found.confidence, "labels": labels}
        return cls.from_dict(fields, class_names)

    def draw(self, image: ImageSource) -> Image.Image:
        """A copy of `image` with the boxes and a legend on it."""
        picture = to_pillow(load_image(image))
        boxes, scores, labels = (x.tolist() for x in (self.boxes, self.scores, self.labels))
        draw_boxes(picture, boxes, labels, self.class_names, scores=scores)
        return picture


def describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "nothing"
