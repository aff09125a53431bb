"""The result of scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from yolo4sod.data.dataset import Dataset
from yolo4sod.evaluation.curves import Curve

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """Figures in percent; `None` where the labels hold no such object.

    Attributes:
        protocol: `"coco"`, `"visdrone"` or `"voc"`.
        overall: `AP50`, `AP`, and the protocol's other figures.
        classes: The same figures for each class.
        images: How many images were scored.
        curves: Each class's precision and recall at an IoU of 0.5.
        settings: What the figures depend on, such as the most detections an image.
    """

    protocol: str
    overall: Figures
    classes: dict[str, Figures]
    images: int
    curves: dict[str, Curve] = field(repr=False, compare=False)
    settings: dict[str, float | None]

    @classmethod
    def over_classes(
        cls,
        protocol: str,
        dataset: Dataset,
        figures: Mapping[str, np.ndarray],
        curves: Sequence[Curve],
        settings: dict[str, float | None],
        weights: np.ndarray | None = None,
    ) -> Self:
        """Each of `figures` holds a value from 0 to 1 for each class, or NaN."""

        def percent(values: np.ndarray, weights: np.ndarray | None = None) -> float | None:
            if not (known := ~np.isnan(values)).any():
                return None
            return 100 * float(
                np.average(values[known], weights=None if weights is None else weights[known])
            )

        classes = {
            name: {figure: percent(values[[label]]) for figure, values in figures.items()}
            for label, name in enumerate(dataset.class_names)
        }
        overall = {figure: percent(values, weights) for figure, values in figures.items()}
        named_curves = dict(zip(dataset.class_names, curves, strict=True))
        return cls(protocol, overall, classes, len(dataset), named_curves, settings)

    def headline(self) -> str:
        ap50, ap = (format_percent(self.overall[name]) for name in ("AP50", "AP"))
        return f"AP50 {ap50}, AP {ap} on {self.images:,} images"

    def to_json(self) -> dict[str, Any]:
        about = {"protocol": self.protocol, **self.settings, "images": self.images}
        return {**self.overall, **about, "classes": self.classes}


def average_precisions(areas: Sequence[Sequence[float]]) -> dict[str, np.ndarray]:
    """The usual three figures, from each class's AP at each of the ten IoU thresholds."""
    table = np.array(areas)
    return {"AP": table.mean(0), "AP50": table[0], "AP75": table[5]}


def format_percent(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f}"
