"""What an exported file says about itself, and opening one."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo4sod.data.letterbox import GREY
from yolo4sod.errors import InputError
from yolo4sod.export.graph import INPUT, raw_names
from yolo4sod.export.runtimes import import_onnx
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.variants import COARSEST_STRIDE
from yolo4sod.weights.container import METADATA_KEY
from yolo4sod.weights.detector_file import config_from_json, get_format_version

if TYPE_CHECKING:
    from onnx import ModelProto

# By format version. A reader of version 1 checks no version here, but fails on a missing key.
CONFIG_KEYS = {1: METADATA_KEY, 2: f"{METADATA_KEY}.2"}


@dataclass(frozen=True)
class ExportedDetector:
    """An exported graph up to the head's raw maps, and what it takes to decode those."""

    config: DetectorConfig
    graph: bytes


def is_onnx_file(source: str | os.PathLike[str]) -> bool:
    return Path(source).suffix.lower() == ".onnx"


def describe(graph: "ModelProto", config: DetectorConfig, **more: Any) -> None:
    """Writes the metadata, each value as JSON."""
    large_above, large_scale = config.large_photo_rule(config.image_size)
    preprocessing = {
        "channels": "RGB",
        "layout": "NCHW",
        "divide_by": 255,
        "long_side": config.image_size,
        "keep_aspect_ratio": config.keep_aspect_ratio,
        "large_above": large_above,
        "large_scale": large_scale,
        "resampling": "bilinear, antialiased",
        "max_scale": config.max_resize_scale,
        "pad_to_multiple_of": COARSEST_STRIDE,
        "pad_at": "right, bottom",
        "pad_value": GREY,
    }
    about = {"class_names": config.class_names, "preprocessing": preprocessing, **more}
    about |= {"licence": config.licence, CONFIG_KEYS[get_format_version(config)]: asdict(config)}
    import_onnx().helper.set_model_props(graph, {k: json.dumps(v) for k, v in about.items()})


def read_exported(path: Path) -> ExportedDetector:
    onnx = import_onnx()
    from google.protobuf.message import DecodeError

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        return open_graph(onnx.load_from_string(path.read_bytes()))
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or was not written by `yolo4sod export`") from error


def open_graph(graph: "ModelProto") -> ExportedDetector:
    about = {entry.key: entry.value for entry in graph.metadata_props}
    (config_key,) = about.keys() & CONFIG_KEYS.values()
    config = config_from_json(json.loads(about[config_key]))
    extractor = import_onnx().utils.Extractor(graph)
    raw = extractor.extract_model([INPUT], raw_names(len(config.anchors)))
    return ExportedDetector(config, raw.SerializeToString())
