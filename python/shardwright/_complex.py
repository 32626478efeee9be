"""The complex arithmetic of rotary embeddings, on pairs of real numbers in a last axis."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

# Each does the same to the real and to the imaginary parts.
MOVES = {
    *("alias", "cat", "clone", "contiguous", "detach", "expand", "flatten", "index"),
    *("index_select", "permute", "reshape", "select", "slice", "squeeze", "stack", "to"),
    *("transpose", "unsqueeze", "view", "_to_copy", "mT"),
}


@dataclass
class Complex:
    real: Any
    imag: Any


def is_complex(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_complex


def product(x: Any, y: Any) -> Complex:
    x, y = (Complex(z.real, z.imag) if isinstance(z, complex) else z for z in (x, y))
    x, y = (x, y) if isinstance(x, Complex) else (y, x)
    if not isinstance(y, Complex):
        return Complex(x.real * y, x.imag * y)
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def moved(op: Any, args: Any, keywords: Any) -> Complex:
    def part(name: str) -> Any:
        positional, named = tree_map_only(Complex, lambda z: getattr(z, name), (args, keywords))
        positional, named = tree_map_only(torch.dtype, torch.dtype.to_real, (positional, named))
        return op(*positional, **named)

    return Complex(part("real"), part("imag"))


def on_pairs(op: Any, traced: Any, gives_complex: bool, /, *args: Any, **keywords: Any) -> Any:
    """`traced` has the positional arguments as PyTorch saw them. NotImplemented for other uses."""
    name = op.overloadpacket.__name__
    if name in ("view_as_complex", "view_as_real"):
        return torch.ops.aten.alias(args[0])

    def unpair(given: Any, seen: Any) -> Any:
        if isinstance(given, list):
            return [*map(unpair, given, seen)]
        return Complex(given.select(-1, 0), given.select(-1, 1)) if is_complex(seen) else given

    args = (*map(unpair, args, traced), *args[len(traced) :])
    moving = args[0] if isinstance(args[0], list) else args[:1]
    if name in ("real", "imag"):
        return getattr(args[0], name)
    if name == "polar":
        result = Complex(args[0] * args[1].cos(), args[0] * args[1].sin())
    elif name == "mul":
        result = product(*args)
    elif name in MOVES and gives_complex and all(isinstance(z, Complex) for z in moving):
        result = moved(op, args, keywords)
    else:
        return NotImplemented
    return torch.stack((result.real, result.imag), -1)
