"""How a resharding step's shards become one collective's buffers, and back."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from .layouts import Axis, Box, Cut, Layout, Runs, members, shared

Dense = Callable[[Tensor], Tensor]  # makes a view contiguous
COMBINERS = {"sum": torch.add, "product": torch.mul, "min": torch.minimum, "max": torch.maximum}


def identity(combiner: str, dtype: torch.dtype) -> float:
    if combiner in ("sum", "product"):
        return int(combiner == "product")
    if dtype == torch.bool:
        return combiner == "min"
    if dtype.is_floating_point:
        return math.inf if combiner == "min" else -math.inf
    return int(torch.iinfo(dtype).max if combiner == "min" else torch.iinfo(dtype).min)


def is_even(cut: Cut, layout: Layout) -> bool:
    nested = sum((other.dim, other.stride) == (cut.dim, cut.stride) for other in layout.cuts)
    return cut.extent == cut.axis.size and not cut.before and not cut.after and nested == 1


def refined(cuts: set[Cut], others: set[Cut]) -> set[Cut]:
    """Splits each even cut where another's axis or digit begins or ends inside it."""
    result = set()
    for cut in cuts:
        (step, size), ends = cut.axis, []
        for other in others:
            ends += [(step, other.axis.step), (step, other.axis.step * other.axis.size)]
            if other.dim == cut.dim:
                ends += [(cut.stride, other.stride), (cut.stride, other.stride * other.extent)]
        ratios = (end // unit for unit, end in ends if end % unit == 0)
        if minor := next((ratio for ratio in ratios if 1 < ratio < size and not size % ratio), 0):
            major = Axis(step * minor, size // minor)
            result.add(Cut(cut.dim, Axis(step, minor), cut.stride, minor))
            result.add(Cut(cut.dim, major, cut.stride * minor, major.size))
        else:
            result.add(cut)
    return result


def differences(source: Layout, target: Layout) -> tuple[set[Cut], set[Cut], set[Cut]]:
    """The cuts that only the source has, that only the target has, and that both have."""
    a, b = ({cut for cut in own.cuts if is_even(cut, own)} for own in (source, target))
    odd_a, odd_b = set(source.cuts) - a, set(target.cuts) - b
    while (finer := (refined(a, a | b), refined(b, a | b))) != (a, b):
        a, b = finer
    a, b = a | odd_a, b | odd_b
    return a - b, b - a, a & b


class Side:
    """One end of a regular transfer: a shard, as a block for each member that `cuts` deal it to."""

    def __init__(self, sizes: list[int], places: dict[Cut, int], cuts: set[Cut]) -> None:
        """`sizes` are the dimensions of a block. Each cut's parts go before one of them."""
        order = sorted(cuts, key=lambda cut: -cut.axis.step)
        self.blocks = [*(cut.axis.size for cut in order), *sizes]
        slots = [places[cut] - 0.5 for cut in order] + list(range(len(sizes)))
        self.inward = sorted(range(len(slots)), key=slots.__getitem__)
        self.outward = [self.inward.index(i) for i in range(len(slots))]
        self.spread = [self.blocks[i] for i in self.inward]
        self.count, self.members = math.prod(self.blocks), math.prod(self.blocks[: len(order)])
        long = [i for i in self.inward if self.blocks[i] != 1]
        self.permutes = long != sorted(long)
        # A cut that does not divide is padded: what comes before its digit, and the two lengths.
        self.padding: tuple[int, int, int] | None = None

    def pack(self, shard: Tensor, dense: Dense) -> Tensor:
        if self.padding:
            outer, own, padded = self.padding
            shard = torch.nn.functional.pad(shard.reshape(outer, own), (0, padded - own))
        if self.permutes:
            shard = shard.reshape(self.spread).permute(self.outward)
        # A collective cuts or joins along the first dimension, whatever the others are.
        is_fit = not self.permutes and shard.ndim and not len(shard) % self.members
        return dense(shard) if is_fit else dense(shard).view(self.count)

    def unpack(self, buffer: Tensor, shape: Sequence[int], dense: Dense) -> Tensor:
        if not self.permutes and not self.padding:
            return buffer
        shard = buffer.view(self.blocks).permute(self.inward) if self.permutes else buffer
        if self.padding:
            outer, own, padded = self.padding
            shard = shard.reshape(outer, padded)[:, :own]
        return dense(shard).view(shape)


class Regular:
    """A transfer in equal blocks, which is a reshape and a transpose at each end."""

    def __init__(self, sent: Side, received: Side, shape: Sequence[int]) -> None:
        self.sent, self.received, self.shape = sent, received, shape

    @classmethod
    def find(
        cls, kind: str, source: Layout, target: Layout, axes: Sequence[Axis], device: int
    ) -> Self | None:
        gathered, scattered, kept = differences(source, target)
        moved = [*gathered, *scattered]
        wanted = {"all_gather": (1, 0), "reduce_scatter": (0, 1), "all_to_all": (1, 1)}[kind]
        for cuts, is_wanted in zip((gathered, scattered), wanted, strict=True):
            if members([cut.axis for cut in cuts], 0) != members(axes if is_wanted else (), 0):
                return None
        uneven = [cut for cut in moved if cut.extent != cut.axis.size]
        if (uneven and len(moved) > 1) or any(cut.before or cut.after for cut in moved):
            return None
        sizes: list[int] = []
        places: dict[Cut, int] = {}
        for dim, top in enumerate(source.shape):
            held = {d[0]: d[3] - d[2] for d in source.digits(dim, device)}
            # Cuts that nest in one digit are one here, if they all stay.
            staying = {(cut.stride, cut.extent): cut for cut in kept if cut.dim == dim}
            here = [*staying.values(), *(cut for cut in moved if cut.dim == dim)]
            for cut in sorted(here, key=lambda cut: -cut.stride):
                if top % (cut.stride * cut.extent):
                    return None
                sizes.append(top // (cut.stride * cut.extent))
                places[cut], top = len(sizes), cut.stride
                stays_odd = cut in kept and cut in source.cuts
                sizes.append(held[top] if stays_odd else -(-cut.extent // cut.axis.size))
            sizes.append(top)
        sent, received = Side(sizes, places, scattered), Side(sizes, places, gathered)
        for cut in uneven:
            at = places[cut]
            outer, inner = math.prod(sizes[:at]), math.prod(sizes[at + 1 :])
            first = sizes[at] * cut.axis.coordinate(device)
            whole, part = (sent, received) if scattered else (received, sent)
            whole.padding = outer, cut.extent * inner, sizes[at] * cut.axis.size * inner
            own = max(min(first + sizes[at], cut.extent) - first, 0)
            part.padding = outer, own * inner, sizes[at] * inner
        return cls(sent, received, target.local_shape(device))

    def pack(self, shard: Tensor, dense: Dense) -> Tensor:
        return self.sent.pack(shard, dense)

    def unpack(self, buffer: Tensor, dense: Dense) -> Tensor:
        return self.received.unpack(buffer, self.shape, dense)


def holding(layout: Layout, device: int) -> tuple[Runs, ...]:
    return tuple(layout.runs(dim, device) for dim in range(len(layout.shape)))


class Irregular:
    """Any transfer, as a box of elements for each pair of members."""

    def __init__(
        self,
        source: Layout,
        target: Layout,
        group: Sequence[int],
        device: int,
        combiner: str | None,
        place: torch.device,
    ) -> None:
        self.combiner = combiner
        self.source, self.target = source.local_shape(device), target.local_shape(device)
        has = {member: holding(source, member) for member in group}
        wants = {member: holding(target, member) for member in group}
        copies: dict[tuple[Runs, ...], list[int]] = {}
        for member in group:
            copies.setdefault(has[member], []).append(member)

        def box(sender: int, receiver: int, is_sent: bool) -> Box:
            alike = copies[has[sender]]
            turn = group.index(receiver) % len(alike)
            if not combiner and sender != (receiver if receiver in alike else alike[turn]):
                return Box([()], place)
            pairs = zip(has[sender], wants[receiver], strict=True)
            return Box([shared(a, b) if is_sent else shared(b, a) for a, b in pairs], place)

        self.sent = [box(device, member, True) for member in group]
        self.received = [box(member, device, False) for member in group]

    def pack(self, shard: Tensor, dense: Dense) -> Tensor:
        shard = shard.reshape(self.source)
        pieces = [dense(shard[box.index]).view(-1) for box in self.sent if box.count]
        return torch.cat(pieces) if pieces else shard.new_empty(0)

    def unpack(self, buffer: Tensor, dense: Dense) -> Tensor:
        shard = buffer.new_empty(self.target)
        if self.combiner:
            shard.fill_(identity(self.combiner, buffer.dtype))
        ends = itertools.accumulate(box.count for box in self.received)
        for box, end in zip(self.received, ends, strict=True):
            if box.count:
                piece = buffer[end - box.count : end].view(box.shape)
                merge = COMBINERS[self.combiner] if self.combiner else None
                shard[box.index] = merge(shard[box.index], piece) if merge else piece
        return shard
