"""Random scaled, rotated and flipped windows of a data set's images.

Pixels stay on the device. Geometry is NumPy on the host: a GPU needs thousands of windows per
second, and small tensors cost several times as much per operation.
"""

import math

import numpy as np
import torch
from torch import Tensor

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.letterbox import resize
from yolo4sod.training.image_cache import ImageCache
from yolo4sod.training.recipe import Recipe

MAX_CENTER_OFFSET = 0.4  # of the window's size, from the object that it is centered on


class RandomCropSampler:
    """Samples images and windows so that rare classes appear more often.

    Objects are `(n, 5)` arrays of x1, y1, x2, y2 and the label.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe, device: torch.device) -> None:
        assert recipe.image_size is not None
        assert recipe.object_share is not None
        self.recipe, self.image_size = recipe, recipe.image_size
        self.object_probability = recipe.object_share
        self.cache = ImageCache(dataset.samples, recipe.image_size * recipe.max_scale, device)
        class_weights = dataset.class_sizes().clip(min=1) ** -float(recipe.class_balance)
        self.objects, self.cumulative_object_weights = [], []
        for sample in dataset.samples:
            rows = sample.objects
            scales = np.divide(self.cache.get_size(sample), (sample.width, sample.height))
            self.objects.append(np.column_stack([rows["box"] * np.tile(scales, 2), rows["label"]]))
            self.cumulative_object_weights.append(class_weights[rows["label"]].cumsum())
        weights = np.array([x[-1:].sum() for x in self.cumulative_object_weights])
        self.cumulative_image_weights = np.cumsum(
            self.object_probability * weights / weights.sum()
            + (1 - self.object_probability) / len(weights)
        )

    def sample_image(self, rng: np.random.Generator) -> int:
        return _sample_index(self.cumulative_image_weights, rng)

    def paste_window(
        self, image_index: int, target: Tensor, rng: np.random.Generator
    ) -> np.ndarray:
        """Writes a window into the `(3, H, W)` `target`, and returns the objects visible in it.

        A scaled image that is smaller than `target` covers a random part of it.
        """
        recipe, pixels = self.recipe, self.cache.get_pixels(image_index)
        quarter_turns = int(rng.integers(1, 4)) if rng.random() < recipe.rotation else 0
        mirror = bool(recipe.flip) and rng.random() < 0.5
        transpose = quarter_turns % 2 == 1
        flips = ((quarter_turns >= 2) != mirror, quarter_turns in (1, 2))  # of x and y
        scale = self._sample_scale(rng) * self.image_size / max(pixels.shape[1:])
        center = self._sample_center(image_index, rng)
        objects = self.objects[image_index].copy()

        # Tuples below are (x, y) in the source image.
        target_size = target.shape[1:] if transpose else target.shape[:0:-1]
        source_slices, patch_size = [], []
        for axis, (length, requested) in enumerate(
            zip(pixels.shape[:0:-1], target_size, strict=True)
        ):
            span = min(max(1, round(requested / scale)), length)
            if center is None:
                start = int(rng.random() * (length - span + 1))
            else:
                offset = (2 * rng.random() - 1) * MAX_CENTER_OFFSET * span
                start = int(min(max(0, center[axis] + offset - span / 2), length - span))
            size = requested if span < length else min(max(1, round(span * scale)), requested)
            objects[:, axis:4:2] = (objects[:, axis:4:2] - start) * (size / span)
            source_slices.append(slice(start, start + span))
            patch_size.append(size)
        patch = resize(pixels[:, source_slices[1], source_slices[0]], *patch_size)
        objects = clip_objects(objects, *patch_size, min_visible=recipe.min_visible)

        if transpose:
            patch, objects = patch.mT, objects[:, [1, 0, 3, 2, 4]]
        if any(flips):
            patch = patch.flip([2 - axis for axis in (0, 1) if flips[axis]])
        target_slices = []
        for axis, size in enumerate(patch.shape[:0:-1]):
            start = int(rng.random() * (target.shape[2 - axis] - size + 1))
            edges = objects[:, axis:4:2]
            edges[:] = start + (size - edges[:, ::-1] if flips[axis] else edges)
            target_slices.append(slice(start, start + size))
        target[:, target_slices[1], target_slices[0]] = patch
        return objects

    def _sample_scale(self, rng: np.random.Generator) -> float:
        low, high = self.recipe.min_scale, self.recipe.max_scale
        if rng.random() < self.recipe.near_share:
            low, high = high, 2 * high
        return low * math.pow(high / low, rng.random())

    def _sample_center(self, image_index: int, rng: np.random.Generator) -> list[float] | None:
        weights = self.cumulative_object_weights[image_index]
        if not len(weights) or rng.random() >= self.object_probability:
            return None
        x1, y1, x2, y2, _ = self.objects[image_index][_sample_index(weights, rng)].tolist()
        return [(x1 + x2) / 2, (y1 + y2) / 2]


def clip_objects(objects: np.ndarray, width: int, height: int, *, min_visible: float) -> np.ndarray:
    """Keeps the objects that have `min_visible` of their area, or of the window's, inside it."""
    clipped = np.minimum(np.maximum(objects, 0), (width, height, width, height, math.inf))
    areas = np.minimum(compute_areas(objects), width * height)
    return clipped[compute_areas(clipped) >= min_visible * areas]


def compute_areas(objects: np.ndarray) -> np.ndarray:
    return (objects[:, 2] - objects[:, 0]) * (objects[:, 3] - objects[:, 1])


def _sample_index(cumulative_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1]))
