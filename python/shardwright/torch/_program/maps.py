"""Elementwise functions, views, rotary embedding, and values that depend on position alone."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, special
from torch.nn import functional as F

from .kernel import OUT, Inputs, Kernel, tiles
from .layouts import indices

aten = torch.ops.aten
Function = Callable[..., Any]


def divide(a: Tensor, b: Any) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def whole(function: Function) -> Function:
    return lambda a: function(a) if a.is_floating_point() else a


SAME = """neg abs sign exp log sqrt reciprocal sin cos tanh tan asin acos atan sinh cosh asinh acosh
    atanh log1p expm1 erf sigmoid relu erfc atan2 hypot gcd fmod pow bitwise_and bitwise_or
    bitwise_xor"""
FUNCTIONS: dict[str, Function] = {
    **{name: getattr(torch, name) for name in SAME.split()},
    **{name: whole(getattr(torch, name)) for name in ("floor", "ceil", "round")},
    **{name: getattr(F, name) for name in ("softplus", "silu", "gelu", "mish", "softsign")},
    **dict.fromkeys(("identity", "cast", "stop_gradient", "view"), lambda a: a),
    "truncate": whole(torch.trunc),
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "hard_swish": F.hardswish,
    "erf_inverse": torch.erfinv,
    "log_gamma": torch.lgamma,
    "bessel_i0": special.i0,
    "bessel_i1": special.i1,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
    "zeta": special.zeta,
    "next_float": torch.nextafter,
    "next_double": torch.nextafter,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": divide,
    "div_floor": functools.partial(torch.div, rounding_mode="floor"),
    "div_trunc": functools.partial(torch.div, rounding_mode="trunc"),
    "mod": torch.remainder,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
    "max": torch.maximum,
    "min": torch.minimum,
    "elu": lambda a, b: torch.where(a > 0, a, b * torch.expm1(a.clamp(max=0))),
    "leaky_relu": lambda a, b: torch.where(a > 0, a, a * b),
    "clip": torch.clamp,
    "where": lambda a, b, c: torch.where(a.bool(), b, c),
    "batch_norm": lambda a, b, c, d, e: torch.addcmul(c, a - d, b * torch.rsqrt(e)),
    "nonzero": Tensor.bool,
    "not": torch.logical_not,
    "is_nan": torch.isnan,
    "is_inf": torch.isinf,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "xor": torch.logical_xor,
    "equal": torch.eq,
    "less": torch.lt,
    "less_equal": torch.le,
    "greater": torch.gt,
    "greater_equal": torch.ge,
}

# These take a number as their second input, and then keep all its precision.
TAKE_NUMBERS = set("add sub mul div pow equal less less_equal greater greater_equal".split())

# An input's gradient, from the result's `g`, the result `y` and the inputs. Autograd has the rest,
# but it cannot start from a result, and it runs the function again.
GRADIENTS: dict[tuple[str, int], Function] = {
    ("add", 1): lambda g, y, a, b: g,
    ("sub", 1): lambda g, y, a, b: -g,
    ("neg", 0): lambda g, y, a: -g,
    ("mul", 0): lambda g, y, a, b: g * b,
    ("mul", 1): lambda g, y, a, b: g * a,
    ("div", 0): lambda g, y, a, b: g / b,
    ("where", 1): lambda g, y, a, b, c: torch.where(a.bool(), g, 0),
    ("where", 2): lambda g, y, a, b, c: torch.where(a.bool(), 0, g),
    ("exp", 0): lambda g, y, a: g * y,
    ("expm1", 0): lambda g, y, a: g * (y + 1),
    ("sqrt", 0): lambda g, y, a: g / (2 * y),
    ("reciprocal", 0): lambda g, y, a: -g * y * y,
    ("tan", 0): lambda g, y, a: g * (1 + y * y),
    ("erf_inverse", 0): lambda g, y, a: g * (math.sqrt(math.pi) / 2) * torch.exp(y * y),
    ("hypot", 0): lambda g, y, a, b: torch.where(y == 0, 0, g * a / y),
    ("hypot", 1): lambda g, y, a, b: torch.where(y == 0, 0, g * b / y),
    ("tanh", 0): lambda g, y, a: aten.tanh_backward(g, y),
    ("sigmoid", 0): lambda g, y, a: aten.sigmoid_backward(g, y),
    ("relu", 0): lambda g, y, a: aten.threshold_backward(g, y, 0),
    ("silu", 0): lambda g, y, a: aten.silu_backward(g, a),
    ("gelu", 0): lambda g, y, a: aten.gelu_backward(g, a),
    ("gelu_tanh", 0): lambda g, y, a: aten.gelu_backward(g, a, approximate="tanh"),
}
GRADIENTS |= {(name, 0): lambda g, *_: g for name in ("identity", "cast", "view", "add", "sub")}


class Map(Kernel, rows=FUNCTIONS):
    def prepare(self) -> None:
        out = self.operands[OUT]
        groups = [[f] for f in out]
        if all(own in ([], out) for own in self.operands):  # a matrix, as products give and take
            last = max(len(out) - 1, 0)
            groups = [out[:last], out[last:]]
        self.views = [self.view(i, *groups, spreads=False) for i in range(self.count)]
        self.out = self.view(OUT, *groups)
        self.function = FUNCTIONS[self.row]

    def argument(self, x: Any, which: int) -> Any:
        if isinstance(x, Tensor):
            return self.views[which](x)
        if x is None or (which == 1 and self.row in TAKE_NUMBERS):
            return x
        return self.tensor(x, which)

    def forward(self, *inputs: Any) -> Tensor:
        y = self.function(*(self.argument(x, i) for i, x in enumerate(inputs))).to(self.dtype)
        return y if y.shape == self.out.shape else y.expand(self.out.shape).contiguous()

    def differentiate(self, which: int, seed: Tensor, inputs: list[Any]) -> Tensor:
        # The slope does not depend on an input that the row does not save.
        given = [seed.new_ones(()) if x is None else x for x in inputs]

        def along(own: Tensor) -> Tensor:
            return self.function(*given[:which], own, *given[which + 1 :]).to(seed.dtype)

        return torch.func.vjp(along, given[which].expand(seed.shape))[1](seed)[0]

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        seed, output = self.out(seed), None if output is None else self.out(output)
        given = [self.argument(x, i) for i, x in enumerate(inputs)]
        found = {}
        for i in wanted:
            known = GRADIENTS.get((self.row, i))
            term = known(seed, output, *given) if known else self.differentiate(i, seed, given)
            found[i] = self.views[i].back(term)
        return found


class Rotary(Kernel, rows=["rotary"]):
    def prepare(self) -> None:
        groups, self.halves = self.apart(self.loop(1))
        self.views = [self.view(i, *groups, spreads=not i) for i in range(self.count)]
        self.out = self.view(OUT, *groups)

    def split_up(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A table that lacks the halves is the same in both."""
        return x.select(self.halves, 0), x.select(self.halves, -1)

    def rotate(self, x: Tensor, cosine: Tensor, sines: tuple[Tensor, Tensor], sign: int) -> Tensor:
        y, (first, second) = x * cosine, self.split_up(x)
        y.select(self.halves, 0).addcmul_(second, sines[0], value=-sign)
        y.select(self.halves, 1).addcmul_(first, sines[1], value=sign)
        return y

    def forward(self, *inputs: Any) -> Tensor:
        x, cosine, sine = (self.views[i](self.typed(own)) for i, own in enumerate(inputs))
        return self.rotate(x, cosine, self.split_up(sine), 1)

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        def given(which: int) -> Tensor:
            return self.views[which](self.typed(inputs[which]))

        def turned(x: Tensor) -> Tensor:
            first, second = self.split_up(x)
            return torch.stack([-second, first], self.halves)

        seed = self.out(seed)
        terms: list[Function] = [
            lambda: self.rotate(seed, given(1), self.split_up(given(2))[::-1], -1),
            lambda: seed * given(0),
            lambda: seed * turned(given(0)),
        ]
        return {i: self.views[i].back(terms[i]()) for i in wanted}


class Iota(Kernel, rows=["iota"]):
    def prepare(self) -> None:
        self.held = self.runs(self.loop(0))

    def forward(self, *inputs: Any) -> Tensor:
        place, scale, offset = self.rank.place, self.attributes.scale, self.attributes.offset
        if len(self.held) == 1:
            index = torch.arange(*self.held[0], device=place)
        else:
            index = torch.tensor(indices(self.held), dtype=torch.int64, device=place)
        if self.dtype.is_floating_point:
            return (index.double() * scale + offset).to(self.dtype)
        return (index * int(scale) + int(offset)).to(self.dtype)


def scramble(x: Tensor, multipliers: Iterable[int], shift: int) -> Tensor:
    """Mixes the bits of integers, in place."""
    for multiplier in multipliers:
        x.bitwise_xor_((x >> shift).bitwise_and_((1 << x.element_size() * 8 - shift) - 1))
        x.mul_(multiplier)
    return x


class Uniform(Kernel, rows=["uniform"]):
    """A hash of the step's seed and each element's position, so every plan draws the same."""

    WIDE = (-0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)
    NARROW = (0x7FEB352D, -0x7B935975)

    def prepare(self) -> None:
        groups = [[f] for f in self.operands[OUT]] or [[]]
        self.views = [self.view(i, *groups, spreads=False) for i in range(2)]
        self.shape = self.view(OUT, *groups).shape

    def forward(self, *inputs: Any) -> Tensor:
        key = scramble(self.tensor(inputs[2], 2) + self.attributes.start, self.WIDE, 31)
        rows, columns = (
            (scramble(self.views[i](self.tensor(inputs[i], i)) * 2 + i + key, self.WIDE, 31) >> 32)
            .int()
            .expand(self.shape)
            for i in range(2)
        )
        y = torch.empty(self.shape, dtype=self.dtype, device=self.rank.place)
        for tile in tiles(self.shape[0], math.prod(self.shape[1:])):
            bits = scramble(rows[tile] + columns[tile], self.NARROW, 16) >> 8
            y[tile] = (bits + (1 << 23)) * 2.0**-24
        return y
