"""The reusable modules that the detectors are made of."""

from yolo4sod.layers.attention import CoordAttention
from yolo4sod.layers.bifpn import BiFPN
from yolo4sod.layers.conv import CBH, CBL, CBM, CBS
from yolo4sod.layers.csp import CSPBlock
from yolo4sod.layers.fusion import WeightedConcat, WeightedSum
from yolo4sod.layers.osa import OSABlock
from yolo4sod.layers.spp import SPP, SPPCSP

__all__ = [
    "CBH",
    "CBL",
    "CBM",
    "CBS",
    "SPP",
    "SPPCSP",
    "BiFPN",
    "CSPBlock",
    "CoordAttention",
    "OSABlock",
    "WeightedConcat",
    "WeightedSum",
]
