"""COCO: a JSON file that lists images, categories and annotations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from yolo4sod.data.dataset import Annotation, Dataset, Role
from yolo4sod.data.images import IMAGE_SUFFIXES
from yolo4sod.data.readers.frames import add_upright, around_rotated
from yolo4sod.data.readers.layout import (
    LABEL_FOLDERS,
    Layout,
    PathIndex,
    group_by,
    split_named_by,
    with_most,
    with_suffix,
)
from yolo4sod.errors import InputError
from yolo4sod.files import find_files, read_json

LISTS = ("images", "categories", "annotations")


def find_coco(root: Path, files: Sequence[Path]) -> Layout | None:
    candidates = with_suffix(files, ".json")
    # The official set has captions and key points beside its boxes.
    instances = [file for file in candidates if file.name.startswith("instances")]
    found = list(filter(_looks_like_coco, instances or candidates))
    if not found:
        return None
    splits = group_by(found, lambda f: split_named_by(f.with_suffix("").relative_to(root).parts))
    return Layout(splits, partial(_read, root))


def open_coco_file(file: Path) -> Layout:
    apart = file.parent.name.casefold() in LABEL_FOLDERS
    return Layout({"": [file]}, partial(_read, file.parent.parent if apart else file.parent))


def coco_id(value: Any) -> int | str:
    """One form for 7, 7.0 and "7"."""
    text = str(value).removesuffix(".0")
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() else text


def coco_box(row: Mapping[str, Any]) -> tuple[float, float, float, float]:
    left, top, width, height = numbers = [float(value) for value in row["bbox"]]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("bbox is not finite")
    return left, top, left + width, top + height


@contextmanager
def naming_faults(file: Path, kind: str, index: int, row: Any) -> Iterator[None]:
    """JSON is often one long line, so a fault is placed by its entry."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file}, {kind} {index + 1}: {fault}: {str(row)[:160]}") from error


def _looks_like_coco(file: Path) -> bool:
    content = file.read_bytes()
    return sum(f'"{name}"'.encode() in content for name in LISTS) >= 2


def _read(root: Path, files: Sequence[Path]) -> Dataset:
    dataset = Dataset(format="COCO")
    index = cache(lambda: PathIndex(find_files(root, IMAGE_SUFFIXES)))
    listed_in: dict[Path, Path] = {}
    for file in files:
        content = read_json(file)
        if not isinstance(content, dict) or not all(
            isinstance(content.get(n), list) for n in LISTS
        ):
            raise InputError(f"{file} is not a COCO data set: expected lists of {', '.join(LISTS)}")
        annotations = _annotations_by_image(file, content, _labels(file, content, dataset))
        seen = set()
        for number, row in enumerate(content["images"]):
            with naming_faults(file, "image", number, row):
                image_id, name = coco_id(row["id"]), str(row["file_name"])
                recorded = (float(row.get("width") or 0), float(row.get("height") or 0))
                if image_id in seen:
                    raise ValueError("another image has the same id")
            seen.add(image_id)
            image = file.parent / name
            image = image if image.is_file() else _choose_image(file, name, index().find(name))
            own = annotations.pop(image_id, [])
            if listed_in.get(image) == file:
                raise InputError(f"{file} lists {image} twice")
            if listed_in.setdefault(image, file) == file:
                add_upright(dataset, image, own, recorded, file, image_id)
            else:
                dataset.count("images listed in a second file, taken from the first")
        if annotations:
            raise InputError(f"{file} annotates the image {next(iter(annotations))} but lists none")
    dataset.samples.sort(key=lambda sample: sample.path)
    return dataset


def _labels(file: Path, content: Mapping[str, Any], dataset: Dataset) -> dict[int | str, int]:
    names: dict[int | str, str] = {}
    parents = set()
    for number, row in enumerate(content["categories"]):
        with naming_faults(file, "category", number, row):
            if row["name"] is None or not str(row["name"]).strip():
                raise ValueError("it has no name")
            if names.setdefault(coco_id(row["id"]), str(row["name"])) != str(row["name"]):
                raise ValueError("another category has the same id")
            if row.get("supercategory") != row["name"]:
                parents.add(str(row.get("supercategory")))
    used = {
        coco_id(row.get("category_id")) for row in content["annotations"] if isinstance(row, dict)
    }
    # Roboflow lists the parent of all classes as one more category, without objects.
    classes = [key for key in names if key in used or names[key] not in parents]
    classes.sort(key=lambda key: key if isinstance(key, int) else math.inf)
    labels = {key: dataset.label_of(names[key]) for key in classes}
    dataset.coco_categories |= labels
    return labels


def _annotations_by_image(
    file: Path, content: Mapping[str, Any], labels: Mapping[int | str, int]
) -> dict[int | str, list[Annotation]]:
    annotations = defaultdict(list)
    for number, row in enumerate(content["annotations"]):
        with naming_faults(file, "annotation", number, row):
            if (category := coco_id(row["category_id"])) not in labels:
                raise ValueError(f"the file lists no category {category}")
            role = Role.CROWD if float(row.get("iscrowd") or 0) else Role.OBJECT
            area = float(row.get("area") or math.nan)
            extras = row.get("attributes")
            rotation = float(extras.get("rotation") or 0) if isinstance(extras, dict) else 0
            annotation = Annotation(
                around_rotated(coco_box(row), rotation), labels[category], role, area
            )
            annotations[coco_id(row["image_id"])].append(annotation)
    return annotations


def _choose_image(file: Path, name: str, alike: list[Path]) -> Path:
    """Of several with that name, the one below the file's folder, or in a folder of its split."""
    split = split_named_by(file.with_suffix("").parts[-2:])
    alike = with_most(alike, lambda path: path.is_relative_to(file.parent))
    alike = with_most(alike, lambda path: split_named_by(path.parts[-3:-1]) == split)
    if not alike:
        raise InputError(f"{file} lists the image {name}, which is not in its data set's folder")
    if len(alike) > 1:
        raise InputError(f"{file} lists the image {name}, which could be {alike[0]} or {alike[1]}")
    return alike[0]
