"""The settings of a training recipe."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from yolo4sod.errors import InputError

SHARES = (
    *("late_share", "object_share", "near_share", "min_visible", "decay_share", "hue"),
    *("mosaic", "mixup", "cutmix", "cutout", "dropblock", "label_smoothing", "class_balance"),
    *("rotation", "grayscale", "blur", "distillation_weight"),
)


@dataclass(frozen=True)
class Recipe:
    """The defaults are `small-object`: many small crops, taken at high resolution.

    `train` fits the settings that are `None` to the data.

    Attributes:
        epochs: The length of a run that is given none.
        image_size: The long side that the model will resize images to.
        batch_size: Crops a pass, in each process.
        crop_size: The side of a crop, in the network's pixels.
        late_share: The last share of the steps, which comes closer to how the model is used:
            fewer, larger and unmixed crops, and fixed batch statistics. Attention averages over
            its whole input, so it must see large ones before it meets whole images.
        min_scale: The smallest scale of a crop, relative to the model's image size.
        max_scale: The largest.
        near_share: The share of crops at up to twice `max_scale`, which teach large objects.
        object_share: The share of crops that lie around an object; the rest lie anywhere.
        class_balance: That object is drawn with the size of its class to minus this power.
        min_visible: A box stays if this share of it can be seen.
        flip: Mirror half of the crops. Default: unless a class's name holds `left` or `right`.
        brightness: Brightness, contrast and saturation are scaled by up to e to this power.
        tint: The same for each colour channel alone.
        hue: Hues turn by up to this share of the circle. It spoils classes such as `red`.
        mosaic: The share of crops that are made of four.
        mixup: The share that are blended with another.
        cutmix: The share with a part of another pasted in.
        cutout: The share with a part painted grey.
        dropblock: The share of the backbone's outputs that is dropped, in blocks.
        label_smoothing: Class targets are `1 - label_smoothing / 2` and `label_smoothing / 2`.
        optimiser: `"muon"`, with AdamW for what is no hidden kernel, or `"sgd"`.
        learning_rate: The peak rate.
        weight_decay: On hidden kernels only.
        warmup_steps: The steps before the peak; at most a tenth of the run.
        warmup_rate: The rate during those steps, or 0 for one that rises.
        decay_share: The last share of the steps, in which the rate falls linearly.
        final_rate: Where it ends.
        rotation: The probability that a window is rotated by 90, 180 or 270 degrees.
        grayscale: The probability that a crop loses its color.
        blur: The probability that a crop is downscaled to 35 to 75% and upscaled again.
        late_crop_scale: Multiplies `crop_size` in the `late_share`. At 1 the batch size and the
            batch statistics stay as they are, and nothing is compiled again.
        distillation_weight: The fraction of the loss that is against the teacher, if there is one.
    """

    epochs: float = 30
    image_size: int | None = None
    batch_size: int = 8
    crop_size: int | None = None
    late_share: float = 0.15
    min_scale: float = 0.75
    max_scale: float = 1.6
    near_share: float = 0.1
    object_share: float | None = None
    class_balance: float = 0.5
    min_visible: float = 0.35
    flip: bool | None = None
    brightness: float = 0.3
    tint: float = 0.05
    hue: float = 0.0
    mosaic: float = 0.5
    mixup: float = 0.0
    cutmix: float = 0.0
    cutout: float = 0.0
    dropblock: float = 0.0
    label_smoothing: float = 0.0
    optimiser: Literal["muon", "sgd"] = "muon"
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    warmup_steps: int = 50
    warmup_rate: float = 0.0
    decay_share: float = 0.7
    final_rate: float = 0.0
    rotation: float = 0.0
    grayscale: float = 0.0
    blur: float = 0.0
    late_crop_scale: int = 2
    distillation_weight: float = 0.6

    def __post_init__(self) -> None:
        if self.optimiser not in ("muon", "sgd"):
            raise InputError(f"unknown optimiser {self.optimiser!r}; choose from muon, sgd")
        for name, value in vars(self).items():
            field = self.__dataclass_fields__[name]
            if name != "optimiser" and not (value is None and field.default is None):
                whole = field.type in (int, int | None)
                most = 1 if name in SHARES else math.inf
                if not (isinstance(value, int if whole else int | float) and 0 <= value <= most):
                    kind = "whole number" if whole else "number"
                    raise InputError(f"{name} must be a {kind} from 0 to {most}, not {value!r}")
        for name in ("epochs", "batch_size", "learning_rate", "min_scale", "min_visible"):
            if getattr(self, name) == 0:
                raise InputError(f"{name} must be above 0")
        if self.max_scale < self.min_scale:
            raise InputError("max_scale cannot be below min_scale")
        if self.crop_size is not None and self.crop_size < 64:
            raise InputError("crops must be at least 64 pixels wide")

    def is_late(self, progress: float) -> bool:
        return progress >= 1 - self.late_share

    def at(self, progress: float) -> Self:
        """The settings that hold when a run has made `progress` (0..1)."""
        assert self.crop_size is not None
        assert self.image_size is not None
        if not self.is_late(progress):
            return self
        larger = max(self.crop_size, min(self.late_crop_scale * self.crop_size, self.image_size))
        fewer = max(1, round(self.batch_size * (self.crop_size / larger) ** 2))
        return replace(self, batch_size=fewer, crop_size=larger, mosaic=0, mixup=0, cutmix=0)

    def first_falling_step(self, total_steps: int) -> int:
        return round(total_steps * (1 - self.decay_share))

    def learning_rate_at(self, step: int, total_steps: int) -> float:
        if step < (warmup := min(self.warmup_steps, total_steps // 10)):
            return self.warmup_rate or self.learning_rate * (step + 1) / warmup
        start = max(warmup, self.first_falling_step(total_steps))
        fallen = max(0, step - start) / max(1, total_steps - start)
        return self.learning_rate + fallen * (self.final_rate - self.learning_rate)


RECIPES = {
    "small-object": Recipe(),
    # Wei et al. give the size, the optimiser and the rates. They name the augmentations only.
    "paper": Recipe(
        epochs=300,
        image_size=640,
        crop_size=640,
        late_share=0,
        min_scale=0.5,
        max_scale=1.5,
        near_share=0,
        object_share=0,
        mosaic=0.5,
        mixup=0.1,
        cutmix=0.1,
        cutout=0.1,
        dropblock=0.05,
        label_smoothing=0.05,
        optimiser="sgd",
        learning_rate=0.01,
        weight_decay=5e-4,
        warmup_steps=1000,
        warmup_rate=0.003,
        decay_share=1,
        final_rate=1e-4,
    ),
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"unknown recipe {name!r}; the recipes are {', '.join(RECIPES)}")
    return RECIPES[name]
