"""A detector as one self-describing safetensors file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from yolo4sod.errors import InputError
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.detector import Detector, skeleton
from yolo4sod.weights.architecture import check_architecture, find_tensor_mismatch
from yolo4sod.weights.container import read_container, write_container
from yolo4sod.weights.int8 import from_int8, to_int8

EXTRA_STATE_KEY = "head._extra_state"


def write_detector(model: Detector, path: Path, *, int8: bool = False) -> None:
    check_architecture(model)
    tensors = to_int8(get_tensors(model)) if int8 else get_tensors(model)
    config = model.config
    write_container(path, "weights", asdict(config), tensors, get_format_version(config))


def get_format_version(config: DetectorConfig) -> int:
    """Returns the lowest version whose readers interpret `config` correctly."""
    return 1 if config.keep_aspect_ratio else 2


def get_tensors(model: Detector) -> dict[str, Tensor]:
    """Returns the `state_dict` without the head's extra state, which files store in the config."""
    return {name: x for name, x in model.state_dict().items() if name != EXTRA_STATE_KEY}


def load_tensors(model: Detector, tensors: Mapping[str, Tensor], *, assign: bool = False) -> None:
    """Loads the result of `get_tensors`; `model.config` is unchanged."""
    model.load_state_dict({**tensors, EXTRA_STATE_KEY: model.head.get_extra_state()}, assign=assign)


def read_detector(path: Path) -> Detector:
    description, stored = read_container(path, "weights")
    try:
        return assemble(config_from_json(description), from_int8(stored)).eval()
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold a usable detector: {error}") from error


def config_from_json(description: Mapping[str, Any]) -> DetectorConfig:
    return DetectorConfig(
        variant=description["variant"],
        class_names=tuple(description["class_names"]),
        anchors=tuple(tuple((w, h) for w, h in head) for head in description["anchors"]),
        image_size=description["image_size"],
        width=description["width"],
        depth=description["depth"],
        photo_size=description["photo_size"],
        backbone=description["backbone"],
        licence=description["licence"],
        keep_aspect_ratio=description.get("keep_aspect_ratio", True),  # optional in format 1
    )


def assemble(config: DetectorConfig, state: Mapping[str, Tensor]) -> Detector:
    """A float32 detector made of the tensors in `state`."""
    model = skeleton(config)  # so that an absurd description takes no memory
    if mismatch := find_tensor_mismatch(state, get_tensors(model)):
        raise InputError(f"the state does not fit the variant {config.variant}: {mismatch}")
    if config.backbone:  # timm's models can have buffers that no file holds
        model = Detector(config)
    load_tensors(model, state, assign=True)
    return model.float()
