"""GeoTIFF maps of any size, read a window at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolo4sod.data.images import load_image, white_level
from yolo4sod.data.letterbox import GREY, Letterbox
from yolo4sod.errors import InputError, MissingExtraError
from yolo4sod.inference.detections import Detections
from yolo4sod.inference.tiling import Window
from yolo4sod.ops.boxes import rescale_boxes

try:
    import rasterio
    import rasterio.warp
    from rasterio._err import CPLE_BaseError
    from rasterio.enums import ColorInterp, Resampling
except ModuleNotFoundError as error:
    raise MissingExtraError("Reading a GeoTIFF", "geo") from error

LONGITUDE_LATITUDE = "EPSG:4326"
METRES_A_DEGREE = 111_195
MAX_ENLARGEMENT = 16
CACHE_BYTES = 640 << 20  # a row of coarse tiles of a wide map; GDAL's default grows with the RAM
PREVIEW_SIZE = 4096


@contextmanager
def open_raster(path: Path) -> Iterator["Raster"]:
    try:
        with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), rasterio.open(path, driver="GTiff") as file:
            yield Raster(file)
    except (rasterio.errors.RasterioError, CPLE_BaseError, InputError) as error:
        raise InputError(f"cannot read the map {path}: {error.__cause__ or error}") from error


class Raster:
    """An open GeoTIFF, as a `Canvas` for tiling that also knows where its pixels lie."""

    def __init__(self, file: rasterio.DatasetReader) -> None:
        self.file, self.size = file, (file.width, file.height)
        # A survey without GPS has only local coordinates.
        on_earth = file.crs and (file.crs.is_geographic or file.crs.is_projected)
        self.located = bool(on_earth) and not file.transform.is_identity
        colours = list(file.colorinterp)
        self.alpha = colours.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in colours else None
        rgb = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        if ColorInterp.palette in colours:
            raise InputError("it has a palette; expand it to RGB first")
        if all(colour in colours for colour in rgb):
            self.bands = [colours.index(colour) + 1 for colour in rgb]
        else:
            self.bands = [1, 2, 3] if file.count >= 3 else [1, 1, 1]
        self.white = self._white_level() if file.dtypes[0] == "uint16" else None

    def _white_level(self) -> int:
        """One level for the whole map, or dark tiles would be brightened."""
        if bits := self.file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS"):
            return 2 ** int(bits) - 1
        sample = self.file.read(self.bands, out_shape=(512, 512), masked=True)
        return white_level(sample.filled(0).max())

    def read(self, window: Window, size: tuple[int, int]) -> Tensor | None:
        x1, y1, x2, y2 = window
        where = {"window": ((y1, y2), (x1, x2)), "out_shape": size[::-1]}
        # A pixel is empty only if every band is: pure red has a green that equals nodata 0.
        filled = self.file.read_masks(self.bands, **where).any(0)
        if self.alpha:  # GDAL's masks leave it out beside nodata, or beside more than three bands
            filled &= self.file.read(self.alpha, **where) > 0
        if not filled.any():
            return None
        bands = self.file.read(self.bands, resampling=Resampling.bilinear, **where)
        if bands.min() == bands.max():
            return None
        if self.white:
            bands = np.minimum(bands / np.float32(self.white), 1)
        pixels = load_image(torch.from_numpy(np.where(filled, bands, 0)))
        return pixels.masked_fill(torch.from_numpy(~filled), GREY)

    def scales_for(self, metres_a_pixel: float) -> tuple[float, float]:
        """The scales along x and y that bring the map to this ground resolution."""
        # Measured on the ground, since the map's units may be feet, degrees or stretched metres.
        centre = np.array(self.size) / 2
        here, *neighbours = self._locate(centre + np.array([[0, 0], [1, 0], [0, 1]]))
        degrees = (np.array(neighbours) - here + 180) % 360 - 180
        metres = np.hypot(*(degrees * (math.cos(math.radians(here[1])), 1)).T) * METRES_A_DEGREE
        if not 0 < metres.max() <= MAX_ENLARGEMENT * metres_a_pixel:
            raise InputError(
                f"a pixel covers {metres.max():.3g} m, too coarse for a model that works at "
                f"{metres_a_pixel:g} m a pixel"
            )
        return float(metres[0] / metres_a_pixel), float(metres[1] / metres_a_pixel)

    def features(self, found: Detections) -> list[dict[str, Any]]:
        """GeoJSON features as RFC 7946 wants them: longitude, latitude, and anticlockwise."""
        corners = found.boxes.numpy()[:, [[0, 1], [0, 3], [2, 3], [2, 1], [0, 1]]]
        rings = self._locate(corners.reshape(-1, 2).astype(float)).reshape(-1, 5, 2).round(8)
        if self.file.transform.determinant > 0:  # the map is mirrored, as with south at the top
            rings = rings[:, ::-1]
        features = []
        for ring, record in zip(rings, found.to_records(), strict=True):
            geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
            features.append({"type": "Feature", "geometry": geometry, "properties": record})
        return features

    def preview(self, found: Detections) -> Image.Image:
        size = Letterbox.fit(self.size, min(PREVIEW_SIZE, max(self.size)), 1).resized
        pixels = self.read((0, 0, *self.size), size)
        shown = replace(found, boxes=rescale_boxes(found.boxes, self.size, size))
        return shown.draw(Image.new("L", size, GREY) if pixels is None else pixels)

    def _locate(self, points: np.ndarray) -> np.ndarray:
        """`(n, 2)` pixel positions to longitudes and latitudes."""
        affine = np.reshape(self.file.transform, (3, 3))[:2]
        xs, ys = affine[:, :2] @ points.T + affine[:, 2:]
        return np.array(rasterio.warp.transform(self.file.crs, LONGITUDE_LATITUDE, xs, ys)).T
