"""The images that a run trains on, and those that it validates on."""

import json
import sys
import zlib
from pathlib import Path

from yolo4sod.data.division import SPLIT_RATIOS, by_name, divide, parts_of, save_division
from yolo4sod.data.images import check_not_cut_short
from yolo4sod.data.read import FoundDataset
from yolo4sod.errors import InputError
from yolo4sod.evaluation.evaluate import check_shared_classes


class Splits:
    """A data set's own splits, or a seeded division if it has no validation split.

    Whatever could stop a run hours later and can be seen now, is raised now.
    """

    def __init__(self, path: Path, ratio: str, progress: bool) -> None:
        if ratio not in SPLIT_RATIOS:
            raise InputError(
                f"unknown split ratio {ratio!r}; choose from {', '.join(SPLIT_RATIOS)}"
            )
        found, self.division = FoundDataset(path), None
        names = ("train", "val") if "val" in found.splits else ("train",)
        parts = {name: found.read(name) for name in names}
        notes = [f"{name} ({part.format}): {part.summary()}" for name, part in parts.items()]
        for sample in (sample for part in parts.values() for sample in part.samples):
            check_not_cut_short(sample.path)
        if "val" not in parts:
            self.division = divide(parts["train"], ratio)
            parts = parts_of(parts["train"], self.division)
            sizes = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
            notes.append(f"there is no validation split; dividing into {sizes}")
        self.training, self.validation = parts["train"], parts.get("val")
        if progress:
            print(*notes, sep="\n", file=sys.stderr)
        if self.validation and self.training.class_names:
            check_shared_classes(self.training.class_names, self.validation)

    def checksum(self) -> int:
        """Changes with the training images' names and the classes, but not if the set moves."""
        return zlib.crc32(
            json.dumps([*self.training.class_names, *by_name(self.training)]).encode()
        )

    def save(self, folder: Path) -> None:
        if self.division:
            save_division(self.division, folder)
