"""Buffers that no checkpoint holds, such as a rotary table, through `to_empty`."""

import collections
import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._errors import InputError
from ._stages import slots_of


def blank_value(buffer: Tensor) -> Any:
    if buffer.is_floating_point() or buffer.is_complex():
        return torch.nan
    return False if buffer.dtype == torch.bool else torch.iinfo(buffer.dtype).max


def is_blank(buffer: Tensor) -> bool:
    if not buffer.numel() or torch._subclasses.fake_tensor.is_fake(buffer):
        return False
    value = blank_value(buffer)
    return bool((buffer.isnan() if value is torch.nan else buffer == value).all())


def initialise(model: Module, path: str) -> None:
    """transformers computes a module's buffers in `_init_weights` of the nearest model above it."""
    parts = path.split(".")
    for depth in reversed(range(len(parts) + 1)):
        if hasattr(above := model.get_submodule(".".join(parts[:depth])), "_init_weights"):
            with torch.no_grad():
                above._init_weights(model.get_submodule(path))
            return


class Buffers:
    """Replaces the model's `to_empty` by one that keeps ties and the values of buffers."""

    def __init__(self, model: Module) -> None:
        self.model = model
        self.blank: dict[str, tuple[Tensor, int]] = {}  # by name, with the version
        model.to_empty = functools.partial(self.to_empty, model.to_empty)

    def to_empty(self, inner: Any, *, device: Any, recurse: bool = True) -> Module:
        model, ties = self.model, collections.defaultdict(list)
        for slot in slots_of(model):
            ties[id(getattr(*slot))].append(slot)
        old = dict(model.named_buffers(recurse=recurse, remove_duplicate=False))
        inner(device=device, recurse=recurse)
        for first, *others in ties.values():
            for owner, name in others:
                owner._parameters[name] = getattr(*first)
        owners: dict[str, None] = {}
        for name, buffer in old.items():
            path, _, own = name.rpartition(".")
            new = model.get_buffer(name)
            if not buffer.is_meta:
                new.copy_(buffer)
            elif own in model.get_submodule(path)._non_persistent_buffers_set:
                self.blank[name] = new.fill_(blank_value(new)), new._version
                owners[path] = None
        for path in owners:
            initialise(model, path)
        return model

    def check(self) -> None:
        for name, (buffer, version) in self.blank.items():
            is_untouched = self.model.get_buffer(name) is buffer and buffer._version == version
            if is_untouched and is_blank(buffer):
                raise InputError(
                    f"the buffer {name} has no values: it was made on the meta device, and no "
                    "state_dict holds it; set it after to_empty, or make it on a real device"
                )
        self.blank.clear()
