"""Times single kernels with PyTorch, as the rows of a timings file for `calibrate`."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

Row = dict[str, Any]
Kernel = Callable[[], object]
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
CYCLES_A_SECOND = 2.5e9  # at least any GPU's clock
MOST_LAUNCHES = 32  # well within the driver's queue


@dataclass(frozen=True)
class Bench:
    """Times bursts on an idle device; or, if `sustained`, the end of a run at its power limit."""

    device: torch.device
    sustained: bool = False
    burst_s: float = 0.002
    sustained_s: float = 1.0
    cache_bytes: int = 2**27  # inputs rotate through this much, so that none is read from a cache

    def random(self, *shape: int, dtype: str = "bf16") -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=TYPES[dtype])

    def copies(self, tensor: torch.Tensor) -> Iterator[torch.Tensor]:
        count = min(self.cache_bytes // tensor.nbytes, MOST_LAUNCHES)
        return itertools.cycle([tensor, *(tensor.clone() for _ in range(count))])

    def run(self, kernel: Kernel, count: int, head_start: float = 0) -> tuple[float, float]:
        """The seconds that a launch takes on the device, and on the host.

        The device idles for `head_start` while the host queues them, and so never waits for it.
        """
        events = []
        if self.device.type == "cuda":
            events = [torch.Event("cuda", enable_timing=True) for _ in range(2)]
            torch.cuda._sleep(int(head_start * CYCLES_A_SECOND))
            events[0].record()
        start = time.perf_counter()
        for _ in range(count):
            kernel()
        host = (time.perf_counter() - start) / count
        if not events:
            return host, host
        events[1].record()
        events[1].synchronize()
        return events[0].elapsed_time(events[1]) / 1e3 / count, host

    def time(self, kernel: Kernel, **row: object) -> Row:
        self.run(kernel, 1)  # libraries choose and load their code
        seconds, host = self.run(kernel, 2)
        if self.sustained:
            count = int(self.sustained_s / 2 / seconds) + 1
            self.run(kernel, count)
            return row | {"sustained": True, "seconds": self.run(kernel, count)[0]}
        count = min(int(self.burst_s / seconds) + 1, MOST_LAUNCHES)
        # The pause also lets the device's power fall.
        pause = 2 * count * max(host, seconds)
        bursts = [self.run(kernel, count, pause)[0] for _ in range(3)]
        return row | {"seconds": statistics.median(bursts)}

    def matmul(self, m: int, n: int, k: int, dtype: str = "bf16") -> Row:
        """As a linear layer. In fp8, both operands are quantised already."""
        wide = "bf16" if dtype == "fp8" else dtype
        x, weight = self.random(m, k, dtype=wide), self.random(n, k, dtype=wide)
        row = {"kind": "matmul", "dtype": dtype, "m": m, "n": n, "k": k}
        if dtype != "fp8":
            weights = self.copies(weight)
            return self.time(lambda: functional.linear(x, next(weights)), **row)
        x, weights = x.to(torch.float8_e4m3fn), self.copies(weight.to(torch.float8_e4m3fn))
        one = torch.ones((), device=self.device)
        return self.time(
            lambda: torch._scaled_mm(x, next(weights).T, one, one, out_dtype=torch.bfloat16), **row
        )

    def attention(
        self,
        batch: int,
        heads: int,
        kv_heads: int,
        queries: int,
        keys: int,
        head_dim: int,
        *,
        causal: bool = False,
        backward: bool = False,
        dtype: str = "bf16",
    ) -> Row:
        """With the kernel that PyTorch chooses."""
        q, k, v = (
            self.random(batch, length, count, head_dim, dtype=dtype)
            .transpose(1, 2)
            .requires_grad_(backward)
            for length, count in ((queries, heads), (keys, kv_heads), (keys, kv_heads))
        )

        def attend(k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            return functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=heads != kv_heads
            )

        row = {"kind": "attention", "dtype": dtype, "batch": batch, "heads": heads}
        row |= {"kv_heads": kv_heads, "queries": queries, "keys": keys, "head_dim": head_dim}
        row |= {"causal": causal, "backward": backward}
        if not backward:
            caches = zip(self.copies(k), self.copies(v), strict=True)
            return self.time(lambda: attend(*next(caches)), **row)
        y = attend(k, v)
        seed = torch.randn_like(y)
        return self.time(lambda: torch.autograd.grad(y, (q, k, v), seed, retain_graph=True), **row)

    def stream(self, elements: int) -> Row:
        """A sum of two tensors, which is bound by memory."""
        x = self.random(elements, dtype="f32")
        terms = zip(self.copies(x), self.copies(x + 1), self.copies(x + 2), strict=True)

        def add() -> torch.Tensor:
            a, b, out = next(terms)
            return torch.add(a, b, out=out)

        return self.time(add, kind="stream", bytes=3 * x.nbytes)

    def experts(self, tokens: int, choices: int, experts: int, hidden: int, inner: int) -> Row:
        """Gated experts with equal loads: two grouped products, on the tokens in their order."""
        rows = tokens * choices
        x = self.random(tokens, hidden)
        up, down = self.random(experts, 2 * inner, hidden), self.random(experts, hidden, inner)
        ends = torch.arange(1, experts + 1, device=self.device, dtype=torch.int32)
        ends *= rows // experts
        order = torch.randperm(rows, device=self.device)
        sources, places = order // choices, order.argsort()

        def layer() -> torch.Tensor:
            gate, value = torch._grouped_mm(x[sources], up.mT, ends).chunk(2, dim=1)
            y = torch._grouped_mm(functional.silu(gate) * value, down.mT, ends)
            return y[places].view(tokens, choices, hidden).sum(1)

        sizes = {"tokens": tokens, "rows": rows, "experts": experts, "hidden": hidden}
        return self.time(layer, kind="experts", dtype="bf16", inner=inner, **sizes)
