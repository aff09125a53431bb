"""Each public layer, small, with an input for it."""

import torch

import yolo4sod as y

ONE_MAP, TWO_MAPS = torch.rand(2, 16, 9, 7), [torch.rand(2, 16, 9, 7), torch.rand(2, 16, 9, 7)]
LAYERS = {
    "CBM": (lambda: y.CBM(16, 8, 3), ONE_MAP),
    "CBS": (lambda: y.CBS(16, 8), ONE_MAP),
    "CBH": (lambda: y.CBH(16, 8), ONE_MAP),
    "CBL": (lambda: y.CBL(16, 8, 3, 2), ONE_MAP),
    "CSPBlock": (lambda: y.CSPBlock(16, 8, 2, attention=True), ONE_MAP),
    "SPP": (y.SPP, ONE_MAP),
    "SPPCSP": (lambda: y.SPPCSP(16, 8), ONE_MAP),
    "OSABlock": (lambda: y.OSABlock(16, 8), ONE_MAP),
    "CoordAttention": (lambda: y.CoordAttention(16), ONE_MAP),
    "WeightedConcat": (lambda: y.WeightedConcat(2), TWO_MAPS),
    "WeightedSum": (lambda: y.WeightedSum(2), TWO_MAPS),
    "BiFPN": (lambda: y.BiFPN([16] * 3, 8, passes=2), [ONE_MAP[..., ::n, ::n] for n in (1, 2, 4)]),
}


def total(outputs):
    return sum(x.float().square().mean() for x in outputs)
