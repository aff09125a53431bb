"""Reads detections that were saved by `yolo4sod detect` or by another program."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.readers.coco import coco_box, coco_id, naming_faults
from yolo4sod.data.readers.layout import (
    UNSPLIT,
    PathIndex,
    shared_folders,
    split_named_by,
    with_most,
    with_suffix,
)
from yolo4sod.data.readers.visdrone import CLASS_NAMES, visdrone_rows
from yolo4sod.errors import InputError
from yolo4sod.evaluation.matching import FOUND
from yolo4sod.files import absolute, find_files, read_json
from yolo4sod.models.config import NO_LABEL, match_classes

Row = tuple[tuple[float, ...], int, float]  # as `FOUND`


def read_results(path: Path, dataset: Dataset) -> list[np.ndarray]:
    """Each image's detections in the order of the file. Those of other images are left out."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    reader = _Reader(dataset)
    files = find_files(path) if path.is_dir() else [path]
    for file in with_suffix(files, ".json"):
        reader.read_json(file)
    for file in [] if reader.rows else with_suffix(files, ".txt"):
        reader.read_visdrone(file)

    names = _names_by_image(path, reader.rows, dataset)
    if not names and (reader.rows or not with_suffix([path], ".json")):
        raise InputError(
            f"{path} holds no detections for these images, such as {dataset.samples[0].path}. "
            "Either it is of another split, or it is not COCO results, VisDrone result files or "
            "the JSON files of `yolo4sod detect`"
        )
    return [np.array(reader.rows[names.get(s.path, "")], FOUND) for s in dataset.samples]


def _names_by_image(results: Path, names: Collection[str], dataset: Dataset) -> dict[Path, str]:
    """Other folders can hold images of the same name, so the closest path wins."""
    real = {os.path.realpath(sample.path): sample.path for sample in dataset.samples}
    if len(real) == len(dataset):
        for directory in _list_base_directories(dataset.samples[0].path):
            if all((directory / name).is_file() for name in names):
                resolved = {os.path.realpath(directory / name): name for name in names}
                if exact := {real[path]: name for path, name in resolved.items() if path in real}:
                    return exact
    index, rivals = PathIndex(sample.path for sample in dataset.samples), defaultdict(list)
    for name in names:
        alike = [image for image in index.find(name) if not _in_other_splits(Path(name), image)]
        if len(alike) > 1:
            raise InputError(f"{results}: the image {name} could be {alike[0]} or {alike[1]}")
        for image in alike:
            rivals[image].append(name)
    chosen = {}
    for image, candidates in rivals.items():
        chosen[image], *others = with_most(candidates, partial(shared_folders, path=image))
        if others:
            raise InputError(f"{results}: both {chosen[image]} and {others[0]} could be {image}")
    return chosen


def _in_other_splits(named: Path, image: Path) -> bool:
    splits = {split_named_by(path.parts[-3:-1]) for path in (named, image)}
    return len(splits - {UNSPLIT}) > 1 and any(
        (directory / named).is_file() for directory in _list_base_directories(image)
    )


def _list_base_directories(image: Path) -> list[Path]:
    """Returns the directories that a recorded path can be relative to."""
    return [Path(), *absolute(image).parents]


class _Reader:
    """Collects detections by the name of their image, with the labels of the data set."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self.labels: dict[str, int] = {}
        self.paths: dict[int | str, list[Path]] = defaultdict(list)
        for sample in dataset.samples:
            image_id = coco_id(sample.path.stem) if sample.coco_id is None else sample.coco_id
            self.paths[image_id].append(sample.path)
        self.as_visdrone = match_classes(CLASS_NAMES, dataset.class_names)

    def _numbered(self, file: Path) -> Sequence[int]:
        """The labels of the classes that another program numbers from 1."""
        classes, shared = len(self.dataset.class_names), len(set(self.as_visdrone) - {NO_LABEL})
        has_order = self.dataset.format != "Pascal VOC"
        if shared == classes and (shared == len(CLASS_NAMES) or not has_order):
            return self.as_visdrone
        if not has_order:
            raise InputError(
                f"{file} numbers its classes, but VOC's have no order: it must name them"
            )
        return range(classes)

    def read_visdrone(self, file: Path) -> None:
        labels = [NO_LABEL, *self._numbered(file), NO_LABEL]  # ignored regions, classes, "others"
        rows = visdrone_rows(file, len(labels) - 1)
        self.rows[str(file.with_suffix(""))] = [(box, labels[n], score) for box, score, n in rows]

    def read_json(self, file: Path) -> None:
        content = read_json(file)
        if isinstance(content, list):
            for number, row in enumerate(content):
                with naming_faults(file, "detection", number, row):
                    detection = (coco_box(row), self._coco_label(row, file), _finite(row["score"]))
                    self.rows[self._coco_image(row)].append(detection)
        elif isinstance(content, dict) and {"file", "detections"} <= content.keys():
            rows = self.rows[str(content["file"])] = []
            for number, row in enumerate(content["detections"]):
                with naming_faults(file, "detection", number, row):
                    x1, y1, x2, y2 = map(_finite, row["box"])
                    label = self._label_named(row["class"])
                    rows.append(((x1, y1, x2, y2), label, _finite(row["score"])))

    def _coco_image(self, row: Mapping[str, Any]) -> str:
        if "file_name" in row:
            return str(row["file_name"])
        alike = self.paths.get(coco_id(row["image_id"]), [])
        if len(alike) > 1:
            raise ValueError(
                f"its image could be {alike[0]} or {alike[1]}, so it needs a file_name"
            )
        return str(alike[0] if alike else row["image_id"])

    def _coco_label(self, row: Mapping[str, Any], file: Path) -> int:
        if "category_name" in row:
            return self._label_named(row["category_name"])
        labels = self.dataset.coco_categories or dict(enumerate(self._numbered(file), start=1))
        if (category := coco_id(row["category_id"])) not in labels:
            raise ValueError(f"the data set's category ids are {', '.join(map(str, labels))}")
        return labels[category]

    def _label_named(self, name: str) -> int:
        if name not in self.labels:
            (self.labels[name],) = match_classes([name], self.dataset.class_names)
        return self.labels[name]


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value} is not finite")
    return number
