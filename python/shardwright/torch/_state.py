"""The weights and the optimizer's state of a parallel model, to and from checkpoints.

Two things mislead PyTorch's own functions. A stage has only its own parameters, so its optimizer's
groups differ from the others'. And a weight that is split by part has several blocks on a device,
where a checkpoint takes a shard for one.
"""

import functools
import warnings
from os import PathLike
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn import Module
from torch.optim import Optimizer

from .._errors import InputError
from ._axis import parts_of


def is_by_parts(tensor: Any) -> bool:
    return isinstance(tensor, DTensor) and any(parts_of(tensor, d) > 1 for d in range(tensor.ndim))


def laid_out(tensor: Tensor, mesh: DeviceMesh, placements: Any) -> DTensor:
    whole = tensor.detach().full_tensor() if isinstance(tensor, DTensor) else tensor
    return distribute_tensor(whole, mesh, placements, src_data_rank=None).clone()


def in_one_block(tensor: Any) -> Any:
    """A copy of a tensor that is split by part, with one run of its rows on each device."""
    if not is_by_parts(tensor):
        return tensor
    *data, last = tensor.placements
    return laid_out(tensor, tensor.device_mesh, [*data, Shard(last.dim)])


class State:
    """Hooks that make `state_dict` and `load_state_dict` safe for torch.distributed.checkpoint."""

    def __init__(self, model: Module, names: dict[str, str], stages: DeviceMesh) -> None:
        self.model, self.stages = model, stages
        self.names = names  # of each parameter: the first of its tie, on any stage
        self.copies: dict[str, tuple[Tensor, int]] = {}  # handed out, with their versions
        self.is_own_call = False
        model.register_state_dict_post_hook(functools.partial(self.after_saving))
        model.register_load_state_dict_pre_hook(self.before_loading)
        if stages.size() > 1 and hasattr(model, "save_pretrained"):
            model.save_pretrained = self.refuse_part

    @staticmethod
    def refuse_part(*_: Any, **__: Any) -> None:
        raise InputError(
            "this process has only its own stage's weights; load "
            "shardwright.torch.full_state_dict(model) into an unsplit model, and save that"
        )

    def after_saving(self, _: Module, state: dict[str, Any], prefix: str, __: Any) -> None:
        if self.stages.size() > 1 and not self.is_own_call:
            warnings.warn(
                "a state_dict has only this stage's weights; shardwright.torch has "
                "save_checkpoint and full_state_dict for the whole model",
                stacklevel=1,
            )
        for name, tensor in state.items():
            if is_by_parts(tensor):
                state[name] = copy = in_one_block(tensor)
                self.copies[name] = copy._local_tensor, copy._local_tensor._version

    def before_loading(self, _: Module, state: dict[str, Any], prefix: str, *__: Any) -> None:
        self.copies.clear()
        for name, own in self.model.named_parameters(prefix[:-1], remove_duplicate=False):
            if is_by_parts(own) and name in state:
                state[name] = laid_out(state[name], own.device_mesh, own.placements)

    def check(self) -> None:
        copies, self.copies = self.copies, {}
        for name, (copy, version) in copies.items():
            if copy._version != version:
                raise InputError(
                    f"{name} is split by part, so state_dict() had a copy of it, which has been "
                    "written to; pass that dictionary to load_state_dict"
                )

    def weights(self) -> dict[str, Any]:
        self.is_own_call = True
        try:
            return dict(self.model.state_dict())
        finally:
            self.is_own_call = False
            self.copies.clear()

    def full(self) -> dict[str, Tensor]:
        is_first, is_sender = not dist.get_rank(), not self.stages.mesh[0]
        own = {}
        for name, tensor in self.weights().items():
            whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
            if is_sender:
                own[name] = whole.to("cpu", copy=True) if torch.is_tensor(whole) else whole
        # A tensor at a time, since a message passes through the accelerator's memory.
        for peer in self.stages.mesh.tolist()[1:] if is_first else []:
            while (entry := receive(peer)) is not None:
                own[entry[0]] = entry[1]
        if is_sender and not is_first:
            for entry in [*own.items(), None]:
                dist.send_object_list([entry], dst=0)
        return own if is_first else {}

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
        """Each parameter carries its group's settings, since stages have different groups."""
        state = {f"model.{name}": value for name, value in self.weights().items()}
        for name, parameter, group in self.parameters_of(optimizer) if optimizer else []:
            assert optimizer
            for key, value in optimizer.state.get(parameter, {}).items():
                state[f"optimizer.{name}:{key}"] = in_one_block(value)
            for key in group.keys() - {"params", "param_names"}:
                state[f"settings.{name}:{key}"] = group[key]
        dcp.save(state, checkpoint_id=folder)

    def load(self, folder: str | PathLike[str], optimizer: Optimizer | None) -> None:
        try:
            stored = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
        except OSError as error:
            raise InputError(f"{folder} holds no checkpoint: {error.strerror}") from None
        if missing := [name for name in self.names if f"model.{name}" not in stored]:
            raise InputError(f"the checkpoint in {folder} has no {missing[0]}")
        if optimizer and not any(key.startswith("settings.") for key in stored):
            raise InputError(f"the checkpoint in {folder} was saved without an optimizer")
        weights = self.weights()
        state = {f"model.{name}": value for name, value in weights.items()}
        own = {row[0]: row[1:] for row in self.parameters_of(optimizer)} if optimizer else {}
        places = {}
        for key, entry in stored.items():
            kind, _, rest = key.partition(".")
            name, _, field = rest.rpartition(":")
            if kind != "model" and name in own:
                state[key] = room_for(entry, own[name][0], kind == "optimizer" and field != "step")
                places[key] = kind, field, *own[name]
        dcp.load(state, checkpoint_id=folder)
        self.model.load_state_dict({name: state[f"model.{name}"] for name in weights})
        for key, (kind, field, parameter, group) in places.items():
            assert optimizer
            value = state[key]
            if isinstance(value, DTensor) and is_by_parts(parameter):
                value = laid_out(value, parameter.device_mesh, parameter.placements)
            if field == "step" and (group.get("fused") or group.get("capturable")):
                value = value.to(parameter.device)
            (group if kind == "settings" else optimizer.state[parameter])[field] = value


def receive(peer: int) -> Any:
    box = [None]
    dist.recv_object_list(box, src=peer)
    return box[0]


def room_for(entry: Any, parameter: Tensor, may_be_sharded: bool) -> Any:
    """What a stored piece of an optimizer's state is read into."""
    if not isinstance(entry, TensorStorageMetadata):
        return None
    if entry.size == parameter.shape and may_be_sharded:
        return in_one_block(torch.zeros_like(parameter, dtype=entry.properties.dtype))
    device = parameter.device if entry.size else "cpu"
    return torch.zeros(entry.size, dtype=entry.properties.dtype, device=device)
