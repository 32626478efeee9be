"""A loss in chunks, as in src/plan/chunked.h.

The head, and each function after it, only notes itself in a `Logits`. The loss then makes and
scores a few rows at a time, with the head's gradients, which the backward lines hand on.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .kernel import OUT, Inputs, Kernel, add_into, precise
from .maps import Map
from .rows import CrossEntropy

CHUNK = 1 << 27  # elements of the logits


class Logits:
    """Stands for the logits, and for their gradient."""

    def __init__(self, head: "Head", inputs: Sequence[Tensor]) -> None:
        self.head, self.inputs = head, list(inputs)
        self.functions: list[Callable[[Tensor], Tensor]] = []
        self.gradients: dict[int, Tensor] = {}


class Head:
    def __init__(self, kernel: Kernel, wanted: Sequence[int]) -> None:
        x, weight, out = kernel.operands
        rows, classes = [f for f in out if f not in weight], [f for f in out if f in weight]
        depth = [f for f in dict.fromkeys([*weight, *x]) if f not in out]
        self.kernel, self.wanted = kernel, wanted
        self.views = [kernel.view(0, rows, depth), kernel.view(1, classes, depth)]
        self.is_turned = weight == depth + classes
        # Devices that share rows must make the same chunks, so these follow the largest shard.
        largest = kernel.split.local_shape(0)
        count = -(-math.prod(largest[f] for f in kernel.operands[OUT]) // CHUNK)
        self.rows = -(-math.prod(largest[f] for f in rows) // count)

    def __call__(self, *inputs: Tensor) -> Logits:
        return Logits(self, inputs)

    def backward(
        self, logits: Logits, inputs: Inputs, wanted: Mapping[int, Tensor | None]
    ) -> list[Tensor]:
        found = {i: self.views[i].back(logits.gradients.pop(i)) for i in wanted}
        for i, total in wanted.items():
            if total is not None:
                add_into(total, found.pop(i))
        return [x.to(self.kernel.dtypes[i]) for i, x in found.items()]


class Function:
    def __init__(self, kernel: Map) -> None:
        self.kernel = kernel

    def __call__(self, *inputs: Any) -> Logits:
        kernel, logits = self.kernel, next(x for x in inputs if isinstance(x, Logits))
        given = [
            None if x is logits else x.reshape(()) if torch.is_tensor(x) else kernel.argument(x, i)
            for i, x in enumerate(inputs)
        ]
        logits.functions.append(
            lambda y: kernel.function(*(y if x is None else x for x in given)).to(kernel.dtype)
        )
        return logits

    def backward(self, logits: Logits, *_: Any, **named: Any) -> list[Logits]:
        return [logits]


class Loss:
    def __init__(self, kernel: CrossEntropy) -> None:
        self.kernel = kernel

    def scored(self, logits: Logits, y: Tensor, labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """A chunk's loss, and its gradient. Without functions, that is written over the chunk."""
        kernel, scores = self.kernel, y.requires_grad_(bool(logits.functions))
        with torch.enable_grad():
            for function in logits.functions:
                scores = function(scores)
        loss, shift = kernel.score(scores, *labels)
        slopes = torch.empty_like(scores) if logits.functions else scores
        kernel.write_slopes(slopes, scores, shift, *labels)
        return loss, torch.autograd.grad(scores, y, slopes)[0] if logits.functions else slopes

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, logits: Logits, *more: Any) -> tuple[Tensor, None]:
        head, labels = logits.head, self.kernel.read_labels([None, *more])
        x, weight = (view(head.kernel.typed(logits.inputs.pop(0))) for view in head.views)
        total, found = x.new_zeros((), dtype=precise(self.kernel.dtype)), logits.gradients
        if 0 in head.wanted:
            found[0] = x.new_empty(x.shape)
        if 1 in head.wanted:  # in the weight's own order
            found[1] = (
                x.new_zeros(weight.mT.shape).mT if head.is_turned else x.new_zeros(weight.shape)
            )
        for first in range(0, len(x), head.rows):
            rows = slice(first, first + head.rows)
            loss, slopes = self.scored(logits, x[rows] @ weight.mT, [own[rows] for own in labels])
            total += loss
            if 0 in found:
                torch.mm(slopes, weight, out=found[0][rows])
            if 1 in found:
                found[1].addmm_(slopes.mT, x[rows])
            del slopes
        return total.to(self.kernel.dtype), None

    def backward(self, seed: Tensor, inputs: Inputs, *_: Any, **named: Any) -> list[Logits]:
        for gradient in inputs[0].gradients.values():
            gradient.mul_(seed.reshape(()))
        return [inputs[0]]


def in_chunks(kernel: Kernel, wanted: Sequence[int]) -> Head | Function | Loss:
    """`wanted` are the head's inputs that get a gradient."""
    if isinstance(kernel, CrossEntropy):
        return Loss(kernel)
    return Function(kernel) if isinstance(kernel, Map) else Head(kernel, wanted)
