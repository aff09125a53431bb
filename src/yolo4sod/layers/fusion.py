"""The ways in which a node of a neck fuses maps of one size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Fusion(nn.Module):
    """Makes one map of `num_inputs` maps."""

    def __init__(self, num_inputs: int) -> None:
        super().__init__()
        self.num_inputs = num_inputs

    def out_channels(self, channels_each: int) -> int:
        return self.num_inputs * channels_each


class Concat(Fusion):
    """Plain concatenation of channels, as in PANet."""

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), dim=1)


class WeightedFusion(Fusion):
    """Learns one scalar an input: the fast normalised fusion of EfficientDet."""

    def __init__(self, num_inputs: int) -> None:
        super().__init__(num_inputs)
        self.weight = nn.Parameter(torch.ones(num_inputs))

    def shares(self) -> Tensor:
        weight = self.weight.relu()
        return weight / (weight.sum() + 1e-4)

    def scaled(self, maps: Sequence[Tensor]) -> list[Tensor]:
        if len(maps) != self.num_inputs:
            raise ValueError(f"expected {self.num_inputs} maps, got {len(maps)}")
        shares = self.shares()
        return [x * shares[index] for index, x in enumerate(maps)]


class WeightedConcat(WeightedFusion):
    """Scales map `i` by `relu(w[i]) / (sum(relu(w)) + 1e-4)`, then concatenates (Wei et al. 2023).

    Shape:
        `num_inputs` maps `(N, C_i, H, W)` to `(N, sum(C_i), H, W)`.

    Example:
        >>> WeightedConcat(2)([torch.rand(1, 8, 20, 20), torch.rand(1, 4, 20, 20)]).shape
        torch.Size([1, 12, 20, 20])
    """

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(self.scaled(maps), dim=1)


class WeightedSum(WeightedFusion):
    """Scales maps as `WeightedConcat` does, then adds them (EfficientDet).

    Shape:
        `num_inputs` maps `(N, C, H, W)` to `(N, C, H, W)`.

    Example:
        >>> WeightedSum(2)([torch.rand(1, 8, 20, 20), torch.rand(1, 8, 20, 20)]).shape
        torch.Size([1, 8, 20, 20])
    """

    def out_channels(self, channels_each: int) -> int:
        return channels_each

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        first, *others = self.scaled(maps)
        return sum(others, start=first)
