"""Builds, loads, saves and publishes detectors."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolo4sod.errors import InputError
from yolo4sod.files import Location
from yolo4sod.layers.attention import use_fused_attention
from yolo4sod.models.config import NO_LABEL, DetectorConfig, match_classes, numbered_classes
from yolo4sod.models.detector import Detector, unwrap_detector
from yolo4sod.models.variants import VARIANTS, find_variant
from yolo4sod.weights.darknet import is_darknet_file, load_darknet, write_darknet
from yolo4sod.weights.detector_file import read_detector, write_detector
from yolo4sod.weights.hub import HUB_PREFIX, download_weights, upload_weights
from yolo4sod.weights.model_card import model_card
from yolo4sod.weights.released import RELEASED_WEIGHTS
from yolo4sod.weights.timm_darknet import load_timm_cspdarknet53

DEFAULT_NUM_CLASSES = 80


def build_detector(
    variant: str,
    *,
    pretrained: Location | None = None,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    width: float | None = None,
    depth: float | None = None,
    backbone: str | None = None,
    pretrained_backbone: bool = False,
    fused: bool = False,
) -> Detector:
    """Builds a detector: untrained and in training mode, or pretrained and in evaluation mode.

    Args:
        variant: One of `list_variants()`.
        pretrained: A tag such as `"visdrone"`, or anything that `load_detector` takes.
        num_classes: Default: that of the weights, or 80. Another number than the weights' gives
            new class outputs and keeps the rest.
        class_names: Names the classes, and sets their number. A class that the weights know by
            the same name keeps its outputs.
        width: Multiplies the variant's channels. Default: that of the weights, or 1.
        depth: Multiplies the variant's bottlenecks. Default: that of the weights, or 1.
        backbone: The name of a timm model to use in place of the variant's backbone.
        pretrained_backbone: Download timm's weights for that backbone, or those of its
            `cspdarknet53` for the variant's own.
        fused: See `CoordAttention`.

    Example:
        >>> model = build_detector("yolov4-tiny", num_classes=5)
        >>> model(torch.rand(1, 3, 64, 96))["class_logits"].shape
        torch.Size([1, 90, 5])
    """
    find_variant(variant)
    options = {"variant": variant, "width": width, "depth": depth, "backbone": backbone}
    asked: dict = {name: value for name, value in options.items() if value is not None}
    if pretrained is None:
        names = _class_names(num_classes, class_names, numbered_classes(DEFAULT_NUM_CLASSES))
        config = replace(DetectorConfig.default(variant, names), **asked)
        model = _untrained(config, pretrained_backbone)
    elif pretrained_backbone:
        raise InputError("pretrained weights include a backbone; drop pretrained_backbone")
    else:
        model = _trained(variant, pretrained, asked, num_classes, class_names)
    use_fused_attention(model, fused)
    return model


def load_detector(source: Location) -> Detector:
    """Loads a detector, in float32 and evaluation mode.

    Args:
        source: A file from `save_detector`, a Darknet `.weights` file beside its `.cfg`,
            `hf://owner/repo[@revision][/file]`, or the name of bundled weights: `variant.tag`,
            or a variant for its first tag.
    """
    return _read(_locate(source), source)


def save_detector(model: Detector, path: Location, *, int8: bool = False) -> None:
    """Writes `model` with its variant, classes, anchors and image size, atomically.

    Args:
        model: A model from `build_detector` or `load_detector`.
        path: By convention `*.safetensors`. A name that ends in `.weights` gives Darknet's
            format, with a `.cfg` and a `.names` file beside it.
        int8: Round the large kernels to 8 bits a channel, for a file a quarter of the size.
            Without it, loading gives back exactly what was saved.

    Raises:
        InputError: If the modules of `model` differ from those that its `config` describes.
    """
    model = unwrap_detector(model)
    if not is_darknet_file(Path(path)):
        write_detector(model, Path(path), int8=int8)
    elif int8:
        raise InputError("Darknet files cannot hold int8")
    else:
        write_darknet(model, Path(path))


def push_to_hub(
    model: Detector | Location, repo: str, *, private: bool = True, token: str | None = None
) -> str:
    """Uploads weights and a model card to the Hugging Face Hub; returns their `hf://` address.

    Args:
        model: A detector, or anything that `load_detector` takes. A weights file goes as it is.
        repo: `owner/name`. It is created if it does not exist.
        private: Create the repository as private, and reject an existing public one. An existing
            repository's visibility is never changed.
        token: Default: that of `hf auth login`, or `HF_TOKEN`.
    """
    repo = repo.removeprefix(HUB_PREFIX)
    with tempfile.TemporaryDirectory() as folder:
        file = None
        if isinstance(model, str | os.PathLike):
            file = _locate(model)
            model = _read(file, model)
        model = unwrap_detector(model)
        if file is None or is_darknet_file(file):
            file = Path(folder) / "model.safetensors"
            write_detector(model, file)
        card = model_card(model, HUB_PREFIX + repo)
        return upload_weights(file, card, repo, private=private, token=token)


def _untrained(config: DetectorConfig, pretrained_backbone: bool) -> Detector:
    model = Detector(config, pretrained_backbone=pretrained_backbone)
    if pretrained_backbone and not config.backbone:
        import timm

        load_timm_cspdarknet53(model.backbone, timm.create_model("cspdarknet53", pretrained=True))
    return model


def _trained(
    variant: str,
    pretrained: Location,
    asked: dict,
    num_classes: int | None,
    class_names: Sequence[str] | None,
) -> Detector:
    model = _read(_locate_pretrained(variant, pretrained), pretrained)
    for name, value in asked.items():
        if (stored := getattr(model.config, name)) != value:
            raise InputError(
                f"{pretrained} holds {name} {stored} with {len(model.class_names)} classes, "
                f"not {value}; ask for its {name}, or start without these weights"
            )
    if class_names is not None and model.class_names == numbered_classes(len(class_names)):
        # Weights that only number their classes, as Darknet's do, are being told the names.
        model.config = replace(model.config, class_names=_class_names(num_classes, class_names, ()))
    names = _class_names(num_classes, class_names, model.class_names)
    return model if names == model.class_names else _with_classes(model, names)


def _read(path: Path, source: Location) -> Detector:
    try:
        return load_darknet(path) if is_darknet_file(path) else read_detector(path)
    except InputError as error:
        if str(source).startswith(HUB_PREFIX):  # its place in the cache would say little
            raise InputError(str(error).replace(str(path), str(source))) from error
        raise


def _locate(source: Location) -> Path:
    for weights in RELEASED_WEIGHTS:
        if source in (weights.variant, weights.qualified_name):
            return weights.path()
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        return download_weights(source)
    if Path(source).is_file():
        return Path(source)
    if Path(source).is_dir():
        raise InputError(f"{source} is a folder; name a file in it, such as model.safetensors")
    released = ", ".join(weights.qualified_name for weights in RELEASED_WEIGHTS)
    fault = "has no released weights" if source in VARIANTS else "is not a weights file"
    raise InputError(f"{source} {fault}; the models with released weights are {released}")


def _locate_pretrained(variant: str, pretrained: Location) -> Path:
    for weights in RELEASED_WEIGHTS:
        if (weights.variant, weights.name) == (variant, pretrained):
            return weights.path()
    if str(pretrained).startswith(HUB_PREFIX) or Path(str(pretrained)).is_file():
        return _locate(pretrained)
    released = ", ".join(f"{w.name!r} for {w.variant}" for w in RELEASED_WEIGHTS)
    raise InputError(
        f"{str(pretrained)!r} is neither a file nor the name of weights for {variant}; "
        f"the released weights are {released}"
    )


def _class_names(
    count: int | None, names: Sequence[str] | None, default: tuple[str, ...]
) -> tuple[str, ...]:
    if names is None:
        return default if count is None or count == len(default) else numbered_classes(count)
    if isinstance(names, str):
        raise InputError(f"class_names must be a list of names, not the string {names!r}")
    if count not in (None, len(names)):
        raise InputError(f"num_classes is {count}, but class_names lists {len(names)}")
    return tuple(names)


def _with_classes(trained: Detector, class_names: tuple[str, ...]) -> Detector:
    model = Detector(replace(trained.config, class_names=class_names))
    model.backbone, model.neck = trained.backbone, trained.neck
    shared = {
        label: known
        for label, known in enumerate(match_classes(class_names, trained.class_names))
        if known != NO_LABEL and not class_names[label].isdigit()
    }
    model.head.inherit(trained.head, shared)
    return model.eval()
