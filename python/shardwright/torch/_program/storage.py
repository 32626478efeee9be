"""Frozen weights in a narrow type, as in src/graph/storage.h.

A block's codes and scale lie together, as a row of bytes. So a packed tensor is moved like any
other, under a layout with one index for each block.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._errors import InputError, needs_extra
from .codecs import Codec
from .kernel import Kernel, tiles
from .layouts import Layout
from .sharded import Placement, Sharded, written

BLANK = 0xFF  # every byte of a weight that has no values yet


@dataclass(frozen=True)
class Storage:
    type: str
    block: int
    dim: int  # along which a block lies

    @functools.cached_property
    def codec(self) -> Codec:
        return Codec.by_name[self.type](self.type, self.block)

    @functools.cached_property
    def widths(self) -> list[int]:
        return [dtype.itemsize * count for dtype, count in self.codec.fields()]

    def packed_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        blocks = (size // self.block if dim == self.dim else size for dim, size in enumerate(shape))
        return *blocks, sum(self.widths)

    def packed(self, layout: Layout) -> Layout:
        cuts = tuple(
            cut._replace(stride=cut.stride // self.block) if cut.dim == self.dim else cut
            for cut in layout.cuts
        )
        return Layout(self.packed_shape(layout.shape), cuts, layout.partial, layout.combiner)

    def rows(self, wide: Tensor) -> Tensor:
        """A view in which the last dimension is a block, and the first has whole tiles."""
        return wide.view(-1, self.block, math.prod(wide.shape[self.dim + 1 :])).mT

    def pack(self, wide: Tensor, out: Tensor, place: torch.device) -> None:
        """The work is done at `place`, a tile at a time."""
        if not wide.numel():
            return
        rows = self.rows(wide.contiguous())
        packed = out.view(*rows.shape[:2], -1)
        for tile in tiles(len(rows), rows[0].numel()):
            blocks = rows[tile].reshape(-1, self.block).to(place).contiguous()
            with needs_extra("finetune", f"storing weights in {self.type}"):
                fields = [x.view(torch.uint8) for x in self.codec.narrow(blocks)]
            joined = torch.cat([x.reshape(len(blocks), -1) for x in fields], 1)
            packed[tile].copy_(joined.view_as(packed[tile]))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def widen(self, packed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        wide = packed.new_empty(shape, dtype=dtype)
        if not wide.numel():
            return wide
        rows = self.rows(wide)
        packed = packed.reshape(*rows.shape[:2], -1)
        for tile in tiles(len(rows), rows[0].numel()):
            parts = packed[tile].flatten(0, 1).split(self.widths, 1)
            kinds = zip(parts, self.codec.fields(), strict=True)
            own = rows[tile].contiguous()
            with needs_extra("finetune", f"storing weights in {self.type}"):
                self.codec.widen(
                    own.view(-1, self.block),
                    *(x.flatten().view(kind).view(len(x), -1) for x, (kind, _) in kinds),
                )
            if not rows.is_contiguous():
                rows[tile] = own
        return wide


class Widening:
    """A kernel whose stored operands come packed, and are wide only while it runs."""

    def __init__(self, kernel: Kernel, stored: Mapping[int, tuple[Storage, Layout]]) -> None:
        self.kernel, self.stored = kernel, stored

    def widened(self, inputs: Sequence[Any]) -> list[Any]:
        wide, kernel = list(inputs), self.kernel
        for i, (storage, layout) in self.stored.items():
            if wide[i] is not None:
                shape = layout.local_shape(kernel.rank.device)
                wide[i] = storage.widen(wide[i], shape, kernel.dtypes[i])
        return wide

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        return self.kernel(*self.widened(inputs), **named)

    def pull(
        self, method: str, seed: Tensor, inputs: Sequence[Any], *more: Any, **named: Any
    ) -> Any:
        return getattr(self.kernel, method)(seed, self.widened(inputs), *more, **named)

    backward = functools.partialmethod(pull, "backward")
    backward_tokens = functools.partialmethod(pull, "backward_tokens")
    backward_weights = functools.partialmethod(pull, "backward_weights")


class Stored(Sharded):
    """A parameter whose `local` is packed. Operators read it widened, and pack what they write."""

    kind: Storage

    def __new__(cls, local: Tensor, placement: Placement, kind: Storage, dtype: Any) -> Self:
        shape = placement.layout.shape
        self: Self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=local.device)
        self.local, self.placement, self.origin, self.kind = local, placement, None, kind
        return self

    def to_local(self) -> Tensor:
        return self.kind.widen(self.local, self.placement.shape(), self.dtype)

    def assign(self, shard: Tensor) -> None:
        self.kind.pack(shard.to(self.dtype), self.local, self.placement.rank.place)

    def is_blank(self) -> bool:
        return bool(self.local.numel() and (self.local == BLANK).all())

    def __deepcopy__(self, memo: Any) -> "Stored":
        return Stored(self.local.clone(), self.placement, self.kind, self.dtype)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["local"], (self.placement, self.kind, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], facts: Any, *_: Any) -> "Stored":
        return Stored(inner["local"], *facts)

    def boxes(self) -> Any:
        raise InputError(
            f"a weight in {self.kind.type} has no place in a distributed checkpoint; "
            "shardwright.torch.save_checkpoint leaves it out"
        )

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if func.overloadpacket.__name__ in ("detach", "alias"):
            return Stored(first.local, first.placement, first.kind, first.dtype)
        own = (x for x in tree_leaves((args, kwargs)) if isinstance(x, Stored))
        wide = {id(x): Sharded(x.to_local(), x.placement) for x in own}
        listed, named = tree_map_only(Stored, lambda x: wide[id(x)], (args, kwargs))
        result = func(*listed, **named)
        for x in (x for x in written(func, args, kwargs) if isinstance(x, Stored)):
            x.assign(wide[id(x)].local)
            result = x if result is wide[id(x)] else result
        for view in tree_leaves(result) if func.is_view else ():
            view.origin = first, view.origin[1]
        return result
