"""How much a part of the batch counts in the whole batch's mean loss.

A cross-entropy divides by its counted labels, so the mean of the parts' means is wrong where
padding differs. Callers add up `loss * weight`, and divide by the total weight at the end.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def divisor(scores: Tensor, target: Tensor, class_weights: Tensor | None, ignored: int) -> Tensor:
    """What the mean of a cross-entropy divides by."""
    if target.is_floating_point():  # probabilities, of which none is ignored
        positions = scores.numel() // scores.shape[min(1, scores.ndim - 1)]
        return torch.full((), positions, device=target.device)
    counted = target != ignored
    if class_weights is None:
        return counted.sum()
    return (class_weights[target.long() * counted].float() * counted).sum()


class Counter(TorchFunctionMode):  # type: ignore[misc]
    """Notes the divisor of a mean cross-entropy, and makes the mean over no label 0, not NaN."""

    def __init__(self) -> None:
        super().__init__()
        self.weight: Tensor | None = None
        self.labels: tuple[Any, ...] = ()
        self.base: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}  # these two functions pass on all but the first two arguments by name
        if func not in (functional.cross_entropy, functional.nll_loss) or not is_mean(named):
            return func(*args, **named)
        each = func(*args, **named | {"reduction": "none", "size_average": None, "reduce": None})
        dtype = torch.promote_types(each.dtype, torch.float32)
        scores, target = args
        weight = divisor(scores, target, named["weight"], named["ignore_index"]).to(dtype)
        base = target if target._base is None else target._base
        labels = (id(base), target.storage_offset(), target.numel(), id(named["weight"]))
        if self.weight is None:
            self.weight, self.labels, self.base = weight, labels, base  # `base` keeps its id
        elif labels != self.labels:
            warnings.warn(
                "the loss has cross-entropies over different labels, and parts of the batch are "
                "weighed by the first one's count; for an exact mean, give each of the others "
                "the same ignored positions",
                stacklevel=1,
            )
        return each.sum(dtype=dtype) / torch.where(weight == 0, 1, weight)


def is_mean(named: dict[str, Any]) -> bool:
    legacy = [named.get("size_average"), named.get("reduce")]
    return named["reduction"] == "mean" if legacy == [None, None] else False not in legacy


def weighted_loss(
    loss_fn: Callable[[Any, Any], Tensor],
    output: Any,
    target: Any,
    samples: int,
    counter: Counter | None = None,
) -> tuple[Tensor, Tensor]:
    """`loss_fn(output, target)` and its weight: its cross-entropy's divisor, or else `samples`.

    For a model that computes its own loss, pass the `counter` that its forward pass ran under.
    """
    counter = counter or Counter()
    with counter:
        loss = loss_fn(output, target)
    if counter.weight is None:
        return loss, torch.full((), float(samples), device=loss.device)
    return loss, counter.weight.detach()
