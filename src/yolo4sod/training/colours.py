"""Random colour changes."""

import numpy as np
import torch
from torch import Tensor

from yolo4sod.runtime.hardware import copy_to_device
from yolo4sod.training.recipe import Recipe

LUMA = np.array([0.299, 0.587, 0.114])
MID_GREY = 0.45


def jitter_colours(images: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Changes each image of a `(N, 3, H, W)` batch in 0..1 by one affine map of its colours."""
    count, brightness, tint = len(images), recipe.brightness, recipe.tint
    gain, contrast, saturation = np.exp(rng.uniform(-brightness, brightness, (3, count, 1, 1)))
    is_colored = rng.random((count, 1, 1)) >= recipe.grayscale
    channel_gains = gain * np.exp(rng.uniform(-tint, tint, (count, 1, 3)) * is_colored)
    saturation *= is_colored
    saturate = saturation * np.eye(3) + (1 - saturation) * LUMA[:, None]
    turn = _hue_turns(2 * np.pi * rng.uniform(-recipe.hue, recipe.hue, (count, 1, 1)))
    matrices, offsets = (
        copy_to_device(torch.from_numpy(x * channel_gains).float(), images.device)
        for x in (turn @ saturate * contrast, MID_GREY * (1 - contrast))
    )
    pixels = images.permute(0, 2, 3, 1)
    changed = offsets.baddbmm(pixels.flatten(1, 2), matrices).clamp_(0, 1)
    return changed.view(pixels.shape).permute(0, 3, 1, 2)


def _hue_turns(angles: np.ndarray) -> np.ndarray:
    """Rotations about the axis of the greys."""
    across = np.cross(np.eye(3), np.full(3, 3**-0.5))
    return np.cos(angles) * np.eye(3) + np.sin(angles) * across + (1 - np.cos(angles)) / 3
