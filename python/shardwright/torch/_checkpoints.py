"""The weights and the optimizer's state of a parallel model, to and from checkpoints.

A checkpoint names each tensor after its parameter, and holds nothing of the plan.
"""

import contextlib
from collections.abc import Collection
from os import PathLike
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.nn import Module
from torch.optim import Optimizer

from .._errors import InputError
from . import _folders
from ._disk import together


def portable(optimizer: Optimizer | None, is_loading: bool) -> Any:
    """An optimizer whose state depends on the plan offers it in another form."""
    own = getattr(optimizer, "portable", None)
    return own(is_loading) if own else contextlib.nullcontext()


class Checkpoints:
    """As it stands, for a model whose every rank has every parameter, if only an empty shard."""

    def __init__(self, model: Module, names: dict[str, str], fixed: Collection[str] = ()) -> None:
        self.model = model
        self.fixed = set(fixed)  # the weights that come with the model, and are left out
        self.names = names  # of each parameter: the first of its tie, on any stage

    def weights(self) -> dict[str, Any]:
        return dict(self.model.state_dict())

    def changing(self) -> dict[str, Any]:
        return {name: x for name, x in self.weights().items() if name not in self.fixed}

    def storable(self, value: Any) -> Any:
        return value

    def restored(self, value: Any, parameter: Tensor) -> Any:
        return value

    def full(self) -> dict[str, Tensor]:
        own = {}
        for name, tensor in self.weights().items():
            whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
            if not dist.get_rank():
                own[name] = whole.to("cpu", copy=True) if torch.is_tensor(whole) else whole
        return own

    def parameters_of(self, optimizer: Optimizer) -> list[tuple[str, Tensor, dict[str, Any]]]:
        names = {id(p): self.names[name] for name, p in self.model.named_parameters()}
        if any(id(p) not in names for group in optimizer.param_groups for p in group["params"]):
            raise InputError(
                "the optimizer has a parameter that the model lacks; make it after parallelize"
            )
        return [
            (names[id(p)], p, group) for group in optimizer.param_groups for p in group["params"]
        ]

    def save(self, folder: str | PathLike[str], optimizer: Optimizer | None) -> None:
        with portable(optimizer, is_loading=False):
            self.write(folder, optimizer)

    def load(self, folder: str | PathLike[str], optimizer: Optimizer | None) -> None:
        with portable(optimizer, is_loading=True):
            self.read(folder, optimizer)

    def write(self, folder: str | PathLike[str], optimizer: Optimizer | None) -> None:
        """Each parameter carries its group's settings, since stages have different groups."""
        state = {f"model.{name}": value for name, value in self.changing().items()}
        for name, parameter, group in self.parameters_of(optimizer) if optimizer else []:
            assert optimizer
            for key, value in optimizer.state.get(parameter, {}).items():
                state[f"optimizer.{name}:{key}"] = self.storable(value)
            for key in group.keys() - {"params", "param_names"}:
                state[f"settings.{name}:{key}"] = group[key]
        _folders.save(state, folder)

    def read(self, folder: str | PathLike[str], optimizer: Optimizer | None) -> None:
        with together(lambda error: _folders.unreadable(folder, error)):
            stored = _folders.metadata_of(folder).state_dict_metadata
            wanted = (name for name in self.names if name not in self.fixed)
            if missing := [name for name in wanted if f"model.{name}" not in stored]:
                raise InputError(f"the checkpoint in {folder} has no {missing[0]}")
            if optimizer and not any(key.startswith("settings.") for key in stored):
                raise InputError(f"the checkpoint in {folder} was saved without an optimizer")
            own = {row[0]: row[1:] for row in self.parameters_of(optimizer)} if optimizer else {}
        weights = self.changing()
        state = {f"model.{name}": value for name, value in weights.items()}
        places = {}
        for key, entry in stored.items():
            kind, _, rest = key.partition(".")
            name, _, field = rest.rpartition(":")
            if kind != "model" and name in own:
                state[key] = self.room_for(
                    entry, own[name][0], kind == "optimizer" and field != "step"
                )
                places[key] = kind, field, *own[name]
        _folders.load(state, folder)
        self.model.load_state_dict(
            {name: state[f"model.{name}"] for name in weights}, not self.fixed
        )
        for key, (kind, field, parameter, group) in places.items():
            assert optimizer
            value = self.restored(state[key], parameter)
            if field == "step" and (group.get("fused") or group.get("capturable")):
                value = value.to(parameter.device)
            (group if kind == "settings" else optimizer.state[parameter])[field] = value

    def room_for(self, entry: Any, parameter: Tensor, may_be_sharded: bool) -> Any:
        """What a stored piece of an optimizer's state is read into."""
        if not isinstance(entry, TensorStorageMetadata):
            return None
        if entry.size == parameter.shape and may_be_sharded:
            return self.storable(torch.zeros_like(parameter, dtype=entry.properties.dtype))
        device = parameter.device if entry.size else "cpu"
        return torch.zeros(entry.size, dtype=entry.properties.dtype, device=device)
