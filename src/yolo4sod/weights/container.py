"""Tensors and one JSON description in a safetensors file: what weights and checkpoints share."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from yolo4sod.errors import InputError
from yolo4sod.files import write_atomically

FORMAT_VERSIONS = (1, 2)
METADATA_KEY = "yolo4sod"  # a single key keeps the file's bytes repeatable


def write_container(
    path: Path,
    kind: str,
    description: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    format_version: int = 1,
) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"format_version": format_version, "kind": kind, **description}
    metadata = {METADATA_KEY: json.dumps({**header, "crc32": _checksum(header, stored)})}
    write_atomically(path, safetensors.torch.save(stored, metadata))


def read_container(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = _checked_description(file.metadata() or {}, path, kind)
            # Copies, since the tensors are mapped from a file that may be replaced later.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged or not a safetensors file: {error}") from error
    if description.pop("crc32", None) != _checksum(description, tensors):
        raise InputError(f"{path} is damaged: it does not match its checksum")
    return description, tensors


def _checked_description(metadata: Mapping[str, str], path: Path, kind: str) -> dict[str, Any]:
    description = json.loads(metadata.get(METADATA_KEY, "null"))
    if not isinstance(description, dict):
        raise InputError(f"{path} was not saved by yolo4sod: it does not describe a detector")
    if (version := description.get("format_version")) not in FORMAT_VERSIONS:
        raise InputError(
            f"{path} has format version {version}, but this yolo4sod reads up to version "
            f"{max(FORMAT_VERSIONS)}; upgrade yolo4sod"
        )
    if description.get("kind") != kind:
        raise InputError(f"{path} is a {description.get('kind')} file, not a {kind} file")
    return description


def _checksum(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
