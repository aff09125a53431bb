"""Hands each parameter that learns to an optimiser."""

import torch
from torch import nn

from yolo4sod.layers.attention import CoordAttention
from yolo4sod.models.detector import Detector
from yolo4sod.training.muon import Muon
from yolo4sod.training.recipe import Recipe

SGD_MOMENTUM = 0.937


def build_optimisers(
    model: Detector, recipe: Recipe, learning_rate: torch.Tensor, dtype: torch.dtype
) -> dict[str, torch.optim.Optimizer]:
    """One for the hidden kernels, which alone decay, and one for all other parameters.

    They read `learning_rate` on the device, so a CUDA graph of their step follows its changes.
    """
    kernels = dict.fromkeys(p for p in _hidden_kernels(model) if p.requires_grad)
    others = [p for p in model.parameters() if p.requires_grad and p not in kernels]
    hidden, rest = [{"params": list(kernels)}], [{"params": others}]
    rate, decay = learning_rate, recipe.weight_decay
    if recipe.optimiser == "sgd":
        return {
            "kernels": torch.optim.SGD(
                hidden, rate, SGD_MOMENTUM, 0, decay, nesterov=True, fused=True
            ),
            "others": torch.optim.SGD(rest, rate, SGD_MOMENTUM, nesterov=True, fused=True),
        }
    return {
        "kernels": Muon(hidden, rate, decay, dtype),
        "others": torch.optim.AdamW(
            rest, rate, (0.9, 0.99), weight_decay=0, fused=True, capturable=rate.is_cuda
        ),
    }


def _hidden_kernels(model: Detector) -> list[torch.Tensor]:
    """Not those that read pixels or single channels, and not those that predict or gate."""
    ends = [model.head.predict, *(m for m in model.modules() if isinstance(m, CoordAttention))]
    excluded = {module for end in ends for module in end.modules()}
    convs = (m for m in model.modules() if isinstance(m, nn.Conv2d) and m not in excluded)
    return [conv.weight for conv in convs if conv.weight.shape[1] > 3]
