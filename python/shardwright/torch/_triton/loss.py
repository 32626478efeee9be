"""Cross-entropy over this device's part of the vocabulary. Each way, it reads the logits once."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._program import rows
from .._program.kernel import precise
from .._program.moves import all_reduce
from . import functions as sw
from .copies import dense
from .functions import Scalar, Tile, jit
from .launch import launch, tile_for

LONGEST = 2048


@jit
def log_sum_exp(
    x: Tile, out: Tile, rows: Scalar, columns: Scalar, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    largest = tl.full((ROWS, 1), -float("inf"), out.dtype.element_ty)
    total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    for start in range(0, columns, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        mask = (row < rows) & (column < columns)
        own = tl.load(x + row * columns + column, mask, -float("inf")).to(total.dtype)
        so_far = tl.maximum(largest, tl.max(own, 1)[:, None])
        total = total * sw.exp_below(largest, so_far) + sw.exp_below(own, so_far)
        largest = so_far
    tl.store(out + row, tl.log(sw.add_rows(total)) + largest, row < rows)


@jit
def cross_entropy_gradient(
    x: Tile,
    out: Tile,
    shifts: Tile,
    weights: Tile,
    places: Tile,
    rows: Scalar,
    columns: Scalar,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tiles = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % tiles * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    mask, shift = (row < rows) & (column < columns), tl.load(shifts + row, row < rows, 0)
    share = tl.exp(tl.load(x + row * columns + column, mask, 0).to(shift.dtype) - shift)
    is_label = column == tl.load(places + row, row < rows, -1)
    slope = tl.where(is_label, share - 1, share) * tl.load(weights + row, row < rows, 0)
    tl.store(out + row * columns + column, slope, mask)


class CrossEntropy(rows.CrossEntropy):
    def log_sum_exp(self, x: Tensor) -> Tensor:
        own, tile = (
            x.new_empty((len(x), 1), dtype=precise(x.dtype)),
            tile_for(len(x), x.shape[1], longest=LONGEST),
        )
        if len(x):
            grid = (triton.cdiv(len(x), tile.rows),)
            launch(log_sum_exp, grid, dense(x), own, *x.shape, *tile, num_warps=tile.warps())
        if self.peers is None:
            return own
        largest = all_reduce(own.clone(), "max", self.peers).nan_to_num(math.nan, neginf=0)
        return all_reduce((own - largest).exp(), "sum", self.peers).log() + largest

    def write_slopes(
        self, out: Tensor, x: Tensor, shift: Tensor, weight: Tensor, place: Tensor, is_here: Tensor
    ) -> None:
        if not x.numel() or not out.is_contiguous():
            super().write_slopes(out, x, shift, weight, place, is_here)
            return
        tile = tile_for(*x.shape)
        grid = (triton.cdiv(len(x), tile.rows) * triton.cdiv(x.shape[1], tile.columns),)
        by_row = (own.contiguous() for own in (shift, weight, torch.where(is_here, place, -1)))
        launch(
            cross_entropy_gradient,
            grid,
            dense(x),
            out,
            *by_row,
            *x.shape,
            *tile,
            num_warps=tile.warps(),
        )
