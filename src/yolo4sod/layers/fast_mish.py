"""The Mish that training and the predictor put in the place of PyTorch's."""

from torch import Tensor, nn

from yolo4sod.layers.conv import ConvNormAct
from yolo4sod.ops.mish import mish_


class FastMish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return mish_(x)


def use_fast_mish(model: nn.Module) -> None:
    """Swaps the activations in place. Models start with `nn.Mish`, which every tool can trace."""
    for unit in list(model.modules()):
        if isinstance(unit, ConvNormAct) and isinstance(unit.activation, nn.Mish):
            unit.activation = FastMish()
