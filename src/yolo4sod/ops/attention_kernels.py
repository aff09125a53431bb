"""Triton kernels for Coordinate Attention. Each program takes one tile of one image.

Maps come with their strides, so any layout will do. Gates are contiguous `(N, length, C)`.
A tile writes its own partial sums and uses no atomics, so results are always repeatable.
"""

# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl


@triton.jit
def _tile(channels, height, width, TILE_C: tl.constexpr, TILE: tl.constexpr):
    """This program's image, tile row, tile column and channels. In int64, for maps past 2^31."""
    program = tl.program_id(0).to(tl.int64)
    across, down, deep = tl.cdiv(width, TILE), tl.cdiv(height, TILE), tl.cdiv(channels, TILE_C)
    c = program % deep * TILE_C + tl.arange(0, TILE_C)
    program = program // deep
    return program // across // down, program // across % down, program % across, c


@triton.jit
def _at(tensor, n, c, h, w, stride_n, stride_c, stride_h, stride_w):
    """Pointers to a `(rows, columns, channels)` block of a map."""
    plane = h[:, None, None] * stride_h + w[None, :, None] * stride_w
    return tensor + n * stride_n + plane + c[None, None, :] * stride_c


@triton.jit
def _lines(tensor, n, line, c, length, channels):
    """Pointers to a `(lines, channels)` block of `(N, length, C)`, and which of them are inside."""
    pointers = tensor + (n * length + line[:, None]) * channels + c[None, :]
    return pointers, (line[:, None] < length) & (c[None, :] < channels)


@triton.jit
def axis_means_kernel(
    x, x_n, x_c, x_h, x_w,
    row_parts, column_parts,
    channels, height, width,
    TILE_C: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    n, tile_row, tile_column, c = _tile(channels, height, width, TILE_C, TILE)
    w = tile_column * TILE + tl.arange(0, TILE)
    row_part = n * tl.cdiv(width, TILE) + tile_column
    column_part = n * tl.cdiv(height, TILE) + tile_row
    columns_at, columns_inside = _lines(column_parts, column_part, w, c, width, channels)
    column_sums = tl.zeros((TILE, TILE_C), tl.float32)
    for first in tl.static_range(0, TILE, ROWS):
        h = tile_row * TILE + first + tl.arange(0, ROWS)
        rows_at, rows_inside = _lines(row_parts, row_part, h, c, height, channels)
        inside = rows_inside[:, None, :] & columns_inside[None, :, :]
        values = tl.load(_at(x, n, c, h, w, x_n, x_c, x_h, x_w), inside, 0.0).to(tl.float32)
        tl.store(rows_at, tl.sum(values, 1) / width, rows_inside)
        column_sums += tl.sum(values, 0)
    tl.store(columns_at, column_sums / height, columns_inside)


@triton.jit
def apply_gates_kernel(
    x, x_n, x_c, x_h, x_w,
    out, out_n, out_c, out_h, out_w,
    row_gates, column_gates,
    channels, height, width,
    TILE_C: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    n, tile_row, tile_column, c = _tile(channels, height, width, TILE_C, TILE)
    w = tile_column * TILE + tl.arange(0, TILE)
    columns_at, columns_inside = _lines(column_gates, n, w, c, width, channels)
    columns = tl.load(columns_at, columns_inside, 0.0).to(tl.float32)[None, :, :]
    for first in tl.static_range(0, TILE, ROWS):
        h = tile_row * TILE + first + tl.arange(0, ROWS)
        rows_at, rows_inside = _lines(row_gates, n, h, c, height, channels)
        rows = tl.load(rows_at, rows_inside, 0.0).to(tl.float32)[:, None, :]
        inside = rows_inside[:, None, :] & columns_inside[None, :, :]
        values = tl.load(_at(x, n, c, h, w, x_n, x_c, x_h, x_w), inside, 0.0).to(tl.float32)
        tl.store(_at(out, n, c, h, w, out_n, out_c, out_h, out_w), values * rows * columns, inside)


@triton.jit
def apply_gates_backward_kernel(
    x, x_n, x_c, x_h, x_w,
    dy, dy_n, dy_c, dy_h, dy_w,
    dx, dx_n, dx_c, dx_h, dx_w,
    row_gates, column_gates, row_parts, column_parts,
    channels, height, width,
    TILE_C: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """All three gradients from one read of the map and one of its output's gradient."""
    n, tile_row, tile_column, c = _tile(channels, height, width, TILE_C, TILE)
    w = tile_column * TILE + tl.arange(0, TILE)
    row_part = n * tl.cdiv(width, TILE) + tile_column
    column_part = n * tl.cdiv(height, TILE) + tile_row
    columns_at, columns_inside = _lines(column_gates, n, w, c, width, channels)
    columns = tl.load(columns_at, columns_inside, 0.0).to(tl.float32)[None, :, :]
    column_sums = tl.zeros((TILE, TILE_C), tl.float32)
    for first in tl.static_range(0, TILE, ROWS):
        h = tile_row * TILE + first + tl.arange(0, ROWS)
        rows_at, rows_inside = _lines(row_gates, n, h, c, height, channels)
        rows = tl.load(rows_at, rows_inside, 0.0).to(tl.float32)[:, None, :]
        inside = rows_inside[:, None, :] & columns_inside[None, :, :]
        values = tl.load(_at(x, n, c, h, w, x_n, x_c, x_h, x_w), inside, 0.0).to(tl.float32)
        slopes = tl.load(_at(dy, n, c, h, w, dy_n, dy_c, dy_h, dy_w), inside, 0.0).to(tl.float32)
        tl.store(_at(dx, n, c, h, w, dx_n, dx_c, dx_h, dx_w), slopes * rows * columns, inside)
        sums_at, _ = _lines(row_parts, row_part, h, c, height, channels)
        tl.store(sums_at, tl.sum(slopes * values * columns, 1), rows_inside)
        column_sums += tl.sum(slopes * values * rows, 0)
    sums_at, _ = _lines(column_parts, column_part, w, c, width, channels)
    tl.store(sums_at, column_sums, columns_inside)
