"""Keeps the graphs that back ends convert models to."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch

from yolo4sod.errors import InputError
from yolo4sod.export.graph import trace
from yolo4sod.export.onnx_file import ExportedDetector, describe, open_graph, read_exported
from yolo4sod.files import write_atomically
from yolo4sod.models.detector import Detector

MAX_GRAPHS = 8  # the least recently used go first


def is_cached(model: Detector) -> bool:
    return _folder().is_dir() and _path(model).is_file()


def converted(model: Detector) -> ExportedDetector:
    """The model as a graph. Where the cache cannot be written, each call converts it anew."""
    path = _path(model)
    try:
        exported = read_exported(path)
    except (InputError, OSError):  # missing, damaged or unreadable
        describe(graph := trace(model), model.config)
        exported = open_graph(graph)
        with suppress(OSError):
            write_atomically(path, graph.SerializeToString())
    with suppress(OSError):
        os.utime(path)
        by_use = sorted(_folder().glob("?" * 32 + ".onnx"), key=lambda file: file.stat().st_mtime)
        for old in by_use[:-MAX_GRAPHS]:
            old.unlink()
    return exported


def _folder() -> Path:
    return Path(torch.hub.get_dir()).parent / "yolo4sod"


def _path(model: Detector) -> Path:
    """Named by a hash of all that the graph depends on."""
    about = [torch.__version__, version("timm"), asdict(model.config), repr(model)]
    digest = hashlib.sha256(json.dumps(about).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):  # a checkout keeps its version
        digest.update(source.read_bytes())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return _folder() / f"{digest.hexdigest()[:32]}.onnx"
