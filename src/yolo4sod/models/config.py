"""What it takes to rebuild a detector, apart from its tensors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from yolo4sod.errors import InputError
from yolo4sod.models.variants import Anchors, Variant, find_variant

NO_LABEL = -1
MAX_SCALE = 4.0
MAX_SIZE_RATIO = (
    1.5  # an image this much larger or smaller than the training images is just resized
)
MAX_IMAGE_SIZE = 16_384


@dataclass(frozen=True)
class DetectorConfig:
    """A variant, scaled and fitted to a task.

    Attributes:
        variant: The name of a row in the table of variants.
        class_names: One name a class, in the order of the class logits.
        anchors: Widths and heights in input pixels, for each head from the finest. They live
            here and not in a buffer, which `model.bfloat16()` would round.
        image_size: The long side that the weights expect an image to have.
        width: Multiplies the variant's channels.
        depth: Multiplies the variant's bottlenecks.
        photo_size: The typical long side of the training photos. With `image_size` it gives the
            scale at which the model knows its objects, which tiling keeps.
        backbone: The name of a timm model that replaces the variant's own backbone.
        licence: The SPDX identifier of the weights' licence. Fine-tuned weights inherit it.
        keep_aspect_ratio: Letterbox images. If false they are stretched to a square of
            `image_size`, as Darknet does unless its configuration sets `letter_box=1`.
    """

    variant: str
    class_names: tuple[str, ...]
    anchors: Anchors
    image_size: int
    width: float = 1.0
    depth: float = 1.0
    photo_size: int = 1400
    backbone: str | None = None
    licence: str | None = None
    keep_aspect_ratio: bool = True

    @classmethod
    def default(cls, variant: str, class_names: tuple[str, ...]) -> Self:
        row = find_variant(variant)
        return cls(variant, class_names, row.anchors, row.image_size)

    def __post_init__(self) -> None:
        heads = len(find_variant(self.variant).strides)
        if not self.class_names:
            raise InputError("a detector needs at least one class")
        texts = (*self.class_names, self.backbone or "", self.licence or "")
        if not all(isinstance(text, str) for text in texts):
            raise InputError("class names, the backbone and the licence must be strings")
        if len(set(self.class_names)) < len(self.class_names):
            raise InputError(f"class names must differ: {', '.join(self.class_names)}")
        if not (0 < self.width <= MAX_SCALE and 0 < self.depth <= MAX_SCALE):
            raise InputError(
                f"width and depth must be above 0 and at most {MAX_SCALE:g}, "
                f"not {self.width} and {self.depth}"
            )
        check_image_size(self.image_size)
        if not self.photo_size >= 1:
            raise InputError(f"the photo size must be at least 1, not {self.photo_size}")
        counts = {len(head) for head in self.anchors}
        if len(self.anchors) != heads or len(counts) != 1 or 0 in counts:
            raise InputError(f"{self.variant} needs {heads} equally long lists of anchors")
        if not all(0 < side < math.inf for head in self.anchors for pair in head for side in pair):
            raise InputError("anchors must have a positive width and height")

    @property
    def architecture(self) -> Variant:
        return find_variant(self.variant).scaled(self.width, self.depth)

    def large_photo_rule(self, size: int) -> tuple[float, float]:
        """The long side above which a photo should not shrink to `size`, and the scale for it."""
        photo_size = max(self.photo_size, size)
        return MAX_SIZE_RATIO * photo_size, size / photo_size

    @property
    def small_image_scale(self) -> float:
        """The scale for a crop: 1, or the factor by which the training images were upscaled."""
        return max(1.0, self.image_size / self.photo_size)

    @property
    def max_resize_scale(self) -> float:
        """An image that needs more upscaling than this to reach `image_size` may be a crop."""
        return MAX_SIZE_RATIO * self.small_image_scale


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(str(label) for label in range(count))


def match_classes(names: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each name's place in `known`, whatever its letter case, or `NO_LABEL`."""
    places = {name.strip().casefold(): place for place, name in enumerate(known)}
    return [places.get(name.strip().casefold(), NO_LABEL) for name in names]


def labels_of(names: str | Iterable[str], known: Sequence[str]) -> list[int]:
    """As `match_classes`, for names that must all be known."""
    names = [names] if isinstance(names, str) else list(names)
    if NO_LABEL in (labels := match_classes(names, known)):
        unknown = names[labels.index(NO_LABEL)]
        raise InputError(f"unknown class {unknown!r}; the classes are {', '.join(known)}")
    return labels


def check_image_size(size: int) -> None:
    if not isinstance(size, int) or not 1 <= size <= MAX_IMAGE_SIZE:
        raise InputError(
            f"the image size must be a whole number from 1 to {MAX_IMAGE_SIZE}, not {size!r}"
        )
