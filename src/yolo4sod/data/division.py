"""Divides a data set that has no validation split of its own."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from yolo4sod.data.dataset import Dataset, Sample
from yolo4sod.files import write_atomically

SPLIT_FILE = "split.json"
# Both validate on the same images, so that runs can be compared whichever they took.
SPLIT_RATIOS = {"8:2": {"val": 0.2}, "7:2:1": {"val": 0.2, "test": 0.1}}

Division = Mapping[str, list[str]]
"""The names of each split's images."""


def by_name(dataset: Dataset) -> dict[str, Sample]:
    """Paths from the images' common folder, which hold wherever the set lies."""
    root = os.path.commonpath(list({sample.path.parent for sample in dataset.samples}))
    return {sample.path.relative_to(root).as_posix(): sample for sample in dataset.samples}


def divide(dataset: Dataset, ratio: str) -> Division:
    """Shuffles by a hash of the names, so that more images move few of the old ones."""
    left = sorted(by_name(dataset), key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    parts = {}
    for split, share in SPLIT_RATIOS[ratio].items():
        count = min(max(1, round(share * len(dataset))), len(left) - 1)
        parts[split], left = left[:count], left[count:]
    return {split: sorted(names) for split, names in {"train": left, **parts}.items() if names}


def parts_of(dataset: Dataset, division: Division) -> dict[str, Dataset]:
    samples = by_name(dataset)
    return {split: dataset.subset(samples[n] for n in names) for split, names in division.items()}


def save_division(division: Division, folder: Path) -> None:
    write_atomically(folder / SPLIT_FILE, json.dumps(division, indent=0).encode())
