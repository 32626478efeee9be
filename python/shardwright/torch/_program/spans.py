"""The part of an attention that a device has, as rectangles that a fused kernel can take."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from .layouts import Runs


class Span(NamedTuple):
    """The same rows and keys within each of `groups` equal parts of the two sequences.

    If it is causal, its last row sees its last key. Only one with a window can be oblong.
    """

    rows: slice
    keys: slice
    is_causal: bool = False
    window: int = 0
    groups: int = 1

    def of(self, x: Tensor, own: slice) -> Tensor:
        """A view [batch, groups, heads, positions, ...]."""
        return x.unflatten(2, (self.groups, x.shape[2] // self.groups))[:, :, :, own].transpose(
            1, 2
        )

    def folded(self, x: Tensor, own: slice) -> Tensor:
        """With the groups in the batch."""
        if self.groups > 1:
            return self.of(x, own).flatten(0, 1)
        return x if own.stop - own.start == x.shape[2] else x[:, :, own]

    def cut(self, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        return [self.folded(x, own) for x, own in zip((q, k, v), self.ranges(), strict=True)]

    def ranges(self) -> tuple[slice, slice, slice]:
        return self.rows, self.keys, self.keys


def period(runs: Runs, size: int) -> int:
    """Of stripes that repeat a power of two times through a sequence; or 0."""
    count, (low, high) = len(runs), runs[0]
    step = size // count
    is_regular = runs == tuple((low + i * step, high + i * step) for i in range(count))
    return step if is_regular and not count & (count - 1) and step * count == size else 0


def staircase(count: int, rows: int, keys: int) -> Iterator[Span]:
    """Each of `count` stripes of rows against the keys of all earlier periods. Halving the
    sequence again and again takes a few large calls, where a call for each stripe starves a GPU."""
    half = 1
    while half < count:
        yield Span(
            slice(half * rows, 2 * half * rows), slice(0, half * keys), groups=count // half // 2
        )
        half *= 2


def up_to_own(rows: slice, first_key: int, first_row: int, groups: int = 1) -> Iterator[Span]:
    if first_key < first_row:
        yield Span(rows, slice(first_key, first_row), groups=groups)
    yield Span(rows, slice(first_row, first_row + rows.stop - rows.start), True, groups=groups)


def first_key(row: int, window: int, chunk: int) -> int:
    return max(row - window + 1 if window else 0, row - row % chunk if chunk else 0, 0)


def causal_spans(held: Runs, keys: int, window: int, chunk: int) -> Iterator[Span]:
    """Of the rows that are `held`, against all the keys."""
    if not window and not chunk and (step := period(held, keys)):
        low, high = held[0]
        yield from up_to_own(slice(0, high - low), 0, low, len(held))
        yield from staircase(len(held), high - low, step)
        return
    if chunk and not window and held == ((0, keys),) and not keys % chunk:
        yield from up_to_own(slice(0, chunk), 0, 0, keys // chunk)
        return
    done = 0
    for low, high in held:
        starts = [low, *(range(low - low % chunk + chunk, high, chunk) if chunk else ())]
        for first, end in zip(starts, [*starts[1:], high], strict=True):
            rows, earliest = slice(done, done + end - first), first_key(first, window, chunk)
            if window:
                yield Span(rows, slice(earliest, end), True, window)
            else:
                yield from up_to_own(rows, earliest, first)
            done = rows.stop


def block_spans(held: Runs, block: Runs, size: int) -> Iterator[Span]:
    """Of causal rows against one block of a ring. All runs are of one length, and none overlap."""
    count, rows = len(held), held[0][1] - held[0][0]
    if held == block:
        yield from up_to_own(slice(0, count * rows), 0, 0)
    elif period(held, size) and period(block, size):
        if block[0] < held[0]:
            yield Span(slice(0, rows), slice(0, rows), groups=count)
        yield from staircase(count, rows, rows)
    else:
        for i, run in enumerate(held):
            if earlier := sum(own < run for own in block):
                yield Span(slice(i * rows, (i + 1) * rows), slice(0, earlier * rows))
