"""Builds the data sets for training and scoring robustness away from VisDrone.

python recipes/prepare_data.py VISDRONE SOURCES OUTPUT [MODEL]

SOURCES holds clones of the repositories that docs/contributing.md lists. MODEL is the one whose
false positives are mined. OUTPUT gets `aerial`, to train on, and four sets to score on.
"""

import math
import shutil
import sys
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from yolo4sod import Predictor, Tiling

# Model-labelled as showing no person or vehicle. A number identifies the file that contains it.
TRAINING_BACKGROUNDS = {
    "odm_data_caliterra/images": "9356 9357 9368 9369 9370 9371 9372 9373 9374 9375 9376 9377 9378 "
    "9379 9383 9384 9385 9386 9387 9388 9389 9390 9391 9392 9398 9399 9400 9401",
    "odm_data_lewis/images": "4080 4082 4154 4156 4176 4196 4198 4230 4238 4246 4248 4250 4254 "
    "4260 4266 4268 4348",
    "odm_data_seneca/images": "0446 0448 0449 0453 0454 0455 0456 0457 0458 0463 0466 0467 0470 "
    "0477 0479 0480 0481 0484 0491 0492 0493 0494 0505 0507 0509 0518 0519 0525 0530 0531 0532 "
    "0533 0539 0555 0558 0574 0589 0603",
}
HELD_OUT_BACKGROUNDS = {
    "odm_data_garfield_msp/rgb": "0003 0093 0138 0182",
    "drone_dataset_brighton_beach/images": "0018 0019 0020 0021 0022 0023 0025 0029",
}
# File pattern and stride in aerial-cars-dataset. Consecutive MOS frames are nearly identical.
TRAINING_SCENES = {"DJI-00760*": 1, "DJI_0005*": 1, "DJI_0013*": 1, "MOS*": 3}
HELD_OUT_SCENES = {"DJI_0762*": 1, "MunichStreet02*": 1}
# For scoring only: the images, their label directory, a stride, and the VisDrone category.
SCORING_SETS = {
    "traffic": ("Field-data-Drone-View-Vehicle-Image-Set/images", "labels", 10, 4),
    "people": ("Manipal-UAV-Person-Dataset/Test Samples", "Test Labels", 1, 1),
}

IGNORED_REGION = 0
VISDRONE_CATEGORIES = np.array([4, 6, 9, 5])  # of car, truck, bus and minibus
UNLABELED_CLASSES = ("pedestrian", "people", "bicycle", "motor")
MIN_ASPECT_RATIO = 1.7  # a vehicle with such a box is parallel to an axis
CORNER_RADIUS = 0.25  # of a vehicle's width
BACKGROUND_SIZE, CHIP_SIZE, SHEET_COLUMNS, SHEET_ROWS = 1400, 200, 7, 5
MINING_THRESHOLD = 0.08


def write_sample(directory, name, image, rows=()):
    """`rows` are x1, y1, x2, y2 and the VisDrone category."""
    for kind in ("images", "annotations"):
        (directory / kind).mkdir(parents=True, exist_ok=True)
    image.save(directory / "images" / f"{name}.jpg", quality=88)
    lines = (
        f"{x1},{y1},{x2 - x1},{y2 - y1},{int(category != IGNORED_REGION)},{category},0,0\n"
        for x1, y1, x2, y2, category in np.round(rows).astype(int)
    )
    (directory / "annotations" / f"{name}.txt").write_text("".join(lines))


def read_backgrounds(sources, numbers_by_directory):
    for directory, numbers in numbers_by_directory.items():
        for number in numbers.split():
            (path,) = (sources / directory).glob(f"*_{number}[._]*")
            yield f"{Path(directory).parent}-{number}", Image.open(path).convert("RGB")


def read_nadir_scenes(sources, strides_by_pattern):
    for pattern, stride in strides_by_pattern.items():
        paths = (sources / "aerial-cars-dataset").glob(pattern)
        for path in sorted(path for path in paths if path.suffix != ".txt")[::stride]:
            if path.with_suffix(".txt").exists():
                yield read_yolo_sample(path, path.with_suffix(".txt"), VISDRONE_CATEGORIES)


def read_yolo_sample(image_path, label_path, categories):
    image, rows = Image.open(image_path).convert("RGB"), np.loadtxt(label_path).reshape(-1, 5)
    centers, sizes = rows[:, 1:3] * image.size, rows[:, 3:] * image.size
    boxes = np.c_[centers - sizes / 2, centers + sizes / 2]
    return image_path.stem, image, np.c_[boxes, np.take(categories, rows[:, 0].astype(int))]


def rotate_sample(image, rows, degrees):
    """Only a vehicle that is parallel to an axis has a known outline; the others are ignored."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rotation, image_center = np.array([[cos, -sin], [sin, cos]]), np.divide(image.size, 2)
    centers = ((rows[:, :2] + rows[:, 2:4]) / 2 - image_center) @ rotation + image_center
    sizes = rows[:, 2:4] - rows[:, :2]
    is_parallel = sizes.max(1) >= MIN_ASPECT_RATIO * sizes.min(1)
    diameters = 2 * CORNER_RADIUS * sizes.min(1, keepdims=True)
    sizes = (sizes - diameters) @ abs(rotation) + diameters
    categories = np.where(is_parallel, rows[:, 4], IGNORED_REGION)
    is_inside = ((centers > 0) & (centers < image.size)).all(1)
    categories = np.where(is_inside, categories, IGNORED_REGION)
    rotated = image.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=(114, 114, 114))
    return rotated, np.c_[centers - sizes / 2, centers + sizes / 2, categories]


def write_nadir_samples(directory, sources, model, rng):
    """People are not labeled there, so whatever may be one becomes an ignored region."""
    predictor = Predictor(model, 0.05, classes=UNLABELED_CLASSES, size=1920, tiling=None)
    for name, image, rows in read_nadir_scenes(sources, TRAINING_SCENES):
        regions = predictor(image).boxes.numpy() + np.array([-2, -2, 2, 2])
        rows = np.r_[rows, np.c_[regions, np.full(len(regions), IGNORED_REGION)]]
        write_sample(directory, name, image, rows)
        write_sample(directory, f"{name}-rotated", *rotate_sample(image, rows, rng.uniform(15, 75)))


def recolor_as_sand(image, rng):
    """None of the sources shows a desert or a beach, but their textures can stand in for one."""
    dark = rng.uniform(0.3, 1.6) * rng.normal((60, 58, 42), 6)
    light = rng.uniform(0.8, 1.05) * rng.normal((228, 210, 180), 7)
    gray = ImageOps.autocontrast(image.convert("L"), cutoff=(0.2, 10))
    return ImageOps.colorize(
        gray, *(tuple(x.clip(0, 255).astype(int).tolist()) for x in (dark, light))
    )


def write_background_samples(directory, sources, model, rng):
    """Each image downscaled and as two full-resolution crops, then sheets of false positives."""
    tilings = [Tiling(scale=scale, coarse_pass=False) for scale in (0.9, 0.35)]
    predictors = [Predictor(model, MINING_THRESHOLD, tiling=tiling) for tiling in tilings]
    size, chips = np.array([BACKGROUND_SIZE, BACKGROUND_SIZE * 3 // 4]), []
    for name, image in read_backgrounds(sources, TRAINING_BACKGROUNDS):
        write_sample(directory, name, image.resize(tuple(size)))
        starts = rng.integers(image.size - size, size=(2, 2))
        crop, other_crop = (image.crop(np.r_[start, start + size].tolist()) for start in starts)
        write_sample(directory, f"{name}-crop", crop)
        write_sample(directory, f"{name}-sand", recolor_as_sand(other_crop, rng))
        for tiling, predictor in zip(tilings, predictors, strict=True):
            extent = CHIP_SIZE / tiling.scale
            for box in predictor(image).boxes[:10].numpy():
                start = ((box[:2] + box[2:] - extent) / 2).clip(
                    0, np.subtract(image.size, extent + 1)
                )
                chips.append(image.resize((CHIP_SIZE, CHIP_SIZE), box=(*start, *(start + extent))))
    chips = [chips[index] for index in rng.permutation(len(chips))]
    for index, group in enumerate(batched(chips, SHEET_COLUMNS * SHEET_ROWS, strict=False)):
        sheet = Image.new("RGB", (SHEET_COLUMNS * CHIP_SIZE, SHEET_ROWS * CHIP_SIZE), "gray")
        for cell, chip in enumerate(group):
            row, column = divmod(cell, SHEET_COLUMNS)
            sheet.paste(chip, (column * CHIP_SIZE, row * CHIP_SIZE))
        write_sample(directory, f"false-positives-{index}", sheet)


def write_scoring_sets(output, sources):
    for name, (image_directory, label_directory, stride, category) in SCORING_SETS.items():
        for path in sorted((sources / image_directory).iterdir())[::stride]:
            label_path = path.parent.with_name(label_directory) / f"{path.stem}.txt"
            write_sample(output / name, *read_yolo_sample(path, label_path, [category]))
    for sample in read_nadir_scenes(sources, HELD_OUT_SCENES):
        write_sample(output / "nadir", *sample)
    for sample in read_backgrounds(sources, HELD_OUT_BACKGROUNDS):
        write_sample(output / "empty", *sample)


def main(visdrone, sources, output, model="ours-nano"):
    sources, output, rng = Path(sources), Path(output), np.random.default_rng(0)
    for split in ("VisDrone2019-DET-train", "VisDrone2019-DET-val"):
        shutil.copytree(Path(visdrone, split), output / "aerial" / split)
    training_directory = output / "aerial" / "VisDrone2019-DET-train"
    write_nadir_samples(training_directory, sources, model, rng)
    write_background_samples(training_directory, sources, model, rng)
    write_scoring_sets(output, sources)


if __name__ == "__main__":
    main(*sys.argv[1:])
