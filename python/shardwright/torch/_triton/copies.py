"""Packing for collectives: a permuted or padded view, made dense."""

import triton
import triton.language as tl
from torch import Tensor

from .functions import Scalar, Tile, jit
from .launch import index_type, launch, tile_for

LEVELS = 3  # of strides, outside the runs that are copied


@jit
def copy_runs(
    source: Tile,
    target: Tile,
    rows: Scalar,
    columns: Scalar,
    middle: Scalar,
    inner: Scalar,
    outer_stride: Scalar,
    middle_stride: Scalar,
    inner_stride: Scalar,
    INDEX: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tiles = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // tiles).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % tiles).to(INDEX) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = row // inner // middle * outer_stride + row // inner % middle * middle_stride
    mask = (row < rows) & (column < columns)
    x = tl.load(source + first + row % inner * inner_stride + column, mask)
    tl.store(target + row * columns + column, x, mask)


def levels_of(x: Tensor) -> list[tuple[int, int]]:
    """Sizes and strides from the innermost, with neighbours joined where they can be."""
    levels = [(1, 1)]
    for size, stride in zip(reversed(x.shape), reversed(x.stride()), strict=True):
        if stride == levels[-1][0] * levels[-1][1]:
            levels[-1] = levels[-1][0] * size, levels[-1][1]
        elif size > 1:
            levels.append((size, stride))
    return levels


def dense(x: Tensor) -> Tensor:
    """As `contiguous`, whose copy moves one element at a time."""
    if x.is_contiguous():
        return x
    (columns, _), *levels = levels_of(x)
    if columns == 1 or len(levels) > LEVELS:
        return x.contiguous()
    inner, middle, outer = levels + [(1, 0)] * (LEVELS - len(levels))
    y, rows = x.new_empty(x.shape), x.numel() // columns
    tile, reach = tile_for(rows, columns), columns + sum(size * stride for size, stride in levels)
    grid = (triton.cdiv(rows, tile.rows) * triton.cdiv(columns, tile.columns),)
    launch(
        *(copy_runs, grid, x, y, rows, columns, middle[0], inner[0], outer[1], middle[1], inner[1]),
        *(index_type(reach, y.numel()), *tile),
        num_warps=tile.warps(),
    )
    return y
