"""A program's generated kernels, as it declares them. See src/gpu/kernel.h."""

import importlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._errors import InputError, first_line
from ..._versions import shortfall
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


def triton_lack(place: torch.device) -> str | None:
    """Triton builds its driver with the machine's C compiler, which a container may not have."""
    try:  # its distribution's name differs by vendor, so only the module knows its version
        triton = importlib.import_module("triton")
    except ImportError:
        return "Triton, which PyTorch's builds for GPUs bring"
    if (old := shortfall("triton")) or place.type != "cuda" or not torch.cuda.is_available():
        return old
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # the compiler's, or the loader's
        return f"a Triton that can start ({first_line(error)})"
    return None


def chosen_kernels(kernels: str | None, place: torch.device) -> str:
    if kernels == "torch" or (kernels is None and (place.type != "cuda" or is_old(place))):
        return "torch"
    lack = triton_lack(place)
    if kernels is None:
        if lack:
            warnings.warn(f"the planned kernels need {lack}; slower ones run", stacklevel=2)
        return "torch" if lack else "triton"
    if kernels not in CHOICES:
        raise InputError(f"kernels is {kernels!r}, but must be one of {', '.join(CHOICES)}")
    if lack:
        raise InputError(f"kernels={kernels!r} needs {lack}")
    can_run = place.type == "cuda" or is_fake(torch.empty(0))
    if not can_run and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError(
            f"kernels={kernels!r} needs a GPU; or TRITON_INTERPRET=1, which is only for testing"
        )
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
