"""Which elements of a tensor a device holds, as in src/layout/layout.h.

A shard is dense and row-major, with each dimension's indices in ascending order. So a value may
have any shape that keeps that order, and each reader reshapes it.
"""

import bisect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

Run = tuple[int, int]  # consecutive indices: the first, and the end
Runs = tuple[Run, ...]


class Axis(NamedTuple):
    """Device n is at the coordinate n // step % size."""

    step: int
    size: int

    def coordinate(self, device: int) -> int:
        return device // self.step % self.size


class Cut(NamedTuple):
    """Deals out the digit `index // stride % extent` along an axis, with halos."""

    dim: int
    axis: Axis
    stride: int
    extent: int
    before: int = 0
    after: int = 0


def members(axes: Iterable[Axis], device: int) -> tuple[int, ...]:
    """The devices that differ from this one only along the axes, in ascending order."""
    found = {device}
    for axis in axes:
        found = {d + (i - axis.coordinate(d)) * axis.step for d in found for i in range(axis.size)}
    return tuple(sorted(found))


def joined(runs: Iterable[Run]) -> Runs:
    result: list[Run] = []
    for first, end in runs:
        if first < end and result and result[-1][1] == first:
            result[-1] = result[-1][0], end
        elif first < end:
            result.append((first, end))
    return tuple(result)


def length(runs: Runs) -> int:
    return sum(end - first for first, end in runs)


def indices(runs: Runs) -> list[int]:
    return [index for first, end in runs for index in range(first, end)]


def shared(own: Runs, other: Runs) -> Runs:
    """Where, among the indices of `own`, those are that `other` has too."""
    found, offset, j = [], 0, 0
    for first, end in own:
        while j < len(other) and other[j][1] <= first:
            j += 1
        for low, high in other[j : bisect.bisect_left(other, (end, 0))]:
            found.append((offset + max(low, first) - first, offset + min(high, end) - first))
        offset += end - first
    return joined(found)


@dataclass(frozen=True)
class Layout:
    """Along the `partial` axes, devices hold results that `combiner` has yet to merge."""

    shape: tuple[int, ...]
    cuts: tuple[Cut, ...] = ()
    partial: tuple[Axis, ...] = ()
    combiner: str = "sum"

    def digits(self, dim: int, device: int) -> list[tuple[int, int, int, int]]:
        """The stride, extent, first value and end of each digit that is cut, major first."""
        held: dict[int, tuple[int, int, int, int]] = {}
        for cut in (cut for cut in self.cuts if cut.dim == dim):
            _, extent, low, high = held.get(cut.stride, (0, cut.extent, 0, cut.extent))
            piece = -(-(high - low) // cut.axis.size)
            first = low + piece * cut.axis.coordinate(device)
            ends = min(max(first - cut.before, 0), high), min(first + piece + cut.after, high)
            held[cut.stride] = cut.stride, extent, *ends
        return sorted(held.values(), reverse=True)

    def runs(self, dim: int, device: int) -> Runs:
        runs = [(0, self.shape[dim])]
        for stride, extent, low, high in self.digits(dim, device):
            bases = (base for run in runs for base in range(*run, stride * extent))
            runs = [(base + low * stride, base + high * stride) for base in bases]
        return joined(runs)

    def flat_runs(self, dims: Iterable[int], device: int) -> Runs:
        """The runs of several dimensions, walked as one index."""
        runs: Runs = ((0, 1),)
        for dim in dims:
            size, own = self.shape[dim], self.runs(dim, device)
            if own == ((0, size),):
                runs = tuple((first * size, end * size) for first, end in runs)
            else:
                runs = joined((i * size + a, i * size + b) for i in indices(runs) for a, b in own)
        return runs

    def local_shape(self, device: int) -> tuple[int, ...]:
        shape = list(self.shape)
        for dim in {cut.dim for cut in self.cuts}:
            for _, extent, low, high in self.digits(dim, device):
                shape[dim] = shape[dim] // extent * (high - low)
        return tuple(shape)

    def window(self, whole: Tensor, device: int) -> Tensor:
        """A view of the device's elements, with more dimensions where a digit is cut."""
        for dim in reversed(range(len(self.shape))):
            done = 1  # the minor indices, which are in dimensions of their own by now
            for stride, extent, low, high in reversed(self.digits(dim, device)):
                sizes = self.shape[dim] // (stride * extent), extent, stride // done
                whole = whole.unflatten(dim, sizes).narrow(dim + 1, low, high - low)
                done = stride * extent
        return whole

    def shard(self, whole: Tensor, device: int) -> Tensor:
        return self.window(whole, device).reshape(self.local_shape(device))

    def is_first_copy(self, device: int) -> bool:
        """Whether no lower device holds the same."""
        axes = {cut.axis for cut in self.cuts} | set(self.partial)
        return device == sum(axis.coordinate(device) * axis.step for axis in axes)


class Box:
    """Some of a shard's elements: each combination of a run from each dimension."""

    def __init__(self, runs: Sequence[Runs], place: torch.device) -> None:
        self.shape = tuple(map(length, runs))
        self.count = math.prod(self.shape)
        self.index: tuple[slice | Tensor, ...] = ()
        if self.count and all(len(own) == 1 for own in runs):
            self.index = tuple(slice(*own[0]) for own in runs)
        elif self.count:
            self.index = tuple(
                torch.tensor(indices(own), device=place).view(-1, *[1] * (len(runs) - dim - 1))
                for dim, own in enumerate(runs)
            )
