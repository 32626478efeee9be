"""What generated kernels call, as `sw`. The first part follows src/ops/formulas.h.

None uses libdevice, which the interpreter lacks: so a GPU runs the code that was tested.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import triton
import triton.language as tl

Tile: TypeAlias = tl.tensor
Scalar: TypeAlias = tl.tensor  # Triton would take `int` for 32 bits
jit: Callable[[Callable[..., Any]], Callable[..., Any]] = triton.jit


@jit
def divide(a: Tile, b: Tile) -> Tile:
    if a.dtype == tl.float32:
        a, b = tl.broadcast(a, b)
        return tl.div_rn(a, b)
    else:
        return a / b


@jit
def fabs(x: Tile) -> Tile:
    return tl.abs(x)


@jit
def fmin(a: Tile, b: Tile) -> Tile:
    return tl.where((a < b) | (b != b), a, b)


@jit
def trunc(x: Tile) -> Tile:
    return tl.where(x < 0, tl.ceil(x), tl.floor(x))


@jit
def isnan(x: Tile) -> Tile:
    return x != x


@jit
def isinf(x: Tile) -> Tile:
    return tl.abs(x) == float("inf")


@jit
def log1p(x: Tile) -> Tile:
    """The rounding of 1 + x is divided out again."""
    u = 1 + x
    return tl.where((u == 1) | (u == float("inf")), x, tl.log(u) * (x / (u - 1)))


@jit
def expm1(x: Tile) -> Tile:
    """Near 0, where the difference would cancel, it is a series."""
    series = 1 + x / 12
    for n in tl.static_range(11, 1, -1):
        series = 1 + x * (1 / n) * series
    return tl.where(tl.abs(x) < 0.25, x * series, tl.exp(x) - 1)


@jit
def tanh(x: Tile) -> Tile:
    e = expm1(-2 * tl.abs(x))
    return tl.where(x < 0, e, -e) / (e + 2)


@jit
def pow(a: Tile, b: Tile) -> Tile:
    """In float64, since a rotary table multiplies the error by each position."""
    size = tl.exp(b.to(tl.float64) * tl.log(tl.abs(a).to(tl.float64))).to(a.dtype)
    signed = tl.where(
        tl.floor(b) != b, float("nan"), tl.where(tl.floor(b / 2) * 2 != b, -size, size)
    )
    return tl.where((b == 0) | (a == 1), 1, tl.where(a < 0, signed, size))


@jit
def logistic(x: Tile) -> Tile:
    return 1 / (1 + tl.exp(-x))


@jit
def soft_plus(x: Tile) -> Tile:
    return tl.where(x > 0, x, 0) + log1p(tl.exp(-tl.abs(x)))


@jit
def erf_slope(x: Tile) -> Tile:
    return 1.1283791670955126 * tl.exp(-x * x)


@jit
def normal_cdf(x: Tile) -> Tile:
    return 0.5 + 0.5 * tl.erf(0.7071067811865476 * x)


@jit
def normal_density(x: Tile) -> Tile:
    return 0.3989422804014327 * tl.exp(-0.5 * x * x)


@jit
def gelu_cubic(x: Tile, n: Tile) -> Tile:
    return 1.5957691216057308 * x * (1 + 0.044715 * x * x * n)


@jit
def gelu_gate(x: Tile) -> Tile:
    return logistic(gelu_cubic(x, 1))


@jit
def exp_below(x: Tile, largest: Tile) -> Tile:
    return tl.where(x == -float("inf"), 0, tl.exp(x - largest))


@jit
def share_of_larger(own: Tile, other: Tile) -> Tile:
    return tl.where(own == other, 0.5, (own > other).to(own.dtype))


@jit
def whole_add(a: Tile, b: Tile) -> Tile:
    return a + b


@jit
def whole_sub(a: Tile, b: Tile) -> Tile:
    return a - b


@jit
def whole_mul(a: Tile, b: Tile) -> Tile:
    return a * b


@jit
def whole_neg(a: Tile) -> Tile:
    return -a


@jit
def whole_abs(a: Tile) -> Tile:
    return tl.abs(a)


@jit
def whole_fmod(a: Tile, b: Tile) -> Tile:
    """Triton's % and // truncate, as C's do."""
    return a % tl.where(b == 0, 1, b)


@jit
def whole_mod(a: Tile, b: Tile) -> Tile:
    left = whole_fmod(a, b)
    return left + tl.where((left != 0) & ((a < 0) != (b < 0)), b, 0)


@jit
def whole_div(a: Tile, b: Tile) -> Tile:
    return tl.where(b == 0, 0, a // tl.where(b == 0, 1, b))


@jit
def whole_div_floor(a: Tile, b: Tile) -> Tile:
    return whole_div(a, b) - (whole_mod(a, b) != whole_fmod(a, b)).to(a.dtype)


@jit
def bits_and(a: Tile, b: Tile) -> Tile:
    return a & b


@jit
def bits_or(a: Tile, b: Tile) -> Tile:
    return a | b


@jit
def bits_xor(a: Tile, b: Tile) -> Tile:
    return a ^ b


@jit
def checked(counts: Tile, index: Tile, least: Tile, bound: Tile) -> Tile:
    """An index, counted from the end if negative. One out of range fails where it `counts`."""
    is_valid = (index >= least) & (index < bound)
    tl.device_assert(tl.where(counts, is_valid, True), "an index is out of range")
    return tl.where(is_valid, tl.where(index < 0, index + bound, index), 0).to(tl.int64)


@jit
def local_index(whole: Tile, stride: Scalar, extent: Scalar, first: Scalar, count: Scalar) -> Tile:
    """Through one cut digit. It is -1 for an index that this device lacks."""
    whole = whole.to(tl.int64)
    digit = whole // stride % extent - first
    local = (whole // stride // extent * count + digit) * stride + whole % stride
    return tl.where((whole >= 0) & (digit >= 0) & (digit < count), local, -1)


@jit
def whole_index(local: Tile, stride: Scalar, extent: Scalar, first: Scalar, count: Scalar) -> Tile:
    own = local.to(tl.int64)
    upper = own // stride
    whole = (upper // count * extent + upper % count + first) * stride + own % stride
    return whole.to(local.dtype)


@jit
def scrambled(x: Tile) -> Tile:
    x = x.to(tl.uint64)
    x = (x ^ (x >> 31)) * 0xBF58476D1CE4E5B9
    return (x ^ (x >> 31)) * 0x94D049BB133111EB


@jit
def uniform(row: Tile, column: Tile, seed: Tile) -> Tile:
    """The draws of _program.maps.Uniform."""
    key = scrambled(seed).to(tl.int64)
    x = (scrambled(row * 2 + key) >> 32).to(tl.uint32)
    x += (scrambled(column * 2 + 1 + key) >> 32).to(tl.uint32)
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 16)) * 0x846CA68B
    return ((x >> 8) ^ (1 << 23)).to(tl.float32) * 2.0**-24


@jit
def rounded(x: Tile, like: Tile) -> Tile:
    """As the memory at the pointer `like` would hold it."""
    return x.to(like.dtype.element_ty).to(x.dtype)


@jit
def maximum(a: Tile, b: Tile) -> Tile:
    """It keeps a NaN, as PyTorch's does."""
    return tl.where((a > b) | (a != a), a, b)


@jit
def minimum(a: Tile, b: Tile) -> Tile:
    return tl.where((a < b) | (a != a), a, b)


@jit
def add_rows(x: Tile) -> Tile:
    return tl.sum(x, 1)[:, None]


@jit
def max_rows(x: Tile) -> Tile:
    return tl.max(x, 1)[:, None] + add_rows(tl.where(x != x, x, 0))


@jit
def min_rows(x: Tile) -> Tile:
    return tl.min(x, 1)[:, None] + add_rows(tl.where(x != x, x, 0))


@jit
def scatter_add(to: Tile, x: Tile, mask: Tile) -> None:
    tl.atomic_add(to, x.to(to.dtype.element_ty), mask, sem="relaxed")


@jit
def scatter_max(to: Tile, x: Tile, mask: Tile) -> None:
    tl.atomic_max(to, x.to(to.dtype.element_ty), mask, sem="relaxed")


@jit
def scatter_min(to: Tile, x: Tile, mask: Tile) -> None:
    tl.atomic_min(to, x.to(to.dtype.element_ty), mask, sem="relaxed")
