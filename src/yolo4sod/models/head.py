"""The head: a prediction for each anchor of each cell, decoded to pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import torch
from torch import Tensor, nn

from yolo4sod.errors import InputError
from yolo4sod.models.config import DetectorConfig
from yolo4sod.models.decoder import BOX_FIELDS, FIRST_CLASS_FIELD, Decoder
from yolo4sod.models.units import UNITS

INITIAL_OBJECTNESS = 0.002


class Head(nn.Module):
    """Turns the neck's maps into the detector's outputs.

    The anchors and the preprocessing settings of `config` are its extra state, so `state_dict`
    moves them with the weights. As buffers, they would be rounded by `model.bfloat16()`.
    """

    def __init__(self, config: DetectorConfig, in_channels: Sequence[int]) -> None:
        super().__init__()
        variant, self.config = config.architecture, config
        self.num_anchors = len(config.anchors[0])
        self.num_fields = FIRST_CLASS_FIELD + len(config.class_names)

        unit = UNITS[variant.neck_activation]
        widths = [2 * width for width in variant.neck_widths[: len(in_channels)]]
        self.hidden = nn.ModuleList(
            unit(channels, width, 3) for channels, width in zip(in_channels, widths, strict=True)
        )
        self.predict = nn.ModuleList(self._prediction_layer(width) for width in widths)

    @property
    def config(self) -> DetectorConfig:
        return self._config

    @config.setter
    def config(self, config: DetectorConfig) -> None:
        self._config, self.decoder = config, Decoder(config)

    def get_extra_state(self) -> Tensor:
        """Returns `image_size`, `photo_size`, `keep_aspect_ratio`, then the flattened anchors.

        A float tensor of fixed shape, so that safetensors can store it and an EMA can average it.
        """
        config = self.config
        anchors = [size for level in config.anchors for anchor in level for size in anchor]
        values = [config.image_size, config.photo_size, config.keep_aspect_ratio, *anchors]
        device = next(self.parameters(), torch.empty(0)).device  # a quantized head has none
        return torch.tensor(values, dtype=torch.float32, device=device)

    def set_extra_state(self, state: Tensor) -> None:
        current = self.get_extra_state()
        if state.shape != current.shape:
            raise InputError(
                f"size mismatch for the anchors: _extra_state has shape {tuple(state.shape)}, "
                f"expected {tuple(current.shape)}"
            )
        if state.is_meta or (not current.is_meta and current.tolist() == state.tolist()):
            return  # keeps the digits of `config` that float32 cannot represent
        # The shortest decimal form of a float32 restores 12.3 rather than 12.300000190734863.
        values = [float(str(value)) for value in state.detach().float().cpu().numpy()]
        image_size, photo_size, keep_aspect_ratio, *sizes = values
        self.config = replace(
            self.config,
            anchors=tuple(batched(zip(sizes[::2], sizes[1::2], strict=True), self.num_anchors)),
            image_size=round(image_size),
            photo_size=round(photo_size),
            keep_aspect_ratio=bool(round(keep_aspect_ratio)),
        )

    def _prediction_layer(self, in_channels: int) -> nn.Conv2d:
        conv = nn.Conv2d(in_channels, self.num_anchors * self.num_fields, 1)
        bias = torch.zeros(self.num_anchors, self.num_fields)
        bias[:, BOX_FIELDS] = math.log(INITIAL_OBJECTNESS)
        bias[:, FIRST_CLASS_FIELD:] = -math.log(self.num_fields - FIRST_CLASS_FIELD)
        conv.bias = nn.Parameter(bias.flatten())
        return conv

    @torch.no_grad()
    def inherit(self, trained: "Head", shared_labels: dict[int, int]) -> None:
        """Takes over a head for other classes. `shared_labels` maps labels here to those there."""
        self.hidden = trained.hidden
        source_of = {field: field for field in range(FIRST_CLASS_FIELD)}
        source_of |= {
            FIRST_CLASS_FIELD + a: FIRST_CLASS_FIELD + b for a, b in shared_labels.items()
        }
        for new, old in zip(self.predict.parameters(), trained.predict.parameters(), strict=True):
            new_fields, old_fields = (x.unflatten(0, (self.num_anchors, -1)) for x in (new, old))
            new_fields[:, list(source_of)] = old_fields[:, list(source_of.values())]

    def forward(self, maps: list[Tensor]) -> dict[str, Tensor]:
        return self.decoder(self.raw_maps(maps))

    def raw_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """One `(N, anchors * fields, H, W)` map a level."""
        return [self.predict[level](self.hidden[level](x)) for level, x in enumerate(maps)]
