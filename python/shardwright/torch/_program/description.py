"""What an exported program declares, beside its code. Every rank has all of it."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import InputError, UnmetError
from .kernel import Attributes, Kernel
from .layouts import Axis, Layout
from .rank import Rank
from .storage import Storage

FORMAT = 1  # as in src/export/pytorch/program.c
# Of the step, its held memory, and `saved`. A generator yields while an all-to-all is in flight.
Function = Callable[[Any, Any, dict[str, Any]], Iterator[None] | None]
Action = tuple[Function, int, int]  # with the chunk and the micro-batch


class Stage(NamedTuple):
    begin: Function
    actions: Sequence[Action | list[Action]]  # the two of a list take turns
    end: Function


class Weight(NamedTuple):
    """`layout` is the optimizer's. `role` is trained, frozen, or unused by the loss."""

    stage: int
    layout: Layout
    dtype: torch.dtype
    role: str
    is_transposed: bool = False
    is_on_host: bool = False
    is_orthogonalised: bool = False  # by Muon
    storage: Storage | None = None


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    has_samples: bool  # along its first dimension
    is_counted: bool  # a divisor of the loss depends on all of it
    loads: Sequence[tuple[int, Layout]]  # the stages that read a micro-batch of it, and how


class Output(NamedTuple):
    name: str
    stage: int
    layout: Layout  # of a micro-batch
    dtype: torch.dtype
    microbatches: Layout | None
    has_samples: bool
    is_term: bool  # the whole batch's is the sum over the micro-batches


class Loss(NamedTuple):
    """One that the plan added has a row, the output that it scores, and its split."""

    output: int
    row: str = ""
    scored: str = ""
    split: Layout | None = None


class Channel(NamedTuple):
    source: int
    target: int
    messages: Sequence[tuple[Layout, torch.dtype]]


@dataclass(frozen=True, eq=False)
class Constant:
    """The module's own tensor of this name comes first. `packed` is None if it had no values."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    packed: str | None

    def values(self, place: torch.device) -> Tensor:
        if self.packed is None:
            raise InputError(f"the plan is for another model: this one has no buffer {self.name}")
        stored = torch.float64 if self.dtype.is_floating_point else torch.int64
        words = memoryview(zlib.decompress(bytes.fromhex(self.packed)))
        numbers = words.cast("d" if self.dtype.is_floating_point else "q").tolist()
        return torch.tensor(numbers, dtype=stored).view(self.shape).to(place, self.dtype)


@dataclass(frozen=True)
class Program:
    format: int
    stages: Sequence[Callable[[Rank], Stage]]
    devices: int  # of a stage
    microbatches: int
    sizes: Mapping[str, int]
    dtype: str
    uses_tf32: bool
    draws: bool  # random numbers
    interface: str | None  # see src/import/torch/program.h
    groups: Sequence[Sequence[Axis]]
    channels: Sequence[Channel]
    inputs: Mapping[str, Input]
    outputs: Sequence[Output]
    tracked: Sequence[tuple[str, str, float]]  # a running mean, variance and rate
    parameters: Mapping[str, Weight]
    loss: Loss | None = None
    stride: int = 0  # the consecutive ranks that a stage has at each of its turns; 0 for all
    lora: int = 0  # the rank of the adapters that the plan adds
    optimizer: str = "adamw"
    fused_stages: Sequence[Callable[[Rank], Stage]] = ()  # the same, with Triton kernels

    def __post_init__(self) -> None:
        if self.format != FORMAT:
            raise InputError("another version of Shardwright wrote this program; export it again")

    def batch(self) -> int:
        return next((own.shape[0] for own in self.inputs.values() if own.shape), 1)

    def links(self) -> list[tuple[int, int, int]]:
        """Each channel's stages, and its number among those between the two."""
        ends = [channel[:2] for channel in self.channels]
        return [(*own, ends[:i].count(own)) for i, own in enumerate(ends)]


def operator(
    rank: Rank,
    row: str,
    rule: str,
    loops: Sequence[int],
    split: Layout,
    dtypes: Sequence[torch.dtype],
    **attributes: Any,
) -> Kernel:
    if row not in Kernel.rows:
        raise UnmetError(f"the operator {row} has no PyTorch kernel; plan with --for torch")
    kind = rank.routines.get(row, Kernel.rows[row])
    return kind(rank, row, rule, loops, split, dtypes, Attributes(**attributes))
