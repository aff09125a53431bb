"""Fits the open settings of a recipe, and a model's configuration, to a data set."""

import re
import statistics
from dataclasses import replace

import numpy as np

from yolo4sod.data.dataset import Dataset
from yolo4sod.errors import InputError
from yolo4sod.models.detector import Detector
from yolo4sod.models.variants import COARSEST_STRIDE
from yolo4sod.training.anchors import anchor_fit, fit_anchors
from yolo4sod.training.recipe import Recipe

SMALL_OBJECT_SIDE = 11  # pixels; a quarter of the objects may be smaller
IMAGE_SIZES = (640, 4096)
CROP_SIZES = (160, 512)
MIN_REACHABLE = 0.98  # of the objects; below this, anchors are refitted even for trained weights


def relative_sizes(dataset: Dataset) -> np.ndarray:
    """Each object's width and height as shares of its image's long side."""
    boxes = np.concatenate([s.objects["box"] / max(s.width, s.height) for s in dataset.samples])
    if not len(boxes):
        raise InputError(f"no image in {dataset.samples[0].path.parent} has a labelled object")
    return boxes[:, 2:] - boxes[:, :2]


def typical_photo_size(dataset: Dataset) -> int:
    return statistics.median_low(max(sample.width, sample.height) for sample in dataset.samples)


def suggest_image_size(dataset: Dataset) -> int:
    """The smallest at which small objects can be told apart, and none above the photos' own."""
    small = np.quantile(np.sqrt(relative_sizes(dataset).prod(1)), 0.25)
    wanted = _rounded(np.clip(SMALL_OBJECT_SIDE / small, *IMAGE_SIZES), 4 * COARSEST_STRIDE)
    return min(wanted, _rounded(max(64, typical_photo_size(dataset)), COARSEST_STRIDE))


def fit_recipe(recipe: Recipe, dataset: Dataset) -> Recipe:
    """`recipe` with a value for each setting that is `None`."""
    sizes = relative_sizes(dataset)
    image_size = recipe.image_size or suggest_image_size(dataset)
    large = np.quantile(sizes.max(1), 0.99) * image_size
    roomy = min(np.clip(2 * large, *CROP_SIZES), max(64, image_size))
    crop_size = recipe.crop_size or _rounded(roomy, COARSEST_STRIDE)

    # Where objects are rare, crops around them would leave most kinds of background unseen.
    objects_a_crop = len(sizes) / len(dataset) * (crop_size / image_size) ** 2
    object_share = round(0.6 + 0.3 * min(1.0, objects_a_crop), 2)
    sided = any(re.search("left|right", name, re.IGNORECASE) for name in dataset.class_names)
    return replace(
        recipe,
        image_size=image_size,
        crop_size=crop_size,
        object_share=object_share if recipe.object_share is None else recipe.object_share,
        flip=not sided if recipe.flip is None else recipe.flip,
    )


def configure_model(model: Detector, dataset: Dataset, recipe: Recipe, keep_anchors: bool) -> None:
    """Sets the anchors, `image_size` and `photo_size` of `model.config`."""
    assert recipe.image_size is not None
    anchors, sizes = model.config.anchors, relative_sizes(dataset) * recipe.image_size
    if not keep_anchors or anchor_fit(anchors, sizes).reachable < MIN_REACHABLE:
        anchors = fit_anchors(sizes, len(anchors), len(anchors[0]))
    photo_size = typical_photo_size(dataset)
    model.config = replace(
        model.config,
        anchors=anchors,
        image_size=recipe.image_size,
        photo_size=photo_size,
        keep_aspect_ratio=True,  # training crops are never stretched
    )


def _rounded(value: float, multiple: int) -> int:
    return multiple * round(value / multiple)
