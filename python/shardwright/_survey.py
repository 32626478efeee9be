"""The kernels that `calibrate --gpu` times: those of language models, from small to large."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ._errors import MachineError
from ._kernels import Bench, Row

Timing = Callable[[], Row]


def products(bench: Bench, dtype: str, has_fp8: bool) -> Iterator[Timing]:
    layers = [(768, 768), (1024, 4096), (4096, 512), (4096, 4096), (14336, 4096), (4096, 14336)]
    for m, (n, k) in itertools.product((16, 256, 2048, 8192), layers):
        yield partial(bench.matmul, m, n, k, dtype)
        if has_fp8 and min(m, n, k) >= 2048:
            yield partial(bench.matmul, m, n, k, "fp8")
    yield partial(bench.matmul, 4096, 4096, 4096, "f32")


def attentions(bench: Bench, dtype: str) -> Iterator[Timing]:
    heads = [(32, 8, 128), (4, 1, 128), (16, 16, 64)]
    for length, (count, kv_count, width) in itertools.product((512, 2048, 8192), heads):
        sizes = (8192 // length, count, kv_count, length, length, width)
        for backward in (False, True):
            yield partial(bench.attention, *sizes, causal=True, backward=backward, dtype=dtype)
    for backward in (False, True):
        yield partial(bench.attention, 2, 16, 16, 2048, 2048, 128, backward=backward, dtype="f32")
    for batch, length in (1, 1024), (8, 4096), (32, 8192):
        yield partial(bench.attention, batch, 32, 8, 1, length, 128, dtype=dtype)


def mixtures(bench: Bench) -> Iterator[Timing]:
    layers = [(2, 4, 4096, 7168), (4, 16, 2048, 768), (8, 64, 2048, 768)]
    for tokens, layer in itertools.product((64, 1024, 8192), layers):
        yield partial(bench.experts, tokens, *layer)


def survey(bench: Bench, capability: tuple[int, int]) -> Iterator[Timing]:
    """The long runs come last, since they heat the device."""
    dtype = "bf16" if capability >= (8, 0) else "f16"
    for power in range(10, 28, 3):
        yield partial(bench.stream, 2**power)
    yield from products(bench, dtype, has_fp8=capability >= (8, 9))
    yield from attentions(bench, dtype)
    if capability >= (9, 0):
        yield from mixtures(bench)
    long = dataclasses.replace(bench, sustained=True)
    for sizes in (8192, 14336, 4096), (8192, 4096, 14336), (8192, 4096, 4096):
        yield partial(long.matmul, *sizes, dtype)
    for backward in (False, True):
        yield partial(
            long.attention, 1, 32, 8, 8192, 8192, 128, causal=True, backward=backward, dtype=dtype
        )


def time_gpu(skip: Callable[[str], object]) -> dict[str, Any]:
    """A timings file's contents. `skip` is told of each kernel that this GPU cannot run."""
    if not torch.cuda.is_available():
        raise MachineError("PyTorch finds no GPU")
    torch.set_float32_matmul_precision("high")  # TF32, as the exports set it
    rows = []
    for timing in survey(Bench(torch.device("cuda")), torch.cuda.get_device_capability()):
        try:
            rows.append(timing())
        except RuntimeError as error:
            skip(str(error).partition("\n")[0])
    if not rows:
        raise MachineError("the GPU ran none of the kernels")
    return {
        "format": "shardwright-timings",
        "version": 1,
        "device": torch.cuda.get_device_name(),
        "devices": torch.cuda.device_count(),
        "memory_bytes": torch.cuda.mem_get_info()[1],
        "timings": rows,
    }
