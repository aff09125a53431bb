"""Time and peak memory of `yolo4sod detect` as its input grows tenfold.

python benchmarks/scaling.py [photos] [video] [map] [limit] [merge]
"""

import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import rasterio
import torch
from capped import run_capped
from PIL import Image
from timing import describe_machine

from yolo4sod import InputError
from yolo4sod.data.images import load_image
from yolo4sod.data.street import draw_street
from yolo4sod.ops.nms import nms

STREET = np.array(draw_street().image)


def detect(label, path):
    run_capped(label, "detect", path, "--out", path.parent / label)


def photos(folder):
    Image.fromarray(STREET).save(folder / "street.jpg")
    for count in (200, 2000):
        (flight := folder / f"flight-{count}").mkdir()
        for index in range(count):
            (flight / f"{index}.jpg").hardlink_to(folder / "street.jpg")
        detect(f"{count} photos of 1280 x 800", flight)


def video(folder):
    for count in (200, 2000):
        with av.open(folder / "clip.mp4", "w") as file:
            stream = file.add_stream("libx264", 30, {"preset": "ultrafast"}, width=1280, height=720)
            for index in range(count):
                pixels = np.roll(STREET[:720], index, axis=1)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            file.mux(stream.encode())
        detect(f"{count} frames of 1280 x 720", folder / "clip.mp4")


def orthomosaic(folder):
    """Streets from edge to edge at 8 cm a pixel, so that no tile is skipped."""
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.08, 0, 5e5, 0, -0.08, 5e6)}
    for side in (9_487, 30_000):
        strip = np.tile(STREET, (1, side // 1280 + 1, 1))[:, :side].transpose(2, 0, 1)
        path = folder / "map.tif"
        with rasterio.open(
            path, "w", "GTiff", side, side, 3, dtype="uint8", tiled=True, **place
        ) as file:
            for top in range(0, side, 800):
                rows = min(800, side - top)
                file.write(strip[:, :rows], window=((top, top + rows), (0, side)))
        detect(f"{side} x {side} map", path)


def limit(folder):
    Image.new("1", (20_000, 20_000)).save(folder / "huge.tif", compression="group4")
    started = time.perf_counter()
    try:
        load_image(folder / "huge.tif")
    except InputError:
        print(f"400 megapixels refused in {1000 * (time.perf_counter() - started):.0f} ms")


def merge(_):
    for count in (100_000, 1_000_000):
        corners = torch.rand(count, 2) * 30 * count**0.5
        boxes = torch.cat([corners, corners + 10 + 50 * torch.rand(count, 2)], dim=1)
        started = time.perf_counter()
        nms(boxes, torch.rand(count), 0.5, torch.randint(3, (count,)))
        print(f"merging {count:,} boxes: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    parts = {"photos": photos, "video": video, "map": orthomosaic, "limit": limit, "merge": merge}
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
