"""Composes one crop from several windows: Mosaic, CutMix, Cutout and MixUp, then blur."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from yolo4sod.data.letterbox import GREY, resize
from yolo4sod.training.random_crop import compute_areas
from yolo4sod.training.recipe import Recipe

PasteWindow = Callable[[Tensor], np.ndarray]
"""Writes a new window into a `(3, H, W)` view, and returns its objects."""


def compose_crop(
    crop: Tensor, paste_window: PasteWindow, recipe: Recipe, rng: np.random.Generator
) -> np.ndarray:
    """Fills the gray, square `crop` in place, and returns its objects."""
    size = crop.shape[1]

    def paste_region(x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        return paste_window(crop[:, y1:y2, x1:x2]) + np.array([x1, y1, x1, y1, 0])

    if rng.random() < recipe.mosaic:
        x, y = (rng.uniform(0.3, 0.7, 2) * size).astype(int).tolist()
        regions = (0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)
        objects = np.concatenate([paste_region(*region) for region in regions])
    else:
        objects = paste_window(crop)
    if rng.random() < recipe.cutmix:
        region, objects = _erase_region(crop, objects, recipe.min_visible, rng)
        objects = np.concatenate([objects, paste_region(*region)])
    if rng.random() < recipe.cutout:
        _, objects = _erase_region(crop, objects, recipe.min_visible, rng)
    if rng.random() < recipe.mixup:
        other = torch.full_like(crop, GREY)
        objects = np.concatenate([objects, paste_window(other)])
        crop.copy_(crop.float().lerp_(other.float(), rng.beta(32, 32)).round_())
    if rng.random() < recipe.blur:
        reduced_size = round(rng.uniform(0.35, 0.75) * size)
        crop.copy_(resize(resize(crop, reduced_size, reduced_size), size, size))
    return objects


def _erase_region(
    crop: Tensor, objects: np.ndarray, min_visible: float, rng: np.random.Generator
) -> tuple[list[int], np.ndarray]:
    """Fills a random rectangle with gray. Returns it, and the objects that remain visible."""
    extent = (rng.uniform(0.2, 0.5, 2) * crop.shape[1]).astype(int)
    start = rng.integers(crop.shape[1] - extent + 1)
    x1, y1, x2, y2 = region = [*start.tolist(), *(start + extent).tolist()]
    crop[:, y1:y2, x1:x2] = GREY
    covered = objects[:, :4].clip((x1, y1, x1, y1), (x2, y2, x2, y2))
    return region, objects[compute_areas(covered) <= (1 - min_visible) * compute_areas(objects)]
