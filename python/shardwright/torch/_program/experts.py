"""A mixture of experts: the choices that fall on this device, in grouped products.

A dispatched tensor has only the rows that the device uses, in ascending order. If it uses them all,
that is the dense shard, so the count of rows tells the two forms apart.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .kernel import OUT, Inputs, Kernel, Places, has_gpu_kernels, is_fake, precise
from .maps import FUNCTIONS

X, CHOSEN, GATE, UP, DOWN = range(5)
TOKENS, CHOICES, EXPERTS, HALVES, HIDDEN, WIDTH = range(6)
ALIGNMENT = 16  # bytes, of the rows of a grouped product's matrices
MOST_GROUPS = 1023  # in one such product on CUDA


def counted(counts: Tensor, expected: list[int]) -> list[int]:
    """Waits for the device. Fake tensors have no values, so they take the plan's."""
    return expected if is_fake(counts) else list(counts.tolist())


def is_aligned(x: Tensor) -> bool:
    """Each matrix, and each of its rows or each of its columns, starts on a boundary."""
    *outer, down, across = x.stride()
    step, length = (down, x.shape[-1]) if across == 1 else (across, x.shape[-2])
    first = 0 if torch.compiler.is_compiling() else x.storage_offset()  # it cannot be traced
    starts = first, step, *outer
    is_dense = 1 in (down, across) and step >= length
    return is_dense and not any(start * x.element_size() % ALIGNMENT for start in starts)


def is_one_product(a: Tensor, b: Tensor, groups: int) -> bool:
    """Whether CUDA's grouped product takes them. An expert may have any count of tokens, so its
    run starts on a boundary only if the tokens are not the innermost dimension."""
    token_steps = [a.stride(0)] if b.ndim == 3 else [a.stride(1), b.stride(0)]
    is_taken = a.dtype == torch.bfloat16 and groups <= MOST_GROUPS and 1 not in token_steps
    return is_taken and is_aligned(a) and is_aligned(b)


def grouped(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """Each expert's rows of `a` times its matrix of `b`; or, its columns times its rows."""
    shape = (len(a), b.shape[2]) if b.ndim == 3 else (len(ends), len(a), b.shape[1])
    if not a.numel() or not b.numel() or is_fake(a):
        return a.new_zeros(shape)
    if has_gpu_kernels(a) and is_one_product(a, b, len(ends)):
        return torch._grouped_mm(a, b, ends)
    y, limits = a.new_empty(shape), [0, *ends.tolist()]
    for expert, own in enumerate(map(slice, limits, limits[1:])):
        if b.ndim == 3:
            torch.mm(a[own], b[expert], out=y[own])
        else:
            torch.mm(a[:, own], b[own], out=y[expert])
    return y


class Routing(NamedTuple):
    """This device's choices, in order of their experts."""

    choices: Tensor  # among [tokens * choices]
    experts: Tensor
    ends: Tensor  # of each expert's run
    tokens: Tensor
    rows: Tensor  # the same, among those that the device uses
    used: int


class Experts(Kernel, rows=["routed_mlp", "experts"]):
    """With `compact`, a result that has the tokens is left in the dispatched form."""

    def prepare(self) -> None:
        def ordered(loop: int, operand: int) -> list[int]:
            own = [f for f in self.operands[operand] if self.loops[f] == loop]
            return list(dict.fromkeys(own + self.loop(loop)))

        self.tokens, self.width = ordered(TOKENS, CHOSEN), self.loop(WIDTH)
        experts, hidden = self.loop(EXPERTS), ordered(HIDDEN, UP)
        matrices = self.attributes.matrices
        halves = self.loop(HALVES) if matrices == 1 else []
        stored = [f for f in self.operands[UP] if f in halves + hidden]
        self.is_interleaved = bool(halves) and stored == hidden + halves
        units = hidden + halves if self.is_interleaved else halves + hidden
        self.ups = [UP, DOWN + 1][:matrices]
        self.biases = list(range(DOWN + matrices, self.count))
        self.views = {
            **{i: self.view(i, self.tokens, self.width) for i in (X, OUT)},
            **{i: self.view(i, self.tokens, self.loop(CHOICES)) for i in (CHOSEN, GATE)},
            **{i: self.view(i, experts, units, self.width) for i in self.ups},
            **{i: self.view(i, experts, units) for i in self.biases},
            DOWN: self.view(DOWN, experts, self.width, hidden),
        }
        self.has_halves = bool(halves)
        self.places = Places(self.runs(experts), self.whole_size(experts), self.rank.place)

    def __call__(self, *inputs: Any, compact: bool = False) -> Any:
        return self.forward(*inputs, compact=compact)

    def route(self, chosen: Tensor) -> Routing:
        own, count = self.places(self.views[CHOSEN](chosen).long()), self.places.count
        experts, choices = own.flatten().sort(stable=True)
        numbers = torch.arange(1, count + 1, device=own.device)
        ends = torch.searchsorted(experts, numbers, out_int32=True)
        is_used, used, served = (own < count).any(1), len(own), own.numel()
        if not self.places.is_whole:
            shares = self.attributes.shares
            used, served = counted(
                torch.stack([is_used.sum(), (own < count).sum()]),
                [round(used * shares[0]), round(served * shares[1])],
            )
        tokens = choices[:served] // max(own.shape[1], 1)
        rows = (is_used.cumsum(0) - 1)[tokens]
        return Routing(choices[:served], experts[:served], ends, tokens, rows, used)

    def pick(self, x: Tensor, rows: Tensor) -> Tensor:
        return x.index_select(0, rows)

    def add_up(self, parts: Tensor, rows: Tensor, count: int, routing: Routing) -> Tensor:
        """Adds each choice's part to its one of `count` rows."""
        return parts.new_zeros(count, parts.shape[1]).index_add_(0, rows, parts)

    def spread(self, x: Tensor, operand: int, routing: Routing) -> Tensor:
        """A row for each of the device's choices."""
        view = self.views[operand]
        if x.numel() == torch.Size(view.stored).numel():
            return self.pick(view(x.to(self.dtype)), routing.tokens)
        columns = [f for f in self.operands[operand] if f in self.width]
        x = x.reshape(-1, *(self.extents[f] for f in columns))
        x = x.permute(0, *(1 + columns.index(f) for f in self.width)).reshape(-1, view.shape[1])
        return self.pick(x, routing.rows)

    def collect(self, parts: Tensor, operand: int, routing: Routing, compact: bool) -> Tensor:
        view = self.views[operand]
        if not compact:
            return view.back(self.add_up(parts, routing.tokens, view.shape[0], routing))
        y = self.add_up(parts, routing.rows, routing.used, routing)
        y = y.view(routing.used, *(self.extents[f] for f in self.width))
        columns = (f for f in self.operands[operand] if f in self.width)
        return y.permute(0, *(1 + self.width.index(f) for f in columns))

    def weight(self, inputs: Inputs, which: int) -> Tensor:
        return self.views[which](self.typed(inputs[which]))

    def project(self, inputs: Inputs, routing: Routing) -> list[Tensor]:
        x = self.spread(inputs[X], X, routing)
        found = [grouped(x, self.weight(inputs, i).mT, routing.ends) for i in self.ups]
        for y, bias in zip(found, self.biases, strict=False):
            y.add_(self.weight(inputs, bias).index_select(0, routing.experts))
        return found

    def halves_of(self, projections: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.has_halves:
            return projections
        both, half = projections[0], projections[0].shape[1] // 2
        shape, dim = ((half, 2), 2) if self.is_interleaved else ((2, half), 1)
        return list(both.unflatten(1, shape).unbind(dim))

    def activate(self, gates: Tensor, *projections: Tensor) -> Tensor:
        values = [*self.halves_of(projections), gates][:2]
        for function, *inputs in self.attributes.activation:
            given = (values[i] if isinstance(i, int) else gates.new_full((), i) for i in inputs)
            values.append(FUNCTIONS[function](*given))
        return values[-1].to(gates.dtype) * gates

    def with_gradient(
        self, gates: Tensor, projections: list[Tensor]
    ) -> tuple[Tensor, Callable[[Tensor], Any]]:
        """The activation; and from its gradient, those of the gates and the projections."""
        hidden, pull = torch.func.vjp(self.activate, gates, *projections)
        return hidden, pull

    def gates(self, inputs: Inputs, routing: Routing) -> Tensor:
        return self.weight(inputs, GATE).flatten()[routing.choices, None]

    def forward(self, *inputs: Any, compact: bool = False) -> Any:
        routing = self.route(inputs[CHOSEN])
        projections = self.project(inputs, routing)
        hidden = self.activate(self.gates(inputs, routing), *projections)
        parts = grouped(hidden, self.weight(inputs, DOWN).mT, routing.ends)
        y = self.collect(parts, OUT, routing, compact)
        return (y, projections) if self.row == "routed_mlp" else y

    def backward(self, *arguments: Any, compact: bool = False, **named: Any) -> list[Tensor]:
        self.compacts = compact
        return super().backward(*arguments, **named)

    def weight_gradient(self, which: int, a: Tensor, b: Tensor, routing: Routing) -> Tensor:
        """Of a stack [experts, columns of a, columns of b], made in the order that it is stored."""
        view = self.views[which]
        if view.order[-1:] != [len(view.order) - 1]:
            return view.back(grouped(b.mT, a, routing.ends).mT)
        return view.back(grouped(a.mT, b, routing.ends))

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        routing, found = self.route(inputs[CHOSEN]), {}
        projections = statistics or self.project(inputs, routing)
        hidden, pull = self.with_gradient(self.gates(inputs, routing), projections)
        seed = self.spread(seed, OUT, routing)
        if DOWN in wanted:
            found[DOWN] = self.weight_gradient(DOWN, seed, hidden, routing)
        if set(wanted) == {DOWN}:
            return found
        seed = grouped(seed, self.weight(inputs, DOWN), routing.ends)
        gates, *slopes = pull(seed)
        del seed, hidden, pull, projections
        if GATE in wanted:
            found[GATE] = self.gate_gradient(gates, routing)
        found |= self.projection_gradients(slopes, inputs, wanted, routing)
        if X in wanted:
            found[X] = self.token_gradient(slopes, inputs, routing, self.compacts)
        return found

    def gate_gradient(self, gates: Tensor, routing: Routing) -> Tensor:
        shape = self.views[GATE].shape
        dense = gates.new_zeros(shape).view(-1).index_copy_(0, routing.choices, gates[:, 0])
        return self.views[GATE].back(dense.view(shape))

    def projection_gradients(
        self, slopes: list[Tensor], inputs: Inputs, wanted: Iterable[int], routing: Routing
    ) -> dict[int, Tensor]:
        found = {}
        for slope, bias in zip(slopes, self.biases, strict=False):
            if bias in wanted:
                total = slope.new_zeros(self.views[bias].shape, dtype=precise(slope.dtype))
                total.index_add_(0, routing.experts, slope.to(total.dtype))
                found[bias] = self.views[bias].back(total)
        for slope, up in zip(slopes, self.ups, strict=True):
            if up in wanted:
                x = self.spread(inputs[X], X, routing)
                found[up] = self.weight_gradient(up, slope, x, routing)
                del x
        return found

    def token_gradient(
        self, slopes: list[Tensor], inputs: Inputs, routing: Routing, compact: bool
    ) -> Tensor:
        pairs = zip(slopes, self.ups, strict=True)
        terms = (grouped(slope, self.weight(inputs, up), routing.ends) for slope, up in pairs)
        return self.collect(functools.reduce(Tensor.add_, terms), X, routing, compact)

    def backward_tokens(
        self,
        seed: Tensor,
        inputs: Inputs,
        wanted: Mapping[int, Tensor | None],
        statistics: Any = None,
        compact: bool = False,
    ) -> list[Any]:
        """`backward` without the weights. For `backward_weights` it also returns the projections'
        gradients, and then the projections if it was not given them."""
        routing = self.route(inputs[CHOSEN])
        projections = statistics or self.project(inputs, routing)
        pull = self.with_gradient(self.gates(inputs, routing), projections)[1]
        gates, *slopes = pull(
            grouped(self.spread(seed, OUT, routing), self.weight(inputs, DOWN), routing.ends)
        )
        del pull
        found = {X: self.token_gradient(slopes, inputs, routing, compact)}
        if GATE in wanted:
            found[GATE] = self.gate_gradient(gates, routing)
        return [*self.settle(found, wanted), slopes, *([] if statistics else [projections])]

    def backward_weights(
        self,
        seed: Tensor,
        inputs: Inputs,
        wanted: Mapping[int, Tensor | None],
        statistics: list[Tensor],
        slopes: list[Tensor],
    ) -> list[Tensor]:
        routing, found = self.route(inputs[CHOSEN]), {}
        if DOWN in wanted:
            hidden = self.activate(self.gates(inputs, routing), *statistics)
            seed = self.spread(seed, OUT, routing)
            found[DOWN] = self.weight_gradient(DOWN, seed, hidden, routing)
            del seed, hidden
        found |= self.projection_gradients(slopes, inputs, wanted, routing)
        return self.settle(found, wanted)
