"""Attention on [batch, heads, rows, depth], for any of a sequence's rows against all its keys.

Its statistics are what a fused kernel keeps for the backward pass. Where none applies, the rows go
in tiles, and the backward pass runs each tile again.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .fused_attention import Fused, choose
from .kernel import OUT, Inputs, Kernel, precise, tiles
from .layouts import indices
from .spans import Span, causal_spans, first_key

QUERY, KEY, VALUE, MASK, SINKS = range(5)
HEADS, ROWS, KEYS, DEPTH, WIDTH = range(5)
MOST_SPANS = 128  # beyond these, one masked call beats a fused call for each


class Tile(NamedTuple):
    rows: slice
    keys: slice
    positions: Tensor | None  # of its rows, if it needs a causal mask


class Attention(Kernel, rows=["attention"]):
    def prepare(self) -> None:
        rows, keys, depth, width = (self.loop(n) for n in (ROWS, KEYS, DEPTH, WIDTH))
        shared = [f for f in self.loop(HEADS) if f in self.operands[KEY] + self.operands[VALUE]]
        grouped = [f for f in self.loop(HEADS) if f not in shared]

        def leads(factor: int) -> bool:
            stored = (
                [f for f in own if f == factor or f in rows + keys] for own in self.operands[:3]
            )
            return all(own[:1] == [factor] for own in stored)

        # What is stored outside the sequence is the batch, so that no operand needs a copy.
        batch = [f for f in (shared[:-1] or shared) if leads(f)]
        heads = [f for f in shared if f not in batch]
        self.views = [
            self.view(QUERY, batch, heads + grouped, rows, depth),
            self.view(KEY, batch, heads, keys, depth),
            self.view(VALUE, batch, heads, keys, width),
            *(
                self.view(i, batch, heads + grouped, rows, keys, spreads=False)
                for i in range(MASK, self.count)
            ),
        ]
        self.out = self.view(OUT, batch, heads + grouped, rows, width)
        self.keys, self.held = self.size(keys), self.runs(rows)
        self.limits = self.attributes.sliding_window, self.attributes.chunk
        self.spans = [Span(slice(0, self.size(rows)), slice(0, self.keys))]
        if self.attributes.causal and self.held:
            fits = self.held[-1][1] <= self.keys
            self.spans = list(causal_spans(self.held, self.keys, *self.limits)) if fits else []
        self.positions = torch.tensor(indices(self.held), device=self.rank.place)

    def read(self, inputs: Inputs) -> list[Any]:
        """The five inputs. A mask of zeros, and sinks that are not there, are None."""
        given: list[Any] = [
            None if i == MASK and not isinstance(x, Tensor) and x == 0 else view(self.typed(x))
            for i, (view, x) in enumerate(zip(self.views, inputs, strict=True))
        ]
        given[:MASK] = [x if x.stride(-1) == 1 else x.contiguous() for x in given[:MASK]]
        return [*given, None][:5]

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Seeds dropout alike on the devices that have the same shard, and for a second run."""
        if not self.attributes.dropout:
            yield
            return
        place, shard = (
            self.rank.place,
            (c.axis.coordinate(self.rank.device) for c in self.split.cuts),
        )
        own = torch.cuda.default_generators[place.index or 0] if place.type == "cuda" else None
        state = (generator := own or torch.default_generator).get_state()
        generator.manual_seed(hash((*self.rank.action, self.attributes.salt, *shard)))
        try:
            yield
        finally:
            generator.set_state(state)

    def fused(self, given: list[Any], spans: list[Span]) -> list[tuple[Fused, Span]] | None:
        if given[MASK] is not None or self.attributes.soft_cap or len(spans) > MOST_SPANS:
            return None
        q, k, v = given[:MASK]
        kernels = [choose(q, k, v, span, self.attributes.dropout) for span in spans]
        calls = [(kernel, span) for kernel, span in zip(kernels, spans, strict=True) if kernel]
        return calls if len(calls) == len(spans) else None

    def is_one_call(self, calls: list[tuple[Any, Span]]) -> bool:
        return len(calls) == 1 and calls[0][1].keys == slice(0, self.keys // calls[0][1].groups)

    @staticmethod
    def unfolded(x: Tensor, span: Span) -> Tensor:
        """A call's result for all the rows or keys, as [batch, heads, positions, ...]."""
        if span.groups == 1:
            return x
        return x.unflatten(0, (-1, span.groups)).transpose(1, 2).flatten(2, 3)

    def empty_sums(self, q: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
        """The result and the log-sum-exp before any key. Sinks only widen each softmax's sum."""
        batch, heads, rows, width = self.out.shape
        y = q.new_zeros(batch, rows, heads, width, dtype=precise(q.dtype)).transpose(1, 2)
        shift = y.new_full(y.shape[:3], -math.inf)
        return y, shift if sinks is None else shift.copy_(sinks[..., 0])

    def merge(self, sums: tuple[Tensor, Tensor], kernel: Any, span: Span, given: list[Any]) -> Any:
        """Adds a span's keys to the sums, and returns what its kernel keeps."""
        part, own, rest = kernel.forward(*span.cut(*given[:MASK]), span, self.attributes.scale)
        y, before = (span.of(x, span.rows) for x in sums)
        own = own.reshape(before.shape)
        after = torch.logaddexp(before, own)
        shares = [(x - after.nan_to_num(neginf=0)).exp_()[..., None] for x in (before, own)]
        y.mul_(shares[0]).addcmul_(part.unflatten(0, y.shape[:2]), shares[1])
        before.copy_(after)
        return rest

    def pull(self, kernel: Any, span: Span, given: list[Any], rows: list[Tensor], rest: Any) -> Any:
        """A span's terms of three gradients. `rows` has the seed, result and log-sum-exp."""
        seed, y, shift = (span.folded(x, span.rows) for x in rows)
        operands = span.cut(*given[:MASK])
        return kernel.backward(seed, y, *operands, shift, rest, span, self.attributes.scale)

    @staticmethod
    def add_terms(totals: list[Tensor], terms: list[Tensor], span: Span) -> None:
        for total, term, own in zip(totals, terms, span.ranges(), strict=True):
            span.of(total, own).add_(term.unflatten(0, (-1, span.groups)))

    def forward(self, *inputs: Any) -> tuple[Tensor, Any]:
        with self.drawing():
            return self.mix(*inputs)

    def mix(self, *inputs: Any) -> tuple[Tensor, Any]:
        given = self.read(inputs)
        q, sinks = given[QUERY], given[SINKS]
        if not q.numel():
            return q.new_empty(self.out.stored), None
        if not (calls := self.fused(given, self.spans)):
            parts = [self.attend(tile, *self.cut(tile, given)) for tile in self.tiles(given)]
            return self.out.back(torch.cat(parts, 2) if len(parts) > 1 else parts[0]), None
        if not self.is_one_call(calls):
            sums = self.empty_sums(q, sinks)
            kept = [self.merge(sums, *call, given) for call in calls]
            return self.out.back(sums[0].to(self.dtype)), (sums[1], kept)
        kernel, span = calls[0]
        q, k, v = span.cut(*given[:MASK])
        y, shift, rest = kernel.forward(q, k, v, span, self.attributes.scale)
        y, shift = self.unfolded(y, span), self.unfolded(shift, span)
        if sinks is not None:
            wider = torch.logaddexp(shift, sinks[..., 0].to(shift.dtype))
            y, shift = y.mul_((shift - wider).exp_()[..., None]), wider
        return self.out.back(y), (shift, [rest])

    def tiles(self, given: list[Any]) -> list[Tile]:
        batch, heads, rows, _ = given[QUERY].shape
        has_scores = self.attributes.soft_cap or self.attributes.dropout or given[SINKS] is not None
        if not self.attributes.causal and not has_scores:
            return [Tile(slice(0, rows), slice(0, self.keys), None)]
        masks = 1 if given[MASK] is None else math.prod(given[MASK].shape[:2])
        found, positions = [], indices(self.held)
        for own in tiles(rows, (batch * heads if has_scores else masks) * self.keys):
            if self.attributes.causal:
                end = min(positions[own.stop - 1] + 1, self.keys)
                keys = slice(min(first_key(positions[own.start], *self.limits), end - 1), end)
                found.append(Tile(own, keys, self.positions[own]))
            else:
                found.append(Tile(own, slice(0, self.keys), None))
        return found

    @staticmethod
    def cut(tile: Tile, given: list[Any]) -> list[Any]:
        q, k, v, mask, sinks = given
        if mask is not None:
            mask = mask[:, :, tile.rows] if mask.shape[2] > 1 else mask
            mask = mask[..., tile.keys] if mask.shape[3] > 1 else mask
        parts = zip((q, k, v), (tile.rows, tile.keys, tile.keys), strict=True)
        return [*(None if x is None else x[:, :, own] for x, own in parts), mask, sinks]

    def attend(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, mask: Any, sinks: Any) -> Tensor:
        settings = self.attributes
        if tile.positions is not None:
            rows = tile.positions[:, None]
            keys = torch.arange(tile.keys.start, tile.keys.stop, device=q.device)
            hidden = keys > rows
            if settings.sliding_window:
                hidden |= keys <= rows - settings.sliding_window
            if settings.chunk:
                hidden |= keys < rows - rows % settings.chunk
            mask = torch.where(hidden, -math.inf, q.new_zeros(()) if mask is None else mask)
        if (copies := q.shape[1] // k.shape[1]) > 1:
            k, v = k.repeat_interleave(copies, 1), v.repeat_interleave(copies, 1)
        if not settings.soft_cap and not settings.dropout and sinks is None:
            mask = None if mask is None else mask.expand(*mask.shape[:-1], k.shape[2]).contiguous()
            return F.scaled_dot_product_attention(q, k, v, mask, scale=settings.scale)
        scores = (q @ k.mT).to(precise(q.dtype)) * settings.scale
        if settings.soft_cap:
            scores = torch.tanh(scores / settings.soft_cap) * settings.soft_cap
        scores = scores if mask is None else scores + mask
        if sinks is not None:
            scores = torch.cat([scores, sinks.expand(*scores.shape[:3], 1)], 3)
        weights = torch.ops.aten._safe_softmax(scores, 3)[..., : k.shape[2]].to(v.dtype)
        return F.dropout(weights, settings.dropout) @ v

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        given, seed, wanted = self.read(inputs), self.out(seed), list(wanted)
        if not seed.numel():
            return {i: seed.new_zeros(self.views[i].stored) for i in wanted}
        if statistics is None:
            with self.drawing():
                totals = self.in_tiles(given, seed, wanted)
            return {i: self.views[i].back(totals[i]) for i in wanted}
        calls, (shift, kept) = self.fused(given, self.spans), statistics
        assert calls is not None
        rows = [seed, self.out(output), shift]
        if self.is_one_call(calls):
            terms = self.pull(*calls[0], given, rows, kept[0])
            totals = [self.unfolded(x, calls[0][1]) for x in terms]
        else:
            totals = [torch.zeros_like(x, dtype=precise(x.dtype)) for x in given[:MASK]]
            for (kernel, span), rest in zip(calls, kept, strict=True):
                self.add_terms(totals, self.pull(kernel, span, given, rows, rest), span)
        if SINKS in wanted:
            totals += [None, self.sink_gradient(given[SINKS], shift, *rows[:2])]
        return {i: self.views[i].back(totals[i]) for i in wanted}

    def in_tiles(self, given: list[Any], seed: Tensor, wanted: list[int]) -> list[Any]:
        totals: list[Any] = [None] * len(given)
        for tile in (every := self.tiles(given)):
            for i, term in self.differentiate(tile, given, seed, wanted).items():
                if len(every) == 1 and term.shape == given[i].shape:
                    totals[i] = term
                    continue
                if totals[i] is None:
                    dtype = self.dtype if i == QUERY else precise(self.dtype)
                    totals[i] = torch.zeros_like(given[i], dtype=dtype)
                self.cut(tile, totals)[i].add_(term)
        return totals

    @staticmethod
    def sink_gradient(sinks: Tensor, shift: Tensor, seed: Tensor, y: Tensor) -> Tensor:
        weight = (sinks - shift[..., None]).exp_()
        return -(weight * (seed * y).sum(3, True, dtype=weight.dtype)).sum_to_size(sinks.shape)

    def differentiate(
        self, tile: Tile, given: list[Any], seed: Tensor, wanted: list[int]
    ) -> dict[int, Tensor]:
        parts = self.cut(tile, given)
        for i in wanted:
            parts[i] = parts[i].detach().requires_grad_()
        with torch.enable_grad():
            y = self.attend(tile, *parts)
        found = torch.autograd.grad(y, [parts[i] for i in wanted], seed[:, :, tile.rows])
        return dict(zip(wanted, found, strict=True))
