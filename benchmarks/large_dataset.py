"""Time and peak memory of `train` and `evaluate`, as images, objects and classes grow tenfold.

python benchmarks/large_dataset.py [images] [objects] [classes]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from capped import run_capped

from yolo4sod.data.street import draw_street

USUAL = {"images": 1000, "objects": 20, "classes": 10}
LARGER = {"images": (10_000, 100_000), "objects": (200, 2000), "classes": (100, 1000)}
DIFFERENT_FILES, STEPS = 4, 150  # enough steps to fill the pool of decoded images


def write_dataset(root, images, objects, classes):
    """Random labels, and hard links to a few files, which readers cannot tell from many."""
    for kind in ("images", "labels"):
        for split in ("train", "val"):
            (root / kind / split).mkdir(parents=True)
    (root / "classes.txt").write_text("".join(f"kind {label}\n" for label in range(classes)))
    rng = np.random.default_rng(0)
    for seed in range(DIFFERENT_FILES):
        draw_street(seed).image.save(root / f"images/val/{seed}.jpg")
        boxes = rng.uniform((0.05, 0.05, 0.01, 0.01), (0.95, 0.95, 0.04, 0.04), (objects, 4))
        rows = np.column_stack([rng.integers(classes, size=objects), boxes])
        np.savetxt(root / f"labels/val/{seed}.txt", rows, "%g")
    for n in range(images):
        for name in ("images/{}/{}.jpg", "labels/{}/{}.txt"):
            os.link(root / name.format("val", n % DIFFERENT_FILES), root / name.format("train", n))


def measure(sizes):
    label = ", ".join(f"{count:,} {name}" for name, count in sizes.items())
    with tempfile.TemporaryDirectory() as scratch:
        data, run, report = (Path(scratch, name) for name in ("data", "run", "report"))
        write_dataset(data, **sizes)
        options = ["--steps", str(STEPS), "--width", "0.25", "--validations", "0"]
        run_capped(f"{label}, train", "train", "--data", data, "--out", run, *options)
        options = ["--model", run / "model.safetensors", "--out", report]
        run_capped(f"{label}, evaluate", "evaluate", "--data", data, *options, shown=-2)


if __name__ == "__main__":
    measure(USUAL)
    for name in sys.argv[1:] or LARGER:
        for count in LARGER[name]:
            measure(USUAL | {name: count})
