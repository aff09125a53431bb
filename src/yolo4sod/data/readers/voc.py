"""Pascal VOC, and S2TLD: an XML file an image."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from yolo4sod.data.dataset import Annotation, Dataset, Role
from yolo4sod.data.readers.frames import add_upright, around_rotated
from yolo4sod.data.readers.layout import (
    UNSPLIT,
    Layout,
    Pairs,
    PathIndex,
    group_by,
    split_by_folder,
    split_named_by,
    with_suffix,
)
from yolo4sod.errors import InputError
from yolo4sod.files import read_text
from yolo4sod.models.config import NO_LABEL

IGNORED_CLASS = "dontcare"  # KITTI's and HIT-UAV's name for objects that were not classified
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find_voc(root: Path, files: Sequence[Path]) -> Layout | None:
    pairs = Pairs(files, with_suffix(files, ".xml"))
    if not pairs.labels:
        return None
    splits = _listed_splits(files, pairs.images) or split_by_folder(pairs.images, root)
    return Layout(splits, partial(_read, pairs), pairs.labelled_share)


def _listed_splits(files: Sequence[Path], images: Sequence[Path]) -> dict[str, list[Path]]:
    """By the lists in `ImageSets/Main`. Those such as `car_val.txt` are about one class."""
    listed: dict[Path, str] = {}
    for file in with_suffix(files, ".txt"):
        in_place = [part.casefold() for part in file.parts[-3:-1]] == ["imagesets", "main"]
        if in_place and "_" not in file.stem and (split := split_named_by([file.stem])):
            index = PathIndex(image for image in images if image.is_relative_to(file.parents[2]))
            names = list(filter(None, map(str.strip, read_text(file).splitlines())))
            found = [image for name in names for image in index.find(name)]
            if names and not found and split != "test":
                raise InputError(f"{file} lists no image that is there, such as {names[0]}")
            listed |= {image: split for image in found if split != "train" or image not in listed}
    return group_by(images, lambda image: listed.get(image, UNSPLIT)) if listed else {}


def _read(pairs: Pairs, images: Sequence[Path]) -> Dataset:
    dataset = Dataset(format="Pascal VOC")
    for image in images:
        file = pairs.labels.get(image)
        tree = _parse(file) if file else Element("annotation")
        annotations = [_annotation(element, dataset) for element in tree.findall("object")]
        if file and not annotations and not read_text(file).strip():
            dataset.count("blank label files, taken as empty")
        width, height = (_number(tree, f"size/{side}", 0.0) for side in ("width", "height"))
        add_upright(dataset, image, annotations, (width, height), file or image)
    pairs.count_unpaired(dataset, images)

    # The files list no classes, and their order should not depend on which came first.
    first_seen = dataset.class_names
    dataset.class_names = tuple(sorted(first_seen, key=str.casefold))
    labels = np.array([*map(dataset.class_names.index, first_seen), NO_LABEL])  # NO_LABEL is -1
    for sample in dataset.samples:
        sample.annotations["label"] = labels[sample.annotations["label"]]
    return dataset


def _parse(file: Path) -> Element:
    """A tree with lower-case tags, in which each element knows its `place` in the file."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    text = read_text(file)
    skipped = text.count("\n", 0, text.find("<"))  # nothing may come before a declaration

    def start(tag: str, _: dict[str, str]) -> None:
        builder.start(tag.lower(), {"place": f"{file}, line {parser.CurrentLineNumber + skipped}"})

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text.lstrip() or "<annotation/>", True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise InputError(
            f"{file}, line {error.lineno + skipped}: not valid XML: {reason}"
        ) from error
    if (tree := builder.close()).tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: expected <annotation>, got <{tree.tag}>")
    return tree


def _annotation(element: Element, dataset: Dataset) -> Annotation:
    if not (name := element.findtext("name", "").strip()):
        raise InputError(f"{element.get('place')}: the object has no name")
    x1, y1, x2, y2 = (_number(element, f"bndbox/{corner}") for corner in CORNERS)
    dataset.count("boxes with their corners swapped", x2 < x1 or y2 < y1)
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    box = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
    if (rotation := element.find("attributes/attribute[name='rotation']")) is not None:
        box = around_rotated(box, _number(rotation, "value", 0.0))
    if name.casefold() == IGNORED_CLASS:
        dataset.count("DontCare boxes, taken as ignored regions")
        return Annotation(box, NO_LABEL, Role.UNLABELLED)
    return Annotation(box, dataset.label_of(name), Role.DIFFICULT if difficult else Role.OBJECT)


def _number(parent: Element, path: str, default: float | None = None) -> float:
    element = parent.find(path)
    text = parent.findtext(path, "").strip()
    if not text and default is not None:
        return default
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    place = (parent if element is None else element).get("place")
    raise InputError(f"{place}: expected a number as {path}, got {text[:40]!r}")
