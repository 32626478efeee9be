"""A module's parameters as shards: from its own values, its initialisation, or safetensors."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..._errors import InputError
from ..._peft import base_name
from .adapters import is_adapter
from .description import Program, Weight
from .kernel import precise
from .rank import Rank
from .sharded import Placement, Sharded
from .storage import BLANK, Stored

INDEX = "model.safetensors.index.json"


def shape_of(parameter: Tensor) -> torch.Size:
    """One that bitsandbytes has quantised has the shape of its bytes."""
    return torch.Size((getattr(parameter, "quant_state", None) or parameter).shape)


def values_of(parameter: Tensor) -> Tensor:
    if not (state := getattr(parameter, "quant_state", None)):
        return parameter.detach()
    from bitsandbytes.functional import dequantize_4bit

    return dequantize_4bit(parameter.data, state)


def check_parameters(model: Module, program: Program) -> None:
    def other(fact: str) -> InputError:
        return InputError(f"the plan is for another model: {fact}")

    own, kind = dict(model.named_parameters(remove_duplicate=False)), type(model).__name__
    names: dict[int, str] = {}
    for name, weight in program.parameters.items():
        if program.lora and is_adapter(name) and name not in own:
            continue
        if name not in own or shape_of(own[name]) != weight.layout.shape:
            found = f"one of shape {list(shape_of(own[name]))}" if name in own else "none"
            raise other(
                f"it has a {name} of shape {list(weight.layout.shape)}; this {kind} has {found}"
            )
        is_narrow = own[name].element_size() == 1 and not hasattr(own[name], "quant_state")
        if is_narrow and weight.dtype.is_floating_point:
            raise InputError(
                f"{name} is quantised, as {own[name].dtype}; of such weights only bitsandbytes' "
                "4-bit ones are read, so load the model unquantised"
            )
        if (first := names.setdefault(id(own[name]), name)) != name:
            raise other(f"this {kind} ties {name} to {first}, and the plan does not")
    for name, parameter in own.items():
        if id(parameter) not in names:
            raise other(f"this {kind} has a parameter {name}, which the plan lacks")


def unset(shape: Any, dtype: torch.dtype, place: torch.device) -> Tensor:
    return torch.full(shape, math.nan if dtype.is_floating_point else 0, dtype=dtype, device=place)


def blank_shard(weight: Weight, has_master: bool, rank: Rank) -> Sharded:
    """A trained parameter is at least float32, where it is the optimizer's master copy."""
    placement, storage = Placement(rank, weight.stage, weight.layout), weight.storage
    shape = placement.shape()
    dtype = precise(weight.dtype) if has_master and weight.role != "frozen" else weight.dtype
    value = math.nan if dtype.is_floating_point else 0
    if storage:
        shape, dtype, value = storage.packed_shape(shape), torch.uint8, BLANK
    if weight.is_on_host and (storage or dtype == weight.dtype):  # it is copied as it is
        local = rank.host.empty(shape, dtype).fill_(value)
    else:
        place = rank.host.place if weight.is_on_host else rank.place
        local = torch.full(shape, value, dtype=dtype, device=place)
    return Stored(local, placement, storage, weight.dtype) if storage else Sharded(local, placement)


def shard_parameters(model: Module, program: Program, rank: Rank) -> None:
    homes: dict[int, list[tuple[Module, str]]] = {}
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            homes.setdefault(id(parameter), []).append((module, name))
    for name, weight in program.parameters.items():
        old = model.get_parameter(name)
        shard = blank_shard(weight, program.optimizer != "adamw-bf16", rank)
        if not old.is_meta:
            shard.assign(shard.placement.shard(values_of(old)))
        new = Parameter(shard, old.requires_grad and weight.role != "frozen")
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
def initialise(model: Module, blank: set[str], will_load: bool) -> None:
    """Runs the model's own initialisation, and keeps it for the `blank` tensors."""
    kept = {name: held_of(x).clone() for name, x in tensors_of(model).items() if name not in blank}
    if hasattr(model, "initialize_weights"):  # transformers
        for module in model.modules():
            module._is_hf_initialized = False
        for parameter in model.parameters() if will_load else ():
            parameter._is_hf_initialized = True  # drawing its values would be wasted
        model.initialize_weights()
    else:
        for module in reversed(list(model.modules())):  # a parent has the last word
            for method in ("reset_parameters", "_reset_parameters"):
                getattr(module, method, lambda: None)()
    for name, x in tensors_of(model).items():
        if name in kept:
            held_of(x).copy_(kept.pop(name))


def still_blank(model: Module, blank: set[str]) -> list[str]:
    def is_blank(x: Tensor) -> bool:
        if isinstance(x, Sharded):
            return x.is_blank()
        return bool(x.isnan().any() if x.is_floating_point() else not x._version)

    return [name for name, x in tensors_of(model).items() if name in blank and is_blank(x)]


def fixed_names(model: Module) -> list[str]:
    """What a checkpoint leaves out: stored weights; and with adapters, all that are frozen."""
    named = dict(model.named_parameters(remove_duplicate=False))
    has_adapters = any(map(is_adapter, named))
    return [
        name
        for name, x in named.items()
        if isinstance(x, Stored) or (has_adapters and not x.requires_grad)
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
        base = base_name(name)
        names.setdefault(id(x), []).extend([name, base, base.removeprefix(prefix), prefix + base])
    for own in names.values():
        x, key = state[own[0]], next((name for name in own if name in stored), None)
        if key is None and is_adapter(own[0]):
            continue
        if key is None:
            raise InputError(
                f"{source} has no {own[0]}; if transformers converts these weights as it reads "
                "them, give parallelize the model that from_pretrained returns"
            )
        piece = stored[key].get_slice(key)
        if x.is_floating_point() and not piece.get_dtype().endswith(("F16", "F32", "F64")):
            raise InputError(
                f"{source}: {key} is quantised, as {piece.get_dtype()}; give the unquantised "
                "weights, or give parallelize the model that from_pretrained returns"
            )
        if piece.get_shape() != list(x.shape):
            raise InputError(
                f"{source}: {key} has the shape {piece.get_shape()}, not {list(x.shape)}"
            )
        if isinstance(x, Sharded) and x.ndim:
            shard = x.local
            if isinstance(x, Stored):
                shard = torch.empty(x.placement.shape(), dtype=x.dtype)
            x.placement.fill(shard, lambda first, end, piece=piece: piece[first:end])  # type: ignore[misc]
            x.assign(shard)
        else:
            x.copy_(stored[key].get_tensor(key))
