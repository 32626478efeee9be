"""A program's graph as a list of calls, none of which writes in place.

PyTorch decomposes each operator that the library has no translation for. Only those are traced
again, which is much quicker than ExportedProgram.run_decompositions, and keeps detach and no_grad.
"""

import dataclasses
import functools
import itertools
import operator
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _complex, _library, _rules
from ._errors import InputError, first_line

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Views that keep the order of the elements.
RESHAPES = {
    *("alias", "contiguous", "flatten", "reshape", "reshape_as", "squeeze", "to", "type_as"),
    *("unflatten", "unsqueeze", "view", "view_as", "_unsafe_view"),
}


@dataclasses.dataclass(eq=False)
class Value:
    """A leaf, or one result of a call. It never changes."""

    fake: Any
    needs_gradient: bool = False
    call: "Call | None" = None
    in_no_grad: bool = False


@dataclasses.dataclass(eq=False)
class Call:
    name: str
    module: str
    op: Any
    args: list[Any]
    results: list[Value] = dataclasses.field(default_factory=list)

    def operands(self) -> list[Value]:
        lists = (arg if isinstance(arg, list | tuple) else [arg] for arg in self.args)
        return [one for elements in lists for one in elements if type(one) is Value]


@dataclasses.dataclass(eq=False)
class Tensor:
    """What the program sees: a write in place gives it another value, and its base too."""

    value: Value
    view: tuple[Any, list[Any]] | None = None  # the call that made it from its first argument
    base_value: Value | None = None  # that argument's, when this was last made from it


def module_of(node: Any) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return paths[-1] if paths else ""


def fakes_of(args: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.value.fake, args)


def in_schema_order(op: Any, args: Any, keywords: Any) -> list[Any]:
    rest = op._schema.arguments[len(args) :]
    return [*args, *(keywords.get(a.name, a.default_value) for a in rest)]


def as_called(op: Any, args: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    pairs = list(zip(op._schema.arguments, args, strict=True))
    return [x for a, x in pairs if not a.kwarg_only], {
        a.name: x for a, x in pairs if a.kwarg_only and x != a.default_value
    }


def run(op: Any, args: list[Any]) -> Any:
    positional, keywords = as_called(op, fakes_of(args))
    return op(*positional, **keywords)


def out_of_place(op: Any) -> Any:
    name = op.overloadpacket.__name__
    name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    return getattr(getattr(aten, name, None), op._overloadname, None)


def split(x: Any, sizes: list[Any], dim: int = 0) -> list[Any]:
    """As slices. PyTorch's own decomposition works on strides."""
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice.Tensor(x, dim, start, end) for start, end in ends]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Passes the operators of a decomposition to the walk."""

    def __init__(self, walk: "Walk") -> None:
        super().__init__()
        self.walk = walk
        self.seen: dict[int, tuple[Any, Tensor]] = {}  # by id; holding a fake keeps its id its own

    def lend(self, tensor: Tensor) -> Any:
        fake = tensor.value.fake.detach()
        self.seen[id(fake)] = fake, tensor
        return fake

    def tensors(self, fakes: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda fake: self.seen[id(fake)][1], fakes)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            given = self.tensors(in_schema_order(func, args, kwargs or {}))
            made = self.walk.apply(func, given, result)
            for fake, tensor in zip(tree_leaves(result), tree_leaves(made), strict=True):
                self.seen[id(fake)] = fake, tensor
        return result


class Walk:
    def __init__(self, fake_mode: Any) -> None:
        self.fake_mode = fake_mode
        self.translated = set(_library.text("sw_ops", "*::*").split())
        self.decompositions = decomposition_table | dict(core_aten_decompositions().items())
        self.decompositions[aten.split_with_sizes.default] = split
        self.calls: list[Call] = []
        self.claims: list[Any] = []  # what the program asserts of its sizes
        self.warnings: list[str] = []
        self.detached: dict[Value, Value] = {}
        self.name = self.module = ""  # of the node being walked
        self.in_no_grad = False
        self.failure: Exception | None = None  # of the last decomposition that failed

    def refuse(self, reason: str) -> InputError:
        return InputError(f"node '{self.name}' {reason}")

    def add(self, call: Call, fakes: list[Any]) -> None:
        stops = call.op is aten.detach.default
        is_trained = not stops and any(value.needs_gradient for value in call.operands())
        call.results = [
            Value(fake, is_trained and fake.dtype.is_floating_point, call, self.in_no_grad)
            for fake in fakes
        ]
        self.calls.append(call)

    def emit(self, op: Any, args: list[Any], fakes: Any) -> Any:
        call = Call(self.name, self.module, op, tree_map_only(Tensor, self.read, args))
        self.add(call, [leaf for leaf in tree_leaves(fakes) if isinstance(leaf, torch.Tensor)])
        results = iter(call.results)
        return tree_map_only(torch.Tensor, lambda _: Tensor(next(results)), fakes)

    def read(self, tensor: Tensor) -> Value:
        """A gradient stops where a value leaves no_grad, so the block's layers stay whole."""
        value = self.current(tensor)
        if self.in_no_grad or not (value.in_no_grad and value.needs_gradient):
            return value
        if value not in self.detached:
            assert value.call
            call = Call(
                f"{value.call.name}_no_grad", value.call.module, aten.detach.default, [value]
            )
            call.results.append(self.detached.setdefault(value, Value(value.fake, call=call)))
            self.calls.append(call)
        return self.detached[value]

    def shares_memory(self, tensor: Tensor) -> bool:
        """Whether a view is one: reshape, contiguous and `to` may copy."""
        if tensor.view:
            op, args = tensor.view
            with self.fake_mode:
                if not torch._C._is_alias_of(run(op, args), args[0].value.fake):
                    tensor.view = None
        return tensor.view is not None

    def current(self, tensor: Tensor) -> Value:
        if tensor.view:
            op, args = tensor.view
            if self.current(args[0]) is not tensor.base_value and self.shares_memory(tensor):
                outer, self.in_no_grad = self.in_no_grad, tensor.value.in_no_grad
                tensor.value = self.emit(op, args, tensor.value.fake).value
                tensor.base_value, self.in_no_grad = args[0].value, outer
        return tensor.value

    def write(self, tensor: Tensor, new: Tensor) -> None:
        if not self.shares_memory(tensor):
            tensor.value = new.value
            return
        assert tensor.view
        op, (base, *rest) = tensor.view
        name, fake = op.overloadpacket.__name__, base.value.fake
        if name in RESHAPES:
            whole = self.emit(aten.reshape.default, [new, list(fake.shape)], fake)
        elif name in ("slice", "select"):
            whole = self.emit(getattr(aten, f"{name}_scatter").default, [base, new, *rest], fake)
        elif name in ("t", "transpose"):
            whole = self.emit(op, [new, *rest], fake)
        elif name == "permute":
            back = sorted(range(fake.dim()), key=lambda axis: rest[0][axis] % fake.dim())
            whole = self.emit(op, [new, back], fake)
        else:
            raise self.refuse(f"writes in place through {op.name()}, which is not read")
        self.write(base, whole)

    def apply_in_place(self, op: Any, args: list[Any], fakes: Any) -> Any:
        plain, target = out_of_place(op), args[0]
        written = [a for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        if plain is None or plain is op or [a.name for a in written] != ["self"]:
            raise self.refuse(f"writes in place with {op.name()}, which is not read")
        if torch.Tag.inplace_view in op.tags:
            return self.apply(plain, args, fakes)
        old = self.current(target)
        if self.in_no_grad and old.needs_gradient and not old.in_no_grad:
            self.warnings.append(
                f"Node '{self.name}' changes a trained tensor in place under no_grad, so no "
                "gradient flows back from there; write the change without no_grad."
            )
        defaults = [a.default_value for a in plain._schema.arguments[len(args) :]]
        self.write(target, self.apply(plain, [*args, *defaults], old.fake))
        return target

    def decompose(self, op: Any, args: list[Any], function: Any = None) -> Any:
        """None unless all the parts have translations."""
        function = function or (
            op.decompose if op._can_decompose() else self.decompositions.get(op)
        )
        if function is None:
            return None
        recorder, start = Recorder(self), len(self.calls)
        positional, keywords = as_called(op, args)
        try:
            with self.fake_mode:
                positional, keywords = tree_map_only(Tensor, recorder.lend, (positional, keywords))
                with recorder:
                    result = function(*positional, **keywords)
            made = None if result is NotImplemented else recorder.tensors(result)
        except Exception as error:  # it can fail in any way, as on a size that depends on data
            self.failure = error
            return None
        is_whole = all(call.op.name() in self.translated for call in self.calls[start:])
        return made if is_whole else None

    def apply_rule(self, op: Any, args: list[Any], fakes: Any, function: Any) -> Any:
        """A function that the user gave for the operator."""
        place, self.failure = f"({op.name()}) has a rule that", None
        if (made := self.decompose(op, args, function)) is None:
            cause = first_line(self.failure) if self.failure else "it uses an unknown operator"
            raise self.refuse(f"{place} cannot be traced: {cause}")
        found, wanted = (
            [(tuple(x.shape), x.dtype) for x in tree_leaves(results)]
            for results in (fakes_of(made), fakes)
        )
        if found != wanted:
            raise self.refuse(f"{place} gives {found}, not {wanted}")
        return made

    def apply(self, op: Any, args: list[Any], fakes: Any) -> Any:
        """The tensors that a call gives. `fakes` has their shapes and types."""
        if op._schema.is_mutable:
            return self.apply_in_place(op, args, fakes)
        rule = None if op.name() in self.translated else _rules.rule_of(op)
        if callable(rule):
            return self.apply_rule(op, args, fakes, rule)
        is_open = op.name() not in self.translated and rule is None
        if is_open and (made := self.decompose(op, args)) is not None:
            return made
        made = self.emit(op, args, fakes)
        if isinstance(made, Tensor) and (op.is_view or op.overloadpacket.__name__ in RESHAPES):
            made.view, made.base_value = (op, args), args[0].value
        return made

    def enter(self, node: Any, args: list[Any]) -> Any:
        """A block under no_grad or autocast. The latter's types are in its nodes' results."""
        kind, outer = node.target.name(), self.in_no_grad
        if kind not in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            raise self.refuse(
                f"is a {kind}, which is not read; export one path, or unroll the loop"
            )
        if kind == "wrap_with_set_grad_enabled":
            self.in_no_grad = not args[0]
        at = next(i for i, arg in enumerate(args) if isinstance(arg, torch.fx.GraphModule))
        results = self.graph(args[at], args[at + 1 :])
        self.in_no_grad = outer
        return results

    def visit(self, node: Any, args: Any, keywords: Any) -> Any:
        fakes = node.meta.get("val")
        self.name, self.module = node.name, module_of(node)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return self.enter(node, list(args))
        if node.target is aten._assert_scalar.default and isinstance(args[0], torch.SymBool):
            self.claims.append(args[0].node.expr)
        if not isinstance(node.target, torch._ops.OpOverload):
            if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fakes)):
                raise self.refuse(f"calls {node.target}, which is not an operator")
            return fakes
        has_tensor = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fakes))
        if not has_tensor and not node.target._schema.is_mutable:
            return fakes  # a size, or an assertion
        args = in_schema_order(node.target, args, keywords)
        traced = [given.meta.get("val") for given in node.all_input_nodes]
        if any(map(_complex.is_complex, tree_leaves([fakes, traced]))):
            return self.apply_to_pairs(node, args)
        if self.in_no_grad and self.returns_itself(node.target, args):
            return args[0]
        return self.apply(node.target, args, fakes)

    def returns_itself(self, op: Any, args: list[Any]) -> bool:
        """As `to` and `contiguous` may. The trace then reads their result wherever the module read
        their argument, even after no_grad."""
        if not (args and isinstance(args[0], Tensor) and op._can_decompose()):
            return False
        with self.fake_mode:
            return not op._schema.is_mutable and run(op, args) is args[0].value.fake

    def apply_to_pairs(self, node: Any, args: list[Any]) -> Any:
        """A complex tensor's value is real, with one more axis."""
        traced = torch.fx.node.map_arg(node.args, lambda given: given.meta.get("val"))
        gives_complex = _complex.is_complex(node.meta.get("val"))
        function = functools.partial(_complex.on_pairs, node.target, traced, gives_complex)
        if (made := self.decompose(node.target, args, function)) is None:
            raise self.refuse(f"has complex numbers in {node.target.name()}, which is not read")
        return made

    def check(self, outputs: list[Value]) -> None:
        """For a walk that has something to make sure of at its end."""

    def graph(self, module: Any, inputs: list[Any]) -> Any:
        known = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, keywords = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "get_attr":
                known[node] = getattr(module, node.target)
            elif node.op == "call_function":
                known[node] = self.visit(node, args, keywords)
        return args[0]  # of the last node, the output
