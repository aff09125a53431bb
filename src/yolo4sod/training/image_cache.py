"""Decoded training images, kept on the device that crops them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from yolo4sod.data.dataset import Sample
from yolo4sod.data.images import load_image
from yolo4sod.data.letterbox import GREY, resize
from yolo4sod.ops.boxes import intersection

MIN_POOL_SIZE, MAX_POOL_SIZE, POOL_BYTES = 8, 128, 1 << 30
GPU_MEMORY_FRACTION = 0.25  # the rest is left for the activations
MIN_DOWNSCALE = 0.75  # above this scale, the memory saved is not worth resampling twice


class ImageCache:
    """All images if they fit in a GPU's memory, otherwise the most recently used ones.

    Attributes:
        is_complete: Whether all images are cached, so that they can be sampled in any order.
        pool_size: Otherwise, how many images to sample from at any one time.
    """

    def __init__(self, samples: Sequence[Sample], max_size: float, device: torch.device) -> None:
        self.samples, self.max_size, self.device = samples, max_size, device
        total_bytes = sum(3 * math.prod(self.get_size(sample)) for sample in samples)
        pool_size = POOL_BYTES * len(samples) // total_bytes
        self.pool_size = int(np.clip(pool_size, MIN_POOL_SIZE, MAX_POOL_SIZE))
        self.is_complete = device.type == "cuda" and (
            total_bytes <= GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[1]
        )
        self.get_pixels = lru_cache(None if self.is_complete else 2 * self.pool_size)(self._decode)
        if self.is_complete:
            with ThreadPoolExecutor() as executor:
                list(executor.map(self.get_pixels, range(len(samples))))

    def get_size(self, sample: Sample) -> tuple[int, int]:
        """The width and height at which the image is cached."""
        scale = self.max_size / max(sample.width, sample.height)
        if scale >= MIN_DOWNSCALE:
            return sample.width, sample.height
        return math.ceil(sample.width * scale), math.ceil(sample.height * scale)

    def _decode(self, index: int) -> Tensor:
        sample = self.samples[index]
        pixels = _mask_ignored_regions(load_image(sample.path).to(self.device), sample)
        return resize(pixels, *self.get_size(sample))


def _mask_ignored_regions(pixels: Tensor, sample: Sample) -> Tensor:
    """Fills regions of unlabeled objects with gray, so that they are not learned as background."""
    if not len(regions := sample.ignored_regions):
        return pixels
    masked = pixels.clone()
    for x1, y1, x2, y2 in regions.round().long().tolist():
        masked[:, y1:y2, x1:x2] = GREY
    is_covered = intersection(sample.boxes[:, None], regions).amax(1) > 0
    for x1, y1, x2, y2 in sample.boxes[is_covered].round().long().tolist():
        masked[:, y1:y2, x1:x2] = pixels[:, y1:y2, x1:x2]
    return masked
