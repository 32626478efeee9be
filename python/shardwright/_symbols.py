"""A program's symbolic sizes: their names, and the guards that its trace holds under."""

import re
from collections.abc import Iterator
from typing import Any

import sympy
import torch

RELATION = re.compile(r" (==|!=|<=|>=|<|>) ")
SPELLINGS = {
    "torch.sym_m": "m",
    "math.floor": "floor",
    "math.ceil": "ceiling",
    "torch.sym_float": "",
}


class DependsOnData(Exception):
    """A size or a number that does not follow from the inputs' sizes."""


def size_called(label: str, dim: Any = None) -> Any:
    if hasattr(dim, "root"):  # a derived Dim
        return dim.fn(size_called(dim.root.__name__))
    return sympy.Symbol(label, integer=True, positive=True)


class Sizes:
    """A size has the name that `axes` gives it. A program has lost those of its Dims, so any other
    size is named after its first use."""

    def __init__(self, inputs: dict[str, torch.Tensor], axes: list[dict[int, Any]]) -> None:
        self.inputs = inputs
        self.named: dict[Any, Any] = {}  # each symbol, in terms of the names
        self.texts: dict[Any, int | str] = {}
        for tensor, given in zip(inputs.values(), axes, strict=False):
            for axis, dim in given.items():
                label = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
                if label and isinstance(size := tensor.shape[axis], torch.SymInt):
                    self.name(size.node.expr, size_called(label, dim))
        taken = {str(symbol) for value in self.named.values() for symbol in value.free_symbols}
        for number, (name, tensor) in enumerate(inputs.items()):
            holds_tokens = tensor.dim() == 2 and not tensor.is_floating_point()
            usual = [] if number else ["batch", "sequence"] if holds_tokens else ["batch"]
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    is_usual = usual[axis:] and usual[axis] not in taken
                    label = usual[axis] if is_usual else f"{name}_{axis}"
                    self.name(size.node.expr, size_called(label))

    def name(self, size: Any, symbol: Any) -> None:
        size = size.xreplace(self.named)
        new = size.free_symbols - {s for value in self.named.values() for s in value.free_symbols}
        if len(new) == 1:  # a derived Dim is linear in its root
            (root,) = new
            self.named[root] = (symbol - size.subs(root, 0)) / size.coeff(root)

    def text(self, value: Any) -> int | str:
        """Of an integer, a SymInt or a SymPy expression."""
        expression = value.node.expr if hasattr(value, "node") else value
        if isinstance(expression, int):
            return expression
        if expression not in self.texts:
            if not expression.free_symbols <= self.named.keys():
                raise DependsOnData
            named = expression.xreplace(self.named)
            self.texts[expression] = int(named) if named.is_Integer else str(named)
        return self.texts[expression]

    def ranges(self, program: Any) -> Iterator[list[str]]:
        """PyTorch traces for sizes from 2 up, and takes the trace to hold for 1 too."""
        for value in self.named.values():
            multiple, divisor = value.as_numer_denom()
            if divisor != 1:
                yield [f"({multiple}) % {divisor}", "==", "0"]
        for symbol, bounds in program.range_constraints.items():
            if symbol in self.named and bounds.lower > 2:
                yield [str(self.text(symbol)), ">=", str(bounds.lower)]
            if symbol in self.named and bounds.upper.is_Integer:
                yield [str(self.text(symbol)), "<=", str(bounds.upper)]

    def recorded(self, program: Any) -> Iterator[list[str]]:
        """The guards that an export keeps as Python source."""

        def size(found: re.Match[str]) -> str:
            tensor = self.inputs.get(found[1])
            text = found[0] if tensor is None else str(self.text(tensor.shape[int(found[2])]))
            return text if text.isidentifier() else f"({text})"

        for code in getattr(program, "_guards_code", ()):
            code = re.sub(r"L\['(\w+)'\]\.size\(\)\[(\d+)\]", size, code)
            for python, own in SPELLINGS.items():
                code = code.replace(python, own)
            parts = RELATION.split(code)
            yield parts if len(parts) == 3 else [code, "is", "true"]

    def asserted(self, claim: Any) -> Iterator[list[str]]:
        """A SymPy condition. One on data is for a run in PyTorch to check."""
        for part in sympy.And.make_args(claim):
            if part.free_symbols and part.free_symbols <= self.named.keys():
                if part.is_Relational:
                    yield [str(self.text(part.lhs)), part.rel_op, str(self.text(part.rhs))]
                else:
                    yield [str(self.text(part)), "is", "true"]
