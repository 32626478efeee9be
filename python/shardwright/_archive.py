"""A .pt2 file, loaded without the code that it was exported from."""

import contextlib
import importlib
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import _program
from ._errors import InputError

# An operator's argument types in a schema, by the archive's words for them.
TYPES = {
    "as_tensor": "Tensor",
    "as_none": "Tensor?",
    "as_int": "SymInt",
    "as_sym_int": "SymInt",
    "as_float": "float",
    "as_bool": "bool",
    "as_string": "str",
    "as_scalar_type": "ScalarType",
    "as_device": "Device",
}


def read_graph(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith("/models/model.json")]
            return json.loads(archive.read(names[0]))["graph_module"]
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except Exception:  # a damaged archive can fail in any way
        raise InputError(f"'{path}' is not a program that torch.export.save wrote") from None


def nodes_of(graph: Any) -> Iterator[Any]:
    for node in graph["nodes"]:
        yield node
        for argument in node["inputs"]:
            if "as_graph" in argument["arg"]:
                yield from nodes_of(argument["arg"]["as_graph"]["graph"])


def type_of(value: dict[str, Any]) -> str:
    (kind,) = value
    return TYPES.get(kind) or TYPES[kind.removesuffix("s")] + "[]"


def declare_custom_operators(graph: Any, undo: contextlib.ExitStack) -> None:
    """PyTorch loads only operators that it knows. A declaration is enough, since none is run."""
    for node in nodes_of(graph):
        if not (found := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", node["target"])):
            continue
        space, name, overload = found.groups()
        if hasattr(getattr(getattr(torch.ops, space), name, None), overload):
            continue
        inputs = ", ".join(f"{type_of(i['arg'])} {i['name']}" for i in node["inputs"])
        outputs = ", ".join(type_of(output) for output in node["outputs"])
        library = undo.enter_context(torch.library._scoped_library(space, "FRAGMENT"))
        library.define(f"{name}.{overload}".removesuffix(".default") + f"({inputs}) -> ({outputs})")
        # The archive does not say which arguments an operator writes to, but such a one is only
        # called for its effect.
        if "Tensor?" in outputs or not outputs:
            raise InputError(f"the operator {space}::{name} writes in place, which is not read")


def import_output_types(graph: Any) -> None:
    """The classes that a model of transformers returns are registered when their module loads."""
    calls = json.dumps(graph["module_call_graph"])
    for module in sorted(set(re.findall(r'"(transformers(?:\.\w+)+)\.\w+\\"', calls))):
        importlib.import_module(module)


def convert(path: Path, with_weights: bool) -> tuple[bytes, Iterator[memoryview]]:
    graph = read_graph(path)
    with contextlib.ExitStack() as undo:
        logger = logging.getLogger("torch.export")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        try:
            import_output_types(graph)
            declare_custom_operators(graph["graph"], undo)
            program = torch.export.load(path)
        except Exception as error:  # PyTorch's own are of many types
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"PyTorch {torch.__version__} cannot load '{path}': {cause}"
            ) from error
        try:
            return _program.write(program, with_weights)
        except InputError as error:
            raise InputError(f"'{path}': {error}") from None
