"""A model's weights, or only its adapters, in the files that transformers or PEFT reads.

Every rank takes part, and rank 0 writes.
"""

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from . import adapters
from .description import Program
from .sharded import Sharded
from .weights import INDEX

FILE_BYTES = 2 << 30  # of a file of weights, and so of what rank 0 holds
Write = Callable[..., None]  # calls its first argument with the others, on rank 0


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


def gathered(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In rank 0's CPU memory."""
    tensors = {}
    for name, x in state.items():
        whole = x.full_tensor() if isinstance(x, Sharded) else x
        if not dist.get_rank():
            tensors[name] = whole.cpu().contiguous()
    return tensors


def save_weights(model: Module, path: Path, write: Write) -> None:
    from safetensors.torch import save_file

    first: dict[int, tuple[str, Tensor]] = {}
    for name, x in model.state_dict(keep_vars=True).items():
        first.setdefault(id(x), (name, x.detach()))
    state = dict(first.values())
    groups = list(in_files(state))
    files = [f"model-{i + 1:05}-of-{len(groups):05}.safetensors" for i in range(len(groups))]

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
        config = copy.deepcopy(model.config)
        vars(config).pop("quantization_config", None)  # the weights are written wide
        config.save_pretrained(path)
        if model.can_generate():
            model.generation_config.save_pretrained(path)

    for file, names in zip(files, groups, strict=True):
        tensors = gathered({name: state[name] for name in names})
        write(save_file, tensors, path / f"{file}.new", {"format": "pt"})
    write(finish)


def save_adapters(model: Module, program: Program, path: Path, write: Write) -> None:
    """PEFT itself writes those of its own model."""
    named = dict(model.named_parameters())
    trained = gathered(
        {n: x for n, x in named.items() if x.requires_grad or adapters.is_adapter(n)}
    )
    if program.lora:
        write(adapters.write, model, program, trained, path)
    else:
        save = type(model).save_pretrained
        write(lambda: save(model, str(path), state_dict=trained, save_embedding_layers=False))


def save_pretrained(model: Module, program: Program, folder: str | os.PathLike[str]) -> None:
    path, failure = Path(folder), [None]

    def write(action: Any, *arguments: Any) -> None:
        try:
            if not dist.get_rank() and not failure[0]:
                action(*arguments)
        except Exception as error:  # the others must hear of it, or they would wait for ever
            failure[0] = f"{path}: {error}"  # type: ignore[call-overload]

    write(os.makedirs, path, 0o777, True)
    if program.lora or hasattr(model, "peft_config"):
        save_adapters(model, program, path, write)
    else:
        save_weights(model, path, write)
    dist.broadcast_object_list(failure)
    if failure[0]:
        raise OSError(failure[0])
