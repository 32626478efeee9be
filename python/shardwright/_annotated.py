"""An .aten file as an ONNX model, for `export --to onnx` to annotate.

The file's operators are replayed for PyTorch's exporter, at the plan's sizes. Each result gets the
name that the library gives it, which is how the annotations find their nodes.
"""

import ast
import collections
import json
import math
import operator
import struct
import zlib
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import opset23

from . import _operators, _program, _tracing
from ._errors import InputError

DTYPES = {own: getattr(torch, name) for name, own in _program.DTYPES.items()}
ARITHMETIC: dict[Any, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: math.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{"floor": math.floor, "ceiling": math.ceil, "Max": max, "Min": min, "max": max, "min": min},
    **{"FloorToInt": math.floor, "CeilToInt": math.ceil, "TruncToInt": int, "ToFloat": float},
    **{"IntTrueDiv": operator.truediv, "FloatTrueDiv": operator.truediv, "Mod": operator.mod},
    **{
        "PythonMod": operator.mod,
        "FloorDiv": operator.floordiv,
        "CeilDiv": lambda x, y: -(-x // y),
    },
}


def unchanged(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mark = torch.library.custom_op("shardwright::mark_result", unchanged, mutates_args=())
mark.register_fake(unchanged)


def size_value(size: Any, dims: dict[str, int]) -> Any:
    def value(node: Any) -> Any:
        match node:
            case ast.Name():
                return dims[node.id]
            case ast.UnaryOp(op=ast.USub()):
                return -value(node.operand)
            case ast.BinOp():
                return ARITHMETIC[type(node.op)](value(node.left), value(node.right))
            case ast.Call(func=ast.Name(id=name)):
                return ARITHMETIC[name](*map(value, node.args))
        return node.value

    if not isinstance(size, str) or size in dims:
        return dims.get(size, size)
    number = value(ast.parse(size, mode="eval").body)
    return int(number) if number == int(number) else number


def operator_called(name: str) -> Any:
    space, _, full = name.partition("::")
    packet, _, overload = full.partition(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


class Replay(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, document: Any, dims: dict[str, int]) -> None:
        super().__init__()
        self.document, self.dims = document, dims

    def empty(self, entry: Any) -> torch.Tensor:
        shape = [size_value(size, self.dims) for size in entry["shape"]]
        return torch.empty(shape, dtype=DTYPES[entry["dtype"]], device="meta")

    def argument(self, value: Any, kind: str, tensors: list[Any]) -> Any:
        match value:
            case list():
                return [self.argument(element, kind, tensors) for element in value]
            case {"tensor": number}:
                return tensors[number]
            case {"size": size}:
                return size_value(size, self.dims)
            case {"float": text}:
                return float(text)
            case str() if "Device" in kind:
                return torch.device("meta")
            case str() if "str" not in kind:  # a type, a layout or a memory format
                return getattr(torch, value.removeprefix("torch."))
        return value

    def forward(self, *leaves: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tensors: list[Any] = list(leaves)
        for call in self.document["operators"]:
            op = operator_called(call["op"])
            pairs = zip(call["args"], op._schema.arguments, strict=True)
            args = [self.argument(value, str(formal.type), tensors) for value, formal in pairs]
            positional, keywords = _operators.as_called(op, args)
            made = op(*positional, **keywords)
            made = [made] if isinstance(made, torch.Tensor) else made
            for tensor, entry in zip(made, call["results"], strict=True):
                tensors.append(entry and mark(tensor.to(DTYPES[entry["dtype"]])))
        return tuple(tensors[entry["tensor"]].clone() for entry in self.document["outputs"])


def result_names(document: Any) -> list[str]:
    """As src/import/torch/import.c gives them."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for call in document["operators"]:
        for _ in filter(None, call["results"]):
            seen[name := call["name"]] += 1
            names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


def rename(graph: onnx.GraphProto, document: Any) -> None:
    """Each mark is an Identity. It goes, unless what it reads has a name of ours already."""
    leaves = [*document["inputs"], *document["stored"]]
    new = {value.name: entry["name"] for value, entry in zip(graph.input, leaves, strict=True)}
    for value, entry in zip(graph.output, document["outputs"], strict=True):
        new[value.name] = entry["name"]
    taken, made = set(new.values()), {name for node in graph.node for name in node.output}
    marks = [n for n in graph.node if any("mark_result" in e.value for e in n.metadata_props)]
    for node, name in zip(marks, result_names(document), strict=True):
        new[node.output[0]] = f"{name}#0" if name in taken else name
        if node.input[0] in made and node.input[0] not in new:
            new[node.input[0]] = new[node.output[0]]
            node.Clear()
    kept = [node for node in graph.node if node.op_type]
    for node in kept:
        del node.metadata_props[:]
        for names in node.input, node.output:
            names[:] = [name and new.get(name, f"onnx::{name}") for name in names]
    for value in *graph.input, *graph.output, *graph.initializer:
        value.name = new.get(value.name, f"onnx::{value.name}")
    del graph.value_info[:], graph.node[:], graph.metadata_props[:]
    graph.node.extend(kept)


def add_values(graph: onnx.GraphProto, document: Any, data: bytes) -> None:
    """A stored tensor that has values becomes an initializer; any other stays an input."""
    declared = {value.name: value for value in graph.input}
    for entry in document["stored"]:
        if "offset" in entry:
            size = math.prod(entry["shape"]) * DTYPES[entry["dtype"]].itemsize
            kind = declared[entry["name"]].type.tensor_type.elem_type
            raw = data[entry["offset"] : entry["offset"] + size]
            graph.initializer.add(
                name=entry["name"], data_type=kind, dims=entry["shape"], raw_data=raw
            )
            graph.input.remove(declared[entry["name"]])


def as_onnx(path: Path, dims: dict[str, int]) -> bytes:
    """The library has read the file, so it is whole."""
    contents = path.read_bytes()
    start = len(_program.MAGIC) + struct.calcsize("<qq")
    end = start + struct.unpack_from("<q", contents, len(_program.MAGIC))[0]
    document = json.loads(zlib.decompress(contents[start:end]))
    translations = {torch.ops.shardwright.mark_result.default: lambda x: opset23.Identity(x)}
    if any(call["op"] == "shardwright::attention" for call in document["operators"]):
        from ._attention import TRANSLATIONS

        translations |= TRANSLATIONS
    replay = Replay(document, dims)
    leaves = tuple(map(replay.empty, [*document["inputs"], *document["stored"]]))
    try:
        proto = _tracing.trace(replay, leaves, None, translations)
    except InputError as error:
        raise InputError(str(error).replace("Replay", f"'{path.name}'", 1)) from error.__cause__
    rename(proto.graph, document)
    add_values(proto.graph, document, contents[end:])
    proto.metadata_props.add(key="shardwright.program", value=path.name)
    return bytes(proto.SerializeToString())
