"""A tensor that has its whole shape on every rank, and holds only that rank's shard.

DTensor cannot place a shard that is cut unevenly inside a factor, or that is on another stage.

1. Elementwise operators, which are all that most optimizers use, work on the shards.
2. Any other gathers its operands, so every rank must call it. Writes reach the shards.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint import metadata, planner
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._errors import InputError
from .layouts import Layout, shared
from .rank import Rank
from .transfers import identity

aten = torch.ops.aten
SLAB = 1 << 22  # elements that are drawn or read at once
LOCAL = """detach alias clone _to_copy copy_ zero_ fill_ empty_like zeros_like ones_like full_like
    masked_fill_""".split()
UNREAD = "new_empty new_zeros new_ones new_full new_empty_strided".split()
FOREACH_REDUCTIONS = ("norm", "max", "powsum")


@dataclass(frozen=True)
class Placement:
    rank: Rank
    stage: int | None  # None for all of them
    layout: Layout

    def is_here(self) -> bool:
        return self.stage in (None, self.rank.stage)

    def is_everywhere(self) -> bool:
        is_split = self.layout.cuts or self.layout.partial
        return not is_split and (self.stage is None or self.rank.stages == 1)

    def is_first_copy(self) -> bool:
        return self.rank.stage == (self.stage or 0) and self.layout.is_first_copy(self.rank.device)

    def shape(self) -> tuple[int, ...]:
        return self.layout.local_shape(self.rank.device) if self.is_here() else (0,)

    def shard(self, whole: Tensor) -> Tensor:
        if not self.is_here():
            return whole.new_empty(0)
        return self.layout.shard(whole.expand(self.layout.shape), self.rank.device)

    def gather(self, local: Tensor) -> Tensor:
        layout, combiner = self.layout, self.layout.combiner
        if self.is_everywhere():
            return local.reshape(layout.shape)
        nothing = identity(combiner, local.dtype)
        whole = torch.full(layout.shape, nothing, dtype=local.dtype, device=self.rank.place)
        if self.is_first_copy():
            window = layout.window(whole, self.rank.device)
            window.copy_(local.reshape(window.shape))
        dist.all_reduce(whole, getattr(dist.ReduceOp, combiner.upper()))
        return whole.to(local.device)

    def fill(self, local: Tensor, read: Callable[[int, int], Tensor]) -> None:
        """From slabs of rows of the whole, which do not depend on the plan."""
        shape, device = self.layout.shape, self.rank.device
        if not local.numel():
            return
        if not shape:
            local.copy_(read(0, 1).reshape(()))
            return
        step, own = max(SLAB // math.prod(shape[1:]), 1), self.layout.runs(0, device)
        cuts = tuple(cut for cut in self.layout.cuts if cut.dim)
        for first in range(0, shape[0], step):
            slab = ((first, min(first + step, shape[0])),)
            if not (places := shared(own, slab)):
                continue
            rows = Layout((slab[0][1] - first, *shape[1:]), cuts).shard(read(*slab[0]), device)
            local[slice(*places[0])] = torch.cat([rows[slice(*run)] for run in shared(slab, own)])


class Sharded(Tensor):  # type: ignore[misc]
    local: Tensor
    placement: Placement
    origin: "tuple[Sharded, Tensor] | None"  # of a view: its base, and the copy that it looks into
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, local: Tensor, placement: Placement, origin: Any = None) -> Self:
        shape = placement.layout.shape
        self: Self = Tensor._make_wrapper_subclass(
            cls, shape, dtype=local.dtype, device=local.device
        )
        self.local, self.placement, self.origin = local, placement, origin
        return self

    def to_local(self) -> Tensor:
        """This rank's elements. It is empty on another stage."""
        return self.local

    def full_tensor(self) -> Tensor:
        """All of it, on every rank. Every rank must call this."""
        return self.placement.gather(self.to_local())

    def assign(self, shard: Tensor) -> None:
        self.local.copy_(shard)

    def is_blank(self) -> bool:
        return bool(self.local.isnan().any() if self.is_floating_point() else not self._version)

    def __repr__(self) -> str:
        return f"Sharded(shape={list(self.shape)}, local={self.local!r})"

    def __deepcopy__(self, memo: Any) -> "Sharded":
        copy: Sharded = Sharded(self.local.clone(), self.placement).requires_grad_(
            self.requires_grad
        )
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise InputError(
            "a rank holds only a shard of this tensor; save it with torch.distributed.checkpoint, "
            "or take its full_tensor()"
        )

    def __tensor_flatten__(self) -> tuple[list[str], Placement]:
        return ["local"], self.placement

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], placement: Placement, *_: Any) -> "Sharded":
        return Sharded(inner["local"], placement)

    def boxes(self) -> Iterator[tuple[metadata.ChunkStorageMetadata, Tensor]]:
        if not self.local.numel():
            return
        layout, device, sides = self.placement.layout, self.placement.rank.device, []
        for runs in (layout.runs(dim, device) for dim in range(self.ndim)):
            ends = itertools.accumulate(end - first for first, end in runs)
            sides.append(
                [(a, slice(end - b + a, end)) for (a, b), end in zip(runs, ends, strict=True)]
            )
        for corner in itertools.product(*sides):
            own = self.local[tuple(place for _, place in corner)]
            yield metadata.ChunkStorageMetadata(torch.Size(at for at, _ in corner), own.shape), own

    # These three are what torch.distributed.checkpoint asks of a tensor in several pieces.
    def __create_write_items__(self, name: str, _: Any) -> list[planner.WriteItem]:
        properties = metadata.TensorProperties.create_from_tensor(self.local)
        return [
            planner.WriteItem(
                metadata.MetadataIndex(name, box.offsets),
                planner.WriteItemType.SHARD,
                tensor_data=planner.TensorWriteData(box, properties, self.shape),
            )
            for box, _ in self.boxes()
        ]

    def __create_chunk_list__(self) -> list[metadata.ChunkStorageMetadata]:
        return [box for box, _ in self.boxes()]

    def __get_tensor_shard__(self, index: metadata.MetadataIndex) -> Tensor:
        return next(own for box, own in self.boxes() if box.offsets == index.offset)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name in UNREAD:
            return func(args[0].local, *args[1:], **kwargs)
        if name in ("normal_", "uniform_"):
            result = draw(func, args, kwargs)
        elif name.startswith(("_foreach_", "_fused_")) and are_listed_alike(name, args):
            result = on_lists(func, args, kwargs)
        elif is_elementwise(func, name) and (placement := common_placement(func, args, kwargs)):
            result = on_shards(func, args, kwargs, placement)
        else:
            result = on_wholes(func, args, kwargs)
        for own in written(func, args, kwargs):
            if isinstance(own, Sharded) and own.origin:
                base, whole = own.origin
                base.assign(base.placement.shard(whole))
        return result


def written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    if not func._schema.is_mutable:
        return []
    return [
        leaf
        for i, formal in enumerate(func._schema.arguments)
        if formal.alias_info and formal.alias_info.is_write
        for leaf in tree_leaves(args[i] if i < len(args) else kwargs.get(formal.name))
    ]


def is_elementwise(func: Any, name: str) -> bool:
    return name in LOCAL or torch.Tag.pointwise in func.tags


def common_placement(func: Any, args: Any, kwargs: dict[str, Any]) -> Placement | None:
    """That of the result, if it can be one of the operands'."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    leader = (written(func, args, kwargs) or [x for x in tensors if isinstance(x, Sharded)])[0]
    if not isinstance(leader, Sharded):
        return None
    shapes = {x.shape for x in tensors if x.ndim} - {leader.shape}
    return (
        None if torch.broadcast_shapes(leader.shape, *shapes) != leader.shape else leader.placement
    )


def on_shards(func: Any, args: Any, kwargs: dict[str, Any], placement: Placement) -> Any:
    def local(x: Tensor) -> Tensor:
        if isinstance(x, Sharded):
            return x.local if x.placement == placement else placement.shard(x.full_tensor())
        return placement.shard(x) if x.ndim else x

    own, named = tree_map_only(Tensor, local, (args, kwargs))
    result = func(*own, **named)
    if changed := written(func, args, kwargs):
        return changed[0]
    origin = args[0].origin if func.is_view else None
    return tree_map_only(Tensor, lambda y: Sharded(y, placement, origin), result)


def are_listed_alike(name: str, args: Any) -> bool:
    """Whether lists of tensors have one placement at each index, or else scalars."""
    lists = [own for own in args if isinstance(own, list) and own and isinstance(own[0], Tensor)]
    if not lists or name.removeprefix("_foreach_") in FOREACH_REDUCTIONS:
        return False
    return all(
        isinstance(first, Sharded)
        and all(
            x.placement == first.placement if isinstance(x, Sharded) else not x.ndim for x in rest
        )
        for first, *rest in zip(*lists, strict=True)
    )


def on_lists(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    own, named = tree_map_only(Sharded, Sharded.to_local, (args, kwargs))
    if (results := func(*own, **named)) is None:
        return None
    leaders = next(own for own in args if isinstance(own, list))
    return [Sharded(y, x.placement) for x, y in zip(leaders, results, strict=True)]


def on_wholes(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    operands = {id(x): x for x in tree_leaves((args, kwargs)) if isinstance(x, Sharded)}
    wholes = {key: x.full_tensor() for key, x in operands.items()}
    own, named = tree_map_only(Sharded, lambda x: wholes[id(x)], (args, kwargs))
    result = func(*own, **named)
    changed = written(func, args, kwargs)
    for x in changed:
        if isinstance(x, Sharded):
            x.local.copy_(x.placement.shard(wholes[id(x)]))
    if changed and isinstance(result, Tensor):
        return changed[0]
    if not func.is_view:
        return result
    base, rank = args[0], args[0].placement.rank
    origin = base.origin or (base, wholes[id(base)])

    def view(y: Tensor) -> Sharded:
        return Sharded(y, Placement(rank, None, Layout(tuple(y.shape))), origin)

    return tree_map_only(Tensor, view, result)


def draw(func: Any, args: Any, kwargs: dict[str, Any]) -> Sharded:
    """Every plan draws the same weights from the same seed, and copies agree."""
    x: Sharded = args[0]
    rank = x.placement.rank
    seed, generator = rank.seeds.getrandbits(62), torch.Generator(rank.place)

    def read(first: int, end: int) -> Tensor:
        slab = x.local.new_empty(end - first, *x.shape[1:], device=rank.place)
        return func(slab, *args[1:], generator=generator.manual_seed(seed + first))

    x.placement.fill(x.local, read)
    return x
