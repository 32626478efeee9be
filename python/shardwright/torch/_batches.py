"""A replica's micro-batches, from the whole batch."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import InputError

BatchDims = Mapping[str, int | None]  # by the plan's inputs, in order; None where there is no batch


class Microbatch(NamedTuple):
    listed: tuple[Any, ...]
    named: dict[str, Any]
    target: Any


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def match_inputs(forward: Callable[..., Any], batch: Microbatch, dims: BatchDims) -> dict[int, Any]:
    """The batch's dimension in the tensors that the plan knows, by their ids. They are matched by
    name, or in order where an exporter has renamed them."""
    names = list(inspect.signature(forward).parameters)
    given = dict(zip(names, batch.listed, strict=False)) | batch.named
    if all(isinstance(given.get(name), Tensor) for name in dims):
        return {id(given[name]): dim for name, dim in dims.items()}
    named = [batch.named[name] for name in names if name in batch.named]
    tensors = tensors_in((batch.listed, named))
    if len(tensors) == len(dims):
        return dict(zip(map(id, tensors), dims.values(), strict=True))
    return {id(given[name]): dim for name, dim in dims.items() if name in given}


def deal(
    batch: Microbatch, known: dict[int, Any], mesh: DeviceMesh, count: int
) -> list[Microbatch]:
    """A tensor that the plan does not know has the batch if it is as long as the batch."""
    replicas = mesh["dp"].size() * mesh["fsdp"].size()
    replica = mesh.get_local_rank("dp") * mesh["fsdp"].size() + mesh.get_local_rank("fsdp")
    dims = [(x, known.get(id(x), 0)) for x in tensors_in(batch)]
    samples = next((x.shape[dim] for x, dim in dims if dim is not None and dim < x.ndim), 1)
    size, left_over = divmod(samples, replicas * count)
    if left_over:
        raise InputError(
            f"a batch of {samples} does not make {count} equal parts on {replicas} replicas"
        )

    def microbatch(first: int) -> Microbatch:
        def part(x: Tensor) -> Tensor:
            dim = known.get(id(x), 0)
            has_batch = dim is not None and dim < x.ndim and x.shape[dim] == samples
            return (x.narrow(dim, first, size) if has_batch else x).to(mesh.device_type)

        return Microbatch(*tree_map_only(Tensor, part, tuple(batch)))

    return [microbatch((replica * count + i) * size) for i in range(count)]
