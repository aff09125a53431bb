"""YOLO: a text file an image, with a class and a box in shares of the image's size a row."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from yolo4sod.data.dataset import Annotation, Dataset
from yolo4sod.data.images import read_header
from yolo4sod.data.readers.layout import Layout, Pairs, split_by_folder, with_suffix
from yolo4sod.data.readers.rows import number_rows
from yolo4sod.data.readers.yolo_yaml import Description, is_description
from yolo4sod.errors import InputError
from yolo4sod.files import read_text
from yolo4sod.models.config import numbered_classes

ROW_LAYOUT = "class x y width height, or a class and the points of an outline"
NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")  # and any *.names
MAX_UNNAMED_CLASSES = 10_000
MAX_SHARE = 2.0  # a box may reach past the edge, but a larger figure is in pixels


def find_described_yolo(root: Path, files: Sequence[Path]) -> Layout | None:
    """A folder with one YAML file that lists classes and images."""
    on_top = [file for file in with_suffix(files, ".yaml", ".yml") if file.parent == root]
    descriptions = list(filter(is_description, on_top))
    if len(descriptions) > 1:
        raise InputError(f"name the one to read: {descriptions[0]} or {descriptions[1]}")
    return open_description(descriptions[0]) if descriptions else None


def open_description(file: Path) -> Layout:
    description = Description(file)
    splits, label_files = description.find_files()
    images = list(dict.fromkeys(image for split in splits.values() for image in split))
    pairs = Pairs(images, _without_name_files(label_files))
    labelled = {name: split for name, split in splits.items() if pairs.labels.keys() & split}
    for name in splits.keys() - labelled.keys() - {"test"}:
        raise InputError(f"{file}: none of its {name or 'listed'} images has a label file")
    return Layout(labelled, partial(_read, pairs, description.names, description.has_keypoints))


def find_yolo(root: Path, files: Sequence[Path]) -> Layout | None:
    pairs = Pairs(files, _without_name_files(with_suffix(files, ".txt")))
    if not pairs.labels:
        return None
    names, has_keypoints = _listed_names(files), False
    if (above := root.parent / "data.yaml").is_file() and is_description(above):
        description = Description(above)  # of the set that this folder is one split of
        names, has_keypoints = names or description.names, description.has_keypoints
    read = partial(_read, pairs, names, has_keypoints)
    return Layout(split_by_folder(pairs.images, root), read, pairs.labelled_share)


def _is_name_file(file: Path) -> bool:
    return file.name.lower() in NAME_FILES or file.suffix.lower() == ".names"


def _without_name_files(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if not _is_name_file(file)]


def _listed_names(files: Sequence[Path]) -> list[str] | None:
    lists = {
        tuple(filter(None, map(str.strip, read_text(file).splitlines()))): file
        for file in filter(_is_name_file, files)
    }
    if len(lists) > 1:
        first, second, *_ = lists.values()
        raise InputError(f"{first} and {second} list different classes")
    return list(next(iter(lists))) if lists else None


def _read(
    pairs: Pairs, names: list[str] | None, has_keypoints: bool, images: Sequence[Path]
) -> Dataset:
    dataset = Dataset(format="YOLO")
    labels = list(map(dataset.label_of, names)) if names else range(MAX_UNNAMED_CLASSES)
    for image in images:
        size, file = read_header(image)[0], pairs.labels.get(image)
        dataset.add(image, size, _annotations(file, size, labels, has_keypoints) if file else [])
    if not names:
        dataset.class_names = numbered_classes(len(dataset.class_sizes()))
    pairs.count_unpaired(dataset, images)
    return dataset


def _annotations(
    file: Path, size: tuple[int, int], labels: Sequence[int], has_keypoints: bool
) -> list[Annotation]:
    def fits(count: int) -> bool:  # a sixth number is a track or a score
        return count >= 5 and (has_keypoints or count == 6 or count % 2 == 1)

    annotations = []
    for place, (number, *shares) in number_rows(file, ROW_LAYOUT, fits):
        if not number.is_integer() or not 0 <= number < len(labels):
            raise InputError(f"{place}: class {number:g} is not in 0..{len(labels) - 1}")
        if has_keypoints or len(shares) <= 5:
            x, y, width, height = shares = shares[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            corners = (min(shares[::2]), min(shares[1::2]), max(shares[::2]), max(shares[1::2]))
        if max(map(abs, shares)) > MAX_SHARE:
            raise InputError(f"{place}: expected shares of the image's size, from 0 to 1")
        # Rounding gives back the whole pixels that most labels were drawn at.
        x1, y1, x2, y2 = (round(x * side, 2) for x, side in zip(corners, size * 2, strict=True))
        annotations.append(Annotation((x1, y1, x2, y2), labels[int(number)]))
    return annotations
