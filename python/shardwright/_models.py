"""Every kind of model as a file that the library reads."""

import hashlib
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _hub, _modules
from ._errors import InputError, needs_extra, needs_recent, needs_recent_for
from ._files import append, is_special, pack, replace
from ._modules import Purpose, is_instance

ARCHIVE = ".pt2"


class File:
    """The user's own file."""

    is_temporary = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frozen: list[str] = []  # the parameters of an ONNX export that need no gradient

    def place_beside(self, plan: Path) -> Path:
        return Path(self.path.name) if is_special(plan) else plan.parent / self.path.name

    def copy_beside(self, plan: Path) -> Path:
        copy = self.place_beside(plan)
        replace(copy, self.path.read_bytes())
        return copy


class TemporaryFile(File):
    """A converted model. It is named after its contents, so a copy replaces no other model."""

    is_temporary = True

    def __init__(self, name: str, packed: bytes, suffix: str = ".onnx.gz") -> None:
        folder = tempfile.mkdtemp(prefix="shardwright-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        stem = re.sub(r"[^\w.-]+", "-", name)[:64].strip(".-") or "model"
        super().__init__(Path(folder, f"{stem}-{hashlib.sha256(packed).hexdigest()[:8]}{suffix}"))
        replace(self.path, packed)


def needs_converting(model: str) -> bool:
    return model.endswith(ARCHIVE) or _hub.names_one(model)


def program_file(name: str, head: bytes, weights: Iterable[memoryview]) -> File:
    file = TemporaryFile(name, head, ".aten")
    append(file.path, weights)
    return file


def converted_file(name: str, contents: bytes) -> File:
    return TemporaryFile(name, contents, ".onnx.gz" if _modules.is_onnx(contents) else ".aten")


def as_file(
    model: Any,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    with_weights: bool = False,
    purpose: Purpose = _modules.INFERENCE,
) -> File:
    """`with_weights` keeps the parameters' values, which only a run on real inputs needs."""
    if is_instance(model, "torch.nn", "Module"):
        needs_recent_for(model)
        contents = _modules.convert(model, example_inputs, dynamic_shapes, purpose, with_weights)
        file = converted_file(type(model).__name__, contents)
        if _modules.is_onnx(contents):
            file.frozen = _modules.frozen_in_onnx(model, contents)
        return file
    if example_inputs is not None or dynamic_shapes is not None:
        raise InputError("example_inputs and dynamic_shapes are only for a torch.nn.Module")
    if is_instance(model, "onnx", "ModelProto"):
        return TemporaryFile(model.graph.name, pack(model))
    if is_instance(model, "torch.export", "ExportedProgram"):
        needs_recent("planning an ExportedProgram", "torch")
        from . import _program

        return program_file("program", *_program.write(model, with_weights))
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            "a model is a path, 'hf:NAME', an onnx.ModelProto, a torch.nn.Module or a "
            f"torch.export.ExportedProgram, not a {type(model).__name__}"
        )
    if _hub.names_one(name := os.fsdecode(model)):
        needs_recent(name, "torch", "transformers")
        return converted_file(_hub.short_name(name), _hub.converted(name, purpose))
    if name.endswith(ARCHIVE):
        with needs_extra("torch", name):
            from . import _archive
        return program_file(Path(name).stem, *_archive.convert(Path(name), with_weights))
    return File(Path(name))
