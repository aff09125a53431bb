"""Brings labels to the upright image, where their file has them in another frame."""

import math
from collections.abc import Sequence
from pathlib import Path

from yolo4sod.data.dataset import Annotation, Dataset
from yolo4sod.data.images import QUARTER_TURNS, read_header
from yolo4sod.errors import InputError

Box = tuple[float, float, float, float]
Size = tuple[float, float]


def add_upright(
    dataset: Dataset,
    image: Path,
    annotations: Sequence[Annotation],
    recorded: Size,
    label_file: Path,
    coco_id: int | str | None = None,
) -> None:
    """Adds an image whose label file says that it has the `recorded` size, or zeros."""
    size, orientation = read_header(image)
    if annotations and all(recorded) and recorded != size:
        swapped = recorded == size[::-1]
        if swapped and orientation in QUARTER_TURNS and _lie_within(annotations, recorded):
            annotations = [_turned(row, orientation, size) for row in annotations]
            dataset.count("images whose labels were turned with their EXIF orientation")
        elif swapped and _lie_within(annotations, size):
            dataset.count("images with width and height recorded the wrong way round")
        elif math.isclose(recorded[0] / recorded[1], size[0] / size[1], rel_tol=0.01):
            annotations = [_scaled(row, recorded, size) for row in annotations]
            dataset.count("images whose labels were scaled to their size")
        else:
            raise InputError(
                f"{label_file} labels an image of {recorded[0]:g} x {recorded[1]:g}, "
                f"but {image} is {size[0]} x {size[1]}"
            )
    dataset.add(image, size, annotations, coco_id)


def around_rotated(box: Box, degrees: float) -> Box:
    """The upright box around one that CVAT says is rotated about its centre."""
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wider = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2
    taller = ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
    return x1 - wider, y1 - taller, x2 + wider, y2 + taller


def _lie_within(annotations: Sequence[Annotation], size: Size) -> bool:
    """By the centres, since a box may reach past the edge."""
    boxes = (row.box for row in annotations)
    return all(x1 + x2 <= 2 * size[0] and y1 + y2 <= 2 * size[1] for x1, y1, x2, y2 in boxes)


def _turned(row: Annotation, orientation: int, upright: Size) -> Annotation:
    y1, x1, y2, x2 = row.box
    if orientation in (6, 7):
        x1, x2 = upright[0] - x2, upright[0] - x1
    if orientation in (7, 8):
        y1, y2 = upright[1] - y2, upright[1] - y1
    return row._replace(box=(x1, y1, x2, y2))


def _scaled(row: Annotation, old: Size, new: Size) -> Annotation:
    x, y = new[0] / old[0], new[1] / old[1]
    x1, y1, x2, y2 = row.box
    return row._replace(box=(x1 * x, y1 * y, x2 * x, y2 * y), area=row.area * x * y)
