"""A program's generated kernels, as it declares them. See src/gpu/kernel.h."""

import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._errors import InputError, first_line
from .kernel import add_into, is_fake, precise
from .layouts import Axis, members
from .rank import Rank
from .transfers import identity

CHOICES = "torch", "triton", "tuned"


class Source(NamedTuple):
    text: str
    form: str  # map, rows or sums
    sums: int
    is_across: bool = False
    checks: bool = False


class Call(NamedTuple):
    rows: int
    columns: int
    elements: tuple[int, ...]  # of each result
    numbers: tuple[float, ...]


def own_call(rank: Rank, axes: Sequence[Axis], calls: Sequence[Call]) -> Call:
    """`calls` are those of the devices along the axes."""
    return calls[members(axes, rank.device).index(rank.device)]


def is_old(place: torch.device) -> bool:
    """Triton supports NVIDIA's GPUs from the A100 on."""
    is_nvidia = torch.cuda.is_available() and not torch.version.hip
    return bool(is_nvidia and torch.cuda.get_device_capability(place) < (8, 0))


def start_up_fault() -> str | None:
    """Triton builds its driver with the machine's C compiler, which a container may lack."""
    from triton.runtime import driver

    try:
        if torch.cuda.is_available():
            driver.active.get_current_target()
    except Exception as error:  # the compiler's, or the loader's
        return f"Triton cannot start: {first_line(error)}"
    return None


def chosen_kernels(kernels: str | None, place: torch.device) -> str:
    has_triton = importlib.util.find_spec("triton") is not None
    if kernels is None:
        if place.type != "cuda" or not has_triton or is_old(place):
            return "torch"
        if fault := start_up_fault():
            warnings.warn(f"{fault}. PyTorch's own kernels run, more slowly.", stacklevel=2)
        return "torch" if fault else "triton"
    if kernels not in CHOICES:
        raise InputError(f"kernels is {kernels!r}, but must be one of {', '.join(CHOICES)}")
    if kernels != "torch" and not has_triton:
        raise InputError(f"kernels={kernels!r} needs Triton, which PyTorch's builds for GPUs bring")
    can_run = place.type == "cuda" or is_fake(torch.empty(0))
    if kernels != "torch" and not can_run and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError(
            f"kernels={kernels!r} needs a GPU; or TRITON_INTERPRET=1, which is only for testing"
        )
    if kernels != "torch" and place.type == "cuda" and (fault := start_up_fault()):
        raise InputError(fault)
    return kernels


class Fused:
    def __init__(
        self,
        rank: Rank,
        source: Source,
        call: Call,
        dtypes: Sequence[torch.dtype],
        scatters: Mapping[int, str] | None = None,
    ) -> None:
        from .._triton import Launcher

        self.rank, self.call, self.dtypes, self.scatters = rank, call, dtypes, scatters or {}
        self.launcher = Launcher(source, call, tunes=rank.kernels == "tuned")

    def memory(self, number: int, held: Tensor | None) -> Tensor:
        """A scatter's atomics work in float32 or int64, from the identity."""
        size, dtype, place = self.call.elements[number], self.dtypes[number], self.rank.place
        if combiner := self.scatters.get(number):
            wide = precise(dtype) if dtype.is_floating_point else torch.int64
            return torch.full((size,), identity(combiner, dtype), dtype=wide, device=place)
        return torch.empty(size, dtype=dtype, device=place) if held is None else held

    def __call__(self, *inputs: Tensor, into: Mapping[int, Tensor] | None = None) -> list[Tensor]:
        """Returns the results, but for those that go `into` held memory."""
        into = into or {}
        results = [self.memory(i, into.get(i)) for i in range(len(self.dtypes))]
        self.launcher([*map(self.rank.dense, inputs), *results], [*{*into, *self.scatters}])
        for i in self.scatters:
            results[i] = results[i].to(self.dtypes[i])
            if i in into:
                add_into(into[i], results[i])
        return [x for i, x in enumerate(results) if i not in into]
