"""What the formats share: how label files pair with images, and how names mark a split."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.images import IMAGE_SUFFIXES
from yolo4sod.errors import InputError

UNSPLIT = ""
IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xmls", "xml"})
SPLIT_NAME = re.compile(
    r"(?:^|[-_ .])(train|val|test)(?:ing|id|idation)?"
    r"(?:[-_]?\d{4}|[-_.](?:dev|data|set|images|labels|annotations|coco))?$",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    """A data set that has been recognised, but not read yet."""

    splits: dict[str, list[Path]]  # the files that `read` takes, by split
    read: Callable[[Sequence[Path]], Dataset]
    labelled_share: float = 1.0  # of all images below the folder


def split_named_by(names: Iterable[str]) -> str:
    """`train`, `val` or `test` for names such as `valid`, `train2017` and `obj_train_data`."""
    matches = filter(None, map(SPLIT_NAME.search, reversed(list(names))))
    return next((match[1].lower() for match in matches), UNSPLIT)


def group_by(paths: Iterable[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return dict(groups)


def split_by_folder(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    return group_by(paths, lambda path: split_named_by(path.parts[len(root.parts) : -1]))


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


class Pairs:
    """Pairs each image with the label file of its name, beside it or in the parallel folder.

    Attributes:
        labels: The label file of each image that has one.
        images: Those images, and the others in their folders.
        elsewhere: How many images lie in other folders.
        orphans: The label files among the paired ones that have no image.
    """

    def __init__(self, files: Sequence[Path], label_files: Sequence[Path]) -> None:
        images = with_suffix(files, *IMAGE_SUFFIXES)
        # Pictures in a folder of labels are masks or previews, unless there are no others.
        images = with_most(images, lambda image: image.parent.name.casefold() not in LABEL_FOLDERS)
        candidates = group_by(label_files, _pairing_key)
        self.labels: dict[Path, Path] = {}
        owners: dict[Path, Path] = {}
        for image in images:
            alike = candidates.get(_pairing_key(image), [])
            alike = [file for file in alike if file.stem == image.stem] or alike
            if len(alike) > 1:
                raise InputError(f"{image} has two label files: {alike[0]} and {alike[1]}")
            for file in alike:
                if owners.setdefault(file, image) != image:
                    raise InputError(f"{file} could label {owners[file]} or {image}")
                self.labels[image] = file

        # A subfolder without labels holds empty images; elsewhere it holds masks or results.
        used = {_image_root(image) for image in self.labels}
        self.images = [image for image in images if _image_root(image) in used]
        self.elsewhere = len(images) - len(self.images)
        folders = {file.parent for file in owners}
        self.orphans = [f for f in label_files if f not in owners and f.parent in folders]

    @property
    def labelled_share(self) -> float:
        return len(self.labels) / (len(self.images) + self.elsewhere)

    def count_unpaired(self, dataset: Dataset, images: Sequence[Path]) -> None:
        folders = {self.labels[image].parent for image in images if image in self.labels}
        missing = sum(image not in self.labels for image in images)
        dataset.count("images without a label file, taken as empty", missing)
        orphans = sum(file.parent in folders for file in self.orphans)
        dataset.count("label files without an image, left out", orphans)
        dataset.count("images in folders without labels, left out", self.elsewhere)


def _pairing_key(path: Path) -> str:
    parts = [part.casefold() for part in path.parts[:-1]]
    shared = [part for part in parts if part not in IMAGE_FOLDERS and part not in LABEL_FOLDERS]
    return "/".join([*shared, path.stem.casefold()])


def _image_root(image: Path) -> tuple[str, ...]:
    """The nearest folder above that is named for images or a split, or else the image's own."""
    folders = image.parts[:-1]
    for depth in range(len(folders), max(0, len(folders) - 2), -1):
        name = folders[depth - 1]
        if name.casefold() in IMAGE_FOLDERS or SPLIT_NAME.search(name):
            return folders[:depth]
    return folders


class PathIndex:
    """Finds files by the end of their path, as another program on another machine wrote it."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.by_stem = group_by(paths, lambda path: path.stem.casefold())

    def find(self, name: str) -> list[Path]:
        """The files that share most of their last parts with `name`, whose suffix is optional."""
        last = _backwards(name)[0]
        with_that_suffix = self.by_stem.get(last.rpartition(".")[0], [])
        alike = [path for path in with_that_suffix if path.name.casefold() == last]
        alike = alike or self.by_stem.get(last, [])
        return with_most(alike, lambda path: shared_folders(name, path))


def shared_folders(name: str, path: Path) -> int:
    """For how many folders above the file both agree."""
    pairs = zip(_backwards(name)[1:], _backwards(str(path))[1:], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def with_most[T](items: Sequence[T], measure: Callable[[T], int]) -> list[T]:
    most = max(map(measure, items), default=0)
    return [item for item in items if measure(item) == most]


def _backwards(name: str) -> list[str]:
    return name.replace("\\", "/").casefold().split("/")[::-1]
