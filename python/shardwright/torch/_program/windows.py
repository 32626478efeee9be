"""Convolutions and pools, on a shard with its halos."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .kernel import OUT, Inputs, Kernel, precise
from .layouts import Run

KEPT, FILTERS, CHANNELS, WIDE, NARROW, KERNEL = range(6)


class Window(NamedTuple):
    wide: int
    narrow: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def reach(self, narrow: Run) -> Run:
        first, last = (at * self.stride - self.before for at in (narrow[0], narrow[1] - 1))
        return first, last + self.span()


def reframe(x: Tensor, held: Sequence[Run], wanted: Sequence[Run], fill: float = 0) -> Tensor:
    """Crops and pads the spatial axes, from the positions held to those wanted."""
    if list(held) == list(wanted):
        return x
    y = x.new_full([*x.shape[:2], *(end - first for first, end in wanted)], fill)
    both = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(held, wanted, strict=True)]
    if all(first < end for first, end in both):
        source, target = (
            [slice(a - own[0], b - own[0]) for (a, b), own in zip(both, frame, strict=True)]
            for frame in (held, wanted)
        )
        y[:, :, *target] = x[:, :, *source]
    return y


class Sliding(Kernel):
    def axes(self, loop: int) -> list[list[int]]:
        """A spatial loop's factors, by axis."""
        left, found = self.loop(loop), []
        for window in self.windows:
            own: list[int] = []
            while self.whole_size(own) < window[loop - WIDE]:
                own.append(left.pop(0))
            found.append(own)
        return found

    def prepare(self) -> None:
        self.windows = [Window(*axis) for axis in self.attributes.window]
        self.wide, self.narrow = (
            [(*self.runs(axis), (0, 0))[0] for axis in self.axes(loop)] for loop in (WIDE, NARROW)
        )
        self.reach = [w.reach(own) for w, own in zip(self.windows, self.narrow, strict=True)]
        self.strides = [window.stride for window in self.windows]
        self.dilations = [window.dilation for window in self.windows]


class Convolution(Sliding, rows=["conv", "conv_transposed"]):
    def prepare(self) -> None:
        super().prepare()
        self.is_transposed = self.row == "conv_transposed"
        groups = [f for f in self.loop(KEPT) if f in self.operands[1]]
        batch = [f for f in self.loop(KEPT) if f not in groups]
        filters, channels = self.loop(FILTERS), self.loop(CHANNELS)
        read, written = (NARROW, WIDE) if self.is_transposed else (WIDE, NARROW)
        major, minor = (channels, filters) if self.is_transposed else (filters, channels)
        self.views = [
            self.view(0, batch, groups + channels, *self.axes(read)),
            self.view(1, groups + major, minor, *self.axes(KERNEL)),
        ]
        self.out = self.view(OUT, batch, groups + filters, *self.axes(written))
        self.is_empty = not all(math.prod(view.shape) for view in [*self.views, self.out])
        padding = [max(own[0] - far[0], 0) for own, far in zip(self.wide, self.reach, strict=True)]
        # The kernel pads by itself if the far side needs as much, give or take a stride.
        if not self.is_transposed and all(
            own[0] >= far[0] and 0 <= own[1] + pad - far[1] < stride
            for own, far, pad, stride in zip(
                self.wide, self.reach, padding, self.strides, strict=True
            )
        ):
            self.reach = self.wide
        else:
            padding = [0] * len(padding)
        self.settings = (
            *(self.strides, padding, self.dilations, self.is_transposed, [0] * len(padding)),
            self.size(groups),
        )

    def forward(self, *inputs: Any) -> Tensor:
        x, weight = (view(self.typed(own)) for view, own in zip(self.views, inputs, strict=True))
        if self.is_empty:
            return x.new_zeros(self.out.stored)
        if not self.is_transposed:
            x = reframe(x, self.wide, self.reach)
        y = torch.convolution(x, weight, None, *self.settings)
        return self.out.back(reframe(y, self.reach, self.wide) if self.is_transposed else y)

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        if self.is_empty:
            return {i: seed.new_zeros(self.views[i].stored) for i in wanted}
        x, weight = (
            seed.new_empty(view.shape) if own is None else view(self.typed(own))
            for view, own in zip(self.views, inputs, strict=True)
        )
        seed = self.out(seed)
        if self.is_transposed:
            seed = reframe(seed, self.wide, self.reach)
        else:
            x = reframe(x, self.wide, self.reach)
        mask = [0 in wanted, 1 in wanted, False]
        found = list(
            torch.ops.aten.convolution_backward(seed, x, weight, None, *self.settings, mask)
        )
        if mask[0] and not self.is_transposed:
            found[0] = reframe(found[0], self.reach, self.wide)
        return {i: self.views[i].back(found[i]) for i in wanted}


class Pool(Sliding, rows=["max_pool", "average_pool"]):
    def prepare(self) -> None:
        super().prepare()
        self.x = self.view(0, [], self.loop(KEPT), *self.axes(WIDE))
        self.out = self.view(OUT, [], self.loop(KEPT), *self.axes(NARROW))

    def taps(self, window: Window, narrow: Run) -> list[int]:
        counts_padding = self.attributes.counts_padding
        low, high = (-window.before, window.after) if counts_padding else (0, 0)
        reaches = (window.reach((at, at + 1)) for at in range(*narrow))
        return [
            sum(low <= tap < window.wide + high for tap in range(*reach, window.dilation)) or 1
            for reach in reaches
        ]

    def pool(self, x: Tensor) -> Tensor:
        if self.row == "max_pool":
            largest = getattr(F, f"max_pool{len(self.windows)}d")
            x, kernel = reframe(x, self.wide, self.reach, -math.inf), [w[2] for w in self.windows]
            return largest(x, kernel, self.strides, 0, self.dilations)
        y = reframe(x, self.wide, self.reach).to(precise(x.dtype))
        for dim, (window, narrow) in enumerate(zip(self.windows, self.narrow, strict=True), 2):
            y = y.unfold(dim, window.span(), window.stride)[..., :: window.dilation].sum(-1)
            y = y / y.new_tensor(self.taps(window, narrow)).view(-1, *[1] * (y.ndim - dim - 1))
        return y.to(x.dtype)

    def forward(self, *inputs: Any) -> Tensor:
        x = self.x(self.typed(inputs[0]))
        if not math.prod(self.out.shape):
            return x.new_zeros(self.out.stored)
        return self.out.back(self.pool(x))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        if not seed.numel() or not math.prod(self.x.shape):
            return {0: seed.new_zeros(self.x.stored)}
        x = seed.new_zeros(self.x.shape) if inputs[0] is None else self.x(inputs[0])
        return {0: self.x.back(torch.func.vjp(self.pool, x)[1](self.out(seed))[0])}
