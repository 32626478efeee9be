"""State-space layers, the gated delta rule and their short convolution, in plain PyTorch.

Each function has a gradient, and an operator of the same name under `shardwright::` that a trace
keeps whole. In a scan, the axes before the last two are heads, and broadcast:

    query, key  [..., positions, depth]: a state-space layer's C and B
    value       [..., positions, width]
    step        [..., positions, 1]: the time step, or the delta rule's beta
    decay       [..., positions or 1, depth or 1], as a logarithm
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def scan_chunk(is_delta: bool, state: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The state [..., depth, width] after some positions, and their results."""
    query, key, value, step, decay = (x.to(state.dtype) for x in inputs)
    so_far = (decay if is_delta else decay * step).cumsum(-2)
    positions = torch.arange(key.shape[-2], device=key.device)
    is_later = (positions[:, None] < positions)[..., None]
    between = (so_far.unsqueeze(-2) - so_far.unsqueeze(-3)).masked_fill(is_later, -torch.inf).exp()

    def against_keys(x: Tensor) -> Tensor:
        if between.shape[-1] == 1:
            return x @ key.mT * between[..., 0]
        return (x.unsqueeze(-2) * key.unsqueeze(-3) * between).sum(-1)

    written = step * value
    if is_delta:  # each position takes away what the earlier ones predict
        written = torch.linalg.solve_triangular(
            step * against_keys(key),
            written - step * key * so_far.exp() @ state,
            upper=False,
            unitriangular=True,
        )
    result = query * so_far.exp() @ state + against_keys(query) @ written
    total = so_far[..., -1:, :]
    return state * total.exp().mT + (key * (total - so_far).exp()).mT @ written, result


def scan(is_delta: bool, inputs: tuple[Tensor, ...], chunk: int) -> Tensor:
    """Beside the inputs, the backward pass keeps only one state for each chunk."""
    _, key, value, _, decay = inputs
    precise = torch.promote_types(value.dtype, torch.float32)
    state = value.new_zeros(key.shape[-1], value.shape[-1], dtype=precise)
    decay = decay.expand(*decay.shape[:-2], value.shape[-2], decay.shape[-1])
    results = []
    with torch.autocast(value.device.type, enabled=False):
        for parts in zip(*(x.split(chunk, -2) for x in (*inputs[:-1], decay)), strict=True):
            state, result = checkpoint(
                scan_chunk, is_delta, state, *parts, use_reentrant=False, preserve_rng_state=False
            )
            results.append(result.to(value.dtype))
    return torch.cat(results, -2)


def state_space(
    query: Tensor, key: Tensor, value: Tensor, step: Tensor, decay: Tensor, chunk: int
) -> Tensor:
    """state = exp(step * decay) * state + key.T @ (step * value), and result = query @ state."""
    return scan(False, (query, key, value, step, decay), chunk)


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, step: Tensor, decay: Tensor, chunk: int
) -> Tensor:
    """state *= exp(decay), state += key.T @ (step * (value - key @ state)), and query @ state."""
    return scan(True, (query, key, value, step, decay), chunk)


def short_conv(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """SiLU of a causal convolution of [batch, positions, channels] with [channels, taps]."""
    channels, taps = weight.shape
    padded = functional.pad(x.mT, ((taps - 1) * dilation, 0))
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    sums = functional.conv1d(padded, weight[:, None], bias, dilation=dilation, groups=channels)
    return functional.silu(sums).mT.contiguous().to(x.dtype)


def scanned_like(*inputs: Any) -> Tensor:
    heads = torch.broadcast_shapes(*(x.shape[:-2] for x in inputs[:-1]))
    return inputs[2].new_empty((*heads, *inputs[2].shape[-2:]))


def filtered_like(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def register(function: Any, fake: Any) -> Any:
    operator = torch.library.custom_op(
        f"shardwright::{function.__name__}", function, mutates_args=()
    )
    operator.register_fake(fake)
    return operator


whole_state_space = register(state_space, scanned_like)
whole_delta_rule = register(delta_rule, scanned_like)
whole_short_conv = register(short_conv, filtered_like)
