"""The folder that results go to, in which a result replaces only its own earlier version."""

import hashlib
import io
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from PIL import Image

from yolo4sod.data.readers.layout import split_named_by
from yolo4sod.files import absolute, append_whole, write_atomically

LEDGER = ".yolo4sod"  # one line per result file: its name, and a hash of its input's path


class OutputFolder:
    def __init__(self, root: Path, inputs: Iterable[Path]) -> None:
        self.root = root
        self.inputs = {_identity(path) for path in inputs if path.exists()}
        root.mkdir(parents=True, exist_ok=True)
        self.origins = read_ledger(root)

    def claim(self, name: str, origin: Path | None = None) -> Path:
        """A path for a result about the input `origin`, or about the whole run."""
        path, about = self.root / name, _hash_path(origin.resolve()) if origin else None
        if path.exists():
            if _identity(path) in self.inputs:
                raise FileExistsError(f"{path} is an input; choose another folder for the results")
            if name not in self.origins:
                raise FileExistsError(f"{path} is not a result; choose another folder for them")
            if self.origins[name] != about:
                raise FileExistsError(
                    f"{path} is the result of another input; choose another output directory"
                )
        if name not in self.origins or self.origins[name] != about:
            self.origins[name] = about
            append_whole(self.root / LEDGER, f"{json.dumps([name, about])}\n".encode())
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_text(self, name: str, text: str, origin: Path | None = None) -> None:
        write_atomically(self.claim(name, origin), text.encode())

    def write_picture(
        self, name: str, picture: Image.Image | bytes, origin: Path | None = None
    ) -> None:
        content = picture if isinstance(picture, bytes) else encode_picture(picture)
        write_atomically(self.claim(f"{name}.jpg", origin), content)


def encode_picture(picture: Image.Image) -> bytes:
    # Colour at full resolution, or thin lines would fade.
    picture.save(encoded := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return encoded.getvalue()


def read_ledger(folder: Path) -> dict[str, str | None]:
    """The results in `folder`, each with the hash of its input's path."""
    origins: dict[str, str | None] = {}
    if (folder / LEDGER).is_file():
        for line in (folder / LEDGER).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a power cut can leave half a line
                name, origin = json.loads(line)
                is_path = origin and Path(origin).is_absolute()  # as version 0.1.0 stored it
                origins[name] = _hash_path(Path(origin)) if is_path else origin
    return origins


def unused_folder(name: str) -> Path:
    """`name`, or `name-2` and so on if that holds anything."""
    folders = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not any(folder.glob("*")))


def get_recorded_path(path: Path, input_directory: Path) -> str:
    """Returns `path` as result files record it, which is never as an absolute path.

    An absolute `path` becomes relative to `input_directory`. A split's directory, as in
    `val/images`, stays in front, since the splits of a dataset can share file names.
    """
    if not path.is_absolute():
        return str(path)
    candidates = (input_directory, input_directory.parent)
    root = next((d.parent for d in candidates if split_named_by([d.name])), input_directory)
    return str(absolute(path).relative_to(root))


def _hash_path(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def _identity(path: Path) -> tuple[int, int]:
    """The same for every link to a file, and every way to spell its name."""
    status = path.stat()
    return status.st_dev, status.st_ino
