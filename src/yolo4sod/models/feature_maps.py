"""Makes any backbone give maps at the strides that a neck asks for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo4sod.errors import InputError
from yolo4sod.layers.two_way import resize_to

# The number that an input's sides must divide by, and a shape that tests it. The larger ones
# suit patches of 14 pixels and attention windows of 7, 8 and 12 cells.
PROBES = {32: (224, 352), 224: (224, 448), 256: (256, 512), 384: (384, 768)}
UNIT_RANGE = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}  # RGB in 0..1, not normalized

Normalization = Mapping[str, Sequence[float]]
"""The `"mean"` and `"std"` by which RGB in 0..1 is normalized, as in timm's `pretrained_cfg`."""


class Normalise(nn.Module):
    """`(images - mean) / std`, by channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class NormalizedBackbone(nn.Sequential):
    """A `Normalise`, then a backbone. `pretrained_cfg` describes the input of the two together."""

    pretrained_cfg: Normalization


def get_normalization(backbone: nn.Module) -> Normalization | None:
    """Returns the normalization in the outermost `pretrained_cfg` within `backbone`, if any."""
    configs = (getattr(module, "pretrained_cfg", None) or {} for module in backbone.modules())
    config = next((config for config in configs if "mean" in config and "std" in config), None)
    return config and {key: tuple(config[key]) for key in ("mean", "std")}


def adapt_normalization(backbone: nn.Module, source: Normalization) -> NormalizedBackbone:
    """Returns `backbone` behind a conversion from `source` to the normalization that it expects."""
    target = get_normalization(backbone) or source
    means = zip(target["mean"], source["mean"], source["std"], strict=True)
    stds = zip(target["std"], source["std"], strict=True)
    conversion = Normalise(
        [(target_mean - mean) / std for target_mean, mean, std in means],
        [target_std / std for target_std, std in stds],
    )
    adapted = NormalizedBackbone(conversion.to(next(backbone.parameters())), backbone)
    adapted.pretrained_cfg = source
    return adapted


class _Output(NamedTuple):
    position: int
    stride: float
    channels: int
    channels_last: bool


class FeatureMaps(nn.Module):
    """One map `(N, C, ceil(H / stride), ceil(W / stride))` for each of `strides`.

    `body` may return a map, or a list or dict of maps, with channels first or last. A stride that
    it lacks is resampled from its nearest.
    """

    def __init__(self, body: nn.Module, strides: Sequence[int]) -> None:
        super().__init__()
        self.body, self.strides = body, tuple(strides)
        self.multiple, outputs = _probe(body)
        deepest_first = outputs[::-1]
        self.sources = [
            min(deepest_first, key=lambda output: abs(math.log2(output.stride / stride)))
            for stride in strides
        ]
        self.out_channels = tuple(source.channels for source in self.sources)

    def forward(self, images: Tensor) -> list[Tensor]:
        # Backbones round odd sizes in different ways, so they are given none.
        height, width = images.shape[2:]
        bottom, right = (_cells(n, self.multiple) * self.multiple - n for n in (height, width))
        padded = F.pad(images, (0, right, 0, bottom))
        outputs, maps = _as_list(self.body(padded)), []
        for stride, source in zip(self.strides, self.sources, strict=True):
            x = outputs[source.position]
            x = x.permute(0, 3, 1, 2) if source.channels_last else x
            x = resize_to(x, [_cells(side, stride) for side in padded.shape[2:]])
            maps.append(x[:, :, : _cells(height, stride), : _cells(width, stride)])
        return maps


def _cells(length: int, stride: int) -> int:
    """Rounds up without negative numbers, which ONNX divides differently."""
    return (length + stride - 1) // stride


def _as_list(outputs: Any) -> list[Tensor]:
    if isinstance(outputs, Mapping):
        return list(outputs.values())
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def _blank_run(body: nn.Module) -> tuple[int, list[Tensor]]:
    """The first of the probes that `body` takes, and its maps. `body` is left as it was."""
    modes = {module: module.training for module in body.modules()}
    like = next(body.parameters(), torch.empty(0))
    try:
        for multiple, shape in PROBES.items():
            try:
                with torch.no_grad():
                    return multiple, _as_list(body.eval()(like.new_zeros(1, 3, *shape)))
            except (RuntimeError, AssertionError) as error:
                refusal = error
        raise InputError(f"the backbone does not take RGB images of any size: {refusal}")
    finally:
        for module, training in modes.items():
            module.training = training


def _probe(body: nn.Module) -> tuple[int, list[_Output]]:
    """What to pad an image to, and the layout of each output."""
    multiple, maps = _blank_run(body)
    shape = PROBES[multiple]
    if not maps or any(x.ndim != 4 for x in maps):
        raise InputError(f"a backbone must return 4-D maps, got {[tuple(x.shape) for x in maps]}")

    def misfit(height: int, width: int) -> float:
        return abs(math.log(height / width * shape[1] / shape[0]))

    outputs = []
    for position, (_, first, second, third) in enumerate(x.shape for x in maps):
        channels_last = misfit(first, second) < misfit(second, third)
        width, channels = (second, third) if channels_last else (third, first)
        outputs.append(_Output(position, shape[1] / width, channels, channels_last))
    return multiple, outputs
