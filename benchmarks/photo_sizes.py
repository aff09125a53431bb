"""Accuracy of the default scale selection, from small chips to large frames.

python benchmarks/photo_sizes.py VISDRONE [MODEL] [--tables chips resized ...] [--stride N]
"""

import argparse
import random
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pasted import Pasted
from PIL import Image
from thresholds import match_objects

from yolo4sod import Predictor, Tiling, evaluate_detections, load_detector, read_dataset
from yolo4sod.data.dataset import Sample
from yolo4sod.evaluation.evaluate import LOWEST_SCORE
from yolo4sod.files import find_files
from yolo4sod.inference.tiling import TileGrid
from yolo4sod.ops.boxes import box_areas, box_centres, box_sizes, clip_boxes, iou

CHIP_SIZES = (128, 224, 320, 480, 640)
RESIZED_VIEWS = {  # the fraction of each side that is kept, and the factor it is resized by
    "original": (1, 1),
    "half size": (1, 0.5),
    "upscaled 2x": (1, 2),
    "upscaled 3x": (1, 3),
    "upscaled 4x": (1, 4),
    "middle third, upscaled 3x": (1 / 3, 3),
}
TILINGS = {"default": "auto", "tiling=Tiling()": Tiling(), "tiling=None": None}
MIN_VISIBLE_FRACTION = 0.5
CONTEXT_PIXELS = 16
NEAR_FRAME_SIZE, NEAR_CAR_LENGTH, NEAR_CAR_COUNT = (5460, 3640), 600, 12


def crop_sample(sample, window, factor=1):
    """Returns `window` of the image resized by `factor`, and the sample with matching labels."""
    left, top, right, bottom = window
    width, height = round((right - left) * factor), round((bottom - top) * factor)
    image = Image.open(sample.path).resize((width, height), Image.Resampling.BICUBIC, window)

    annotations = sample.annotations.copy()
    boxes = torch.from_numpy((annotations["box"] - (left, top, left, top)) * factor)
    clipped = clip_boxes(boxes, width, height)
    annotations["box"], annotations["area"] = clipped.numpy(), box_areas(clipped).numpy()
    visible = annotations[annotations["area"] >= MIN_VISIBLE_FRACTION * box_areas(boxes).numpy()]
    return image, replace(sample, width=width, height=height, annotations=visible)


def crop_largest_objects(dataset, class_name, count, length):
    """Yields the largest objects of a class, one per image, with context, resized to `length`."""
    candidates = []
    for sample in dataset.samples:
        boxes = sample.boxes[sample.labels == dataset.class_names.index(class_name)]
        windows = boxes + CONTEXT_PIXELS * torch.tensor([-1, -1, 1, 1])
        inside = (windows == clip_boxes(windows, sample.width, sample.height)).all(1)
        if inside.any():
            candidates.append((sample, max(windows[inside], key=box_areas)))
    for sample, window in sorted(candidates, key=lambda pair: -box_areas(pair[1]))[:count]:
        factor = length / (box_sizes(window).max().item() - 2 * CONTEXT_PIXELS)
        yield crop_sample(sample, window.tolist(), factor)


def paste_crop(frame, crop, center):
    """Pastes the (image, sample) `crop` into `frame`, and returns its annotations there."""
    image, sample = crop
    left, top = (round(at - side / 2) for at, side in zip(center, image.size, strict=True))
    frame.paste(image, (left, top))
    annotations = sample.objects.copy()
    annotations["box"] += (left, top, left, top)
    return annotations


def score_views(model, dataset, views, **options):
    """Returns the scores on (image, sample) `views`, and the network's megapixels per image."""
    predictor = Predictor(model, LOWEST_SCORE, multi_label=True, backend="torch", **options)
    network, pixel_counts = predictor.network, []
    predictor.network = lambda batch: pixel_counts.append(batch[..., 0].numel()) or network(batch)
    detections, samples = zip(*((predictor(image), s) for image, s in views), strict=True)
    scores = evaluate_detections(detections, dataset.subset(samples))
    return f"{scores.headline()}; {sum(pixel_counts) / len(samples) / 1e6:.2f} megapixels per image"


def measure_chips(model, dataset, _):
    """One chip per image around a random object, against a single pass at the chip's size."""
    default_predictor = Predictor(model, backend="torch")
    for size in CHIP_SIZES:
        predictors = Predictor(model, size=size, backend="torch"), default_predictor
        rng, matched = random.Random(size), []
        for sample in (s for s in dataset.samples if min(s.width, s.height) >= size):
            center = rng.choice(box_centres(sample.boxes).tolist())
            left, top = (
                min(max(0, round(at - rng.random() * size)), side - size)
                for at, side in zip(center, (sample.width, sample.height), strict=True)
            )
            image, chip = crop_sample(sample, (left, top, left + size, top + size))
            matched.append(torch.stack([match_objects(p(image), chip)[1] for p in predictors]))
        native, default = torch.cat(matched, dim=1)
        print(
            f"{size} pixels: {native.sum()} objects found at size={size}, {default.sum()} by "
            f"default ({default.sum() / native.sum():.0%}), "
            f"{(native & default).sum() / native.sum():.0%} of the former among them"
        )


def measure_resized(model, dataset, _):
    def crop_center(sample, fraction, factor):
        left, top = (side * (1 - fraction) / 2 for side in (sample.width, sample.height))
        return crop_sample(sample, (left, top, sample.width - left, sample.height - top), factor)

    for name, settings in RESIZED_VIEWS.items():
        views = (crop_center(sample, *settings) for sample in dataset.samples)
        print(f"{name}: {score_views(model, dataset, views)}")


def measure_mosaics(model, dataset, _):
    """Sharp 4K frames with tiny objects: five mosaics of nine images."""
    mosaics = [Pasted(dataset, first, side=3) for first in range(5)]
    for name, tiling in TILINGS.items():
        predictor = Predictor(model, LOWEST_SCORE, multi_label=True, tiling=tiling, backend="torch")
        print(f"{name}: AP50 {statistics.mean(m.score(predictor(m.image)) for m in mosaics):.1f}")


def measure_large_objects(model, dataset, background_directory):
    """Sharp 4K frames with large objects: cars and pedestrians pasted on unlabeled images."""
    if background_directory is None:
        print("skipped: needs --backgrounds")
        return
    paths = find_files(background_directory)[:12]
    cars = crop_largest_objects(dataset, "car", 3 * len(paths), 300)
    pedestrians = crop_largest_objects(dataset, "pedestrian", 3 * len(paths), 150)
    labels = [dataset.class_names.index(name) for name in ("car", "pedestrian")]
    rng, views = random.Random(0), []
    for path in paths:
        frame, annotations = Image.open(path), []
        for row, crops in enumerate((cars, pedestrians)):
            for column, crop in zip(range(3), crops, strict=False):
                x, y = (index + rng.uniform(0.25, 0.75) for index in (column, row))
                annotations.append(
                    paste_crop(frame, crop, (x * frame.width / 3, y * frame.height / 2))
                )
        rows = np.concatenate(annotations)
        views.append((frame, Sample(path, *frame.size, rows[np.isin(rows["label"], labels)])))
    for name, tiling in TILINGS.items():
        print(f"{name}: {score_views(model, dataset, views, tiling=tiling)}")


def measure_near_cars(model, dataset, _):
    """A near car on a mosaic, whose tiny objects make the finest scale the primary one."""
    background = Pasted(dataset, first=0).image.crop((0, 0, *NEAR_FRAME_SIZE))
    _, scale = model.config.large_photo_rule(model.config.image_size)
    first_tile = next(TileGrid.from_tiling(NEAR_FRAME_SIZE, (scale, scale), Tiling()).tiles())
    x_axis, y_axis = first_tile.grid.axes
    centers = {
        "inside a tile": box_centres(torch.tensor(first_tile.window)).tolist(),
        "on the corner of four tiles": (x_axis.seams[-2].item(), y_axis.seams[-2].item()),
        "on a boundary of the coarse tiles": [side / 2 for side in NEAR_FRAME_SIZE],
    }
    predictor, counts = Predictor(model, backend="torch"), dict.fromkeys(centers, 0)
    for crop in crop_largest_objects(dataset, "car", NEAR_CAR_COUNT, NEAR_CAR_LENGTH):
        frame = background.copy()
        annotations = [paste_crop(frame, crop, center) for center in centers.values()]
        vehicles = predictor(frame).filter(classes=["car", "van"])
        for name, rows in zip(centers, annotations, strict=True):
            car_box = torch.from_numpy(rows["box"][rows["area"].argmax()])
            counts[name] += bool((iou(vehicles.boxes, car_box) >= 0.5).any())
    for name, count in counts.items():
        print(f"{name}: found {count} of {NEAR_CAR_COUNT}")


TABLES = {
    "chips": measure_chips,
    "near": measure_near_cars,
    "mosaics": measure_mosaics,
    "large": measure_large_objects,
    "resized": measure_resized,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model", nargs="?", default="ours-nano")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--backgrounds", type=Path, help="a directory of large, sharp images")
    parser.add_argument("--stride", type=int, default=1, help="use every n-th image in `resized`")
    arguments = parser.parse_args()
    model, dataset = load_detector(arguments.model), read_dataset(arguments.data, "val")
    for name in arguments.tables:
        print(f"## {name}", flush=True)
        stride = arguments.stride if name == "resized" else 1
        TABLES[name](model, dataset.subset(dataset.samples[::stride]), arguments.backgrounds)


if __name__ == "__main__":
    main()
