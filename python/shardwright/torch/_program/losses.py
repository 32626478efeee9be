"""The user's loss function: seen to be the plan's own loss, or else run in its place."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._errors import InputError
from .._counting import weighted_loss
from .description import Output, Program
from .kernel import Kernel, precise
from .layouts import Axis, Layout, indices
from .moves import Move
from .rank import Rank

LossFunction = Callable[[Any, Any], Tensor]
RESHAPES = {"view", "reshape", "flatten", "contiguous"}
KEEPS = {"float", "transpose", "permute", "movedim"}
QUESTIONS = {"size", "dim", "numel", "__len__", "shape", "ndim", "dtype"}
PLAIN = {"weight": None, "ignore_index": -100, "reduction": "mean", "label_smoothing": 0}


class Different(Exception):
    pass


class Probe(TorchFunctionMode):  # type: ignore[misc]
    """Follows a function on tensors without values, for as long as it is a plain cross-entropy."""

    def __init__(self, scores: Tensor, labels: Tensor | None) -> None:
        super().__init__()
        self.scores, self.labels, self.loss = [scores], [labels], torch.empty((), device="meta")

    def is_plain(self, scores: Tensor, labels: Tensor, **settings: Any) -> bool:
        return (
            any(scores is x for x in self.scores)
            and any(labels is x for x in self.labels)
            and all(value == PLAIN.get(key) for key, value in settings.items() if key != "weight")
            and settings.get("weight") is None
            and scores.movedim(1, -1).is_contiguous()
            and labels.is_contiguous()
            and scores.movedim(1, -1).shape == (*labels.shape, self.scores[0].shape[-1])
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if func is F.cross_entropy and self.is_plain(*args, **kwargs):
            return self.loss
        if name in QUESTIONS:
            return func(*args, **kwargs)
        for family in (self.scores, self.labels):
            if args and any(args[0] is x for x in family):
                if name in KEEPS or (name in RESHAPES and args[0].is_contiguous()):
                    family.append(func(*args, **kwargs))
                    return family[-1]
        raise Different


def is_plans_own(
    loss_fn: LossFunction, program: Program, target: Any, result: Callable[[Any], Any]
) -> bool:
    """`result` gives the outputs the form that the module returns."""
    assert program.loss
    own, row = program.outputs[program.loss.output], program.loss.row
    outputs = {
        out.name: torch.empty((out.microbatches or out.layout).shape, device="meta")
        for out in program.outputs
    }
    if row == "cross_entropy" and isinstance(target, Tensor):
        if target.shape != program.inputs["labels"].shape or target.is_floating_point():
            return False
        target = torch.empty(target.shape, dtype=target.dtype, device="meta")
    elif row:
        return False
    output = result(outputs)
    probe = Probe(outputs[program.loss.scored or own.name], target if row else None)
    try:
        with probe:
            return loss_fn(output, target) is (probe.loss if row else outputs[own.name])
    except Exception:  # it will raise its own errors when it runs on real tensors
        return False


class Gathering:
    """How the scored output is split for the user's function: by sample, or not at all."""

    def __init__(self, program: Program) -> None:
        assert program.loss and program.loss.split
        self.scored: Output = next(o for o in program.outputs if o.name == program.loss.scored)
        self.split = split = program.loss.split
        samples = self.scored.layout.shape[0] if self.scored.has_samples else 1
        self.dims = [
            d for d in range(len(split.shape)) if math.prod(split.shape[: d + 1]) <= samples
        ]
        self.has_samples = self.scored.has_samples
        if math.prod(split.shape[d] for d in self.dims) != samples:
            self.dims = []
        self.layout = Layout(split.shape, tuple(cut for cut in split.cuts if cut.dim in self.dims))
        self.axes: list[Axis] = [cut.axis for cut in split.cuts if cut.dim not in self.dims]

    def samples(self, device: int) -> list[int]:
        """Of one micro-batch."""
        if not self.dims:
            return list(range(self.scored.layout.shape[0] if self.has_samples else 0))
        return indices(self.layout.flat_runs(self.dims, device))


class Splice:
    """Stands in for the kernel of the plan's loss. The gradient is made in the forward pass."""

    def __init__(self, kernel: Kernel, gathering: Gathering, rank: Rank) -> None:
        self.kernel, self.gathering, self.rank = kernel, gathering, rank
        self.scores = kernel.view(0, *([f] for f in range(len(kernel.loops))))
        self.gather = Move(rank, "all_gather", gathering.split, gathering.layout, gathering.axes)
        self.slice = Move(rank, "slice", gathering.layout, gathering.split)
        self.samples = gathering.samples(rank.device)


class UserLoss:
    """One step's calls of the user's function. Each counts by its weight, and `totals` has the sums
    of the weighted losses and of the weights, from the first device to hold each sample."""

    def __init__(
        self,
        loss_fn: LossFunction,
        target: Any,
        batch: int,
        result: Callable[[Any], Any],
        step: Any,
    ) -> None:
        self.loss_fn, self.target, self.batch, self.result = loss_fn, target, batch, result
        self.step, self.totals = step, torch.zeros(2, device=step.rank.place)
        self.gradients: deque[Tensor] = deque()
        self.splice: Splice

    def own_target(self) -> Any:
        gathering = self.splice.gathering
        first = (
            self.step.microbatch * gathering.scored.layout.shape[0] if gathering.has_samples else 0
        )
        rows = [first + sample for sample in self.splice.samples]

        def part(x: Tensor) -> Tensor:
            has_samples = gathering.has_samples and x.ndim and len(x) == self.batch
            return (x[rows] if has_samples else x).to(self.step.rank.place)

        return tree_map_only(Tensor, part, self.target)

    def __call__(self, scores: Tensor, *_: Any) -> Any:
        splice, gathering = self.splice, self.splice.gathering
        own = splice.gather(splice.scores(scores))
        gradient, shape = None, gathering.scored.layout.shape
        if own.numel():
            own = (
                own.reshape((-1, *shape[1:]) if gathering.dims else shape).detach().requires_grad_()
            )
            with torch.enable_grad():
                output = self.result({gathering.scored.name: own})
                loss, weight = self.call(output, len(splice.samples) or self.batch)
                (gradient,) = torch.autograd.grad(loss * (weight / self.batch), own)
            if gathering.layout.is_first_copy(splice.rank.device):
                self.totals += torch.stack([loss.detach().reshape(()) * weight, weight])
        self.gradients.append(
            splice.scores.back(splice.slice(own if gradient is None else gradient))
        )
        nothing = scores.new_zeros((), dtype=precise(scores.dtype))
        return (nothing, None) if splice.kernel.row == "cross_entropy" else nothing

    def call(self, output: Any, samples: int) -> tuple[Tensor, Tensor]:
        try:
            loss, weight = weighted_loss(self.loss_fn, output, self.own_target(), samples)
        except (TypeError, AttributeError) as error:
            if any(leaf is None for leaf in tree_leaves(output)):
                name = self.splice.gathering.scored.name
                error.add_note(f"Of the outputs, loss_fn gets only {name}, which the plan scores.")
            raise
        if loss.numel() != 1 or not loss.requires_grad:
            raise InputError("loss_fn must return one number, which depends on the model's output")
        return loss, weight.float()

    def backward(self, seed: Tensor, *_: Any, **named: Any) -> list[Tensor]:
        gradient, total = self.gradients.popleft(), _[1][0]
        if total is None:
            return [gradient]
        total.view(gradient.shape).add_(gradient)
        return []
