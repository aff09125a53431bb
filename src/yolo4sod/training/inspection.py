"""Describes a data set before it is trained on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from yolo4sod.data.dataset import Dataset, Sample
from yolo4sod.data.images import load_image, to_pillow
from yolo4sod.data.letterbox import Letterbox, resize
from yolo4sod.inference.drawing import draw_boxes
from yolo4sod.models.variants import Anchors, find_variant
from yolo4sod.ops.boxes import rescale_boxes
from yolo4sod.training.anchors import AnchorFit, anchor_fit, fit_anchors
from yolo4sod.training.fitting import relative_sizes, suggest_image_size, typical_photo_size

SIZE_PERCENTILES = (5, 50, 95)
SHEET_COLUMNS, SHEET_ROWS, CELL_WIDTH, GAP = 3, 3, 800, 8


@dataclass(frozen=True)
class ClassCount:
    """`sides` are the roots of the boxes' areas at `SIZE_PERCENTILES`, in the images' pixels."""

    objects: int
    images: int
    sides: tuple[float, ...]


@dataclass(frozen=True)
class Inspection:
    classes: dict[str, ClassCount]
    empty_images: int
    photo_size: int
    suggested_size: int
    default_fit: AnchorFit
    fitted_anchors: Anchors
    fitted_fit: AnchorFit


def inspect_dataset(dataset: Dataset, variant: str = "ours-nano") -> Inspection:
    """Counts and sizes by class, the image size that training would take, and how anchors fit."""
    anchors, size = find_variant(variant).anchors, suggest_image_size(dataset)
    objects = [sample.objects for sample in dataset.samples]
    table, held = np.concatenate(objects), np.concatenate([np.unique(o["label"]) for o in objects])
    sides = np.sqrt((table["box"][:, 2:] - table["box"][:, :2]).prod(1))
    classes = {}
    for label, name in enumerate(dataset.class_names):
        own = sides[table["label"] == label]
        percentiles = np.percentile(own, SIZE_PERCENTILES).tolist() if len(own) else []
        classes[name] = ClassCount(len(own), int((held == label).sum()), tuple(percentiles))
    sizes = relative_sizes(dataset) * size
    fitted = fit_anchors(sizes, len(anchors))
    return Inspection(
        classes,
        empty_images=sum(not len(rows) for rows in objects),
        photo_size=typical_photo_size(dataset),
        suggested_size=size,
        default_fit=anchor_fit(anchors, sizes),
        fitted_anchors=fitted,
        fitted_fit=anchor_fit(fitted, sizes),
    )


def sample_sheet(dataset: Dataset) -> Image.Image:
    """Images from all over the set, side by side, with their labels drawn on."""
    labelled = [sample for sample in dataset.samples if len(sample.objects)]
    places = np.unique(np.linspace(0, len(labelled) - 1, SHEET_COLUMNS * SHEET_ROWS).round())
    pictures = [_labelled_picture(labelled[int(place)], dataset.class_names) for place in places]
    width, height = (max(sides) + GAP for sides in zip(*(p.size for p in pictures), strict=True))
    columns, rows = min(SHEET_COLUMNS, len(pictures)), -(-len(pictures) // SHEET_COLUMNS)
    sheet = Image.new("RGB", (columns * width - GAP, rows * height - GAP), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return sheet


def _labelled_picture(sample: Sample, class_names: tuple[str, ...]) -> Image.Image:
    fit = Letterbox.fit((sample.width, sample.height), CELL_WIDTH, stride=1)
    picture = to_pillow(resize(load_image(sample.path), *fit.resized))
    boxes = rescale_boxes(sample.boxes, fit.original, fit.resized)
    draw_boxes(picture, boxes.tolist(), sample.labels.tolist(), class_names)
    name = Path(*sample.path.parts[-3:]).as_posix()
    ImageDraw.Draw(picture).text(
        (4, picture.height - 4),
        name,
        "white",
        anchor="ld",
        stroke_width=2,
        stroke_fill="black",
        font_size=14,
    )
    return picture
