"""Darknet's `.weights` files: a short header, then every convolution's floats in turn."""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolo4sod.errors import InputError
from yolo4sod.files import write_atomically
from yolo4sod.layers.conv import ConvNormAct
from yolo4sod.models.config import DetectorConfig, numbered_classes
from yolo4sod.models.detector import Detector, skeleton
from yolo4sod.models.variants import COARSEST_STRIDE
from yolo4sod.weights.architecture import check_architecture
from yolo4sod.weights.darknet_cfg import apply_cfg, format_cfg, is_generated_cfg
from yolo4sod.weights.darknet_graph import DarknetGraph

DARKNET_VARIANTS = ("yolov4", "yolov4-tiny", "yolov4-csp")
HEADER = struct.Struct("<3iq")  # the version in three parts, and the images seen
OLD_HEADER = struct.Struct("<4i")  # before version 0.2
# The official COCO weights, whose `.cfg` has the variant's anchors and size, and no letter_box.
OFFICIAL_SHA1 = {
    "yolov4": "0143deb6c46fcc7f74dd35bf3c14edc3784e99ee",
    "yolov4-tiny": "451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb",
}


def is_darknet_file(path: Path) -> bool:
    return path.suffix.lower() == ".weights"


def load_darknet(
    weights: str | os.PathLike[str],
    *,
    cfg: str | os.PathLike[str] | None = None,
    names: str | os.PathLike[str] | None = None,
) -> Detector:
    """Loads `yolov4`, `yolov4-tiny` or `yolov4-csp`. The file's size tells variant and classes.

    Args:
        weights: The `.weights` file.
        cfg: Gives the anchors, image size and `letter_box`. Default: the `.cfg` of the same name
            beside the weights. Only the official `yolov4` and `yolov4-tiny` files need none.
        names: One class name a line. Default: likewise the `.names` file; otherwise numbers.
    """
    path = Path(weights)
    header_size = _header_size(path)
    config = _config_that_fits(path, header_size)
    if names := names or _companion(path, ".names"):
        config = _apply_names(Path(names), config)
    if cfg := cfg or _companion(path, ".cfg"):
        config = apply_cfg(Path(cfg), config)
    elif _is_official_file(path, config.variant):
        config = replace(config, keep_aspect_ratio=False)
    else:
        raise InputError(
            f"{path} holds no anchors or image size; put the .cfg that it was trained with "
            f"beside it as {path.stem}.cfg, or pass cfg= to load_darknet"
        )

    model = Detector(config)
    tensors = list(_tensors(model))
    values = torch.from_numpy(np.fromfile(path, "<f4", offset=header_size))
    if not values.isfinite().all():
        raise InputError(f"{path} is damaged: it holds values that are not finite")
    for tensor, part in zip(tensors, values.split([x.numel() for x in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
    return model.eval()


def write_darknet(model: Detector, path: Path) -> None:
    """Writes the `.weights` file with its `.cfg` and `.names`, after all checks have passed."""
    check_architecture(model)
    config = model.config
    unscaled = config.width == config.depth == 1
    standard = unscaled and config.backbone is None and len(config.anchors[0]) == 3
    if config.variant not in DARKNET_VARIANTS or not standard:
        raise InputError(
            f"Darknet files hold only unchanged {', '.join(DARKNET_VARIANTS)} networks"
        )
    if config.image_size % COARSEST_STRIDE:
        raise InputError(
            f"Darknet needs an image_size divisible by {COARSEST_STRIDE}, got {config.image_size}"
        )
    if any(name.strip().splitlines() != [name] for name in config.class_names):
        raise InputError(
            f"a .names file holds one stripped, non-empty line per class, got {config.class_names}"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    companions = _plan_companions(model, path)
    floats = (x.float().cpu().numpy().astype("<f4").tobytes() for x in _tensors(model))
    write_atomically(path, b"".join([HEADER.pack(0, 2, 5, 0), *floats]))
    for companion, text in companions.items():
        write_atomically(companion, text.encode())


def _plan_companions(model: Detector, path: Path) -> dict[Path, str]:
    """Returns the text of each file to write. A user's own file is kept, and must match `model`."""
    config = model.config
    cfg = _companion(path, ".cfg")
    is_generated = cfg is not None and cfg.stem == path.stem and is_generated_cfg(cfg)
    outputs = [(".cfg", format_cfg(model), apply_cfg)]
    if config.class_names != numbered_classes(len(config.class_names)) or _companion(
        path, ".names"
    ):
        outputs.append((".names", "\n".join([*config.class_names, ""]), _apply_names))
    texts = {}
    for suffix, text, apply_file in outputs:
        existing = _companion(path, suffix)
        if existing is None or existing.stem.lower() != path.stem.lower():
            texts[path.with_suffix(suffix)] = text
        elif is_generated:
            texts[existing] = text
        elif apply_file(existing, config) != config:
            raise InputError(
                f"{existing} describes another model and would be loaded with {path.name}; "
                "remove it, or save under another name"
            )
    return texts


def _is_official_file(path: Path, variant: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == OFFICIAL_SHA1.get(variant)


def _tensors(model: Detector) -> Iterator[Tensor]:
    with_norm = ("norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight")
    for layer in DarknetGraph(model).convolutions:
        state = layer.state_dict()
        names = with_norm if isinstance(layer, ConvNormAct) else ("bias", "weight")
        yield from (state[name] for name in names)


def _header_size(path: Path) -> int:
    with path.open("rb") as file:
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
    return OLD_HEADER.size if 0 <= major * 10 + minor < 2 else HEADER.size


def _config_that_fits(path: Path, header_size: int) -> DetectorConfig:
    size = path.stat().st_size
    nearest = []
    for variant in DARKNET_VARIANTS:
        one, two = (
            header_size + 4 * sum(x.numel() for x in _tensors(skeleton(config)))
            for config in (DetectorConfig.default(variant, numbered_classes(n)) for n in (1, 2))
        )
        classes = max(1, round((size - one) / (two - one)) + 1)
        fitting_size = one + (classes - 1) * (two - one)
        if fitting_size == size:
            return DetectorConfig.default(variant, numbered_classes(classes))
        nearest.append(f"{variant} with {classes:,} classes has {fitting_size:,}")
    fits = "; ".join(nearest)
    raise InputError(f"{path} has {size:,} bytes, so it is cut short or another network: {fits}")


def _companion(weights: Path, suffix: str) -> Path | None:
    """Darknet names its weights after the `.cfg`, with `_best` or the like appended."""
    stems = (weights.stem, re.sub(r"_(best|last|final|ema|\d+)$", "", weights.stem))
    beside = {file.name.lower(): file for file in weights.parent.iterdir()}
    return next(filter(None, (beside.get(f"{stem}{suffix}".lower()) for stem in stems)), None)


def _apply_names(path: Path, config: DetectorConfig) -> DetectorConfig:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        names = tuple(filter(None, map(str.strip, lines)))
        if len(names) != len(config.class_names):
            raise ValueError(f"it has {len(names)} names for {len(config.class_names)} classes")
        return replace(config, class_names=names)
    except ValueError as error:
        raise InputError(f"cannot take the class names from {path}: {error}") from error
