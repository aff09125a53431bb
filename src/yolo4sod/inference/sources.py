"""Finds the files to look at, and gives the results of each a name of their own."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from yolo4sod.data.images import IMAGE_SUFFIXES
from yolo4sod.errors import InputError
from yolo4sod.files import absolute, find_files
from yolo4sod.inference.output_folder import get_recorded_path, read_ledger

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".mpg", ".wmv"}
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
BYTES_A_FRAME = 100_000  # full HD as drones record it
SHARED_NAMES = ("classes", "detections")  # of the files that serve a whole run


@dataclass(frozen=True)
class Source:
    """A file to look at. `name` is the relative path of its results, without a suffix."""

    path: Path
    name: str
    recorded_path: str  # `path` as result files show it

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(places: Iterable[str | os.PathLike[str]]) -> tuple[list[Source], set[Path]]:
    """The named files and the media below the named folders, each once; and the other files."""
    paths: dict[Path, Path] = {}
    roots, others = [], set()
    for place in map(Path, places):
        if not place.exists():
            raise InputError(f"{place} does not exist")
        files = _without_results(place) if place.is_dir() else [place]
        found = [file for file in files if file == place or file.suffix.lower() in MEDIA_SUFFIXES]
        if not found:
            raise InputError(
                f"{place} holds no images or videos ({' '.join(sorted(MEDIA_SUFFIXES))})"
            )
        others |= set(files) - set(found)
        paths |= {absolute(path): path for path in found}
        roots.append(absolute(place) if place.is_dir() else absolute(place).parent)
    if not paths:
        raise InputError("name at least one file or folder")
    root = Path(os.path.commonpath(roots))
    names = _distinct_names([path.relative_to(root) for path in paths])
    named_paths = zip(paths.values(), names, strict=True)
    return [Source(path, name, get_recorded_path(path, root)) for path, name in named_paths], others


def count_images(places: Iterable[str | os.PathLike[str]], frame_stride: int = 1) -> int:
    """Roughly how many images and frames there are, without opening a file."""
    sources = find_sources(places)[0]
    videos = [s.path.stat().st_size for s in sources if s.is_video and s.path.exists()]
    return len(sources) - len(videos) + sum(videos) // (BYTES_A_FRAME * max(1, frame_stride))


def _without_results(folder: Path) -> list[Path]:
    """The pictures of an earlier run would have their objects counted twice."""
    files = find_files(folder)
    parents = {parent for file in files for parent in file.parents if parent.is_relative_to(folder)}
    results = {parent / name for parent in parents for name in read_ledger(parent)}
    return [file for file in files if file not in results]


def _distinct_names(files: list[Path]) -> list[str]:
    """Drops the suffix where that leaves no two alike, even on a disk that ignores letter case."""
    stems = [file.with_suffix("").as_posix() for file in files]
    uses = Counter(stem.casefold() for stem in [*stems, *SHARED_NAMES])
    taken, names = set(uses), []
    for file, name in zip(files, stems, strict=True):
        if uses[name.casefold()] > 1:
            name = file.as_posix()
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
        names.append(name)
    return names
