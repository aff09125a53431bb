"""Where the tiles of a large image lie, and which tile answers for which object.

Neighbouring tiles overlap, and the middle of each overlap is a seam. A tile keeps a box whose
centre is on its side of the seams and that its edge does not cut. That covers every object
smaller than the overlap; a coarser level of the `Pyramid` supplies the larger ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from yolo4sod.data.letterbox import Letterbox, resize
from yolo4sod.errors import InputError
from yolo4sod.models.variants import COARSEST_STRIDE
from yolo4sod.ops.boxes import box_sizes

# The next four are in the network's pixels.
SEAM_SLACK = 6  # two tiles place one centre a little apart, so both keep what is near a seam
EDGE_MARGIN = 2  # a box this close to a tile's edge, plus a share of its size, counts as cut
SMALL_OBJECT = 16  # below this long side, a finer scale detects an object better
LARGE_OBJECT = 128  # above this long side, a coarser scale does
EDGE_SHARE, COARSE_EDGE_SHARE = 0.04, 0.15

Window = tuple[int, int, int, int]
"""x1, y1, x2, y2 in an image's pixels."""


@dataclass(frozen=True)
class Tiling:
    """How to cut an image into tiles.

    Attributes:
        size: The longest side of a tile, in the network's pixels.
        overlap: The least that neighbouring tiles share, in the network's pixels.
        scale: The network's pixels for each of the image's. Default: the scale at which the
            model saw its training photos, and at most 1.
        coarse_pass: Look again at a third of the scale, for objects larger than the overlap.
    """

    size: int = 640
    overlap: int = 64
    scale: float | None = None
    coarse_pass: bool = True

    def __post_init__(self) -> None:
        if self.size < 2 * COARSEST_STRIDE or not 0 <= self.overlap <= self.size / 2:
            raise InputError(
                f"a tile needs a size of at least {2 * COARSEST_STRIDE} and an overlap of 0 to "
                f"half of that in pixels, not {self.size} and {self.overlap}"
            )
        if 0 < self.overlap < 1:
            raise InputError(f"the overlap is in pixels, not a share such as {self.overlap}")
        if self.scale is not None and not 0 < self.scale <= 16:
            raise InputError(f"the tile scale must be above 0 and at most 16, not {self.scale}")


class Canvas(Protocol):
    """An image that can be read a window at a time."""

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height."""

    def read(self, window: Window, size: tuple[int, int]) -> Tensor | None:
        """The window as `(3, H, W)` uint8 resized to `size`, or `None` if it is empty."""


@dataclass(frozen=True)
class PixelCanvas:
    """An image in memory. One that needs no tiles may be held smaller, by the factor `shrink`."""

    pixels: Tensor
    shrink: int = 1

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[2] * self.shrink, self.pixels.shape[1] * self.shrink

    def read(self, window: Window, size: tuple[int, int]) -> Tensor:
        x1, y1, x2, y2 = (corner // self.shrink for corner in window)
        return resize(self.pixels[:, y1:y2, x1:x2], *size)


class _Axis:
    """Equal, evenly spread spans that cover `length` pixels of the image."""

    def __init__(self, length: int, scale: float, tiling: Tiling) -> None:
        self.length, self.scale = length, scale
        scaled = max(1, round(length * scale))
        longest = tiling.size // COARSEST_STRIDE * COARSEST_STRIDE
        count = max(1, math.ceil((scaled - tiling.overlap) / (longest - tiling.overlap)))
        needed = (scaled + (count - 1) * tiling.overlap) / count
        # What would be padding is better spent on more overlap.
        self.resized = min(scaled, math.ceil(needed / COARSEST_STRIDE) * COARSEST_STRIDE)
        self.span = length if count == 1 else min(length, math.ceil(self.resized / scale))
        self.starts = torch.linspace(0, length - self.span, count, dtype=torch.float64).round()
        self.seams = (self.starts[1:] + self.starts[:-1] + self.span) / 2

    def answers_for(self, index: Tensor, ends: Tensor, edge_share: float) -> Tensor:
        """Whether span `index` holds each `(low, high)` uncut, with its centre within the seams."""
        low, high = ends.double().unbind(1)
        start, last = self.starts[index], len(self.starts) - 1
        margin = EDGE_MARGIN / self.scale + edge_share * (high - low)
        uncut = (index == 0) | (low > start + margin)
        uncut &= (index == last) | (high < start + self.span - margin)
        centres, slack = (low + high) / 2, SEAM_SLACK / self.scale
        near = (self.owner(centres - slack) <= index) & (index <= self.owner(centres + slack))
        return uncut & near

    def owner(self, centres: Tensor) -> Tensor:
        return torch.searchsorted(self.seams, centres.double())


@dataclass(frozen=True)
class Tile:
    grid: "TileGrid"
    column: int
    row: int

    @property
    def window(self) -> Window:
        x, y = self.grid.axes
        left, top = int(x.starts[self.column]), int(y.starts[self.row])
        return left, top, left + x.span, top + y.span

    def answers_for(self, boxes: Tensor) -> Tensor:
        """Which of the boxes that this tile found, in the image's pixels, are its to report."""
        x, y = self.grid.axes
        kept = x.answers_for(torch.tensor(self.column), boxes[:, 0::2], EDGE_SHARE)
        kept &= y.answers_for(torch.tensor(self.row), boxes[:, 1::2], EDGE_SHARE)
        return kept


@dataclass(frozen=True)
class TileGrid:
    """The tiles of one pass over an image, at one scale."""

    axes: tuple[_Axis, _Axis]

    @classmethod
    def from_tiling(
        cls, image_size: tuple[int, int], scales: tuple[float, float], tiling: Tiling
    ) -> Self:
        """Covers an image of (width, height) `image_size`, with one scale for x and one for y."""
        x, y = (_Axis(n, scale, tiling) for n, scale in zip(image_size, scales, strict=True))
        return cls((x, y))

    @classmethod
    def from_scales(cls, image_size: tuple[int, int], scales: tuple[float, float]) -> Self:
        """Returns a grid whose only tile is the whole image."""
        tile_size = math.ceil(max(image_size) * max(scales)) + 2 * COARSEST_STRIDE
        return cls.from_tiling(image_size, scales, Tiling(tile_size, overlap=0))

    def __len__(self) -> int:
        return math.prod(len(axis.starts) for axis in self.axes)

    @property
    def letterbox(self) -> Letterbox:
        x, y = self.axes
        return Letterbox((x.span, y.span), (x.resized, y.resized), COARSEST_STRIDE)

    def tiles(self) -> Iterator[Tile]:
        columns, rows = (range(len(axis.starts)) for axis in self.axes)
        return (Tile(self, column, row) for row in rows for column in columns)

    def may_miss(self, boxes: Tensor) -> Tensor:
        """Which boxes are too large for these tiles, or cut in all of them."""
        missed = self.is_large(boxes)
        for dim, axis in enumerate(self.axes):
            ends = boxes[:, dim::2]
            missed |= ~axis.answers_for(axis.owner(ends.mean(1)), ends, COARSE_EDGE_SHARE)
        return missed

    def is_small(self, boxes: Tensor) -> Tensor:
        return self._measure_long_sides(boxes) < SMALL_OBJECT

    def is_large(self, boxes: Tensor) -> Tensor:
        return self._measure_long_sides(boxes) > LARGE_OBJECT

    def _measure_long_sides(self, boxes: Tensor) -> Tensor:
        """Takes boxes in image pixels, and returns lengths in network pixels."""
        return (box_sizes(boxes) * boxes.new_tensor([axis.scale for axis in self.axes])).amax(1)
