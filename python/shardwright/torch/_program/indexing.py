"""Reductions, gathers and scatters."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .kernel import OUT, Factors, Inputs, Kernel, Places, precise
from .moves import all_reduce
from .transfers import identity

REDUCTIONS = {"sum": "sum", "product": "prod", "min": "amin", "max": "amax"}


class Sum(Kernel, rows=["reduce_sum", "mean", "mean_square"]):
    def prepare(self) -> None:
        factors = list(dict.fromkeys([*self.operands[0], *range(len(self.loops))]))
        groups = [[f] for f in factors]
        self.x, self.out = self.view(0, *groups), self.view(OUT, *groups, spreads=False)
        self.dims = [dim for dim, f in enumerate(factors) if self.loops[f]]

    def forward(self, *inputs: Any) -> Tensor:
        x, scale = self.x(self.tensor(inputs[0], 0)), self.attributes.scale
        dtype = precise(self.dtype)
        if self.row == "mean_square":
            y = torch.linalg.vector_norm(x, dtype=dtype).square() / 2
        else:
            y = x.sum(self.dims, keepdim=True, dtype=dtype) if self.dims else x
        return self.out.back((y if scale == 1 else y * scale).to(self.dtype))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        slope = self.out(seed) * self.attributes.scale
        if self.row == "mean_square":
            return {0: self.x.back(self.x(inputs[0]) * slope.reshape(()))}
        return {0: self.x.back(slope.to(self.dtypes[0]).expand(self.x.shape))}


class Indexed(Kernel):
    """Picks rows of a table [batch, rows, columns] by indices [batch, picks, parts]."""

    def index_by(self, batch: Factors, picks: Factors, rows: Factors, parts: Factors) -> None:
        self.places = Places(self.runs(rows), self.whole_size(rows), self.rank.place)
        self.picks = self.size(batch), self.size(picks), 1
        if self.count > 1:
            self.indices = self.view(1, batch, picks, parts)

    def addresses(self, inputs: Inputs) -> Tensor:
        """[batch, picks, 1]. A row that is elsewhere or skipped has the place after the last."""
        if self.count == 1:
            return torch.zeros(self.picks, dtype=torch.int64, device=self.rank.place)
        parts, skips = (
            self.indices(self.tensor(inputs[1], 1)).long(),
            self.attributes.skips_negatives,
        )
        flat = None
        for i, bound in enumerate(self.attributes.bound):
            part = parts[..., i : i + 1]
            is_valid = (part < bound) if skips else (part < bound) & (part >= -bound)
            torch._assert_async(is_valid.all(), f"an index is out of range for a size of {bound}")
            flat = part % bound if flat is None else flat * bound + part % bound
        found = self.places(flat)
        return found.masked_fill((parts < 0).any(2, True), self.places.count) if skips else found

    def pick(self, table: Tensor, at: Tensor, absent: float = 0) -> Tensor:
        count, shape = self.places.count, (*at.shape[:2], table.shape[2])
        if not count:
            return table.new_full(shape, absent)
        is_total = self.places.is_whole and not self.attributes.skips_negatives
        safe = at if is_total else at.clamp(max=count - 1)
        if len(table) == 1:
            y = table.index_select(1, safe.view(-1))
        else:
            y = table.gather(1, safe.expand(shape))
        return y if is_total else y.masked_fill_(at == count, absent)

    def combine(self, x: Tensor, at: Tensor, combiner: str) -> Tensor:
        count = self.places.count
        y = x.new_full((len(x), count + 1, x.shape[2]), identity(combiner, x.dtype))
        return y.scatter_reduce_(1, at.expand(x.shape), x, REDUCTIONS[combiner])[:, :count]


class Gather(Indexed, rows=["gather"]):
    def prepare(self) -> None:
        table, index, out = self.operands
        batch = [f for f in out if f in table and f in index]
        columns = [f for f in table if f in out and f not in index]
        picks = [f for f in out if f not in table]
        self.index_by(batch, picks, self.loop(1), self.loop(2))
        self.table = self.view(0, batch, self.loop(1), columns)
        self.out = self.view(OUT, batch, picks, columns)

    def forward(self, *inputs: Any) -> Tensor:
        table = self.table(self.tensor(inputs[0], 0))
        return self.out.back(self.pick(table, self.addresses(inputs)).to(self.dtype))

    def add_rows(self, table: Tensor, seed: Tensor, inputs: Inputs) -> Tensor:
        at, seed, count = self.addresses(inputs), self.out(seed).to(table.dtype), self.places.count
        if not table.numel():
            return table
        if padding := self.attributes.padding:
            index = self.indices(self.tensor(inputs[1], 1))
            at = at.masked_fill(index % self.places.size == padding - 1, count)
        if padding or not self.places.is_whole:
            at, seed = at.clamp(max=count - 1), seed.masked_fill(at == count, 0)
        batch = torch.arange(len(at), device=at.device)[:, None]
        return table.index_put_((batch, at[..., 0]), seed, accumulate=True)

    def accumulate(self, total: Tensor, which: int, seed: Tensor, inputs: Inputs) -> bool:
        if self.table.permutes or self.table.expands:
            return False
        self.add_rows(total.view(self.table.shape), seed, inputs)
        return True

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        return {0: self.table.back(self.add_rows(seed.new_zeros(self.table.shape), seed, inputs))}


class Scattering(Indexed):
    def prepare(self) -> None:
        index = self.operands[1] if self.count > 1 else ()
        batch = [f for f in self.loop(0) if f in index]
        columns = [f for f in self.loop(0) if f not in index]
        self.index_by(batch, self.loop(1), self.loop(2), self.loop(3))
        self.x = self.view(0, batch, self.loop(1), columns)
        self.groups = batch, self.loop(2), columns
        self.out = self.view(OUT, *self.groups)


COMBINING = [f"{kind}_{name}" for kind in ("reduce", "scatter") for name in REDUCTIONS]


class Combining(Scattering, rows=COMBINING[1:]):
    """A reduction is a scatter to one place."""

    def forward(self, *inputs: Any) -> Tensor:
        x, combiner = self.x(self.tensor(inputs[0], 0)), self.row.partition("_")[2]
        if self.count == 1 and x.shape[1]:
            y = getattr(torch, REDUCTIONS[combiner])(x, 1, keepdim=True)
        else:
            y = self.combine(x.to(precise(x.dtype)), self.addresses(inputs), combiner)
        return self.out.back(y.to(self.dtype).contiguous())

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        at, combiner = self.addresses(inputs), self.row.partition("_")[2]
        seed = self.pick(self.out(seed), at)
        if combiner == "sum":
            return {0: self.x.back(seed)}

        def summary(x: Tensor, combiner: str) -> Tensor:
            own = self.combine(x.to(precise(seed.dtype)), at, combiner)
            return self.pick(all_reduce(own, combiner, self.group(self.loop(1))), at, 1)

        x = self.x(inputs[0])
        if combiner == "product":
            is_zero, others = x == 0, x.masked_fill(x == 0, 1)
            slope = summary(others, "product") / others * (summary(is_zero, "sum") == is_zero)
        else:
            is_tie = x == self.pick(self.out(output), at, math.nan)
            slope = is_tie / summary(is_tie, "sum").clamp(min=1)
        return {0: self.x.back(seed * slope)}


class Assigning(Scattering, rows=["scatter"]):
    """Of several updates to one element, the last wins."""

    def prepare(self) -> None:
        super().prepare()
        self.base = self.view(2, *self.groups)

    def winners(self, at: Tensor) -> tuple[Tensor, Tensor]:
        numbers = torch.arange(at.shape[1], device=at.device).view(1, -1, 1).expand(at.shape)
        return numbers, self.combine(numbers, at, "max")

    def forward(self, *inputs: Any) -> Tensor:
        updates, base = self.x(self.typed(inputs[0])), self.base(self.typed(inputs[2]))
        _, winner = self.winners(self.addresses(inputs))
        picked = updates.gather(1, winner.clamp(min=0).expand(base.shape))
        return self.out.back(torch.where(winner < 0, base, picked))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        at, seed = self.addresses(inputs), self.out(seed)
        numbers, winner = self.winners(at)
        found = {}
        if 0 in wanted:
            has_won = self.pick(winner, at, -1) == numbers
            found[0] = self.x.back(torch.where(has_won, self.pick(seed, at), 0))
        if 2 in wanted:
            found[2] = self.base.back(torch.where(winner < 0, seed, 0))
        return found
