"""The Triton kernels as PyTorch operators, with the contracts of those in `ops.attention`."""

from typing import Any

import torch
import triton
from torch import Tensor

from yolo4sod.ops import attention_kernels as kernels

TILE = 32  # rows and columns; a larger tile writes fewer partial sums, but gives fewer programs
ELEMENTS_A_LOAD = 4096


def tile_shape(channels_last: bool) -> dict[str, int]:
    """Many channels where they are adjacent in memory, and otherwise many rows."""
    channels = 32 if channels_last else 8
    return {"TILE_C": channels, "TILE": TILE, "ROWS": ELEMENTS_A_LOAD // (TILE * channels)}


@torch.library.custom_op("yolo4sod::axis_means", mutates_args=())
def axis_means(x: Tensor) -> Tensor:
    parts = _partial_sums(x)
    _launch(kernels.axis_means_kernel, [x], parts)
    return torch.cat([part.sum(1) for part in parts], dim=1).to(x.dtype)


@torch.library.custom_op("yolo4sod::apply_gates", mutates_args=())
def apply_gates(x: Tensor, row_gates: Tensor, column_gates: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _launch(kernels.apply_gates_kernel, [x, out], [row_gates, column_gates])
    return out


@torch.library.custom_op("yolo4sod::apply_gates_backward", mutates_args=())
def apply_gates_backward(
    dy: Tensor, x: Tensor, row_gates: Tensor, column_gates: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    dx, (rows, columns) = torch.empty_like(x), _partial_sums(x)
    lines = [row_gates, column_gates, rows, columns]
    _launch(kernels.apply_gates_backward_kernel, [x, dy, dx], lines)
    return dx, rows.sum(1).to(row_gates.dtype), columns.sum(1).to(column_gates.dtype)


def _partial_sums(x: Tensor) -> list[Tensor]:
    """Room for what each column of tiles adds to the rows, and each row of tiles to the columns."""
    images, channels, height, width = x.shape
    return [
        x.new_empty((images, triton.cdiv(across, TILE), length, channels), dtype=torch.float32)
        for length, across in ((height, width), (width, height))
    ]


def _launch(kernel: Any, maps: list[Tensor], lines: list[Tensor]) -> None:
    images, channels, height, width = maps[0].shape
    shape = tile_shape(channels_last=maps[0].stride(1) == 1)
    tiles = triton.cdiv(height, TILE) * triton.cdiv(width, TILE)
    programs = images * tiles * triton.cdiv(channels, shape["TILE_C"])
    strided = [argument for x in maps for argument in (x, *x.stride())]
    with torch.cuda.device_of(maps[0]):
        kernel[(programs,)](
            *strided, *(x.contiguous() for x in lines), channels, height, width, **shape
        )


@axis_means.register_fake
def _(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[2] + x.shape[3], x.shape[1])


@apply_gates.register_fake
def _(x: Tensor, row_gates: Tensor, column_gates: Tensor) -> Tensor:
    return torch.empty_like(x)


@apply_gates_backward.register_fake
def _(dy: Tensor, x: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(x), rows.new_empty(rows.shape), columns.new_empty(columns.shape)


def _keep_layout(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.sides, ctx.channels_last = inputs[0].shape[2:], inputs[0].stride(1) == 1


def _spread_means(ctx: Any, gradient: Tensor) -> Tensor:
    """One write of the map, in the layout of the gradient that it is added to."""
    height, width = ctx.sides
    by_channel = gradient.mT if ctx.channels_last else gradient.mT.contiguous()
    rows, columns = by_channel.split([height, width], dim=2)
    return (rows / width).unsqueeze(3) + (columns / height).unsqueeze(2)


def _keep_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


axis_means.register_autograd(_spread_means, setup_context=_keep_layout)
apply_gates.register_autograd(
    lambda ctx, dy: apply_gates_backward(dy, *ctx.saved_tensors), setup_context=_keep_inputs
)
