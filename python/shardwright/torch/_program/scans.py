"""State-space layers, the delta rule and their convolution, as chunked PyTorch operators.

Only their inputs are saved, so the backward pass runs them again under autograd.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ... import _scans
from .kernel import OUT, Inputs, Kernel, View


class Rerun(Kernel):
    views: list[View]
    out: View

    def apply(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def read(self, inputs: Inputs) -> list[Tensor]:
        return [
            view(self.tensor(x, i))
            for i, (view, x) in enumerate(zip(self.views, inputs, strict=True))
        ]

    def forward(self, *inputs: Any) -> Tensor:
        if 0 in self.out.shape:
            return torch.empty(self.out.stored, dtype=self.dtype, device=self.rank.place)
        return self.out.back(self.apply(*self.read(inputs)).to(self.dtype))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        if not seed.numel():
            return {i: seed.new_zeros(self.views[i].stored) for i in wanted}
        given = [x.detach().requires_grad_(i in wanted) for i, x in enumerate(self.read(inputs))]
        with torch.enable_grad():
            y = self.apply(*given)
        found = torch.autograd.grad(y, [given[i] for i in wanted], self.out(seed).to(y.dtype))
        return {i: self.views[i].back(x) for i, x in zip(wanted, found, strict=True)}


class Scan(Rerun, rows=["state_space", "selective_scan", "delta_rule"]):
    def prepare(self) -> None:
        heads, (time, depth, width) = [[f] for f in self.loop(0)], map(self.loop, (1, 2, 3))
        ends = [(time, depth), (time, depth), (time, width), (time, []), (time, depth)]
        self.views = [self.view(i, *heads, *own, spreads=False) for i, own in enumerate(ends)]
        self.out = self.view(OUT, *heads, time, width)
        lengths = [(self.size(a), self.size(b)) for a, b in ends[:4]]
        self.shapes = [
            (*view.shape[:-2], *own) for view, own in zip(self.views, lengths, strict=False)
        ]
        self.shapes[2] = self.out.shape

    def apply(self, *inputs: Tensor) -> Tensor:
        given = [x.expand(shape) for x, shape in zip(inputs, self.shapes, strict=False)]
        return _scans.scan(self.row == "delta_rule", (*given, inputs[4]), self.attributes.chunk)


class ShortConvolution(Rerun, rows=["short_conv"]):
    def prepare(self) -> None:
        channels = [f for f in self.loop(0) if f in self.operands[1] + self.operands[2]]
        groups = [f for f in self.loop(0) if f not in channels], self.loop(1), channels
        self.out = self.view(OUT, *groups)
        self.views = [
            self.view(0, *groups),
            self.view(1, channels, self.loop(2)),
            self.view(2, channels),
        ]

    def apply(self, *inputs: Tensor) -> Tensor:
        x, weight, bias = inputs
        return _scans.short_conv(x, weight, bias, self.attributes.step)
