"""This process's place in the plan, and its process groups."""

import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._errors import InputError
from .host import Host
from .layouts import Axis, Layout, members

if TYPE_CHECKING:
    from .kernel import Kernel


def join(processes: int) -> torch.device:
    """Starts the process group if need be. Returns the accelerator, unless the group is gloo's."""
    started = dist.is_initialized()
    found = dist.get_world_size() if started else int(os.environ.get("WORLD_SIZE", 0))
    if processes != max(found, 1):
        raise InputError(
            f"the plan is for {processes} devices, but torchrun started "
            f"{found or 'no'} process{'' if found == 1 else 'es'}"
        )
    kind = torch.accelerator.current_accelerator(check_available=True)
    place = torch.device("cpu")
    if kind is not None and not (started and dist.get_backend() == "gloo"):
        if "LOCAL_RANK" in os.environ:
            local = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
            torch.accelerator.set_device_index(local)
        place = torch.device(kind.type, torch.accelerator.current_device_index())
    if not started:
        alone = {} if found else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
        dist.init_process_group(dist.get_default_backend_for_device(place), **alone)
    return place


class Rank:
    """The stages take turns along the ranks, with `stride` devices each."""

    def __init__(
        self, stages: int, devices: int, stride: int, place: torch.device, is_stand_in: bool
    ) -> None:
        self.is_stand_in = is_stand_in  # its module has the parameters alone, and no buffer
        self.stages, self.devices, self.place = stages, devices, place
        self.stride, self.host = stride or devices, Host(place)
        turn, within = divmod(int(dist.get_rank()), self.stride)
        self.stage, self.device = turn % stages, turn // stages * self.stride + within
        self.seeds = random.Random(0)  # for drawing weights; in the same state on every rank
        self.action = 0, 0  # the step's seed, and the micro-batch
        self.groups: dict[tuple[int, ...], Any] = {}  # by the members that device 0 has
        self.channels: dict[tuple[int, int, int], Any] = {}  # by two stages and a number
        self.use_kernels("torch")

    def use_kernels(self, kernels: str) -> None:
        """For the stages that are made from now on."""
        self.kernels = kernels
        self.routines: Mapping[str, type[Kernel]] = {}  # by row, in place of PyTorch's operators
        self.dense: Callable[[Tensor], Tensor] = Tensor.contiguous
        if kernels != "torch":
            from .._triton import ROWS, dense

            self.routines, self.dense = ROWS, dense

    def make_group(self, axes: Sequence[Axis]) -> None:
        """Every rank calls this and `make_channel` alike, as PyTorch asks."""
        offsets, world = members(axes, 0), self.stages * self.devices
        if offsets in self.groups or len(offsets) == 1:
            return
        if len(offsets) == world:
            self.groups[offsets] = dist.group.WORLD
            return
        firsts = [d for d in range(self.devices) if not any(a.coordinate(d) for a in axes)]
        ranks = [
            [self.of(stage, first + offset) for offset in offsets]
            for stage in range(self.stages)
            for first in firsts
        ]
        self.groups[offsets], _ = dist.new_subgroups_by_enumeration(ranks)

    def group(self, axes: Iterable[Axis]) -> Any:
        """None if this device is alone in it."""
        offsets = members(axes, 0)
        return self.groups[offsets] if len(offsets) > 1 else None

    def of(self, stage: int, device: int) -> int:
        """The rank of any stage's device."""
        turn, within = divmod(device, self.stride)
        return (turn * self.stages + stage) * self.stride + within

    def peer(self, stage: int) -> int:
        return self.of(stage, self.device)

    def make_channel(self, channel: tuple[int, int, int]) -> None:
        """A channel is a group of its own, since NCCL matches messages by their order alone."""
        source, target, _ = channel
        if source == target or channel in self.channels:
            return
        pairs = [[self.of(s, d) for s in (source, target)] for d in range(self.devices)]
        group, _ = dist.new_subgroups_by_enumeration(pairs)
        self.channels[channel] = group
        # NCCL connects on the first message and blocks till then, which a schedule cannot allow.
        if self.stage == source:
            dist.send(torch.zeros(1, device=self.place), self.peer(target), group)
        elif self.stage == target:
            dist.recv(torch.zeros(1, device=self.place), self.peer(source), group)

    def full(
        self, layout: Layout, value: float, dtype: torch.dtype, on_host: bool = False
    ) -> Tensor:
        place = self.host.place if on_host else self.place
        return torch.full(layout.local_shape(self.device), value, dtype=dtype, device=place)

    def uniform(self, layout: Layout, value: float, dtype: torch.dtype) -> Tensor:
        """It takes no memory, and cannot be written to."""
        one = torch.full((), value, dtype=dtype, device=self.place)
        return one.expand(layout.local_shape(self.device))
