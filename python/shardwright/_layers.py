"""Trace a deep model in the time of a shallow one.

1. The model's own loop runs whole. Of the calls of a list's layers that are alike, the first is
   traced, between two marks. Each later one is a single operator, `shardwright::same_layer`.
2. Layers are alike if their modules, settings and shapes are. Calls are alike if each argument is
   the same, or is a tensor of the same shape that was made since the first call began. A layer
   that uses its own index is like no other.
3. The walk repeats the first call's operators for each later one. It raises Irregular if the first
   has an effect besides its results.
"""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from ._operators import Call, Tensor, Value, Walk

INDICES = frozenset(("layer_idx", "layer_id", "layer_index", "layer_number"))
ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
# All that a number is put to, by special method. Any other use fails, and then no layer is copied.
USES: dict[str, Any] = {
    **{f"__{use.__name__}__": use for use in (int, float, bool, str, repr, hash, format, getattr)},
    **{
        f"__{name}__": getattr(operator, f"__{name}__")
        for name in (*ARITHMETIC, *"index neg eq ne lt le gt ge".split())
    },
    **{
        f"__r{name}__": lambda x, y, name=name: getattr(operator, f"__{name}__")(y, x)
        for name in ARITHMETIC
    },
}
CONTENTS = frozenset(("_parameters", "_buffers", "_modules"))

LIBRARY = torch.library.Library("shardwright", "FRAGMENT")
LIBRARY.define("mark_layer(Tensor[] tensors, int number) -> ()")
LIBRARY.define("same_layer(Tensor[] inputs, Tensor[] like, int number, int shift) -> Tensor[]")
LIBRARY.impl("mark_layer", lambda *_: None, "CompositeExplicitAutograd")
LIBRARY.impl(
    "same_layer",
    lambda inputs, like, *_: [torch.empty_like(result) for result in like],
    "CompositeExplicitAutograd",
)
MARK, SAME = torch.ops.shardwright.mark_layer.default, torch.ops.shardwright.same_layer.default


class Irregular(Exception):
    """A layer's effect is more than its results."""


def comparable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [comparable(element) for element in value]
    if isinstance(value, dict):  # hooks go by numbers of their own
        return [(not isinstance(k, int) and k, comparable(v)) for k, v in value.items()]
    if isinstance(value, functools.partial):
        return comparable([value.func, value.args, value.keywords])
    if isinstance(value, torch.SymInt):
        return value.node.expr
    if isinstance(getattr(value, "__self__", None), torch.nn.Module):
        return value.__func__
    if isinstance(value, torch.nn.Module) and not any(vars(value)[name] for name in CONTENTS):
        return likeness(value)
    return id(value) if hasattr(value, "shape") else value


def form(tensor: torch.Tensor) -> list[Any]:
    return [comparable(tensor.shape), tensor.dtype, tensor.device]


def state(layer: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(
        [
            *layer.named_parameters(remove_duplicate=False),
            *layer.named_buffers(remove_duplicate=False),
        ]
    )


def likeness(layer: torch.nn.Module) -> list[Any]:
    skipped = INDICES | CONTENTS
    return [
        *((name, form(tensor)) for name, tensor in state(layer).items()),
        *(
            (
                name,
                type(part),
                comparable({k: v for k, v in vars(part).items() if k not in skipped}),
            )
            for name, part in layer.named_modules(remove_duplicate=False)
        ),
    ]


def alike_layers(module: torch.nn.Module, path: str = "") -> Iterator[dict[int, Any]]:
    """The outermost groups of a list's layers that are alike: paths and layers, by index."""
    kinds: list[tuple[list[Any], dict[int, Any]]] = []
    for name, part in module.named_children():
        if isinstance(module, torch.nn.ModuleList) and name.isdigit() and any(part.children()):
            kind = likeness(part)
            if not any(kind == known for known, _ in kinds):
                kinds.append((kind, {}))
            next(group for known, group in kinds if kind == known)[int(name)] = path + name, part
        else:
            yield from alike_layers(part, f"{path}{name}.")
    for _, group in kinds:
        is_called = not isinstance(next(iter(group.values()))[1], torch.nn.ModuleList)
        if len(group) > 1 and is_called:
            yield group
        else:
            for name, part in group.values():
                yield from alike_layers(part, f"{name}.")


def watched(index: Any, on_use: Callable[[], None]) -> Any:
    """Stands for a number. Passing it on, as to a cache that is not there, is no use of it."""

    def method(function: Any) -> Any:
        def use(_: Any, *others: Any) -> Any:
            on_use()
            return function(index, *others)

        return use

    if type(index) is not int:
        on_use()
        return index
    methods = {name: method(function) for name, function in USES.items()}
    return type("Index", (), {**methods, "__class__": property(method(type))})()


@contextlib.contextmanager
def watching_indices(layer: torch.nn.Module) -> Iterator[set[str]]:
    """Yields a set that gains the name of any index that is used."""
    used: set[str] = set()
    hidden = {
        (part, name): vars(part).pop(name)
        for part in layer.modules()
        for name in INDICES & vars(part).keys()
    }
    usual = torch.nn.Module.__getattr__

    def look_up(part: Any, name: str) -> Any:
        if name in INDICES and (part, name) in hidden:
            return watched(hidden[part, name], functools.partial(used.add, name))
        return usual(part, name)

    try:
        with mock.patch.object(torch.nn.Module, "__getattr__", look_up):
            yield used
    finally:
        for (part, name), index in hidden.items():
            vars(part)[name] = index


def tensors_of(leaves: list[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def node_of(tensor: torch.Tensor) -> Any:
    """None for a tensor that the trace has not met."""
    tracer = proxy_tensor.get_proxy_mode().tracer
    return proxy_tensor.get_proxy_slot(tensor, tracer, None, lambda slot: slot.proxy.node)


@dataclass
class Traced:
    """The call of a layer that stands for others."""

    number: int
    index: int
    outline: list[Any]
    arguments: list[torch.Tensor]
    inputs: list[torch.Tensor]  # the arguments, and then the layer's own tensors
    start: Any  # the last node before it
    result: Any = None

    def stands_for(self, outline: list[Any], arguments: list[torch.Tensor]) -> bool:
        """Two masks of one shape may still follow different rules, so an older tensor must be
        the very one."""
        return outline == self.outline and all(
            given is own or ((node := node_of(given)) is not None and node > self.start)
            for given, own in zip(arguments, self.arguments, strict=True)
        )

    def new_results(self) -> list[torch.Tensor]:
        results = {id(tensor): tensor for tensor in tensors_of(tree_leaves(self.result))}
        return [x for x in results.values() if not any(x is given for given in self.inputs)]

    def again(self, inputs: list[torch.Tensor], index: int) -> Any:
        like = self.new_results()
        made = SAME(inputs, like, self.number, index - self.index)
        new = dict(zip(map(id, self.inputs + like), inputs + made, strict=True))
        return tree_map_only(torch.Tensor, lambda tensor: new[id(tensor)], self.result)


@dataclass
class Copier:
    paths: list[str] = field(default_factory=list)  # of the layers that were traced, by number

    def call(
        self,
        known: list[Traced],
        index: int,
        path: str,
        layer: Any,
        usual: Any,
        /,
        *a: Any,
        **k: Any,
    ) -> Any:
        leaves, structure = tree_flatten((a, k))
        arguments = tensors_of(leaves)
        inputs = arguments + list(state(layer).values())
        first_places = {id(tensor): place for place, tensor in reversed([*enumerate(inputs)])}
        outline = [
            *(structure, torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()),
            [form(x) if isinstance(x, torch.Tensor) else comparable(x) for x in leaves],
            [first_places[id(tensor)] for tensor in inputs],
        ]
        for traced in known:
            if traced.stands_for(outline, arguments):
                return traced.again(inputs, index)
        start = next(reversed(proxy_tensor.get_proxy_mode().tracer.graph.nodes))
        traced = Traced(len(self.paths), index, outline, arguments, inputs, start)
        self.paths.append(path)
        MARK(inputs, traced.number)
        before = likeness(layer), comparable(leaves)
        with watching_indices(layer) as read:
            traced.result = usual(*a, **k)
        # The caller gets aliases, so that a result which also leaves by another way is noticed.
        aliases = {id(tensor): torch.ops.aten.alias(tensor) for tensor in traced.new_results()}
        result = tree_map_only(torch.Tensor, lambda x: aliases.get(id(x), x), traced.result)
        MARK(list(aliases.values()), traced.number)
        if not read and before == (likeness(layer), comparable(tree_leaves((a, k)))):
            known.append(traced)
        return result


@contextlib.contextmanager
def copied(model: torch.nn.Module) -> Iterator[list[str]]:
    """Yields a list that gains the path of each layer that is traced, for LayerWalk."""
    copier = Copier()
    with contextlib.ExitStack() as undo:
        for group in list(alike_layers(model)):
            known: list[Traced] = []
            for index, (path, layer) in group.items():
                forward = functools.partial(copier.call, known, index, path, layer, layer.forward)
                functools.update_wrapper(forward, layer.forward)
                undo.enter_context(mock.patch.object(layer, "forward", forward))
        yield copier.paths


@dataclass
class Span:
    """A traced layer's calls."""

    inputs: list[Value]
    given: list[Tensor]
    calls: slice
    results: list[Value] = field(default_factory=list)


class LayerWalk(Walk):
    def __init__(self, fake_mode: Any, paths: list[str]) -> None:
        super().__init__(fake_mode)
        self.paths = paths
        self.spans: dict[int, Span] = {}
        self.copies: collections.Counter[int] = collections.Counter()
        self.writing: set[int] = set()  # the layers that write to an input

    def mark(self, tensors: list[Tensor], number: int) -> None:
        values = [self.current(tensor) for tensor in tensors]
        if number not in self.spans:
            self.spans[number] = Span(values, tensors, slice(len(self.calls), None))
            return
        span = self.spans[number]
        span.calls, span.results = slice(span.calls.start, len(self.calls)), values
        if [tensor.value for tensor in span.given] != span.inputs:
            self.writing.add(number)

    def repeat(self, inputs: list[Tensor], number: int, shift: int) -> list[Tensor]:
        span, path, outer = self.spans[number], self.paths[number], self.in_no_grad
        stem, _, index = path.rpartition(".")
        moved = f"{stem}.{int(index) + shift}"
        known = {old: self.current(new) for old, new in zip(span.inputs, inputs, strict=True)}

        def argument(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [argument(element) for element in value]
            return self.read(Tensor(known.get(value, value))) if type(value) is Value else value

        for call in self.calls[span.calls]:
            is_own = f"{call.module}.".startswith(f"{path}.")
            module = moved + call.module.removeprefix(path) if is_own else call.module
            self.in_no_grad = any(result.in_no_grad for result in call.results)
            copy = Call(f"{call.name}_plus{shift}", module, call.op, argument(call.args))
            self.add(copy, [result.fake for result in call.results])
            known.update(zip(call.results, copy.results, strict=True))
        self.in_no_grad = outer
        self.copies[number] += 1
        return [Tensor(known.get(result, result)) for result in span.results]

    def visit(self, node: Any, args: Any, keywords: Any) -> Any:
        if node.target is MARK:
            return self.mark(*args)
        if node.target is SAME:
            return self.repeat(args[0], *args[2:])
        return super().visit(node, args, keywords)

    def check(self, outputs: list[Value]) -> None:
        """What a copied layer makes may be read outside it only as its result."""
        inner = {
            value: span.calls
            for span in map(self.spans.__getitem__, self.copies)
            for call in self.calls[span.calls]
            for value in call.results
            if value not in span.results
        }
        if self.writing & self.copies.keys() or not inner.keys().isdisjoint(outputs):
            raise Irregular
        for place, call in enumerate(self.calls):
            if any(value in inner and place >= inner[value].stop for value in call.operands()):
                raise Irregular
