"""Recognises a data set from its path, and reads one of its splits."""

from pathlib import Path

from yolo4sod.data.dataset import Dataset
from yolo4sod.data.division import SPLIT_FILE, by_name, divide, parts_of
from yolo4sod.data.readers.coco import find_coco, open_coco_file
from yolo4sod.data.readers.layout import UNSPLIT, Layout, split_named_by
from yolo4sod.data.readers.visdrone import find_visdrone
from yolo4sod.data.readers.voc import find_voc
from yolo4sod.data.readers.yolo import find_described_yolo, find_yolo, open_description
from yolo4sod.errors import InputError
from yolo4sod.files import Location, absolute, find_files, read_json

# A folder can hold a conversion beside its original, so the richer formats come first.
FINDERS = (find_described_yolo, find_coco, find_voc, find_visdrone, find_yolo)
OPENERS = {".yaml": open_description, ".yml": open_description, ".json": open_coco_file}


def read_dataset(
    path: Location, split: str | None = "all", *, run: Location | None = None
) -> Dataset:
    """Reads labelled images in VisDrone's, YOLO's, COCO's or Pascal VOC's format.

    Args:
        path: The data set's folder, its `data.yaml` or its COCO file.
        split: `"train"`, `"val"`, `"test"` or `"all"`. `None` takes what there is to score: the
            validation split, else the test split, else what `run` held out, else all. A set
            without a validation split of its own is divided as `train` would.
        run: The folder of a training run, whose saved division is used if it is of this set.
    """
    found = FoundDataset(Path(path))
    if split is None:
        split = next((name for name in ("val", "test") if name in found.splits), None)
    if split is None:
        whole = found.read(*found.splits)
        return (_saved_parts(found, whole, run) or {}).get("val", whole)
    if split.lower() == "all":
        return found.read(*found.splits)
    if (name := split_named_by([split])) == UNSPLIT:
        raise InputError(f"unknown split {split!r}; choose from train, val, test and all")
    if "val" in found.splits or (name == "test" and name in found.splits):
        return found.read(name)

    whole = found.read("train")
    parts = _saved_parts(found, whole, run)
    if parts is None:
        parts = {name: whole} if found.named_as == name else parts_of(whole, divide(whole, "8:2"))
    if name not in parts:
        raise InputError(f"{path} has no {name} split")
    return parts[name]


def _saved_parts(
    found: "FoundDataset", whole: Dataset, run: Location | None
) -> dict[str, Dataset] | None:
    """As the run divided `whole`, unless it trained on another set."""
    if run is None or not (saved := Path(run) / SPLIT_FILE).is_file():
        return None
    division, known = read_json(saved), by_name(whole)
    listed = [name for names in division.values() for name in names]
    missing = [name for name in listed if name not in known]
    if not missing:
        parts = parts_of(whole, division)
        for name, part in parts.items():
            part.count(f"images outside the run's {name} split, left out", len(whole) - len(part))
        return parts
    if len(missing) == len(listed) or found.named_as in ("val", "test"):
        return None
    raise InputError(
        f"{saved} lists some of this set's images, but also {missing[0]}, which is not in it; "
        'to score every image, trained on or not, name the split "all"'
    )


class FoundDataset:
    """A data set whose format and splits are known. Files outside any split count as `train`."""

    def __init__(self, path: Path) -> None:
        self.path = absolute(path)
        self.layout = _recognise(self.path)
        names = [self.path.parent.name, self.path.stem] if self.path.is_file() else [self.path.name]
        self.named_as = split_named_by(names)
        self.splits = dict(self.layout.splits)
        training = [*self.splits.pop("train", []), *self.splits.pop(UNSPLIT, [])]
        for name in ("val", "test"):
            if set(self.splits.get(name, [])) >= set(training) > set():  # one folder, named twice
                del self.splits[name]
        self.held_out = [file for files in self.splits.values() for file in files]
        if others := set(training).difference(self.held_out):
            self.splits["train"] = [file for file in training if file in others]

    def read(self, *splits: str) -> Dataset:
        files = dict.fromkeys(file for name in splits for file in self.splits.get(name, []))
        dataset = self.layout.read(list(files)) if files else Dataset()
        if splits == ("train",) and self.held_out and dataset.format == "COCO":
            # Its splits are lists, and one such as `trainval` holds another's images.
            held_out = {sample.path for sample in self.layout.read(self.held_out).samples}
            kept = [sample for sample in dataset.samples if sample.path not in held_out]
            dataset.count("images of another split, left out", len(dataset) - len(kept))
            dataset.samples = kept
        if not dataset:
            raise InputError(f"{self.path} has no {' or '.join(splits)} split, or an empty one")
        return dataset


def _recognise(path: Path) -> Layout:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() in OPENERS:
        return OPENERS[path.suffix.lower()](path)
    files, sparse = find_files(path) if path.is_dir() else [], []
    for layout in filter(None, (find(path, files) for find in FINDERS)):
        if layout.labelled_share > 0.5:
            return layout
        sparse.append(layout)  # perhaps a few stray files, from before the tool was set otherwise
    if sparse:
        return max(sparse, key=lambda layout: layout.labelled_share)
    raise InputError(
        f"{path} is not a data set: expected a data.yaml, a COCO file, or a folder of images with "
        "labels in VisDrone's, YOLO's, COCO's or Pascal VOC's format. Unpack an archive first; "
        "from a labelling tool, export one of these formats"
    )
