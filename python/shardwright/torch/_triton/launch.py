"""Launches kernels: the rule for their tiles, and tuning around it."""

import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .._program.fused import Call, Source
from .._program.kernel import is_fake
from . import functions

TILE = 1024  # elements: each thread of four warps then moves 16 bytes of a narrow type at once
WHOLE_ROW = 8192  # the longest that stays in registers
ELEMENTS_A_WARP = 256
PROGRAMS = 1024  # enough to keep every multiprocessor of a large GPU busy
NARROW_INDICES = 1 << 30  # leaves room for the lanes beyond a tensor's end


class Tiling(NamedTuple):
    rows: int
    columns: int

    def warps(self) -> int:
        return min(max(self.rows * self.columns // ELEMENTS_A_WARP, 1), 16)

    def config(self) -> Any:
        return triton.Config({"ROWS": self.rows, "COLUMNS": self.columns}, num_warps=self.warps())


def tile_for(rows: int, columns: int, is_across: bool = False, longest: int = TILE) -> Tiling:
    """Long where memory runs, and then filled up along the other side."""
    tall, wide = (triton.next_power_of_2(max(n, 1)) for n in (rows, columns))
    if is_across:
        return Tiling(min(tall, 64), min(wide, 2 * TILE // min(tall, 64)))
    wide = wide if wide <= longest else min(longest, 2 * TILE)
    return Tiling(min(tall, max(TILE // wide, 1)), wide)


def index_type(*sizes: int) -> Any:
    return tl.int32 if max(sizes) < NARROW_INDICES else tl.int64


@functools.cache
def function_of(source: str) -> Any:
    """Triton reads a function's source back, so it is put where Python looks for that."""
    name = f"<shardwright {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope: dict[str, Any] = {"__name__": __name__, "triton": triton, "tl": tl, "sw": functions}
    exec(compile(source, name, "exec"), scope)
    return list(scope.values())[-1]


def launch(kernel: Any, grid: Any, *arguments: Any, **settings: Any) -> None:
    """Every launch passes here. Fake tensors have no values to compute."""
    if not is_fake(arguments[0]):
        kernel[grid](*arguments, **{"enable_fp_fusion": True} | settings)


@functools.cache
def tuned(source: Source, tile: Tiling, updated: tuple[str, ...]) -> Any:
    """Triton times the rule's tile and its neighbours once, and keeps the winner on disk."""
    widths = tile.columns // 2, tile.columns, tile.columns * 2
    heights = tile.rows // 2, tile.rows, tile.rows * 2
    tiles = [Tiling(r, c) for r in heights for c in widths if 0 < r * c <= WHOLE_ROW]
    tuner = triton.autotune(
        [t.config() for t in tiles], [], restore_value=updated, cache_results=True
    )
    return tuner(function_of(source.text))


class Launcher:
    """A generated kernel at one device's sizes. See src/gpu/kernel.h."""

    def __init__(self, source: Source, call: Call, tunes: bool) -> None:
        # A tile decides the order of a sum, so ranks that chose their own would drift apart.
        self.source, self.call, self.tunes = source, call, tunes and source.form == "map"
        rows, columns = call.rows, call.columns
        longest = TILE if source.form == "map" else WHOLE_ROW
        self.tile = tile = tile_for(rows, columns, source.is_across, longest)
        self.is_whole = source.form == "rows" and columns <= tile.columns
        self.shares, self.span = 1, max(columns, 1)
        if source.form == "sums" and rows:
            step = 2 * tile.columns
            shares = triton.cdiv(PROGRAMS, triton.cdiv(rows, tile.rows))
            self.span = step * max(triton.cdiv(columns, step * shares), 2)
            self.shares = max(triton.cdiv(columns, self.span), 1)

    def grid(self, shares: int, meta: dict[str, Any]) -> tuple[int, int]:
        tiles = triton.cdiv(self.call.rows, meta["ROWS"])
        across = triton.cdiv(self.call.columns, meta["COLUMNS"]) if self.source.form == "map" else 1
        return tiles * across, shares

    def __call__(self, tensors: Sequence[Tensor], updated: Sequence[int]) -> None:
        """`updated` numbers the results whose earlier values count."""
        source, call, tile = self.source, self.call, self.tile
        if not call.rows or (source.form == "map" and not call.columns):
            return
        settings = {"INDEX": index_type(call.rows, call.columns, *(x.numel() for x in tensors))}
        if source.checks:
            settings |= {"debug": True, "sanitize_overflow": False}
        if source.form == "rows":
            # A fused multiply-add is not rounded as the row's maximum was, so exp could overflow.
            settings |= {"IS_WHOLE": self.is_whole, "enable_fp_fusion": False}
        kernel = plain = function_of(source.text)
        sizes = {"ROWS": tile.rows, "COLUMNS": tile.columns, "num_warps": tile.warps()}
        if self.tunes:
            kernel = tuned(source, tile, tuple(f"out{i}" for i in updated))
        arguments = [*tensors, call.rows, call.columns, *call.numbers]
        is_shared, finishing = self.shares > 1, {"READS_PARTS": True, "WRITES_PARTS": False}
        if source.form == "sums":
            count = source.sums * self.shares * call.rows * is_shared
            arguments += [tensors[0].new_empty(count, dtype=torch.float32), self.shares, self.span]
            settings |= {"READS_PARTS": False, "WRITES_PARTS": is_shared}
        grid = functools.partial(self.grid, self.shares)
        launch(kernel, grid, *arguments, **settings, **({} if self.tunes else sizes))
        if is_shared:
            launch(
                plain, functools.partial(self.grid, 1), *arguments, **settings | finishing, **sizes
            )
