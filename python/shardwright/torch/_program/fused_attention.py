"""PyTorch's fused attention kernels, called by name, since the backward pass is ours to run.

Each gives the result, each row's log-sum-exp as [batch, heads, rows], and what else it keeps.
"""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend

from .kernel import has_gpu_kernels
from .spans import Span

aten = torch.ops.aten
FLASH_DEPTH = 256  # at most, and in multiples of 8


class Fused(Protocol):
    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, span: Span, scale: float
    ) -> tuple[Tensor, Tensor, Any]: ...

    def backward(self, *arguments: Any) -> Sequence[Tensor]:
        """From the result's gradient, the result, q, k, v, the two things kept, span and scale."""


class Cpu:
    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, span: Span, scale: float
    ) -> tuple[Tensor, Tensor, Any]:
        kernel = aten._scaled_dot_product_flash_attention_for_cpu
        y, shift = kernel(q, k, v, 0, span.is_causal, scale=scale)
        return y, shift, None

    def backward(self, *arguments: Any) -> Sequence[Tensor]:
        seed, y, q, k, v, shift, _, span, scale = arguments
        kernel = aten._scaled_dot_product_flash_attention_for_cpu_backward
        y = y if y.stride(-1) == 1 else y.contiguous()
        return list(kernel(seed, q, k, v, y, shift, 0, span.is_causal, scale=scale))


class Flash:
    """Narrow values are padded to the keys' depth."""

    def __init__(self, dropout: float) -> None:
        self.dropout = dropout

    def settings(self, q: Tensor, k: Tensor, span: Span) -> tuple[tuple[Any, ...], dict[str, int]]:
        window = {"window_size_left": span.window - 1, "window_size_right": 0}
        sizes = None, None, q.shape[2], k.shape[2]
        return (*sizes, self.dropout, span.is_causal), window if span.window else {}

    @staticmethod
    def padded(depth: int, *tensors: Tensor) -> list[Tensor]:
        turned = (x.transpose(1, 2) for x in tensors)
        return [F.pad(x, (0, depth - x.shape[3])) if x.shape[3] < depth else x for x in turned]

    @staticmethod
    def cropped(x: Tensor, width: int) -> Tensor:
        return (x if x.shape[3] == width else x[..., :width].contiguous()).transpose(1, 2)

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, span: Span, scale: float
    ) -> tuple[Tensor, Tensor, Any]:
        settings, window = self.settings(q, k, span)
        y, shift, *rest, _ = aten._flash_attention_forward(
            *self.padded(q.shape[3], q, k, v), *settings, False, scale=scale, **window
        )
        return self.cropped(y, v.shape[3]), shift, rest

    def backward(self, *arguments: Any) -> Sequence[Tensor]:
        seed, y, q, k, v, shift, rest, span, scale = arguments
        settings, window = self.settings(q, k, span)
        tensors = self.padded(q.shape[3], seed, q, k, v, y)
        found = aten._flash_attention_backward(
            *tensors, shift.contiguous(), *settings, *rest, scale=scale, **window
        )
        return [self.cropped(x, own.shape[3]) for x, own in zip(found, (q, k, v), strict=True)]


class Cudnn:
    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, span: Span, scale: float
    ) -> tuple[Tensor, Tensor, Any]:
        y, shift, *rest, _ = aten._scaled_dot_product_cudnn_attention(
            q, k, v, None, True, 0.0, span.is_causal, scale=scale
        )
        return y, shift.view(q.shape[:3]), (shift.shape, rest)

    def backward(self, *arguments: Any) -> Sequence[Tensor]:
        seed, y, q, k, v, shift, (shape, rest), span, scale = arguments
        sizes, random = rest[:4], rest[4:]
        return list(
            aten._scaled_dot_product_cudnn_attention_backward(
                *(seed, q, k, v, y, shift.contiguous().view(shape), *random, None, *sizes),
                *(0.0, span.is_causal),
                scale=scale,
            )
        )


def stand_ins(shapes: Sequence[Sequence[int]], dtype: torch.dtype) -> list[Tensor]:
    """Operands to ask PyTorch about, as in training. They take one row of memory."""
    row = torch.empty(max(shape[3] for shape in shapes), dtype=dtype, device="cuda")
    return [row[: shape[3]].expand(shape).requires_grad_() for shape in shapes]


@functools.cache
def sdpa_choice(shapes: tuple[tuple[int, ...], ...], dtype: torch.dtype, is_causal: bool) -> int:
    """What scaled_dot_product_attention would take for such operands, in training."""
    with torch.enable_grad():
        operands = stand_ins(shapes, dtype)
        return int(torch._fused_sdp_choice(*operands, None, 0.0, is_causal, enable_gqa=True))


@functools.cache
def flash_trains(depth: int, dtype: torch.dtype, dropout: float) -> bool:
    """It depends on the GPU: those with little shared memory have no backward pass for some depths
    over 192, and PyTorch's builds for AMD leave some out altogether."""
    with torch.enable_grad():
        operands = stand_ins([(1, 1, 8, depth)] * 3, dtype)
        question = torch.backends.cuda.SDPAParams(*operands, None, dropout, False, False)
        return bool(torch.backends.cuda.can_use_flash_attention(question))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def prefers_cudnn(*question: Any) -> bool:
    return bool(sdpa_choice(*question) == SDPBackend.CUDNN_ATTENTION.value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def has_flash(*question: Any) -> bool:
    return flash_trains(*question)


def choose(q: Tensor, k: Tensor, v: Tensor, span: Span, dropout: float) -> Fused | None:
    # cuDNN is asked about the span, not the whole: it refuses a single key, for one.
    shapes = tuple(
        (x.shape[0] * span.groups, x.shape[1], own.stop - own.start, x.shape[3])
        for x, own in zip((q, k, v), span.ranges(), strict=True)
    )
    depth, is_plain = q.shape[3], not span.window and not dropout
    if q.is_cuda and is_plain and prefers_cudnn(shapes, q.dtype, span.is_causal):
        return Cudnn()
    if (
        has_gpu_kernels(q)
        and q.element_size() == 2
        and v.shape[3] <= depth <= FLASH_DEPTH
        and not depth % 8
        and (not q.is_cuda or has_flash(depth, q.dtype, dropout))
    ):
        return Flash(dropout)
    return Cpu() if q.is_cpu and is_plain and v.shape[3] == depth else None
