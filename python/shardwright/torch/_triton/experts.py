"""What lies around the experts' products: the tokens' permutation, and the gated activation."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._program import experts
from .._program.kernel import precise
from . import functions as sw
from .copies import dense
from .functions import Scalar, Tile, jit
from .launch import function_of, launch, tile_for


@jit
def add_picked_rows(
    x: Tile,
    picks: Tile,
    out: Tile,
    rows: Scalar,
    columns: Scalar,
    PICKS: tl.constexpr,
    TYPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each row of `out` is the sum of the rows of `x` that it picks. A negative pick is none."""
    tiles = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % tiles * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), TYPE)
    for i in tl.static_range(PICKS):
        pick = tl.load(picks + row * PICKS + i, row < rows, -1)
        total += tl.load(x + pick * columns + column, (pick >= 0) & (column < columns), 0).to(TYPE)
    tl.store(out + row * columns + column, total, (row < rows) & (column < columns))


@jit
def gated_activation(
    a: Tile,
    b: Tile,
    gates: Tile,
    out: Tile,
    seed: Tile,
    d_a: Tile,
    d_b: Tile,
    d_gates: Tile,
    rows: Scalar,
    columns: Scalar,
    stride: Scalar,
    STEP: tl.constexpr,
    HAS_TWO: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `out` if there is no `seed`, and otherwise the gradients."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    gate = tl.load(gates + row, row < rows, 0).to(tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, columns, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        mask, at = (row < rows) & (column < columns), row * stride + column * STEP
        first = tl.load(a + at, mask, 0).to(tl.float32)
        second = tl.load(b + at, mask, 0).to(tl.float32) if HAS_TWO else first
        value, slope_a, slope_b = ACTIVATION(first, second)
        if seed is None:
            tl.store(out + row * columns + column, value * gate, mask)
        else:
            own = tl.load(seed + row * columns + column, mask, 0).to(tl.float32)
            total += tl.where(mask, own * value, 0)
            tl.store(d_a + at, own * gate * slope_a, mask)
            if HAS_TWO:
                tl.store(d_b + at, own * gate * slope_b, mask)
    if seed is not None:
        tl.store(d_gates + row, sw.add_rows(total), row < rows)


def picked(x: Tensor, picks: Tensor) -> Tensor:
    out = x.new_empty(len(picks), x.shape[1])
    tile, wide = tile_for(*out.shape), tl.float64 if x.dtype == torch.float64 else tl.float32
    if out.numel():
        grid = (triton.cdiv(len(out), tile.rows) * triton.cdiv(x.shape[1], tile.columns),)
        arguments = dense(x), picks.contiguous(), out, *out.shape, picks.shape[1], wide, *tile
        launch(add_picked_rows, grid, *arguments, num_warps=tile.warps())
    return out


class Experts(experts.Experts):
    def prepare(self) -> None:
        super().prepare()
        source = self.attributes.triton_activation
        self.activation = source and precise(self.dtype) == torch.float32 and function_of(source)

    def pick(self, x: Tensor, rows: Tensor) -> Tensor:
        return picked(x, rows[:, None])

    def add_up(self, parts: Tensor, rows: Tensor, count: int, routing: experts.Routing) -> Tensor:
        """Each token fetches its own parts, so the sum is in float32 and in a fixed order."""
        choices = max(self.views[experts.CHOSEN].shape[1], 1)
        picks = rows.new_full((count, choices), -1)
        picks[rows, routing.choices % choices] = torch.arange(len(rows), device=rows.device)
        return picked(parts, picks)

    def launch(self, gates: Tensor, projections: list[Tensor], *results: Any) -> None:
        a, *_, b = [*self.halves_of(projections)] * 2
        tile = tile_for(*a.shape)
        if len(a):
            has_two = self.has_halves or len(projections) > 1
            launch(
                *(gated_activation, (triton.cdiv(len(a), tile.rows),), a, b, gates.contiguous()),
                *(*results, *a.shape, a.stride(0), 1 + self.is_interleaved, has_two),
                *(self.activation, *tile),
                num_warps=tile.warps(),
            )

    def activate(self, gates: Tensor, *projections: Tensor) -> Tensor:
        if not self.activation:
            return super().activate(gates, *projections)
        own = [dense(x) for x in projections]
        hidden = gates.new_empty(self.halves_of(own)[0].shape)
        self.launch(gates, own, hidden, None, None, None, None)
        return hidden

    def with_gradient(
        self, gates: Tensor, projections: list[Tensor]
    ) -> tuple[Tensor, Callable[[Tensor], Any]]:
        if not self.activation:
            return super().with_gradient(gates, projections)
        own = [dense(x) for x in projections]

        def pull(seed: Tensor) -> list[Tensor]:
            d_gates, *slopes = (x.new_empty(x.shape) for x in (gates, *own))
            d_a, *_, d_b = [*self.halves_of(slopes)] * 2
            self.launch(gates, own, None, dense(seed), d_a, d_b, d_gates)
            return [d_gates, *slopes]

        return self.activate(gates, *own), pull
