"""A PyTorch module as an .aten file, through torch.export. The module is left as it was."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torch.fx.config
from torch.export import Dim, dynamic_shapes
from torch.fx.experimental import _config as tracing_config
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _layers, _program, _quantised
from ._errors import InputError, first_line
from ._modules import Purpose, unlogged

Written = tuple[bytes, Iterator[memoryview]]
LAYERDROP = (
    "The setting layerdrop was not applied, so every layer runs in every step. Take the step's "
    "time as the longest that it can be."
)


class Never(float):
    """A probability that no draw falls below. Comparing a real one would depend on data."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> bool:
        return func.__name__.strip("_") in ("gt", "ge")


class LiteralsOnHost(TorchFunctionMode):  # type: ignore[misc]
    """A tensor that is made from numbers on the meta device would lose them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor:
            like, *args = args
            func, kwargs = torch.tensor, {"dtype": like.dtype, "device": like.device} | kwargs
        is_literal = func in (torch.tensor, torch.as_tensor) and args
        if is_literal and str(kwargs.get("device")) == "meta" and not torch.is_tensor(args[0]):
            return func(*args, **kwargs | {"device": "cpu"}).to("meta")
        return func(*args, **kwargs)


@contextlib.contextmanager
def in_mode(module: torch.nn.Module, train: bool) -> Iterator[dict[str, str]]:
    """Without a KV cache or checkpointing, which are the plan's to choose. Yields warnings.

    A module that is already training keeps the parts that it has in evaluation mode.
    """
    doubts: dict[str, str] = {}
    with contextlib.ExitStack() as undo:

        def change(owner: Any, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
            if getattr(getattr(part, "config", None), "use_cache", False):
                change(part.config, "use_cache", False)
            if vars(part).get("gradient_checkpointing") is True:
                change(part, "gradient_checkpointing", False)
            if train and isinstance(chance := vars(part).get("layerdrop"), int | float):
                doubts |= {"layerdrop": LAYERDROP} if chance else {}
                change(part, "layerdrop", Never())
        if not (train and module.training):
            module.train(train)
        yield doubts


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.enter_context(unlogged())
        undo.enter_context(mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True))
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        undo.enter_context(contextlib.redirect_stderr(io.StringIO()))  # a failed trace's graph
        yield


@contextlib.contextmanager
def noting_functions() -> Iterator[set[str]]:
    """Yields a set that gains the name of each torch.autograd.Function that is applied."""
    names: set[str] = set()
    usual = vars(torch.autograd.Function)["apply"]

    def apply(function: Any, *positional: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled() and not function.__module__.startswith("torch."):
            names.add(function.__name__)
        return usual.__get__(None, function)(*positional, **keywords)

    with mock.patch.object(torch.autograd.Function, "apply", classmethod(apply)):
        yield names


def as_arguments(model: Any, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copies, since a trace takes one tensor that is given twice for one input."""
    if inputs is None:
        raise InputError(f"{type(model).__name__} needs example_inputs; meta tensors will do")
    given = dict(inputs) if isinstance(inputs, Mapping) else inputs
    given = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone(memory_format=torch.contiguous_format), given
    )
    if isinstance(inputs, Mapping):
        return (), given
    return tuple(given) if isinstance(given, tuple | list) else (given,), {}


def free_axes(model: Any, arguments: Any, shapes: Any) -> list[dict[int, Any]]:
    """For each tensor among the arguments, the names or Dims of its symbolic sizes, by axis."""
    found: dict[int, dict[int, Any]] = {}

    def note(path: Any, tensor: Any, axes: Any) -> None:
        if torch.is_tensor(tensor) and axes:
            pairs = axes.items() if isinstance(axes, dict) else enumerate(axes)
            found[id(tensor)] = {axis % tensor.dim(): size for axis, size in pairs if size}

    if shapes and isinstance(shapes, dict | tuple | list):
        given, shapes = dynamic_shapes._combine_args_for_tracing(model, *arguments, shapes)
        if not isinstance(shapes, dict):
            given = type(shapes)(given.values())
        dynamic_shapes._tree_map_with_path(note, given, shapes, tree_name="inputs")
    return [found.get(id(leaf), {}) for leaf in _layers.tensors_of(tree_leaves(arguments))]


def traced(model: Any, arguments: Any, shapes: Any) -> tuple[Any, list[dict[int, Any]]]:
    try:
        axes = free_axes(model, arguments, shapes)
        tensors = _layers.tensors_of(tree_leaves(arguments))
        sizes = [x.shape[axis] for x, free in zip(tensors, axes, strict=True) for axis in free]
        unnamed = tree_map_only(str, lambda _: Dim.DYNAMIC, shapes)
        # PyTorch otherwise takes an example's size of 1 for a constant.
        with tracing_config.patch(backed_size_oblivious=1 in sizes), LiteralsOnHost():
            return torch.export.export(model, *arguments, dynamic_shapes=unnamed), axes
    except Exception as error:  # the module's own code can fail in any way
        raise InputError(
            f"PyTorch cannot export {type(model).__name__}: {first_line(error)}"
        ) from error


def write(
    model: Any,
    inputs: Any,
    shapes: Any,
    purpose: Purpose,
    with_weights: bool = False,
    doubts: Callable[[], dict[str, str]] = dict,
    fixed: Mapping[str, int] | None = None,
    usual: dict[str, int] | None = None,
) -> Written:
    """`doubts` gives warnings by topic, once the module has been traced. `fixed` has the sizes
    that went into the inputs' shapes as numbers, but which a job may still name, and `usual`
    those that a job may leave out."""
    arguments = as_arguments(model, inputs)
    with (
        in_mode(model, purpose.train) as own_doubts,
        _quantised.as_plain(model) as (storages, unread),
        quiet(),
        torch.enable_grad(),
    ):

        def attempt(paths: list[str]) -> Written:
            with noting_functions() as applied:
                program, axes = traced(model, arguments, shapes)
            found = own_doubts | unread | doubts() | _program.unseen_backward(applied)
            walk = functools.partial(_layers.LayerWalk, paths=paths)
            source = _program.Source(axes, found, walk, dict(fixed or {}), storages, usual)
            return _program.write(program, with_weights, source)

        with _layers.copied(model) as paths:
            try:
                return attempt(paths)
            except (_layers.Irregular, InputError):
                if not paths:
                    raise
        return attempt([])  # it will tell whether a fault is the model's own
