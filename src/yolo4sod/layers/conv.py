"""Convolution, batch norm and activation: the unit that every network here is made of."""

from collections.abc import Callable

from torch import Tensor, nn

Unit = Callable[..., nn.Module]
"""`CBM`, `CBS`, `CBL`, or anything that is called with the same arguments."""


class ConvNormAct(nn.Module):
    """A convolution without bias, batch norm, then `activation`.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, ceil(H / stride), ceil(W / stride))`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        activation: nn.Module,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False
        )
        self.norm = nn.BatchNorm2d(out_channels)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class CBM(ConvNormAct):
    """Convolution, batch norm, Mish: the unit of CSPDarknet53.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, ceil(H / stride), ceil(W / stride))`.

    Example:
        >>> CBM(3, 16, kernel_size=3, stride=2)(torch.rand(1, 3, 33, 64)).shape
        torch.Size([1, 16, 17, 32])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, nn.Mish())


class CBS(ConvNormAct):
    """Convolution, batch norm, SiLU: the unit of the neck of Wei et al. 2023.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, ceil(H / stride), ceil(W / stride))`.

    Example:
        >>> CBS(16, 8)(torch.rand(1, 16, 20, 20)).shape
        torch.Size([1, 8, 20, 20])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, nn.SiLU())


class CBL(ConvNormAct):
    """Convolution, batch norm, leaky ReLU with Darknet's slope of 0.1: the unit of YOLOv4's neck.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, ceil(H / stride), ceil(W / stride))`.

    Example:
        >>> CBL(16, 32, kernel_size=3)(torch.rand(1, 16, 20, 20)).shape
        torch.Size([1, 32, 20, 20])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, nn.LeakyReLU(0.1))


class CBH(ConvNormAct):
    """Convolution, batch norm, hard swish: close to `CBS`, without the cost of an exponential.

    Shape:
        `(N, in_channels, H, W)` to `(N, out_channels, ceil(H / stride), ceil(W / stride))`.

    Example:
        >>> CBH(16, 8)(torch.rand(1, 16, 20, 20)).shape
        torch.Size([1, 8, 20, 20])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, nn.Hardswish())
