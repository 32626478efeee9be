"""A model's weights, or only its adapters, in the files that transformers or PEFT reads.

Every rank takes part, and rank 0 writes. Nothing in the folder is replaced until all is written, in
a draft folder inside it.
"""

import contextlib
import copy
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from .._disk import WriteError, cause, publish, together
from . import adapters
from .description import Program
from .sharded import Sharded
from .weights import INDEX

FILE_BYTES = 2 << 30  # of a file of weights, and so of what rank 0 holds
DRAFT = ".shardwright-draft"
INTERIM = re.compile(r"model-\d+-of-\d+\.[0-9a-f]{32}\.safetensors")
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


def publish_all(draft: Path, path: Path) -> None:
    """Weights go last, so that a new folder that has them has the rest."""
    files = [file for file in draft.rglob("*") if file.is_file()]
    for file in sorted(files, key=lambda file: (file.suffix == ".safetensors", file)):
        (target := path / file.relative_to(draft)).parent.mkdir(exist_ok=True)
        publish(file, target)


def sweep(path: Path) -> None:
    """Deletes what a save left, but for the files that the index names."""
    shutil.rmtree(path / DRAFT, ignore_errors=True)
    with contextlib.suppress(OSError, ValueError, KeyError):
        index, files = path / INDEX, list(path.iterdir())
        kept = json.loads(index.read_bytes())["weight_map"].values() if index in files else ()
        for file in files:
            if INTERIM.fullmatch(file.name) and file.name not in kept:
                file.unlink()


def save_weights(model: Module, path: Path, write: Write) -> None:
    """Several files cannot replace others in one step, but their index can. So they arrive under
    interim names, and get the usual ones when the index no longer has the old files by those."""
    from safetensors.torch import save_file

    first: dict[int, tuple[str, Tensor]] = {}
    for name, x in model.state_dict(keep_vars=True).items():
        first.setdefault(id(x), (name, x.detach()))
    state, draft, save = dict(first.values()), path / DRAFT, uuid.uuid4().hex
    groups = list(in_files(state))
    stems = [f"model-{i + 1:05}-of-{len(groups):05}" for i in range(len(groups))]
    usual, interim = ([f"{stem}{end}.safetensors" for stem in stems] for end in ("", f".{save}"))

    def write_index(files: list[str], to: Path) -> None:
        places = {name: file for file, names in zip(files, groups, strict=True) for name in names}
        size = sum(x.nbytes for x in state.values())
        to.write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": places}))

    def finish() -> None:
        model.config.architectures = [type(model).__name__]
        config = copy.deepcopy(model.config)
        vars(config).pop("quantization_config", None)  # the weights are written wide
        config.save_pretrained(draft / "settings")
        if model.can_generate():
            model.generation_config.save_pretrained(draft / "settings")
        write_index(interim, draft / "interim")
        write_index(usual, draft / "usual")
        for file in interim:
            publish(draft / file, path / file)
        publish_all(draft / "settings", path)
        publish(draft / "interim", path / INDEX)
        (path / "model.safetensors").unlink(missing_ok=True)  # it would be read in their place
        for file, name in zip(interim, usual, strict=True):
            try:
                os.link(path / file, draft / name)
            except OSError:  # without hard links the interim names stay, and load as well
                return
            publish(draft / name, path / name)
        publish(draft / "usual", path / INDEX)

    for file, names in zip(interim, groups, strict=True):
        tensors = gathered({name: state[name] for name in names})
        write(save_file, tensors, draft / file, {"format": "pt"})
    write(finish)


def save_adapters(model: Module, program: Program, path: Path, write: Write) -> None:
    """PEFT itself writes those of its own model."""
    named, draft = dict(model.named_parameters()), path / DRAFT
    trained = gathered(
        {n: x for n, x in named.items() if x.requires_grad or adapters.is_adapter(n)}
    )

    def write_with_peft() -> None:
        if (path / "README.md").exists():  # PEFT adds to the model card that it finds
            shutil.copy(path / "README.md", draft)
        save = type(model).save_pretrained
        save(model, str(draft), state_dict=trained, save_embedding_layers=False)

    if program.lora:
        write(adapters.write, model, program, trained, draft)
    else:
        write(write_with_peft)
    write(publish_all, draft, path)


def save_pretrained(model: Module, program: Program, folder: str | os.PathLike[str]) -> None:
    path = Path(folder)

    def write(action: Any, *arguments: Any) -> None:
        with together(lambda error: WriteError(f"cannot save the model in {path}: {cause(error)}")):
            try:
                if not dist.get_rank():
                    action(*arguments)
            except BaseException:
                sweep(path)
                raise

    write(sweep, path)
    write(os.makedirs, path / DRAFT, 0o777, True)
    if program.lora or hasattr(model, "peft_config"):
        save_adapters(model, program, path, write)
    else:
        save_weights(model, path, write)
    write(sweep, path)
