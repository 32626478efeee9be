"""The scans of a transformers model, and their short convolutions, as the operators of _scans.py.

transformers writes each as a function beside the layer, for a fused kernel to replace. While
`fused(model)` lasts, ours replaces any such function that takes the same arguments, and gives the
same results on a small sample. A call with a setting that ours lacks runs as it would have.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from . import _export, _scans

Settings = dict[str, Any]
Draw = Callable[..., Tensor]

# What changes no result.
IDLE_SETTINGS = frozenset(("use_mambapy", "use_associative_scan"))
SELECTIVE_CHUNK = 16  # its kernel has none; this bounds the memory of _scans.py
L2_EPSILON = 1e-6


def by_head(x: Tensor, groups: int) -> Tensor:
    """[batch, positions, heads, width] as [batch, groups, heads of a group, positions, width]."""
    return x.transpose(1, 2).unflatten(1, (groups, -1))


def by_position(x: Tensor) -> Tensor:
    return x.flatten(1, 2).transpose(1, 2).contiguous()


def time_step(dt: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    dt = dt if bias is None else dt + bias.to(dt.dtype)
    return functional.softplus(dt) if softplus else dt


def chunked_state_space(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, torch.inf),
) -> Tensor:
    groups, step = B.shape[2], time_step(dt, dt_bias, dt_softplus).clamp(*dt_limit)
    inputs = (by_head(x, groups) for x in (C, B, hidden_states, step[..., None]))
    y = by_position(_scans.whole_state_space(*inputs, A.view(groups, -1, 1, 1), chunk_size))
    return y if D is None else y + D[:, None].to(y.dtype) * hidden_states


def chunked_state_space_samples(draw: Draw) -> list[Settings]:
    tensors = {"hidden_states": draw(2, 5, 4, 3), "dt": draw(2, 5, 4), "A": -draw(4).abs()}
    tensors |= {"B": draw(2, 5, 2, 2), "C": draw(2, 5, 2, 2), "D": draw(4), "dt_bias": draw(4)}
    return [{**tensors, "chunk_size": 4, "dt_softplus": True, "dt_limit": (0.3, 1.5)}]


def selective_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
) -> Tensor:
    step = time_step(dt, None if delta_bias is None else delta_bias[:, None], delta_softplus)
    inputs = C.mT[:, None], B.mT[:, None], hidden_states[..., None], step[..., None], A[:, None]
    y = _scans.whole_state_space(*inputs, SELECTIVE_CHUNK).squeeze(-1)
    y = y if D is None else y + D[:, None].to(y.dtype) * hidden_states
    return y if z is None else y * functional.silu(z)


def selective_scan_samples(draw: Draw) -> list[Settings]:
    tensors = {"hidden_states": draw(2, 3, 5), "dt": draw(2, 3, 5), "A": -draw(3, 4).abs()}
    tensors |= {"B": draw(2, 4, 5), "C": draw(2, 4, 5), "D": draw(3), "z": draw(2, 3, 5)}
    return [{**tensors, "delta_bias": draw(3), "delta_softplus": True}]


def with_length(x: Tensor, length: float) -> Tensor:
    depth = x.shape[-1]
    gain = x.new_full((depth,), length * depth**-0.5)
    return functional.rms_norm(x, (depth,), gain, L2_EPSILON / depth)


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, None]:
    scale = query.shape[-1] ** -0.5
    if use_qk_l2norm_in_kernel:
        query, key = with_length(query, scale), with_length(key, 1)
    else:
        query = query * scale
    decay = g if g.dim() == key.dim() else g[..., None]
    inputs = (by_head(x, key.shape[2]) for x in (query, key, value, beta[..., None], decay))
    return by_position(_scans.whole_delta_rule(*inputs, chunk_size)), None


def delta_rule_samples(draw: Draw) -> list[Settings]:
    """A decay for each head, or for each row of its state."""
    tensors = {"query": draw(2, 5, 2, 4), "key": draw(2, 5, 2, 4), "value": draw(2, 5, 2, 3)}
    shared = {"beta": draw(2, 5, 2).sigmoid(), "chunk_size": 4, "use_qk_l2norm_in_kernel": True}
    return [{**tensors, **shared, "g": -draw(2, 5, 2, *depth).abs()} for depth in ((), (4,))]


def short_conv(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
) -> Any:
    if activation not in ("silu", "swish"):
        return NotImplemented
    return _scans.whole_short_conv(hidden_states.mT, weight, bias, dilation).mT


def short_conv_samples(draw: Draw) -> list[Settings]:
    tensors = {"hidden_states": draw(2, 3, 5), "weight": draw(3, 4), "bias": draw(3)}
    return [{**tensors, "activation": "silu"}]


SAMPLES: dict[Callable[..., Any], Callable[[Draw], list[Settings]]] = {
    chunked_state_space: chunked_state_space_samples,
    selective_scan: selective_scan_samples,
    delta_rule: delta_rule_samples,
    short_conv: short_conv_samples,
}


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    """With the package `kernels`, a function that a kernel may replace is a module."""
    return dict(inspect.signature(getattr(function, "forward", function)).parameters)


def agrees(usual: Any, ours: Callable[..., Any], sample: Settings) -> bool:
    try:
        torch.testing.assert_close(usual(**sample), ours(**sample), rtol=1e-3, atol=1e-4)
    except Exception:  # another function can fail on the sample in any way
        return False
    return True


@cache
def replacement_of(usual: Any) -> Callable[..., Any] | None:
    names, random = parameters_of(usual).keys(), torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random, dtype=torch.float32)

    with torch.device("cpu"), torch.autocast("cpu", enabled=False), _export.quiet():
        for ours, samples in SAMPLES.items():
            if any(one.keys() <= names and agrees(usual, ours, one) for one in samples(draw)):
                return ours
    return None


def call(usual: Any, ours: Callable[..., Any], *positional: Any, **keywords: Any) -> Any:
    theirs, known = parameters_of(usual), parameters_of(ours)
    defaults = {name: p.default for name, p in theirs.items() if p.default is not p.empty}
    given = defaults | dict(zip(theirs, positional, strict=False)) | keywords
    # A function ignores the keywords that it does not name, but for those of packed sequences.
    heeded = theirs.keys() - known.keys() - IDLE_SETTINGS | {"cu_seqlens", "seq_idx"}
    if not any(isinstance(one := given.get(name), Tensor) or one for name in heeded):
        result = ours(**{name: given[name] for name in known if name in given and name in theirs})
        if result is not NotImplemented:
            return result
    return usual(*positional, **keywords)


def functions_beside(model: torch.nn.Module) -> Iterator[tuple[Any, str, Any]]:
    """Each function in a file that defines one of the model's layers, with its place."""
    files = {kind.__module__ for part in model.modules() for kind in type(part).__mro__}
    for file in sorted(files & sys.modules.keys()):
        for name, value in list(vars(sys.modules[file]).items()):
            if inspect.isfunction(value) or isinstance(value, torch.nn.Module):
                yield sys.modules[file], name, value


@contextlib.contextmanager
def fused(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for file, name, usual in functions_beside(model):
            if ours := replacement_of(usual):
                undo.enter_context(mock.patch.object(file, name, partial(call, usual, ours)))
        yield
