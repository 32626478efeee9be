"""A torch.export program as an .aten file, whose form is in docs/reference/aten.md."""

import dataclasses
import json
import math
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import treespec_dumps

from . import _complex, _rules
from ._errors import InputError
from ._operators import SYMBOLIC, Call, Tensor, Value, Walk, module_of
from ._symbols import DependsOnData, Sizes

MAGIC = b"SW-ATEN1"
DTYPES = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"{u}int{bits}": f"{u or 'i'}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    **{"bfloat16": "bf16", "bool": "bool"},
}
KINDS = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer"}
APPLIED = re.compile(r"(\w+)\.apply\(.*\n\s*File .*, in forward\n")
Entry = dict[str, Any]


@dataclasses.dataclass
class Source:
    """What a program does not say of the module that it was traced from."""

    axes: list[dict[int, Any]]  # for each input, the names or Dims of its sizes
    warnings: dict[str, str]  # by topic; one that ends in ":SIZE>N" or "<N" holds only then
    walk: Callable[[Any], Walk]
    fixed: dict[str, int] = dataclasses.field(default_factory=dict)
    storages: dict[str, Entry] = dataclasses.field(default_factory=dict)  # by parameter
    usual: dict[str, int] | None = None


def has_values(tensor: torch.Tensor) -> bool:
    return not tensor.is_meta and not isinstance(tensor, torch._subclasses.FakeTensor)


def identity(tensor: torch.Tensor) -> object:
    """Equal for tied parameters, which a saved program holds as views of one storage."""
    if not has_values(tensor):  # all of these load into one storage
        return id(tensor)
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def lost_ties(program: Any) -> dict[str, str]:
    """Ties between parameters without values, which saving drops.

    A trace reads tied parameters under one of their names. So a parameter that is never read is
    tied to one of its shape, of another module, that its own module reads.
    """
    names, state = program.graph_signature.inputs_to_parameters, program.state_dict
    nodes = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    borrowed = {
        (module_of(reader), node.meta["val"].shape): names[node.name]
        for node in nodes
        for reader in node.users
        if module_of(reader) != names[node.name].rpartition(".")[0]
    }
    unread = (names[node.name] for node in nodes if not node.users)
    places = {name: (name.rpartition(".")[0], state[name].shape) for name in unread}
    return {
        name: borrowed[place]
        for name, place in places.items()
        if place in borrowed and not has_values(state[name])
    }


def output_names(program: Any) -> list[str]:
    """The keys of a returned dictionary, such as "loss" and "logits"; or else the nodes' names."""
    specs = [s for s in program.graph_signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
    keys = program.call_spec.out_spec.context if program.call_spec.out_spec else None
    is_flat = isinstance(keys, list) and len(keys) == len(specs)
    return [str(key) for key in keys or ()] if is_flat else [spec.arg.name for spec in specs]


def needed(calls: list[Call], outputs: list[Value]) -> set[Value]:
    found = set(outputs)
    for call in reversed(calls):
        if not found.isdisjoint(call.results):
            found.update(call.operands())
    return found


def unseen_backward(functions: Iterable[str]) -> dict[str, str]:
    """A warning, by topic, for the torch.autograd.Functions that a trace went through."""
    names = ", ".join(sorted(set(functions)))
    sentence = (
        f"The backward method of {names} is not seen, so gradients, and their time and memory, are "
        "those of the operators in its forward method. If that matters, write it with detach."
    )
    return {"backward:train": sentence} if names else {}


def applied_functions(program: Any) -> Iterator[str]:
    """All that a program keeps of them is a line of its stack traces."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            yield from APPLIED.findall(node.meta.get("stack_trace") or "")


def warning_entry(topic: str, sentence: str) -> str | Entry:
    if topic.endswith(":train"):
        return {"text": sentence, "if": "train"}
    guard = re.search(r":(\w+)([<>])(\d+)$", topic)
    return {"text": sentence, "if": guard.groups()} if guard else sentence


def structure_text(spec: Any) -> str | None:
    """None if it has a class that PyTorch cannot name."""
    try:
        return str(treespec_dumps(spec))
    except (NotImplementedError, TypeError):
        return None


class Writer:
    def __init__(self, program: Any, with_weights: bool, source: Source | None) -> None:
        self.source = source or Source([], unseen_backward(applied_functions(program)), Walk)
        self.program, self.with_weights = program, with_weights
        self.inputs: dict[str, Value] = {}
        self.stored: dict[Value, tuple[str, torch.Tensor, str]] = {}
        self.ties: dict[object, Tensor] = {}
        self.lost_ties = {} if source else lost_ties(program)
        nodes = program.graph.find_nodes(op="placeholder")
        specs = program.graph_signature.input_specs
        self.leaves = [self.leaf(s, n.meta.get("val")) for s, n in zip(specs, nodes, strict=True)]
        fakes = {name: value.fake for name, value in self.inputs.items()}
        self.sizes = Sizes(fakes, self.source.axes)
        self.descriptions: dict[
            int, Entry
        ] = {}  # by the id of a fake, which copies of layers share
        self.returned: list[Entry] = []
        self.numbers: dict[Value, int] = {}
        self.weights: list[torch.Tensor] = []
        self.offset = 0

    def leaf(self, spec: Any, fake: Any) -> Any:
        if not isinstance(fake, torch.Tensor):
            return fake
        if spec.kind == InputKind.USER_INPUT:
            return Tensor(self.inputs.setdefault(spec.arg.name, Value(fake)))
        name, state = self.lost_ties.get(spec.target, spec.target), self.program.state_dict
        real = state[name] if name in state else self.program.constants[name]
        is_parameter = spec.kind == InputKind.PARAMETER
        key = identity(real) if is_parameter else spec.target
        if key not in self.ties:
            if real.is_complex() and not is_parameter:
                fake, real = torch.view_as_real(fake), torch.view_as_real(real.resolve_conj())
            self.ties[key] = Tensor(Value(fake, is_parameter and real.requires_grad))
            self.stored[self.ties[key].value] = spec.target, real, KINDS.get(spec.kind, "constant")
        return self.ties[key]

    def described(self, value: Value) -> Entry:
        if id(value.fake) not in self.descriptions:
            dtype = str(value.fake.dtype).removeprefix("torch.")
            if dtype not in DTYPES:
                raise InputError(f"has the type {dtype}, which is not read")
            shape = [self.sizes.text(size) for size in value.fake.shape]
            self.descriptions[id(value.fake)] = {"dtype": DTYPES[dtype], "shape": shape}
        return self.descriptions[id(value.fake)]

    def numbered(self, value: Value, is_needed: bool = True) -> Entry | None:
        self.numbers[value] = len(self.numbers)
        return self.described(value) if is_needed else None

    def leaf_entry(self, name: str, value: Value) -> Entry:
        try:
            return {"name": name, **(self.numbered(value) or {})}
        except InputError as error:
            raise InputError(f"'{name}' {error}") from None

    def stored_entries(self, read: set[Value]) -> Iterator[Entry]:
        for value, (name, real, kind) in self.stored.items():
            is_parameter = kind == "parameter"
            if not is_parameter and value not in read:
                continue
            entry = self.leaf_entry(name, value)
            entry["kind"] = kind
            if is_parameter and not real.requires_grad:
                entry["frozen"] = True
            if name in self.source.storages:
                entry["storage"] = self.source.storages[name]
            if has_values(real) and (self.with_weights or not is_parameter):
                entry["offset"] = self.offset
                self.offset += real.nbytes
                self.weights.append(real)
                if not is_parameter:  # the file is named after its head, which must then differ
                    entry["crc32"] = zlib.crc32(bytes_of(real))
            yield entry

    def argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return {"tensor": self.numbers[value]}
        if isinstance(value, list | tuple):
            return [self.argument(element) for element in value]
        if isinstance(value, SYMBOLIC):
            return {"size": str(self.sizes.text(value))}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        return value if isinstance(value, int | float | str | None) else str(value)

    def call_entry(self, call: Call, read: set[Value]) -> Entry:
        place = f"node '{call.name}' ({call.op.name()})" + (call.module and f" in {call.module}")
        try:
            rule = _rules.rule_of(call.op)
            ranks = ([v.fake.dim() for v in side] for side in (call.operands(), call.results))
            return {
                **({"rule": rule.entry(*ranks)} if isinstance(rule, _rules.Equation) else {}),
                "name": call.name,
                "op": call.op.name(),
                "module": call.module,
                "args": self.argument(call.args),
                "results": [self.numbered(value, value in read) for value in call.results],
            }
        except DependsOnData:
            raise InputError(
                f"{place} has a size or a number that depends on data; export it with a fixed one"
            ) from None
        except InputError as error:
            raise InputError(f"{place} {error}") from None

    def outputs(self, walk: Walk) -> dict[str, Value]:
        specs, last = self.program.graph_signature.output_specs, self.program.graph.output_node()
        if any(_complex.is_complex(node.meta.get("val")) for node in last.all_input_nodes):
            raise InputError("an output is complex, which is not read")
        with torch.no_grad(), enable_python_dispatcher():
            results = zip(specs, walk.graph(self.program.graph_module, self.leaves), strict=True)
        own = [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]
        outputs: dict[str, Value] = {}
        for number, (name, result) in enumerate(zip(output_names(self.program), own, strict=True)):
            if isinstance(result, Tensor):
                name = f"{name}_{number}" if name in outputs else name
                outputs[name] = walk.read(result)
            self.returned.append(
                {"name": name} if isinstance(result, Tensor) else self.other(result)
            )
        walk.check(list(outputs.values()))
        return outputs

    def other(self, leaf: Any) -> Entry:
        """An argument or a result that is not a tensor."""
        try:
            return {"value": self.argument(leaf)}
        except DependsOnData:
            return {}

    def interface(self) -> Entry:
        specs, call = self.program.graph_signature.input_specs, self.program.module_call_graph[0]
        return {
            "arguments": call.signature.forward_arg_names,
            "in_spec": structure_text(call.signature.in_spec),
            "out_spec": structure_text(call.signature.out_spec),
            "inputs": [
                {"name": spec.arg.name} if isinstance(leaf, Tensor) else self.other(leaf)
                for spec, leaf in zip(specs, self.leaves, strict=True)
                if spec.kind == InputKind.USER_INPUT
            ],
            "outputs": self.returned,
            "shapes": {name: self.described(x)["shape"] for name, x in self.inputs.items()},
            "buffers": {
                name: fingerprint(real)
                for value, (name, real, kind) in self.stored.items()
                if kind == "buffer" and value in self.numbers and has_values(real)
            },
        }

    def guards(self, claims: list[Any]) -> list[list[str]]:
        found = [*self.sizes.ranges(self.program), *self.sizes.recorded(self.program)]
        found += [guard for claim in claims for guard in self.sizes.asserted(claim)]
        # As with the ranges, a trace is taken to hold for a size of 1.
        kept = dict.fromkeys(
            tuple(guard) for guard in found if guard[1:] not in (["!=", "1"], [">", "1"])
        )
        return [list(guard) for guard in kept]

    def document(self) -> Entry:
        if not self.inputs:
            raise InputError("the program takes no tensor")
        mode = next(iter(self.inputs.values())).fake.fake_mode
        made_before = mode.shape_env.guards if mode.shape_env else []
        walk, first_new = self.source.walk(mode), len(made_before)
        outputs = self.outputs(walk)
        read = needed(walk.calls, list(outputs.values()))
        return {
            "inputs": [self.leaf_entry(name, value) for name, value in self.inputs.items()],
            "stored": list(self.stored_entries(read)),
            "operators": [
                self.call_entry(call, read)
                for call in walk.calls
                if not read.isdisjoint(call.results)
            ],
            "outputs": [
                {"name": name, "tensor": self.numbers[value], **self.described(value)}
                for name, value in outputs.items()
            ],
            "guards": self.guards(walk.claims + [g.expr for g in made_before[first_new:]]),
            "warnings": [
                *walk.warnings,
                *(warning_entry(*w) for w in self.source.warnings.items()),
            ],
            "fixed": self.source.fixed,
            "interface": json.dumps(self.interface()),
        } | ({} if self.source.usual is None else {"usual": self.source.usual})


def fingerprint(tensor: torch.Tensor) -> list[float]:
    """The sum of the magnitudes, and a sum that depends on the order."""
    values = tensor.detach().cpu().flatten().double().nan_to_num(0, 1, -1).clamp(-1e30, 1e30)
    return [values.abs().sum().item(), (values * torch.arange(len(values)).cos()).sum().item()]


def bytes_of(tensor: torch.Tensor) -> memoryview:
    return memoryview(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy())


def write(
    program: Any, with_weights: bool, source: Source | None = None
) -> tuple[bytes, Iterator[memoryview]]:
    """The file's head, and then its tensors, one at a time."""
    writer = Writer(program, with_weights, source)
    text = json.dumps(writer.document(), separators=(",", ":")).encode()
    packed = zlib.compress(text, 3)
    head = MAGIC + struct.pack("<qq", len(packed), len(text)) + packed
    return head, map(bytes_of, writer.weights)
