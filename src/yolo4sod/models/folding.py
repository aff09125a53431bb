"""Folds a detector's constant factors into its convolutions, for inference."""

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from yolo4sod.layers.attention import CoordAttention
from yolo4sod.layers.conv import ConvNormAct
from yolo4sod.layers.fusion import Concat, WeightedConcat
from yolo4sod.layers.two_way import Node
from yolo4sod.models.detector import Detector


@torch.no_grad()
def fold_constants(model: Detector) -> Detector:
    """Folds batch norms and fusion weights in place. The model can no longer train."""
    for module in list(model.float().eval().requires_grad_(False).modules()):
        if isinstance(module, Node) and isinstance(module.fusion, WeightedConcat):
            first = next(m for m in module.block.modules() if isinstance(m, nn.Conv2d))
            shares = module.fusion.shares()
            first.weight *= shares.repeat_interleave(first.in_channels // len(shares))[
                :, None, None
            ]
            module.fusion = Concat(len(shares))
        elif isinstance(module, ConvNormAct):
            module.conv = fuse_conv_bn_eval(module.conv, module.norm)
            module.set_submodule("norm", nn.Identity())
        elif isinstance(module, CoordAttention):
            module.squeeze = fuse_conv_bn_eval(module.squeeze, module.norm)
            module.set_submodule("norm", nn.Identity())
    return model
