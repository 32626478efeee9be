"""A module's parameters as shards: from its own values, its initialisation, or safetensors."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module, Parameter

from ..._errors import InputError
from .description import Weight
from .kernel import precise
from .rank import Rank
from .sharded import Placement, Sharded

FILE_BYTES = 2 << 30  # of a file that save_pretrained writes, and so of what rank 0 holds
INDEX = "model.safetensors.index.json"


def check_parameters(model: Module, weights: Mapping[str, Weight]) -> None:
    def other(fact: str) -> InputError:
        return InputError(f"the plan is for another model: {fact}")

    own, kind = dict(model.named_parameters(remove_duplicate=False)), type(model).__name__
    names: dict[int, str] = {}
    for name, weight in weights.items():
        if name not in own or own[name].shape != weight.layout.shape:
            found = f"one of shape {list(own[name].shape)}" if name in own else "none"
            raise other(
                f"it has a {name} of shape {list(weight.layout.shape)}; this {kind} has {found}"
            )
        if (first := names.setdefault(id(own[name]), name)) != name:
            raise other(f"this {kind} ties {name} to {first}, and the plan does not")
    for name, parameter in own.items():
        if id(parameter) not in names:
            raise other(f"this {kind} has a parameter {name}, which the plan lacks")


def unset(shape: Any, dtype: torch.dtype, place: torch.device) -> Tensor:
    return torch.full(shape, math.nan if dtype.is_floating_point else 0, dtype=dtype, device=place)


def shard_parameters(model: Module, weights: Mapping[str, Weight], rank: Rank) -> None:
    """A trained parameter is at least float32, since it is the optimizer's master copy."""
    homes: dict[int, list[tuple[Module, str]]] = {}
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            homes.setdefault(id(parameter), []).append((module, name))
    for name, weight in weights.items():
        old, placement = model.get_parameter(name), Placement(rank, weight.stage, weight.layout)
        is_frozen = weight.role == "frozen"
        dtype = weight.dtype if is_frozen else precise(weight.dtype)
        local = unset(placement.shape(), dtype, rank.place)
        if not old.is_meta:
            local.copy_(placement.shard(old.detach()))
        new = Parameter(Sharded(local, placement), old.requires_grad and not is_frozen)
        for module, own in homes[id(old)]:
            module.register_parameter(own, new)


def place_buffers(model: Module, place: torch.device) -> None:
    for module in model.modules():
        for name, old in module.named_buffers(recurse=False):
            setattr(
                module, name, unset(old.shape, old.dtype, place) if old.is_meta else old.to(place)
            )


def held_of(tensor: Tensor) -> Tensor:
    return tensor.local if isinstance(tensor, Sharded) else tensor


def tensors_of(model: Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


@torch.no_grad()  # type: ignore[untyped-decorator]
def initialise(model: Module, blank: set[str]) -> None:
    """Runs the model's own initialisation, and keeps it for the `blank` tensors."""
    kept = {name: held_of(x).clone() for name, x in tensors_of(model).items() if name not in blank}
    if hasattr(model, "initialize_weights"):  # transformers
        for module in model.modules():
            module._is_hf_initialized = False
        model.initialize_weights()
    else:
        for module in reversed(list(model.modules())):  # a parent has the last word
            for method in ("reset_parameters", "_reset_parameters"):
                getattr(module, method, lambda: None)()
    for name, x in tensors_of(model).items():
        if name in kept:
            held_of(x).copy_(kept.pop(name))


def still_blank(model: Module, blank: set[str]) -> list[str]:
    return [
        name
        for name, x in tensors_of(model).items()
        if name in blank and (held_of(x).isnan().any() if x.is_floating_point() else not x._version)
    ]


def stored_files(source: str) -> list[Path]:
    if source.startswith("hf:"):
        import huggingface_hub

        try:
            source = huggingface_hub.snapshot_download(source[3:], allow_patterns="*.safetensors*")
        except (OSError, ValueError) as error:
            raise InputError(f"{source}: {error}") from error
    path = Path(source)
    if (path / INDEX).exists():
        names = json.loads((path / INDEX).read_bytes())["weight_map"].values()
        return [path / name for name in sorted(set(names))]
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files or not files[0].exists():
        raise InputError(f"{source}: there is no safetensors file")
    return files


@torch.no_grad()  # type: ignore[untyped-decorator]
def load(model: Module, source: str) -> None:
    """Each rank reads only the rows that it has a part of."""
    from safetensors import SafetensorError, safe_open

    stored = {}
    for path in stored_files(source):
        try:
            file = safe_open(path, "pt")
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path}: {error}") from error
        stored.update(dict.fromkeys(file.keys(), file))
    names: dict[int, list[str]] = {}
    state, prefix = model.state_dict(keep_vars=True), getattr(model, "base_model_prefix", "") + "."
    for name, x in state.items():
        names.setdefault(id(x), []).extend([name, name.removeprefix(prefix), prefix + name])
    for own in names.values():
        x, key = state[own[0]], next((name for name in own if name in stored), None)
        if key is None:
            raise InputError(
                f"{source} has no {own[0]}; if transformers converts these weights as it reads "
                "them, give parallelize the model that from_pretrained returns"
            )
        piece = stored[key].get_slice(key)
        if piece.get_shape() != list(x.shape):
            raise InputError(
                f"{source}: {key} has the shape {piece.get_shape()}, not {list(x.shape)}"
            )
        if isinstance(x, Sharded) and x.ndim:
            x.placement.fill(x.local, lambda first, end, piece=piece: piece[first:end])  # type: ignore[misc]
        else:
            x.copy_(stored[key].get_tensor(key))


def in_files(state: Mapping[str, Tensor]) -> Iterator[list[str]]:
    names: list[str] = []
    size = 0
    for name, x in state.items():
        if names and size + x.nbytes > FILE_BYTES:
            yield names
            names, size = [], 0
        names.append(name)
        size += x.nbytes
    yield names


def save_pretrained(model: Module, folder: str | os.PathLike[str]) -> None:
    """What transformers' from_pretrained reads. Every rank calls this, and rank 0 writes."""
    from safetensors.torch import save_file

    first: dict[int, tuple[str, Tensor]] = {}
    for name, x in model.state_dict(keep_vars=True).items():
        first.setdefault(id(x), (name, x.detach()))
    state, path, failure = dict(first.values()), Path(folder), [None]
    groups = list(in_files(state))
    files = [f"model-{i + 1:05}-of-{len(groups):05}.safetensors" for i in range(len(groups))]

    def write(action: Any, *arguments: Any) -> None:
        try:
            if not dist.get_rank() and not failure[0]:
                action(*arguments)
        except Exception as error:  # the others must hear of it, or they would wait for ever
            failure[0] = f"{path}: {error}"  # type: ignore[call-overload]

    def finish() -> None:
        places = {name: file for file, names in zip(files, groups, strict=True) for name in names}
        for file in files:
            (path / f"{file}.new").replace(path / file)
        size = sum(x.nbytes for x in state.values())
        (path / INDEX).write_text(
            json.dumps({"metadata": {"total_size": size}, "weight_map": places})
        )
        (path / "model.safetensors").unlink(missing_ok=True)  # it would be read in their place
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(path)
        if model.can_generate():
            model.generation_config.save_pretrained(path)

    write(os.makedirs, path, 0o777, True)
    for file, names in zip(files, groups, strict=True):
        tensors = {}
        for name in names:
            whole = state[name].full_tensor() if isinstance(state[name], Sharded) else state[name]
            if not dist.get_rank():
                tensors[name] = whole.cpu().contiguous()
        write(save_file, tensors, path / f"{file}.new", {"format": "pt"})
    write(finish)
    dist.broadcast_object_list(failure)
    if failure[0]:
        raise OSError(failure[0])
