"""An operator on one device's shards. Its rule, loops and attributes are those of its row in C."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from .layouts import Layout, Runs, indices, length
from .rank import Rank

OUT = -1  # the output, among the operands
TILE = 1 << 25  # elements of a float32 temporary, where a kernel works in parts
Factors = Sequence[int]
Inputs = Sequence[Any]  # each a tensor; a number; or None, if the gradient does not read it


@dataclass(frozen=True)
class Attributes:
    """See sw_attributes, in src/graph/op.h."""

    scale: float = 0
    offset: float = 0
    epsilon: float = 0
    start: int = 0
    step: int = 0
    causal: int = 0
    counts_padding: int = 0
    descending: int = 0
    sliding_window: int = 0
    chunk: int = 0
    soft_cap: float = 0
    dropout: float = 0
    salt: int = 0  # tells its random numbers from other layers'
    skips_negatives: int = 0
    padding: int = 0
    bound: tuple[int, ...] = ()
    window: tuple[tuple[int, ...], ...] = ()
    projections: int = 0
    matrices: int = 0
    activation: tuple[tuple[Any, ...], ...] = ()
    triton_activation: str = ""  # see src/gpu/activation.h
    shares: tuple[float, float] = (1, 1)  # expected of the tokens and choices, for fake tensors


def is_fake(x: Tensor) -> bool:
    """The compiler's fake tensors stand for real ones."""
    return not torch.compiler.is_compiling() and isinstance(x, FakeTensor)


def has_gpu_kernels(x: Tensor) -> bool:
    """Fake tensors stand for a GPU's, whose kernels they take by name."""
    return bool(x.is_cuda or is_fake(x))


def precise(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype


def tiles(rows: int, width: int) -> list[slice]:
    step = max(TILE // max(width, 1), 1)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def shaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A reshape that changes nothing would still cost the host an operator."""
    return x if x.shape == shape else x.reshape(shape)


def add(total: Tensor, term: Tensor) -> Tensor:
    return total + shaped(term, total.shape)


def add_into(total: Tensor, term: Tensor) -> None:
    (total if total.shape == term.shape else total.view(term.shape)).add_(term)


class View:
    """An operand, with a dimension for each group of factors.

    A group that it wholly lacks has the size 1, unless `spreads`.
    """

    def __init__(
        self, stored: Factors, extents: Sequence[int], groups: Sequence[Factors], spreads: bool
    ) -> None:
        full = [group if spreads or set(group) & set(stored) else () for group in groups]
        factors = [f for group in full for f in group]
        self.groups, self.stored = groups, tuple(extents[f] for f in stored)
        self.order = [stored.index(f) for f in factors if f in stored]
        self.inverse = [self.order.index(i) for i in range(len(stored))]
        self.permuted = tuple(self.stored[i] for i in self.order)
        self.narrow = [extents[f] if f in stored else 1 for f in factors]
        self.wide = [extents[f] for f in factors]
        self.shape = tuple(math.prod(extents[f] for f in group) for group in full)
        long = [i for i in self.order if self.stored[i] != 1]
        self.permutes, self.expands = long != sorted(long), self.narrow != self.wide

    def __call__(self, x: Tensor) -> Tensor:
        if self.permutes:
            x = shaped(x, self.stored).permute(self.order)
        if self.expands:
            x = x.reshape(self.narrow).expand(self.wide)
        return shaped(x, self.shape)

    def back(self, y: Tensor) -> Tensor:
        """The adjoint, which sums over what the operand lacks."""
        if y.shape != self.shape:
            y = y.expand(torch.broadcast_shapes(y.shape, self.shape)).sum_to_size(self.shape)
        if self.expands:
            y = y.reshape(self.wide).sum_to_size(self.narrow)
        return shaped(y, self.permuted).permute(self.inverse) if self.permutes else y


class Kernel:
    """A row's entry. `forward` gives the result; or, for a row with statistics, those too."""

    rows: ClassVar[dict[str, type["Kernel"]]] = {}

    def __init_subclass__(cls, rows: Iterable[str] = ()) -> None:
        Kernel.rows.update(dict.fromkeys(rows, cls))

    def __init__(
        self,
        rank: Rank,
        row: str,
        rule: str,
        loops: Sequence[int],
        split: Layout,
        dtypes: Sequence[torch.dtype],
        attributes: Attributes,
    ) -> None:
        self.rank, self.row, self.loops, self.split = rank, row, loops, split
        self.dtypes, self.dtype, self.attributes = dtypes, dtypes[OUT], attributes
        terms = rule.replace("->", ",").split(",")[-len(dtypes) :]
        self.operands = [[ord(letter) - ord("a") for letter in term] for term in terms]
        self.extents = split.local_shape(rank.device)
        self.count = len(dtypes) - 1
        self.prepare()

    def prepare(self) -> None:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        raise NotImplementedError

    def accumulate(self, total: Tensor, which: int, seed: Tensor, inputs: Inputs) -> bool:
        """Adds an input's gradient with no temporary, if the row can."""
        return False

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def backward(
        self,
        seed: Tensor,
        inputs: Inputs,
        wanted: Mapping[int, Tensor | None],
        output: Tensor | None = None,
        statistics: Any = None,
    ) -> list[Tensor]:
        """Adds each wanted gradient to its accumulator, and returns those that have none."""
        left = [
            i
            for i, total in wanted.items()
            if total is None or not self.accumulate(total, i, seed, inputs)
        ]
        found = self.gradients(seed, inputs, left, output, statistics) if left else {}
        return self.settle(found, {i: wanted[i] for i in left})

    def settle(self, found: dict[int, Tensor], wanted: Mapping[int, Tensor | None]) -> list[Tensor]:
        for i, total in wanted.items():
            if total is not None:
                add_into(total, found.pop(i))
        return [found[i].to(self.dtypes[i]) for i in wanted if i in found]

    def loop(self, *numbers: int) -> list[int]:
        return [f for number in numbers for f, own in enumerate(self.loops) if own == number]

    def size(self, factors: Factors) -> int:
        return math.prod(self.extents[f] for f in factors)

    def whole_size(self, factors: Factors) -> int:
        return math.prod(self.split.shape[f] for f in factors)

    def runs(self, factors: Factors) -> Runs:
        return self.split.flat_runs(factors, self.rank.device)

    def group(self, factors: Factors) -> Any:
        return self.rank.group(cut.axis for cut in self.split.cuts if cut.dim in factors)

    def view(self, operand: int, *groups: Factors, spreads: bool = True) -> View:
        return View(self.operands[operand], self.extents, groups, spreads)

    def apart(self, axis: Factors = ()) -> tuple[list[Factors], int]:
        """The output's factors, each a group but those of `axis`; and which group that is."""
        stored = self.operands[OUT]
        at = min((stored.index(f) for f in axis if f in stored), default=0)
        groups: list[Factors] = [[f] for f in stored if f not in axis]
        return groups[:at] + [axis] + groups[at:], at

    def tensor(self, x: Any, which: int) -> Tensor:
        if isinstance(x, Tensor):
            return x
        return torch.full((), x, dtype=self.dtypes[which], device=self.rank.place)

    def typed(self, x: Any) -> Tensor:
        """In the output's type."""
        x = self.tensor(x, OUT)
        return x if x.dtype == self.dtype else x.to(self.dtype)


class Places:
    """Turns indices into places among a device's own. What it lacks goes to the place `count`."""

    def __init__(self, runs: Runs, size: int, place: torch.device) -> None:
        self.count, self.size = length(runs), size
        self.is_whole = self.count == size
        table = [self.count] * (0 if self.is_whole else size)
        for own, index in enumerate(() if self.is_whole else indices(runs)):
            table[index] = own
        self.table = torch.tensor(table, dtype=torch.int64, device=place)

    def __call__(self, index: Tensor) -> Tensor:
        """An index that is out of range fails here or in the operator that reads it."""
        return index if self.is_whole else self.table[index]
