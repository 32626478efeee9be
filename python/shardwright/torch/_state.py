"""Checkpoints of a model on DTensor and FSDP.

Two things mislead PyTorch's own functions. A stage has only its own parameters, so its optimizer's
groups differ from the others'. And a weight that is split by part has several blocks on a device,
where a checkpoint takes a shard for one.
"""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn import Module

from .._errors import InputError
from ._axis import parts_of
from ._checkpoints import Checkpoints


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


class State(Checkpoints):
    """Hooks that make `state_dict` and `load_state_dict` safe for torch.distributed.checkpoint."""

    def __init__(self, model: Module, names: dict[str, str], stages: DeviceMesh) -> None:
        super().__init__(model, names)
        self.stages = stages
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

    def storable(self, value: Any) -> Any:
        return in_one_block(value)

    def restored(self, value: Any, parameter: Tensor) -> Any:
        if isinstance(value, DTensor) and is_by_parts(parameter):
            return laid_out(value, parameter.device_mesh, parameter.placements)
        return value


def receive(peer: int) -> Any:
    box = [None]
    dist.recv_object_list(box, src=peer)
    return box[0]
