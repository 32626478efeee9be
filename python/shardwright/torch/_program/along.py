"""Operators along one axis that stays whole: slices, pads, concatenations, running sums, sorts."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .kernel import OUT, Inputs, Kernel, precise


class Pieces(Kernel, rows=["slice", "pad", "concat"]):
    """Each result is a copy, since a view would keep all of its input alive."""

    def prepare(self) -> None:
        groups, self.dim = self.apart(self.loop(1))
        self.out = self.view(OUT, *groups)
        self.views = [
            self.view(i, *groups[: self.dim], self.loop(2 + i), *groups[self.dim + 1 :])
            for i in range(self.count)
        ]
        self.sizes = [view.shape[self.dim] for view in self.views]

    def along(self, x: Tensor, first: int, count: int, step: int = 1) -> Tensor:
        """The same elements, in ascending order whatever the step's sign."""
        low, high = sorted((first, first + (count - 1) * step))
        return x[(slice(None),) * self.dim + (slice(low, high + 1, abs(step)),)]

    def forward(self, *inputs: Any) -> Tensor:
        parts = [view(self.typed(x)) for view, x in zip(self.views, inputs, strict=True)]
        start, step = self.attributes.start, self.attributes.step
        if self.row == "concat":
            return self.out.back(torch.cat(parts, self.dim))
        if self.row == "pad":
            y = parts[0].new_full(self.out.shape, self.attributes.offset)
            self.along(y, -start, self.sizes[0]).copy_(parts[0])
            return self.out.back(y)
        y = self.along(parts[0], start, self.out.shape[self.dim], step)
        y = y.flip(self.dim) if step < 0 else y.clone(memory_format=torch.contiguous_format)
        return self.out.back(y)

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        seed, start, step = self.out(seed), self.attributes.start, self.attributes.step
        if self.row == "slice":
            found = seed.new_zeros(self.views[0].shape)
            own = self.along(found, start, seed.shape[self.dim], step)
            own.copy_(seed.flip(self.dim) if step < 0 else seed)
            return {0: self.views[0].back(found)}
        parts = {i: self.along(seed, sum(self.sizes[:i]) - start, self.sizes[i]) for i in wanted}
        return {i: self.views[i].back(part.clone()) for i, part in parts.items()}


class RunningSum(Kernel, rows=["cumulative_sum"]):
    def prepare(self) -> None:
        groups, self.dim = self.apart(self.loop(1))
        self.x, self.out = self.view(0, *groups), self.view(OUT, *groups)

    def scan(self, x: Tensor, backwards: bool) -> Tensor:
        x = x.flip(self.dim) if backwards else x
        y = x.cumsum(self.dim, dtype=precise(self.dtype))
        if self.attributes.start:  # an element's own value is left out
            y = y.roll(1, self.dim)
            y.select(self.dim, 0).zero_()
        return (y.flip(self.dim) if backwards else y).to(self.dtype)

    def forward(self, *inputs: Any) -> Tensor:
        x = self.x(self.tensor(inputs[0], 0))
        return self.out.back(self.scan(x, bool(self.attributes.descending)))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        return {0: self.x.back(self.scan(self.out(seed), not self.attributes.descending))}


class RunningMaximum(Kernel, rows=["cumulative_max"]):
    def prepare(self) -> None:
        self.x, self.out = (self.view(i, self.loop(0), self.loop(1)) for i in (0, OUT))

    def forward(self, *inputs: Any) -> Tensor:
        return self.out.back(self.x(self.tensor(inputs[0], 0)).cummax(1).values)


class Search(Kernel, rows=["search_sorted"]):
    def prepare(self) -> None:
        lines = [factor for factor in self.loop(0) if factor in self.operands[0]]
        others = [factor for factor in self.loop(0) if factor not in lines]
        self.sorted = self.view(0, lines, self.loop(1))
        self.sought, self.out = (self.view(i, lines, others) for i in (1, OUT))

    def forward(self, *inputs: Any) -> Tensor:
        lines, sought = (
            self.sorted(self.tensor(inputs[0], 0)),
            self.sought(self.tensor(inputs[1], 1)),
        )
        right = bool(self.attributes.start)
        return self.out.back(
            torch.searchsorted(lines.contiguous(), sought.contiguous(), right=right)
        )


class Sort(Kernel, rows=["arg_sort"]):
    def prepare(self) -> None:
        self.x = self.view(0, self.loop(0), self.loop(1))
        self.out = self.view(OUT, self.loop(0), self.loop(2))

    def forward(self, *inputs: Any) -> Tensor:
        # Stable, so that devices that hold the same values break their ties alike.
        x, descending = self.x(self.tensor(inputs[0], 0)), bool(self.attributes.descending)
        order = x.argsort(dim=1, descending=descending, stable=True)
        return self.out.back(order[:, : self.out.shape[1]].clone())
