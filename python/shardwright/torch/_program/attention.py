"""Attention on [batch, heads, rows, depth], for any of a sequence's rows against all its keys.

Its statistics are what a fused kernel keeps for the backward pass. Where none applies, the rows go
in tiles, and the backward pass runs each tile again.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .fused_attention import Fused, Span, choose
from .kernel import OUT, Inputs, Kernel, precise, tiles
from .layouts import indices, joined

QUERY, KEY, VALUE, MASK, SINKS = range(5)
HEADS, ROWS, KEYS, DEPTH, WIDTH = range(5)
MOST_SPANS = 64  # beyond these, one masked call beats a fused call for each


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
        self.spans = list(self.find_spans())
        self.positions = torch.tensor(indices(self.held), device=self.rank.place)

    def first_key(self, row: int) -> int:
        window, chunk = self.attributes.sliding_window, self.attributes.chunk
        return max(row - window + 1 if window else 0, row - row % chunk if chunk else 0, 0)

    def find_spans(self) -> Iterator[Span]:
        """Runs of rows, each with the keys up to its last."""
        if not self.attributes.causal:
            yield Span(slice(0, self.out.shape[2]), slice(0, self.keys), False, 0)
            return
        done, chunk = 0, self.attributes.chunk
        for low, high in joined(self.held):
            starts = [low, *(range(low - low % chunk + chunk, high, chunk) if chunk else ())]
            for first, end in zip(starts, [*starts[1:], high], strict=True):
                rows, keys = slice(done, done + end - first), slice(self.first_key(first), end)
                yield Span(rows, keys, True, self.attributes.sliding_window)
                done = rows.stop

    def read(self, inputs: Inputs) -> list[Any]:
        """The five inputs. A mask of zeros, and sinks that are not there, are None."""
        given: list[Any] = [
            None if i == MASK and not isinstance(x, Tensor) and x == 0 else view(self.typed(x))
            for i, (view, x) in enumerate(zip(self.views, inputs, strict=True))
        ]
        given[:MASK] = [x if x.stride(-1) == 1 else x.contiguous() for x in given[:MASK]]
        return [*given, None][:5]

    def fused(self, given: list[Any]) -> Fused | None:
        if (
            given[MASK] is not None
            or self.attributes.soft_cap
            or not 0 < len(self.spans) <= MOST_SPANS
            or self.spans[-1].keys.stop > self.keys
        ):
            return None
        return choose(given[QUERY], given[KEY], given[VALUE], self.spans)

    def forward(self, *inputs: Any) -> tuple[Tensor, Any]:
        given = self.read(inputs)
        q, k, v, _, sinks = given
        if not q.numel():
            return q.new_empty(self.out.stored), None
        if not (fused := self.fused(given)):
            parts = [self.attend(tile, *self.cut(tile, given)) for tile in self.tiles(given)]
            return self.out.back(torch.cat(parts, 2) if len(parts) > 1 else parts[0]), None
        parts, kept = [], []
        for span in self.spans:
            y, shift, rest = fused.forward(*span.cut(q, k, v), span, self.attributes.scale)
            if sinks is not None:  # they only widen each softmax's sum
                wider = torch.logaddexp(shift, sinks[..., 0].to(shift.dtype))
                y, shift = y.mul_((shift - wider).exp_()[..., None]), wider
            parts.append(y)
            kept.append((shift, rest))
        if len(parts) > 1:
            parts = [torch.cat([y.transpose(1, 2) for y in parts], 1).transpose(1, 2)]
        return self.out.back(parts[0]), kept

    def tiles(self, given: list[Any]) -> list[Tile]:
        batch, heads, rows, _ = given[QUERY].shape
        has_scores = self.attributes.soft_cap or given[SINKS] is not None
        if not self.attributes.causal and not has_scores:
            return [Tile(slice(0, rows), slice(0, self.keys), None)]
        masks = 1 if given[MASK] is None else math.prod(given[MASK].shape[:2])
        found, positions = [], indices(self.held)
        for own in tiles(rows, (batch * heads if has_scores else masks) * self.keys):
            if self.attributes.causal:
                end = min(positions[own.stop - 1] + 1, self.keys)
                keys = slice(min(self.first_key(positions[own.start]), end - 1), end)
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
        if not settings.soft_cap and sinks is None:
            mask = None if mask is None else mask.expand(*mask.shape[:-1], k.shape[2]).contiguous()
            return F.scaled_dot_product_attention(q, k, v, mask, scale=settings.scale)
        scores = (q @ k.mT).to(precise(q.dtype)) * settings.scale
        if settings.soft_cap:
            scores = torch.tanh(scores / settings.soft_cap) * settings.soft_cap
        scores = scores if mask is None else scores + mask
        if sinks is not None:
            scores = torch.cat([scores, sinks.expand(*scores.shape[:3], 1)], 3)
        return torch.ops.aten._safe_softmax(scores, 3)[..., : k.shape[2]].to(v.dtype) @ v

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        given, seed, wanted = self.read(inputs), self.out(seed), list(wanted)
        if not seed.numel():
            return {i: seed.new_zeros(self.views[i].stored) for i in wanted}
        totals: list[Any] = [None] * 5

        def add(tile: Tile, terms: dict[int, Tensor], is_only: bool) -> None:
            for i in wanted:
                if is_only and terms[i].shape == given[i].shape:
                    totals[i] = terms[i]
                    continue
                if totals[i] is None:
                    dtype = self.dtype if i == QUERY else precise(self.dtype)
                    totals[i] = torch.zeros_like(given[i], dtype=dtype)
                self.cut(tile, totals)[i].add_(terms[i])

        if statistics is None:
            for tile in (every := self.tiles(given)):
                add(tile, self.differentiate(tile, given, seed, wanted), len(every) == 1)
            return {i: self.views[i].back(totals[i]) for i in wanted}
        fused, y = self.fused(given), self.out(output)
        assert fused
        for span, (shift, rest) in zip(self.spans, statistics, strict=True):
            own = seed[:, :, span.rows], y[:, :, span.rows]
            operands = span.cut(*given[:MASK])
            terms = dict(
                enumerate(fused.backward(*own, *operands, shift, rest, span, self.attributes.scale))
            )
            if SINKS in wanted:
                terms[SINKS] = self.sink_gradient(given[SINKS], shift, *own)
            add(Tile(span.rows, span.keys, None), terms, len(self.spans) == 1)
        return {i: self.views[i].back(totals[i]) for i in wanted}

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
