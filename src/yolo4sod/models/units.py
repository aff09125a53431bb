"""The unit for each activation that the table of variants can name."""

from yolo4sod.layers.conv import CBH, CBL, CBM, CBS, Unit
from yolo4sod.models.variants import Activation

UNITS: dict[Activation, Unit] = {"mish": CBM, "silu": CBS, "leaky": CBL, "hardswish": CBH}
