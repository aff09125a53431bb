"""The two passes that Coordinate Attention makes over a feature map, in plain PyTorch."""

import torch
from torch import Tensor


def axis_means(x: Tensor) -> Tensor:
    """The means of the rows, then of the columns: `(N, C, H, W)` to `(N, H + W, C)`."""
    # Not adaptive pooling: that has no deterministic CUDA backward and exports badly.
    if _suits_sums(x):
        # A CPU reduces tens of times faster when the result is laid out as the input is,
        # and `mean` would first copy a bfloat16 map to float32.
        height, width = x.shape[2:]
        if x.stride(1) == 1:
            pixels = x.permute(0, 2, 3, 1)
            return torch.cat([pixels.sum(2) / width, pixels.sum(1) / height], dim=1)
        return torch.cat([x.sum(3) / width, x.sum(2) / height], dim=2).mT
    return torch.cat([x.mean(3), x.mean(2)], dim=2).mT


def apply_gates(x: Tensor, row_gates: Tensor, column_gates: Tensor) -> Tensor:
    """Multiplies `(N, C, H, W)` by gates of shape `(N, H, C)` and `(N, W, C)`."""
    rows, columns = row_gates.mT.unsqueeze(3), column_gates.mT.unsqueeze(2)
    if not _is_eager_on_cpu(x):
        return x * rows * columns
    if x.stride(1) != 1:  # only operands that are laid out alike get vector instructions
        rows, columns = rows.contiguous(), columns.contiguous()
    by_rows = x * rows
    return by_rows * columns if by_rows.requires_grad else by_rows.mul_(columns)


def is_one_image_in_planes(x: Tensor) -> bool:
    return _suits_sums(x) and x.shape[0] == 1 and x.is_contiguous()


def gate_planes(planes: Tensor, row_gates: Tensor, column_gates: Tensor) -> Tensor:
    """Multiplies `(C, H, W)` by gates of shape `(C, H)` and `(C, W)`, for inference."""
    rows, columns = row_gates.unsqueeze(2), column_gates.unsqueeze(1)
    if planes.dtype == torch.bfloat16:  # the end of each row would get no vector instructions
        return torch.bmm(rows, columns).mul_(planes)
    return (planes * rows).mul_(columns)


def _suits_sums(x: Tensor) -> bool:
    return _is_eager_on_cpu(x) and x.dtype != torch.float16  # whose sums could overflow


def _is_eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()
