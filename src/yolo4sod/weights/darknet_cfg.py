"""Reads and writes the `.cfg` that describes the network of a Darknet `.weights` file."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo4sod.errors import InputError
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.detector import Detector, skeleton
from yolo4sod.weights.darknet_graph import DarknetGraph

GENERATED_MARKER = (
    "# yolo4sod rewrites this file and its .names at each save. Delete this line to keep them."
)
METADATA_PREFIX = "# yolo4sod metadata: "
METADATA_FIELDS = ("photo_size", "licence")  # Darknet has no options for these

Section = dict[str, str]


def format_cfg(model: Detector) -> str:
    config, size = model.config, model.config.image_size
    metadata = {name: getattr(config, name) for name in METADATA_FIELDS}
    net: dict[str, object] = {
        "batch": 1,
        "subdivisions": 1,
        "width": size,
        "height": size,
        "channels": 3,
    }
    net["letter_box"] = int(config.keep_aspect_ratio)
    lines = [GENERATED_MARKER, METADATA_PREFIX + json.dumps(metadata)]
    for layer_type, options in [("net", net), *DarknetGraph(model).sections]:
        lines += ["", f"[{layer_type}]"]
        for key, value in options.items():
            lines.append(f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}")
    return "\n".join([*lines, ""])


def is_generated_cfg(path: Path) -> bool:
    return GENERATED_MARKER in _read_cfg_text(path)


def apply_cfg(path: Path, config: DetectorConfig) -> DetectorConfig:
    """Returns `config` with the anchors and preprocessing in `path`, if it is the same network."""
    sections = _read_sections(path)
    try:
        _check_convolutions(sections.get("convolutional", []), config)
        heads = sections["yolo"][:: -1 if config.architecture.neck == "top-down" else 1]
        _check_decoding(heads, config)
        anchors = []
        for head in heads:
            sizes = _numbers(head["anchors"])
            masked = [2 * int(index) for index in _numbers(head["mask"])]
            anchors.append(tuple((sizes[at], sizes[at + 1]) for at in masked))
        (net,) = sections["net"]
        width, height = int(net["width"]), int(net["height"])
        config = replace(
            config,
            anchors=tuple(anchors),
            image_size=max(width, height),
            keep_aspect_ratio=bool(int(net.get("letter_box", 0))),
            **_read_metadata(path),
        )
    except KeyError as error:
        raise InputError(f"{path} lacks {error}") from error
    except (IndexError, TypeError, ValueError) as error:
        fit = f"{config.variant} with {len(config.class_names)} classes"
        raise InputError(f"{path} does not describe the weights' {fit}: {error}") from error
    if width != height and not config.keep_aspect_ratio:
        raise InputError(
            f"{path} stretches images to width={width}, height={height}, but only a square is "
            "supported; if your images have that aspect ratio, add letter_box=1 to [net]"
        )
    return config


def _read_cfg_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _read_metadata(path: Path) -> dict[str, Any]:
    match = re.search(f"^{METADATA_PREFIX}(.*)", _read_cfg_text(path), re.MULTILINE)
    return {name: json.loads(match[1])[name] for name in METADATA_FIELDS} if match else {}


def _read_sections(path: Path) -> dict[str, list[Section]]:
    sections: dict[str, list[Section]] = {}
    current: Section | None = None
    lines = _read_cfg_text(path).splitlines()
    for number, line in enumerate(lines, start=1):
        text = "".join(line.partition("#")[0].split()).lower()
        if text.startswith("["):
            current = {}
            sections.setdefault(text.strip("[]"), []).append(current)
        elif "=" in text and current is not None:
            key, _, value = text.partition("=")
            current.setdefault(key, value)  # Darknet takes the first
        elif text and not text.startswith(";"):
            raise InputError(f"{path}, line {number}: expected [section] or key=value")
    return sections


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.strip(",").split(",")]


def _check_convolutions(sections: list[Section], config: DetectorConfig) -> None:
    layers = DarknetGraph(skeleton(config)).sections
    expected = [options for layer_type, options in layers if layer_type == "convolutional"]
    if len(sections) != len(expected):
        raise ValueError(f"it has {len(sections)} convolutions, not {len(expected)}")
    for number, (section, options) in enumerate(zip(sections, expected, strict=True), start=1):
        keys = ["filters", "size", "stride"] + ["activation"] * ("batch_normalize" in options)
        for key in keys:
            if section.get(key, "1") != str(value := options[key]):
                raise ValueError(f"convolution {number} has {key}={section.get(key)}, not {value}")


def _check_decoding(heads: list[Section], config: DetectorConfig) -> None:
    variant = config.architecture
    scales = tuple(float(head.get("scale_x_y", 1)) for head in heads)
    if scales != variant.centre_scales:
        raise ValueError(f"scale_x_y is {scales}, not {variant.centre_scales}")
    new_coords = str(int(variant.size_decoding == "squared"))
    for head in heads:
        if head.get("new_coords", "0") != new_coords:
            raise ValueError(f"new_coords is not {new_coords}")
        if int(head["classes"]) != len(config.class_names) or len(_numbers(head["mask"])) != 3:
            raise ValueError(f"a head has classes={head['classes']} and mask={head['mask']}")
