"""Finding and reading files, and writing one so that a crash never leaves half of it."""

import json
import os
import stat
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from yolo4sod.errors import InputError

Location = str | os.PathLike[str]


def absolute(path: Path) -> Path:
    """Unlike `resolve`, it keeps the name that the user gave a link."""
    return Path(os.path.normpath(path.absolute()))


def write_atomically(path: Path, content: bytes) -> None:
    """`path` keeps its old content until all of the new is on disk, and its permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming(path):
            previous = path.stat() if path.exists() else None
            # Owner-only at first: a descriptor opened before the chmod would stay readable.
            partial.touch(0o600 if previous else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if previous:
                _copy_permissions(previous, partial)
            partial.replace(path)
    finally:
        with suppress(OSError):  # gone, or never made
            partial.unlink()


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    mode, current = stat.S_IMODE(source.st_mode), path.stat()
    if current.st_gid != source.st_gid:
        try:
            os.chown(path, -1, source.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # the group bits would grant access to another group
    if mode != stat.S_IMODE(current.st_mode):  # FAT and some network mounts reject chmod
        path.chmod(mode)


def append_whole(path: Path, content: bytes, ending: bytes = b"") -> None:
    """Puts `content` before the file's `ending`. If not all of it fits, none of it stays."""
    with naming(path):
        with path.open("ab") as file:
            start = file.tell() - len(ending)
        try:
            _write_from(path, start, content + ending)
        except BaseException:
            _write_from(path, start, ending)
            raise


def _write_from(path: Path, start: int, content: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(start)
        file.write(content)
        file.truncate()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system says that a disk is full, but not for which file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def remove_partial_files(folder: Path) -> None:
    """What `write_atomically` had begun when its process was killed."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()


def find_files(folder: Path, suffixes: Container[str] | None = None) -> list[Path]:
    """The files in and below `folder`, in order. Links are followed, hidden names left out."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it in that encoding") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error


def _raise(error: OSError) -> None:
    raise error
