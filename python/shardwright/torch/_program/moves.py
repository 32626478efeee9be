"""Resharding steps, on PyTorch's functional collectives. Each starts, and is finished later."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed._functional_collectives  # noqa: F401 (it registers the operators)
from torch import Tensor

from .host import Copy, Copying
from .layouts import Axis, Layout, members
from .rank import Rank
from .transfers import Irregular, Regular, identity

c10d = torch.ops._c10d_functional


class InFlight(NamedTuple):
    result: Tensor
    sent: Tensor  # its memory is in use until the collective ends


def start_all_reduce(own: list[Tensor], combiner: str, name: str) -> list[Tensor]:
    """In place, unless the compiler is to decide that."""
    if torch.compiler.is_compiling():
        return list(c10d.all_reduce_coalesced(own, combiner, name))
    if len(own) == 1:  # gloo cannot coalesce one tensor that has unusual strides
        return [c10d.all_reduce_(own[0], combiner, name)]
    return list(c10d.all_reduce_coalesced_(own, combiner, name))


def all_reduce(own: Tensor, combiner: str, group: Any) -> Tensor:
    """May write over `own`."""
    if group is None or not own.numel():
        return own
    return c10d.wait_tensor(start_all_reduce([own.contiguous()], combiner, group.group_name)[0])


def all_to_all(sent: Tensor, received: list[int], counts: list[int], group: Any) -> Tensor:
    return c10d.all_to_all_single(sent, received, counts, group.group_name)


class Move:
    """One step from `source` to `target`, among the devices along `axes`.

    With `in_place`, an all-reduce may write over its operand.
    """

    def __init__(
        self,
        rank: Rank,
        kind: str,
        source: Layout,
        target: Layout,
        axes: Sequence[Axis] = (),
        in_place: bool = False,
    ) -> None:
        self.kind, self.in_place, self.target = kind, in_place, target
        self.combiner = target.combiner if kind == "keep_once" else source.combiner
        self.shape = target.local_shape(rank.device)
        self.dense = rank.dense
        group = members(axes, rank.device)
        self.is_first = group[0] == rank.device
        if kind in ("slice", "keep_once"):
            axes, group = (), (rank.device,)
        self.group, self.size = rank.group(axes), len(group)
        self.transfer: Regular | Irregular | None = None
        if kind in ("all_gather", "reduce_scatter", "all_to_all"):
            self.transfer = Regular.find(kind, source, target, axes, rank.device)
        if kind not in ("all_reduce", "keep_once") and not self.transfer:
            reduces = kind in ("reduce_scatter", "halo_sum")
            combiner = ("sum" if kind == "halo_sum" else self.combiner) if reduces else None
            self.transfer = Irregular(source, target, group, rank.device, combiner, rank.place)

    def pack(self, shard: Tensor) -> Tensor:
        if self.transfer:
            return self.transfer.pack(shard, self.dense)
        if self.kind == "keep_once":
            if self.is_first:
                return shard
            return shard.new_full(self.shape, identity(self.combiner, shard.dtype))
        if self.in_place:
            return shard.contiguous()
        return shard.clone(memory_format=torch.contiguous_format)

    def bucket(self, packed: Tensor) -> object:
        """Equal for the moves that one call can carry; None for one that needs its own."""
        is_irregular = isinstance(self.transfer, Irregular)
        if self.group is None or is_irregular or self.kind == "all_to_all" or not packed.numel():
            return None
        return self.kind, self.group.group_name, self.combiner, packed.dtype

    def launch(self, packed: list[Tensor]) -> list[Tensor]:
        if self.group is None:
            return packed
        if isinstance(self.transfer, Irregular):
            received, sent = (
                [box.count for box in boxes]
                for boxes in (self.transfer.received, self.transfer.sent)
            )
            return [all_to_all(packed[0], received, sent, self.group)]
        if not packed[0].numel():  # then no member has any
            return packed
        name, size = self.group.group_name, self.size
        if self.kind == "all_to_all":
            counts = [len(packed[0]) // size] * size
            return [all_to_all(packed[0], counts, counts, self.group)]
        if self.kind == "all_gather":
            return list(c10d.all_gather_into_tensor_coalesced(packed, size, name))
        if self.kind == "reduce_scatter":
            return list(c10d.reduce_scatter_tensor_coalesced(packed, self.combiner, size, name))
        return start_all_reduce(packed, self.combiner, name)

    def start(self, shard: Tensor) -> InFlight:
        packed = self.pack(shard)
        return InFlight(self.launch([packed])[0], packed)

    def finish(self, flight: InFlight) -> Tensor:
        result = flight.result if self.group is None else c10d.wait_tensor(flight.result)
        return self.transfer.unpack(result, self.dense) if self.transfer else result

    def __call__(self, shard: Tensor) -> Tensor:
        return self.finish(self.start(shard))


def start(*pairs: tuple[Move | Copy, Tensor]) -> list[InFlight | Copying]:
    """Starts a bucket of moves, in as few calls as their kinds and groups allow."""
    flights: dict[int, InFlight | Copying] = {}
    calls = collections.defaultdict(list)
    for i, (move, shard) in enumerate(pairs):
        if isinstance(move, Copy):
            flights[i] = move.start(shard)
        else:
            packed = move.pack(shard)
            calls[move.bucket(packed) or i].append((i, move, packed))
    for call in calls.values():
        launched = call[0][1].launch([packed for _, _, packed in call])
        for (i, _, packed), result in zip(call, launched, strict=True):
            flights[i] = InFlight(result, packed)
    return [flights[i] for i in range(len(pairs))]
