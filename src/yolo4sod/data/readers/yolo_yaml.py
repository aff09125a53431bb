"""The `data.yaml` that describes a YOLO data set."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from yolo4sod.data.images import IMAGE_SUFFIXES
from yolo4sod.data.readers.layout import UNSPLIT, split_named_by
from yolo4sod.errors import InputError
from yolo4sod.files import find_files, read_text

NOTHING = ("", "null", "~")


def is_description(file: Path) -> bool:
    return bool(re.search(r"""(^|[{,] ?)["']?(names|nc)["']? *:""", read_text(file), re.MULTILINE))


class Description:
    """The classes that the file names, and the images that it lists."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, file.parent
        try:
            # This loader builds nothing but text, so the class `off` does not become False.
            self.fields = yaml.load(read_text(file), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(self.fields, dict):
            raise InputError(f"{file} does not describe a data set: expected names, train and val")
        self.names = self._names(self.fields.get("names"))
        self.has_keypoints = "kpt_shape" in self.fields

    def find_files(self) -> tuple[dict[str, list[Path]], list[Path]]:
        """The images of each split, and the text files that may label them."""
        splits: dict[str, list[Path]] = {}
        for key, value in self.fields.items():
            split = split_named_by([key])
            if (split == UNSPLIT and key != "default") or value in NOTHING:
                continue
            for entry in value if isinstance(value, list) else [value]:
                if place := self._locate(str(entry)):
                    splits.setdefault(split, []).extend(self._images_in(place))
                elif split != "test" and entry != "../valid/images":  # Roboflow always lists both
                    raise InputError(f"{self.file}: cannot find {entry}, its {key} images")
        if not splits:
            splits[UNSPLIT] = find_files(self._locate("images") or self.folder, IMAGE_SUFFIXES)
        folders = {image.parent for images in splits.values() for image in images}
        folders |= {twin for folder in folders for twin in _label_folders(folder)}
        texts = [f for folder in folders for f in folder.iterdir() if f.suffix.lower() == ".txt"]
        return splits, sorted(text for text in texts if not text.name.startswith("."))

    def _names(self, names: Any) -> list[str] | None:
        if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
            names = [names[str(label)] for label in range(len(names))]
        listed = isinstance(names, list) and all(isinstance(n, str) and n.strip() for n in names)
        if names is None or listed:
            return names
        raise InputError(f"{self.file}: names must name each class, in a list or numbered from 0")

    def _images_in(self, place: Path) -> list[Path]:
        if place.is_dir():
            return find_files(place, IMAGE_SUFFIXES)
        images = []
        for number, line in enumerate(read_text(place).splitlines(), start=1):
            if entry := line.strip():
                if not (image := self._locate(entry, place.parent)):
                    raise InputError(f"{place}, line {number}: cannot find the image {entry}")
                images.append(image)
        return images

    def _locate(self, entry: str, *more_bases: Path) -> Path | None:
        """Tools write paths that held where they ran, so leading folders go until one exists."""
        written = Path(entry.replace("\\", "/"))
        base = self.folder / str(self.fields.get("path", "")).replace("\\", "/")
        # Roboflow's "../train" means the one beside the file, even if there is another above.
        inside = [part for part in written.parts if part not in ("..", written.anchor)]
        places = [self.folder.joinpath(*inside)] if written.parts[:1] == ("..",) else []
        places += [folder / written for folder in (base, self.folder, *more_bases)]
        telling = (
            written.name.casefold() != "images" and written.suffix.lower() not in IMAGE_SUFFIXES
        )
        endings = max(
            1, len(inside) if telling else len(inside) - 1
        )  # a bare name may be another's
        places += [self.folder.joinpath(*inside[n:]) for n in range(endings)]
        return next((Path(os.path.normpath(p)) for p in places if p.exists()), None)


def _label_folders(images: Path) -> list[Path]:
    """The folders whose path has `labels` in place of the last `images`."""
    for folder in (images, *images.parents):
        if folder.name.casefold() == "images":
            twins = (x for x in folder.parent.iterdir() if x.name.casefold() == "labels")
            below = (twin / images.relative_to(folder) for twin in twins)
            return [place for place in below if place.is_dir()]
    return []
