"""Training batches."""

import numpy as np
import torch
from torch import Tensor

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.letterbox import GREY, to_floats
from yolo4sod.models.detector import Detector, unwrap_detector
from yolo4sod.training.colours import jitter_colours
from yolo4sod.training.fitting import configure_model, fit_recipe
from yolo4sod.training.mixing import compose_crop
from yolo4sod.training.random_crop import RandomCropSampler
from yolo4sod.training.recipe import RECIPES, Recipe

CROPS_PER_DECODE = 4

Batch = tuple[Tensor, list[dict[str, Tensor]]]
"""`(N, 3, side, side)` images in 0..1, and the `"boxes"`, `"labels"` and `"image_size"` of each."""


class TrainingCrops:
    """Makes the batch of any step from the seed and the step alone, so a run can resume.

    Decoding an image costs more than cropping it, so crops come from a pool of decoded images
    that slides along an endless random sequence. Memory then does not grow with the data set.
    A GPU that can hold all images samples from all of them instead.

    Args:
        dataset: From `read_dataset`.
        recipe: Its open settings are fitted to the data; the attribute `recipe` has the result.
        seed: Decides every crop.
        streams: How many different batches a step has, for several processes or passes.
        device: Where the images are cropped and augmented. Targets stay on the CPU.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe = RECIPES["small-object"],
        seed: int = 0,
        streams: int = 1,
        *,
        device: str | torch.device = "cpu",
    ) -> None:
        self.dataset, self.seed, self.streams = dataset, seed, streams
        self.recipe = fit_recipe(recipe, dataset)
        self.device = torch.device(device)
        self.sampler = RandomCropSampler(dataset, self.recipe, self.device)

    def configure_model(self, model: Detector) -> None:
        """Stores the crops' scale in `model.config`, and refits anchors that miss the objects."""
        configure_model(unwrap_detector(model), self.dataset, self.recipe, keep_anchors=True)

    def steps_an_epoch(self) -> float:
        """The steps whose crops hold as many pixels as all images, with at least one an image."""
        assert self.recipe.crop_size is not None
        squares = (self.sampler.image_size / self.recipe.crop_size) ** 2
        aspects = (min(s.width, s.height) / max(s.width, s.height) for s in self.dataset.samples)
        crops = sum(max(1, aspect * squares) for aspect in aspects)
        return crops / (self.recipe.batch_size * self.streams)

    def batch(self, step: int, progress: float = 0.0, stream: int = 0) -> Batch:
        """The batch of `step`, in a run that has made `progress` (0..1)."""
        rng = np.random.default_rng([self.seed, 0, stream, step])
        cache, recipe = self.sampler.cache, self.recipe.at(progress)
        pool_start = step * self.recipe.batch_size // CROPS_PER_DECODE

        def paste_window(target: Tensor) -> np.ndarray:
            image_rng = rng
            if not cache.is_complete:
                position = pool_start + int(rng.integers(max(2, cache.pool_size // self.streams)))
                image_rng = np.random.default_rng([self.seed, 1, stream, position])
            return self.sampler.paste_window(self.sampler.sample_image(image_rng), target, rng)

        assert recipe.crop_size is not None
        shape = (recipe.batch_size, recipe.crop_size, recipe.crop_size, 3)
        pixels = torch.full(shape, GREY, dtype=torch.uint8, device=self.device)
        targets, image_size = [], torch.tensor(recipe.image_size)
        for crop in pixels.permute(0, 3, 1, 2):
            objects = compose_crop(crop, paste_window, recipe, rng)
            boxes = torch.from_numpy(objects[:, :4].astype(np.float32))
            labels = torch.from_numpy(objects[:, 4].astype(np.int64))
            targets.append({"boxes": boxes, "labels": labels, "image_size": image_size})
        return jitter_colours(to_floats(pixels), recipe, rng), targets
