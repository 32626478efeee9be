"""A call of the module, as the program's inputs; and its outputs, as the module would give them."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_structure, tree_unflatten, treespec_loads

from ..._errors import InputError
from ..._plan import Record
from .description import Program

LABELS = "labels"
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def is_idle(name: str, value: Any) -> bool:
    """Whether an argument that the plan lacks changes nothing."""
    if name == "attention_mask" and isinstance(value, Tensor):
        return bool(value.all())
    return value is None or (name == "use_cache" and value is False)


class Interface:
    def __init__(self, model: Module, program: Program) -> None:
        self.adds_labels = bool(program.loss and program.loss.row == "cross_entropy")
        own = [name for name in program.inputs if name != LABELS or not self.adds_labels]
        self.traced: dict[str, Any] = json.loads(program.interface or "{}")
        self.leaves = self.traced.get("inputs") or [{"name": name} for name in own]
        self.outputs = [out.name for out in program.outputs if out.name]
        self.is_transformers = hasattr(model, "config")
        specs = [tree_structure(0)] * len(self.leaves)
        if self.traced.get("in_spec"):
            listed, named = treespec_loads(self.traced["in_spec"]).children()
            specs = [*listed.children(), *named.children()]
        names = self.traced.get("arguments") or own
        self.arguments = dict(zip(names, specs, strict=True))
        formals = inspect.signature(model.forward).parameters.values()
        self.positional = [formal.name for formal in formals if formal.kind in POSITIONAL]
        if not self.positional or names[0] not in self.positional:
            self.positional = names

    def bind(self, inputs: Any, target: Any) -> dict[str, Tensor]:
        given = dict(inputs) if isinstance(inputs, Mapping) else {}
        if not given:
            listed = inputs if isinstance(inputs, tuple | list) else [inputs]
            if len(listed) > len(self.positional):
                raise InputError(
                    f"the model takes {len(self.positional)} inputs, not {len(listed)}"
                )
            given = dict(zip(self.positional, listed, strict=False))
        if LABELS in self.arguments and target is not None:
            given.setdefault(LABELS, target)
        for name in (n for n, x in given.items() if n not in self.arguments and not is_idle(n, x)):
            advice = {
                LABELS: "pass them as the target, with each at the position that predicts it",
                "attention_mask": "a causal model needs none for padding on the right",
            }.get(name, "leave it out")
            raise InputError(
                f"the plan was made without the input {name}; {advice}, or plan with it among "
                "example_inputs"
            )
        bound, leaves = {}, iter(self.leaves)
        for name, spec in self.arguments.items():
            own = [next(leaves) for _ in range(spec.num_leaves)]
            if name not in given and any("name" in leaf for leaf in own):
                raise InputError(f"the plan has an input {name}, which was not given")
            try:
                values = spec.flatten_up_to(given[name]) if name in given else []
            except ValueError as error:
                raise InputError(f"{name} is not of the form that was planned: {error}") from None
            for leaf, value in zip(own, values, strict=False):
                if "name" in leaf and isinstance(value, Tensor):
                    bound[leaf["name"]] = value
                elif (
                    "name" in leaf or isinstance(value, Tensor) or leaf.get("value", value) != value
                ):
                    planned = "a tensor" if "name" in leaf else repr(leaf.get("value"))
                    raise InputError(f"the plan was made for {planned} as {name}")
        return bound

    def sizes(self, program: Program, bound: Mapping[str, Tensor]) -> dict[str, int]:
        """The plan's named sizes, as these inputs have them."""
        sizes = dict(program.sizes)
        for name, shape in self.traced.get("shapes", {}).items():
            for size, found in zip(shape, bound[name].shape, strict=False):
                if size in sizes and found != program.sizes[size]:
                    sizes[size] = found
        return sizes

    def check_buffers(self, model: Module, moving: set[str | None]) -> None:
        """The plan may have folded a buffer's values into its constants."""
        for name, buffer in model.named_buffers():
            if name in self.traced.get("buffers", ()) and name not in moving:
                from ..._program import fingerprint

                tolerance = 1e-2 if buffer.element_size() < 4 else 1e-4
                planned, found = self.traced["buffers"][name], fingerprint(buffer)
                if any(
                    abs(a - b) > tolerance * planned[0] for a, b in zip(planned, found, strict=True)
                ):
                    raise InputError(
                        f"the buffer {name} has other values than the plan was made with; plan "
                        "again from this module, or from one on the meta device"
                    )

    def result(self, outputs: Mapping[str, Any]) -> Any:
        """An output that `outputs` lacks is None."""
        if self.traced.get("out_spec"):
            leaves = [
                outputs.get(leaf["name"]) if "name" in leaf else leaf.get("value")
                for leaf in self.traced["outputs"]
            ]
            return tree_unflatten(leaves, treespec_loads(self.traced["out_spec"]))
        values = [outputs.get(name) for name in self.outputs]
        if self.is_transformers or self.traced:
            return Record(zip(self.outputs, values, strict=True))
        return values[0] if len(values) == 1 else tuple(values)


def labels_for(program: Program, target: Any, is_read: bool) -> Tensor:
    if not is_read:
        return torch.zeros((), dtype=torch.int64).expand(program.inputs[LABELS].shape)
    if not isinstance(target, Tensor):
        raise InputError("the plan's cross-entropy needs a tensor of labels as the target")
    return target


def check_inputs(program: Program, bound: Mapping[str, Tensor]) -> None:
    for name, x in bound.items():
        planned = program.inputs[name]
        if x.shape != planned.shape:
            raise InputError(
                f"the input {name} has the shape {list(x.shape)}, where the plan has "
                f"{list(planned.shape)}; only a size with a name, as in dynamic_shapes, may change"
            )
        if x.is_floating_point() != planned.dtype.is_floating_point:
            raise InputError(f"the input {name} is {x.dtype}, where the plan has {planned.dtype}")


def with_all_samples(x: Tensor, samples: list[int], batch: int) -> Tensor:
    """Puts a rank's own samples in their places. The others' memory is never touched."""
    if len(x) != len(samples):
        raise InputError(f"this rank reads {len(samples)} samples, but was given {len(x)}")
    places = torch.tensor(samples, dtype=torch.int64, device=x.device)
    return x.new_empty(batch, *x.shape[1:]).index_copy_(0, places, x)
