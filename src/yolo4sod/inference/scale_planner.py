"""Decides from an image's size at which scales, and in which tiles, the network sees it."""

import math
from dataclasses import replace
from typing import Literal

from yolo4sod.errors import InputError
from yolo4sod.inference.pyramid import Pyramid
from yolo4sod.inference.tiling import TileGrid, Tiling
from yolo4sod.models.config import DetectorConfig, check_image_size

MAX_SCALE_STEP = 3  # between adjacent levels
MAX_COARSE_LEVELS = 2  # a ninth of the training scale already covers objects of 2,000 pixels
SMALL_IMAGE_UPSCALE = 2


class ScalePlanner:
    """Builds the `Pyramid` of each image. `size` and `tiling` are the options of `Predictor`."""

    def __init__(
        self, config: DetectorConfig, size: int | None, tiling: Tiling | Literal["auto"] | None
    ) -> None:
        self.config, self.tiling = config, tiling
        self.size = config.image_size if size is None else size
        check_image_size(self.size)
        if not (tiling in ("auto", None) or isinstance(tiling, Tiling)):
            raise InputError(f'tiling must be "auto", None or a Tiling, not {tiling!r}')
        self.large_above, self.tile_scale = config.large_photo_rule(self.size)
        self.adapts_small_images = size is None and tiling == "auto" and config.keep_aspect_ratio

    def get_decode_size(self, long_side: int) -> int:
        """Returns the smallest long side at which an image can be decoded without losing detail."""
        is_downscaled = self.config.keep_aspect_ratio and not self._needs_tiles(long_side)
        return self.size if is_downscaled else long_side

    def plan_image(self, image_size: tuple[int, int]) -> Pyramid:
        """Plans an image of `image_size`, which is (width, height)."""
        long_side = max(image_size)
        if self._needs_tiles(long_side):
            return self.plan_tiles(image_size)
        if self.adapts_small_images and self.size / long_side > self.config.max_resize_scale:
            return self._plan_small_image(image_size)
        return Pyramid((self._build_resized_level(image_size),), is_single_view=True)

    def plan_tiles(
        self, image_size: tuple[int, int], scales: tuple[float, float] | None = None
    ) -> Pyramid:
        """Tiles an image of any size. `scales` (x, y) apply unless `Tiling.scale` is set."""
        if scales is None and self.tiling == "auto" and self._needs_tiles(max(image_size)):
            return self._plan_large_image(image_size)
        tiling = self.tiling if isinstance(self.tiling, Tiling) else Tiling()
        if scales is None or tiling.scale is not None:
            scale = tiling.scale or self.tile_scale
            scales = (scale, scale)
        fine_level = TileGrid.from_tiling(image_size, scales, tiling)
        if not tiling.coarse_pass or len(fine_level) == 1:
            return Pyramid((fine_level,))
        coarse_scales = scales[0] / MAX_SCALE_STEP, scales[1] / MAX_SCALE_STEP
        return Pyramid((fine_level, _build_coarsest_level(image_size, coarse_scales, tiling)))

    def _needs_tiles(self, long_side: int) -> bool:
        return long_side > self.large_above if self.tiling == "auto" else self.tiling is not None

    def _plan_small_image(self, image_size: tuple[int, int]) -> Pyramid:
        """A crop needs its own resolution, and a downscaled frame needs upscaling."""
        base_scale = self.config.small_image_scale
        upscale = min(SMALL_IMAGE_UPSCALE * base_scale, self.size / max(image_size))
        levels = (TileGrid.from_scales(image_size, (s, s)) for s in (upscale, base_scale))
        return Pyramid(tuple(levels), is_adaptive=True)

    def _plan_large_image(self, image_size: tuple[int, int]) -> Pyramid:
        """Spans the scales from that of the training images to the whole image at `size`."""
        scale_ratio = self.tile_scale * max(image_size) / self.size
        step_count = math.ceil(math.log(scale_ratio, MAX_SCALE_STEP) - 1e-9)
        if step_count <= MAX_COARSE_LEVELS:
            step = scale_ratio ** (1 / step_count)
            coarsest_level = self._build_resized_level(image_size)
        else:
            step, step_count = MAX_SCALE_STEP, MAX_COARSE_LEVELS
            scale = self.tile_scale / step**step_count
            coarsest_level = _build_coarsest_level(image_size, (scale, scale), Tiling())
        scales = (self.tile_scale / step**index for index in range(step_count))
        finer_levels = (TileGrid.from_tiling(image_size, (s, s), Tiling()) for s in scales)
        return Pyramid((*finer_levels, coarsest_level), is_adaptive=True)

    def _build_resized_level(self, image_size: tuple[int, int]) -> TileGrid:
        width, height = (max(image_size),) * 2 if self.config.keep_aspect_ratio else image_size
        return TileGrid.from_scales(image_size, (self.size / width, self.size / height))


def _build_coarsest_level(
    image_size: tuple[int, int], scales: tuple[float, float], tiling: Tiling
) -> TileGrid:
    """No other level recovers an object that these tiles truncate, so they overlap widely."""
    overlap = max(2 * tiling.overlap, tiling.size // 2)
    wide_tiling = replace(tiling, size=2 * tiling.size, overlap=overlap)
    return TileGrid.from_tiling(image_size, scales, wide_tiling)
