"""Backbones from timm. It is imported on first use, since that takes a second or two."""

from contextlib import suppress
from typing import Any

from torch import nn

from yolo4sod.errors import InputError
from yolo4sod.models.feature_maps import UNIT_RANGE, Normalization, adapt_normalization

# Transformers take images of any size only when asked, and each family has its own word for it.
ANY_SIZE_OPTIONS: dict[str, Any] = {"dynamic_img_size": True, "strict_img_size": False}


def timm_backbone(
    name: str, *, pretrained: bool = False, normalization: Normalization = UNIT_RANGE
) -> nn.Sequential:
    """Builds a feature backbone for images with the given `normalization`."""
    import timm

    # Only timm's own names: one that came from a weights file must not cause a download.
    if ":" in name or not timm.is_model(name):
        similar = ", ".join(timm.list_models(f"{name[:5]}*")[:8]) or "none"
        raise InputError(f"timm has no model {name!r}; similar names: {similar}")
    try:
        body = _create(name, pretrained)
    except RuntimeError as error:
        raise InputError(f"timm cannot make a feature backbone of {name}: {error}") from error
    return adapt_normalization(body, normalization)


def _create(name: str, pretrained: bool) -> nn.Module:
    import timm

    settings = timm.get_pretrained_cfg(name)
    if settings and settings.fixed_input_size:
        for option, value in ANY_SIZE_OPTIONS.items():
            with suppress(TypeError):
                body = timm.create_model(name, pretrained, features_only=True, **{option: value})
                if _has_taken(body, option, value):
                    return body
    return timm.create_model(name, pretrained, features_only=True)


def _has_taken(body: nn.Module, option: str, value: bool) -> bool:
    """Some families accept any option and ignore it."""
    return any(getattr(module, option, None) is value for module in body.modules())
