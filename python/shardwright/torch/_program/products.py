"""Matrix products."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .kernel import OUT, Inputs, Kernel


class Matmul(Kernel, rows=["matmul"]):
    """[batch, m, k] times [batch, k, n], without the batch if there is none."""

    def prepare(self) -> None:
        x, y, out = self.operands
        batch = [f for f in out if f in x and f in y]
        n = [f for f in y if f in out and f not in x]
        m = [f for f in [*x, *(f for f in out if f not in x)] if f in out and f not in y]
        k = [f for f in dict.fromkeys([*y, *x, *self.loop(2)]) if f not in out]
        lead = [batch] if batch else []
        self.views = [self.view(0, *lead, m, k), self.view(1, *lead, k, n)]
        self.out = self.view(OUT, *lead, m, n)
        self.turned = [self.view(0, *lead, k, m), self.view(1, *lead, n, k)]
        # A gradient is written in its operand's own order, where one of the two is that.
        self.is_flipped = [x == batch + k + m != batch + m + k, y == batch + n + k != batch + k + n]
        self.is_dense = [self.is_flipped[0] or x == batch + m + k]
        self.is_dense.append(self.is_flipped[1] or y == batch + k + n)

    def forward(self, *inputs: Any) -> Tensor:
        x, y = (view(self.typed(own)) for view, own in zip(self.views, inputs, strict=True))
        if not self.dtype.is_floating_point:  # a GPU has no product of integers
            return self.out.back((x.double() @ y.double()).to(self.dtype))
        return self.out.back(x @ y)

    def factors(self, which: int, seed: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        seed, other, is_flipped = (
            self.out(seed),
            self.typed(inputs[1 - which]),
            self.is_flipped[which],
        )
        other = (self.views if is_flipped else self.turned)[1 - which](other)
        pair = seed.mT if is_flipped else seed, other
        return pair[::-1] if bool(which) != is_flipped else pair

    def accumulate(self, total: Tensor, which: int, seed: Tensor, inputs: Inputs) -> bool:
        if not self.is_dense[which] or total.dtype != self.dtype:
            return False
        left, right = self.factors(which, seed, inputs)
        shape = *left.shape[:-1], right.shape[-1]
        total = total if total.shape == shape else total.view(shape)
        (total.addmm_ if total.ndim == 2 else total.baddbmm_)(left, right)
        return True

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        found = {i: torch.matmul(*self.factors(i, seed, inputs)) for i in wanted}
        return {i: y if self.is_dense[i] else self.views[i].back(y) for i, y in found.items()}
