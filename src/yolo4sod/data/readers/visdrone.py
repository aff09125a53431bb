"""VisDrone-DET: `images/` and `annotations/`, with one text file an image."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from yolo4sod.data.dataset import Annotation, Dataset, Role
from yolo4sod.data.images import read_header
from yolo4sod.data.readers.layout import Layout, Pairs, split_by_folder, with_suffix
from yolo4sod.data.readers.rows import number_rows
from yolo4sod.errors import InputError
from yolo4sod.files import read_text
from yolo4sod.models.config import NO_LABEL

CLASS_NAMES = (
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
)
IGNORED_REGION, OTHERS = 0, 11  # the classes are the categories between these
ROW_LAYOUT = "left,top,width,height,score,category,truncation,occlusion"


def find_visdrone(root: Path, files: Sequence[Path]) -> Layout | None:
    label_files = [
        file
        for file in with_suffix(files, ".txt")
        if "annotations" in map(str.casefold, file.parts[len(root.parts) : -1])
    ]
    pairs = Pairs(files, label_files)
    if not pairs.labels or _holds_yolo_rows(pairs.labels.values()):
        return None
    return Layout(split_by_folder(pairs.images, root), partial(_read, pairs), pairs.labelled_share)


def visdrone_rows(
    file: Path, last_category: int = OTHERS
) -> Iterator[tuple[tuple[float, float, float, float], float, int]]:
    """The corners, score and category of each row of an annotation or result file."""
    for place, row in number_rows(file, ROW_LAYOUT, lambda count: count in (6, 8)):
        left, top, width, height, score, category = row[:6]
        if not category.is_integer() or not 0 <= category <= last_category:
            raise InputError(f"{place}: category {category:g} is not in 0..{last_category}")
        yield (left, top, left + width, top + height), score, int(category)


def _holds_yolo_rows(files: Iterable[Path]) -> bool:
    """Some tools call YOLO's folder `annotations` too."""
    rows = (line for file in files for line in read_text(file).splitlines() if line.strip())
    return len(next(rows, "").split()) == 5


def _read(pairs: Pairs, images: Sequence[Path]) -> Dataset:
    dataset = Dataset(CLASS_NAMES, format="VisDrone")
    for image in images:
        if image not in pairs.labels:
            raise InputError(
                f"{image} has no annotation file; an image without objects needs an empty one"
            )
        annotations = []
        for box, score, category in visdrone_rows(pairs.labels[image]):
            if category == IGNORED_REGION:
                annotations.append(Annotation(box, NO_LABEL, Role.UNLABELLED))
            elif category != OTHERS and score != 0:
                annotations.append(Annotation(box, category - 1))
        dataset.add(image, read_header(image)[0], annotations)
    pairs.count_unpaired(dataset, images)
    return dataset
